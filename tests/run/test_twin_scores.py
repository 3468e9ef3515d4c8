"""Which of a twin's scores count, in runs whose twin ranks the trials the wrong way round."""

import signal

import numpy as np
import pytest

import jaxtune as jt
from jaxtune.core.errors import RunError
from jaxtune.run.checkpointer import ON_A_TWIN
from tests.run.stopping import assert_same_tables
from tests.scripted import ScriptedShift, ScriptedTrainer, by_rate, episodes_of, scripted_run

KEYS = {"trials": 8, "seeds": 2, "validate": {"retrainings": 12}}


def by_twin(*arguments):
    return 1000 - by_rate(*arguments)


class InShifts(ScriptedTrainer):
    def shifts(self, state, trials):
        return np.array_split(state.members.rows_of(trials), 2)


class OnATwin(InShifts):
    def __init__(self, spec, score):
        super().__init__(spec, score)
        self.notes = {ON_A_TWIN: True}


@pytest.fixture
def interrupt(monkeypatch):
    """Ctrl-C at the nth evaluation from now."""
    evaluate = ScriptedShift.evaluate

    def arrange(nth):
        calls = iter(range(1, 10**6))

        def interrupted(shift):
            if next(calls) == nth:
                signal.raise_signal(signal.SIGINT)
            return evaluate(shift)

        monkeypatch.setattr(ScriptedShift, "evaluate", interrupted)

    return arrange


def test_none_counts_once_a_run_goes_on_without_its_twin(interrupt):
    own = scripted_run(out="own", eval={"rank_by": "last"}, **KEYS)
    for out in ("whole", "broken"):
        before = scripted_run(by_twin, out, trainer=OnATwin, **KEYS)
    curves = before.metrics
    assert before.best.trial != own.best.trial
    result = scripted_run(out="whole", trainer=InShifts, **KEYS)
    assert result.members["score"].equals(own.members["score"])
    assert result.members["curve_score"].equals(own.members["score"])
    assert (result.best.trial, result.best.score) == (own.best.trial, own.best.score)
    assert max(*result.validation["score"], result.best_agent.score) < 10
    assert result.metrics[: result.summary["twin_rows"]].equals(curves)
    assert result.metrics["score"][len(curves) :].tolist() == own.members["score"].tolist()

    interrupt(1)
    with pytest.raises(KeyboardInterrupt):
        scripted_run(out="broken", trainer=InShifts, **KEYS)
    assert jt.load("broken").members["score"].isna().tolist() == [False] * 8 + [True] * 8
    assert_same_tables(scripted_run(out="broken", trainer=InShifts, **KEYS), result)


def test_members_with_and_without_a_twins_curve_are_ranked_alike(interrupt):
    interrupt(7)  # the first shift has finished, and the second has begun
    with pytest.raises(KeyboardInterrupt):
        scripted_run(by_twin, "run", trainer=OnATwin, **KEYS)
    members = scripted_run(out="run", trainer=InShifts, **KEYS).members
    assert members["curve_score"].equals(members["score"])
    assert members["score"].equals(scripted_run(**KEYS).members["score"])


def test_an_agent_with_no_score_in_the_original_is_not_the_best():
    returns = [np.nan, 7.0, np.inf, np.nan, np.nan]

    class WithGaps(OnATwin):
        def play_original(self, agent, batches, episodes):
            found = episodes_of([7.0] * batches, episodes)
            found.returns[0, 0] = returns.pop(0)
            return found

    result = scripted_run(trainer=WithGaps)
    assert (result.best_agent.trial, result.best_agent.score) == (result.trials["trial"][1], 7)
    with pytest.raises(RunError, match=r"not finite.*compile_env=false"):
        scripted_run(trainer=WithGaps)
