"""A later release, made up here, adds keys, a column and a leaf, and resumes a released folder."""

import math
import shutil
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import optax
import pandas as pd
import pytest

import jaxtune as jt
from jaxtune.config import schema
from jaxtune.learners.registry import LEARNERS
from jaxtune.store import migrate
from jaxtune.store.checkpoints import Checkpoints

FORMAT_1 = Path(__file__).parent / "format-1"


class LaterEval(schema.Eval):
    made_up: str = "new"


class LaterExperiment(schema.Experiment):
    eval: LaterEval = LaterEval()


class LaterAdam(NamedTuple):
    count: object
    mu: object
    nu: object
    made_up: object


class LaterPPO(jt.PPO):
    """With its new default, it would learn nothing."""

    hyperparameters = (*jt.PPO.hyperparameters, jt.Hyperparameter("speed", "value", float, 0.0, ""))

    def __init__(self, *spaces, **hparams):
        super().__init__(*spaces, **hparams)
        self.loss_names = (*self.loss_names, "made_up")

    def optimiser(self, hp):
        adam = super().optimiser(hp)

        def update(gradient, state, params=None):
            step, new = adam.update(gradient, optax.ScaleByAdamState(*state[:3]))
            return hp["speed"] * step, LaterAdam(*new, state.made_up + 1)

        return optax.GradientTransformation(
            lambda x: LaterAdam(*adam.init(x), jnp.int32(0)), update
        )

    def begin_update(self, *arguments):
        update = super().begin_update(*arguments)
        return update._replace(losses=jnp.append(update.losses, 7))

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        update = update._replace(losses=update.losses[:-1])
        agent, update = super().learn(agent, hp, rollout, reviewed, update, piece)
        return agent, update._replace(losses=jnp.append(update.losses, 7))


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setattr(schema, "Experiment", LaterExperiment)
    monkeypatch.setitem(LEARNERS, "ppo", LaterPPO)


@pytest.fixture
def its_migration(monkeypatch):
    monkeypatch.setitem(migrate.NEW_KEYS, ("eval", "made_up"), "old")
    monkeypatch.setitem(migrate.NEW_HYPERPARAMETERS, "speed", lambda stored: 1.0)
    monkeypatch.setitem(migrate.NEW_COLUMNS, "metrics.csv", {"made_up": math.nan})
    monkeypatch.setitem(migrate.NEW_LEAVES, "state.agent.optimiser.made_up", 1000)
    monkeypatch.setitem(migrate.NEW_MEMBER_COLUMNS, "made_up", 5)


@pytest.fixture
def folder():
    return shutil.copytree(FORMAT_1 / "pb2" / "interrupted", Path("run"))


def test_without_a_migration_the_folder_is_refused(folder, later_release):
    with pytest.raises(jt.ConfigError, match="holds another experiment"):
        jt.tune(folder, quiet=True)


def test_with_one_it_opens_and_resumes_with_its_old_behaviour(folder, later_release, its_migration):
    before, written = jt.load(folder), Path(shutil.copy(folder / "config.yaml", "old.yaml"))
    assert before.metrics["made_up"].isna().all()
    assert before.policy()._hp["speed"] == 1
    assert set(Checkpoints(folder).newest().sections["ledger"]["made_up"]) == {5}

    after, expected = jt.tune(folder, quiet=True), jt.load(FORMAT_1 / "pb2" / "finished")
    for table in ("members", "lineage"):
        found, wanted = getattr(after, table), getattr(expected, table)
        pd.testing.assert_frame_equal(found, wanted, rtol=2e-3, atol=1e-4)
    columns, n = [*before.metrics.columns], len(before.metrics)
    pd.testing.assert_frame_equal(after.metrics[columns].head(n), before.metrics)
    assert after.metrics["made_up"].iloc[-1] == 7
    assert after.policy()._agent.optimiser.made_up > 1000
    assert "made_up: old" in (folder / "config.yaml").read_text()
    # The user's own file still says nothing of the new keys.
    assert jt.tune(written, out=folder, quiet=True).members.equals(after.members)


def test_pb2_keeps_its_history_where_the_newest_checkpoint_holds_no_members():
    saved = Checkpoints(FORMAT_1 / "pb2" / "finished")
    states = saved.newest().notes["ledger"]["scheduler_states"]
    assert max(states["0"]["ages"]) > 0
    newest = saved._read(saved.numbers()[-1])
    notes, sections = newest.notes | {"structures": {}}, {"ledger": newest.sections["ledger"]}
    migrate.checkpoint(notes, sections, lambda number: saved._read(number).sections)
    assert notes["ledger"]["scheduler_states"] == states


def test_a_loss_that_is_gone_is_refused():
    with pytest.raises(jt.ConfigError, match="has a column old, which the learner no longer"):
        migrate.table_text("metrics.csv", "trial,old\n0,1\n", "trial,new\n")
