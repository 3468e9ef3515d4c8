"""What every scheduler must do. Scores come from a formula, so nothing trains."""

import dataclasses
import json
from types import SimpleNamespace

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.run.rounds import hold_round, is_round_due
from jaxtune.run.state import RunState
from jaxtune.search import registry
from jaxtune.space.forms import holds
from tests.scripted import record
from tests.search.support import copy_of, spec_with
from tests.support import MEDIAN_STOPPING

# A new scheduler takes one line here.
SCHEDULERS = {
    "pbt": jt.PBT(interval=32),
    "pb2": jt.PB2(interval=32, window=16),
    "mfpbt": jt.MFPBT(interval=32, periods=[1, 2]),
    "halving": jt.Halving(factor=2, min_steps=32),
    "median": {"type": MEDIAN_STOPPING, "interval": 32},
}
SPACE = {"n_epochs": jt.Range(1, 4), "target_kl": jt.Choice([None, 0.1])}


def job_with(scheduler, **keys):
    return spec_with(SPACE, scheduler=scheduler, trials=8, seeds=2, **keys).job


@pytest.fixture(scope="module", params=SCHEDULERS)
def job(request):
    """One for all its tests, so that a jitted scheduler compiles once."""
    return job_with(SCHEDULERS[request.param])


def closeness(state, member):
    return -abs(np.log10(state.value_of(member, "learning_rate")) + 3)


def rehearse(job, formula=closeness, resumes=False):
    """The run state at the end. With `resumes`, it goes through a checkpoint at every round."""
    state, wave = RunState(job), range(8)
    while True:
        rows = np.flatnonzero(state.members.is_going)
        record(state, rows, state.goals[rows], [formula(state, row) for row in rows])
        if not is_round_due(state, wave):
            return state
        decided = hold_round(state, wave)
        state.record_round(*decided)
        clones = np.array([copy.member for copy in decided.copies], int)
        state.record_progress(clones, state.members.steps[clones], clones < 0, {})
        if resumes:
            (arrays, notes), state = state.saved(), RunState(job)
            state.restore(arrays, json.loads(json.dumps(notes)))


def winner_of(state):
    """The first member of the best candidate."""
    ranking = state.ranking()
    return ranking.order[0] * (len(state.members) // len(ranking.order))


def outcome(state):
    return state.members.steps.tolist(), json.dumps(state.copies)


def test_the_best_config_or_a_better_one_wins_and_all_keep_to_the_space(job):
    start, end = RunState(job), rehearse(job)
    before = [closeness(start, member) for member in range(16)]
    winner = winner_of(end)
    assert closeness(end, winner) >= max(before)
    assert end.members.steps[winner] == end.members.steps.max()
    for name, form in job.space.drawn.items():
        assert all(holds(form, end.value_of(member, name)) for member in range(16))


def test_a_resume_at_every_round_changes_nothing(job):
    assert outcome(rehearse(job, resumes=True)) == outcome(rehearse(job))


@pytest.mark.parametrize("job", registry.SCHEDULERS, indirect=True)
def test_a_users_copy_of_its_file_decides_the_same(job):
    spec = job.scheduler.spec
    copied = job_with({"type": copy_of(registry.SCHEDULERS[spec.type]), **spec.settings})
    copied.scheduler.compile(8)
    assert outcome(rehearse(copied)) == outcome(rehearse(job))


def test_mode_min_mirrors_mode_max(job):
    lowest = dataclasses.replace(job, objective=dataclasses.replace(job.objective, mode="min"))
    mirrored = rehearse(lowest, lambda *x: -closeness(*x))
    assert (mirrored.members.score == -rehearse(job).members.score).all()


def test_what_diverged_is_never_copied_and_never_wins(job):
    def first_trials_diverge(state, member):
        return (
            np.nan if member < 6 and state.members.steps[member] == 0 else closeness(state, member)
        )

    end = rehearse(job, first_trials_diverge)
    assert not [copy for copy in end.copies if np.isnan(copy["donor_score"])]
    assert end.members.dropped.sum() == (0 if job.scheduler.clones else 6)
    assert not end.members.dropped[winner_of(end)]


@pytest.mark.parametrize(
    ("value", "status"), [(np.nan, {"diverged"}), (7.0, {"finished", "stopped"})]
)
def test_it_goes_on_when_all_diverge_or_tie(job, value, status):
    assert set(rehearse(job, lambda *_: value).status()) <= status


def own(decide, clones=False, rounds=lambda total: [32, 64]):
    return SimpleNamespace(decide=decide, clones=clones, rounds=rounds)


def test_members_may_change_their_own_values_and_clones_take_the_earlier_ones():
    def decide(round, state):
        round.hparams["n_epochs"][0] = 3.9 if round.number == 1 else 1
        donors = np.r_[0, 0, 2:8] if round.number == 2 else None
        round.hparams["n_epochs"][1] = round.hparams["n_epochs"][1] if donors is None else 4
        return jt.Decision(donors=donors, hparams={"n_epochs": round.hparams["n_epochs"]})

    end = rehearse(job_with(own(decide, clones=True)))
    last = [(x["trial"], x["donor"], x["n_epochs_donor"], x["n_epochs_new"]) for x in end.copies]
    assert last[-2:] == [(1, 0, 4, 4), (0, 0, 4, 1)]
    assert [end.value_of(member, "n_epochs") for member in range(4)] == [1, 1, 4, 4]


def test_a_trial_that_is_stopped_at_its_plateau_can_win():
    end = rehearse(job_with(own(lambda round, state: jt.Decision(stop=round.ranks == 0))))
    assert end.status()[2 * end.ranking().order[0]] == "stopped"


def test_new_values_alone_revive_nobody():
    job = job_with(deciding(True, hparams={"learning_rate": [1e-3] * 8}))
    end = rehearse(job, lambda state, member: np.nan if member == 0 else 1)
    assert (end.revived, end.status()[0]) == ([], "diverged")


def deciding(clones=False, **decision):
    return own(lambda round, state: jt.Decision(**decision), clones)


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        (object(), "needs the methods rounds and decide"),
        (own(None, rounds=lambda total: [total]), "no round comes before the run is over"),
        (own(None, rounds=lambda total: [64, 32]), "a round comes -32 steps after the one before"),
        (own(None, rounds=lambda total: [32, 40]), "below the largest rollout, 16 steps"),
        (own(None, rounds=lambda total: [total / 2]), "rounds raised TypeError"),
        (own(lambda round, state: 1 / 0), "ZeroDivisionError at test_scheduler_contract.py"),
        (own(lambda round, state: [True] * 8), "must return a jaxtune.Decision"),
        (own(lambda round, state: state.update({1: 2}) or jt.Decision()), "the key 1. Use text"),
        (own(lambda round, state: state.update(a={2}) or jt.Decision()), "holds a set"),
        (SimpleNamespace(for_run=lambda context: None), "for_run must return the scheduler"),
        (deciding(stop=[0, 1, 2, 3, 4, 5, 6, 7]), "stop must be 8 bools"),
        (deciding(stop=[True]), "stop must be 8 bools"),
        (deciding(donors=range(8)), "must set clones = True"),
        (deciding(True, stop=[False] * 8), "one that clones cannot stop"),
        (deciding(True, donors=[8] * 8), "donors must be places in the round"),
        (deciding(True, donors=[1, 0, *range(2, 8)]), "of members that are kept"),
        (deciding(True, hparams={"n_envs": [1] * 8}), "may not change n_envs"),
        (deciding(True, hparams={"n_epochs": [1]}), "must give 8 values"),
        (deciding(True, hparams={"n_epochs": [5] * 8}), "n_epochs the value 5, which is outside"),
        (deciding(True, hparams={"learning_rate": [np.nan] * 8}), "the value nan"),
        ({"type": deciding(), "interval": 3}, "interval: the scheduler is already made"),
        ({"type": MEDIAN_STOPPING, "interval": 1.5}, "interval: expected a whole number"),
    ],
)
def test_a_mistake_in_ones_own_is_named(scheduler, message):
    with pytest.raises(jt.ConfigError, match=f"scheduler[.:].*{message}"):
        rehearse(job_with(scheduler))


def test_state_that_a_resume_would_lose_gets_a_warning():
    class Counting(jt.Scheduler):
        _calls = 0

        def rounds(self, total_steps):
            return [32]

        def decide(self, round, state):
            self._calls += 1
            return jt.Decision()

    with pytest.warns(jt.JaxtuneWarning, match="changed its own attributes"):
        rehearse(job_with(Counting))


def test_the_next_goal_is_found_among_billions_of_rounds():
    scheduler = job_with(jt.PBT(interval=32), total_steps=2**40).scheduler
    assert scheduler.goals(np.array([1, 0, 2**34, 2**36])).tolist() == [64, 32, 2**39 + 32, 2**40]


def test_one_that_stops_needs_two_trials_in_a_wave():
    with pytest.raises(jt.ConfigError, match="scheduler: needs at least 2 trials at a time"):
        job_with("halving", search={"type": "gp", "wave": 1})
