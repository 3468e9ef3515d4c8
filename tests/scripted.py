"""Whole runs whose members score what a function says. Nothing is trained, and nothing compiles."""

import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from jaxtune.core.errors import warn
from jaxtune.engine.devices.joining import Rendezvous
from jaxtune.report.terminal import why_no_winner
from jaxtune.run.checkpointer import SavedShift
from jaxtune.run.launch import Launch
from jaxtune.run.state import RunState
from jaxtune.run.trainer import Evaluated, Played, Trainer
from jaxtune.setup.job import Costs
from jaxtune.space.forms import value_at
from jaxtune.store.folder import open_source
from tests.support import small, source_of, spec_of


def by_rate(config, step, trial, seed):
    """It peaks at a learning rate of 0.001, rises with the steps, and has a little noise."""
    if config["learning_rate"] > 1:
        return np.nan
    luck = np.random.default_rng([step, trial, seed]).normal()
    return step / 32 - 10 * abs(np.log10(config["learning_rate"] + 1e-9) + 3) + 0.1 * luck


def episodes_of(scores, each=1):
    """A score is a number, or a dict of the `return` and of the entries of the last info."""
    entries = [x if isinstance(x, dict) else {"return": x} for x in scores]
    info = {
        key: np.repeat(np.array([x[key] for x in entries], float)[:, None], each, axis=1)
        for key in (entries[0] if entries else ["return"])
    }
    returns = info.pop("return")
    return SimpleNamespace(returns=returns, lengths=np.ones_like(returns), info=info)


class ScriptedTrainer(Trainer):
    """A member's score is ``score(config, step, trial, seed)``. With NaN, it has diverged.

    Its config also has the number of its `task`.
    """

    metrics = ("train_return", "loss", "cut_episodes")
    costs = Costs(2_000_000, 50_000, play_off_share=0.02, free_members=1, episode_limit=6)
    hardware = "a script"

    def __init__(self, spec, score):
        self.notes, self._score, self._episodes = {}, score, spec.experiment.eval.episodes

    def score(self, state, row):
        step, (_, trial, seed) = state.members.steps[row], state.identities(np.array([row]))[0]
        set_at = state.members.set_at[row]
        config = {name: value_at(form, set_at) for name, form in state.config_of(row).items()}
        config["task"] = int(state.members.task[row])
        return self._score(config, int(step), int(trial), int(seed))

    def running(self, check_interrupts):
        return nullcontext()

    def shifts(self, state, trials):
        return [state.members.rows_of(trials)]

    def is_compiled(self, state, rows):
        return True

    def start(self, state, rows, saved):
        return ScriptedShift(self, state, rows)

    @contextmanager
    def playing(self, agents):
        def play(chosen, batches):
            scores = [self.score(agents[nth].state, agents[nth].row) for nth in chosen]
            places, episodes = np.arange(len(chosen)), episodes_of(scores, self._episodes)
            for batch in range(len(batches)):
                yield Played(places, np.full_like(places, batch), episodes, places >= 0)

        yield play

    def summary(self, state):
        machine = {"devices": ["cpu"], "processes": 1, "plan": "blocks", "layout": [], "shifts": 1}
        return {"env_on_host": False, "env_limit": None, "programs": 1, **machine}


class ScriptedShift:
    def __init__(self, trainer, state, rows):
        self._trainer, self._state, self.rows = trainer, state, rows

    def train(self):
        """One rollout for each member that is short of its target."""
        state = self._state
        rows, space = self.rows[state.is_short_of_target[self.rows]], state.job.space
        steps = state.members.steps[rows]
        for nth, config in enumerate(map(state.config_of, rows.tolist())):
            steps[nth] += config["n_envs"] * value_at(config[space.rollout_length], steps[nth])
        state.record_progress(rows, steps, np.zeros(len(rows), bool), {})

    def evaluate(self):
        state = self._state
        rows = self.rows[state.members.awaits_score[self.rows]]
        episodes = episodes_of([self._trainer.score(state, row) for row in rows.tolist()])
        scores = episodes.returns[:, 0]
        state.record_progress(rows, state.members.steps[rows], np.isnan(scores), {})
        metrics = {"train_return": scores.astype(np.float32), "cut_episodes": 0 * rows}
        metrics["loss"] = (1 / state.members.steps[rows]).astype(np.float32)
        return [Evaluated(rows, episodes, metrics)]

    def clone(self, donor_of):
        members, rows = self._state.members, self.rows
        self._state.record_progress(rows, members.steps[rows], members.dropped[donor_of[rows]], {})

    def save(self, replay_folder):
        return SavedShift({}, {"structures": {}, "sizes": {}})

    def close(self):
        pass


def scripted_run(score=by_rate, out=None, config=None, callbacks=(), trainer=None, **keys):
    """As `jt.tune` of ``small(**keys)``, or of a `config` (dict, file or folder) and `keys`."""
    out = out and Path(out)
    if config is None:
        config, keys = small(**keys), {}
    if isinstance(config, dict):
        source = source_of({"run": {"report": False}} | config)
    else:
        source, out = open_source(Path(config), out)
    source.update(keys)

    class Scripted(Launch):
        def trainer_for(self, spec):
            return (trainer or ScriptedTrainer)(spec, score)

    with _unplayed():
        result = Scripted(source, out, Rendezvous(), time.monotonic()).run(True, _resume, callbacks)
    if result.best is None:
        warn(why_no_winner(result))
    return result


def _unplayed():
    """No member meets the environment, so the random play that checks it is left out."""
    return mock.patch("jaxtune.setup.learner_subject.check_before_training", return_value=[])


def _resume(folder):
    return f"scripted_run(config={str(folder)!r})"


def scripted_spec(experiment, stored=None):
    with _unplayed():
        return spec_of(experiment, stored)


def state_of(experiment):
    return RunState(scripted_spec(experiment).job)


def record(state, rows, steps, scores):
    """Tell a run state that the members of those `rows` have reached `steps` and `scores`."""
    rows, dropped = np.asarray(rows), np.isnan(scores)
    state.record_progress(
        rows, np.where(dropped, state.members.steps[rows] + 1, steps), dropped, {}
    )
    state.record_evaluation(rows, episodes_of(scores), {})
