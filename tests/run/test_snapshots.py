"""An agent that forgets what it has learnt is shipped as it was at its best."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.report.ancestry import ancestry_text
from jaxtune.report.terminal import outcome
from jaxtune.run.snapshots import MOST_SNAPSHOTS
from jaxtune.store.agent_copies import AgentCopy
from tests.run.score_probes import Pays, Scripted, tune, worth
from tests.run.stopping import assert_same_tables
from tests.scripted import episodes_of, state_of
from tests.support import small


class Forgets(Scripted):
    """It is worth `end` at step `ramp`, and less by 1 for each step before or after."""

    def predict(self, agent, hp, memory, obs, key):
        level = hp["end"] - abs(agent[0] - hp["ramp"]) + hp["luck"] * agent[1]
        return jnp.full((len(obs), 1), level), memory

    def learn(self, agent, hp, rollout, reviewed, update, piece):
        has_diverged = (hp["collapse"] > 0) & (agent[0] >= hp["ramp"])
        return jnp.where(has_diverged, jnp.nan, agent.at[0].add(hp["n_steps"])), update


CONFIGS = [{"end": 60, "ramp": 160}, {"end": 50, "ramp": 32}, {"end": 90, "ramp": 64}]
KEYS = {
    "algo": Forgets,
    "include": CONFIGS,
    "eval": {"rank_by": "last"},
    "run": {"devices": 2, "report": False},
}


def test_the_best_agent_is_an_earlier_policy_and_the_best_config_is_the_one_that_ends_best():
    result = tune(**KEYS)
    agent = result.best_agent
    assert (agent.trial, agent.step, agent.score, result.best.trial) == (2, 64, 90, 0)
    assert worth(result.policy()) == worth(result.policy(2, 0)) == result.evaluate().mean == 90
    assert result.members["score"].tolist() == [60, -78, -6]
    assert worth(result.policy(1)) == -78
    assert "Best agent: trial 2 as it was at step 64, scoring 90" in outcome(result)

    tuned_on = tune(algo=Forgets, init_from=str(result.path), hparams={"end": 0, "ramp": 64 + 160})
    assert tuned_on.members["score"].tolist() == [0]


def test_it_may_be_that_of_a_member_that_diverged_later():
    result = tune(**KEYS | {"include": [*CONFIGS[:2], CONFIGS[2] | {"collapse": 1}]})
    assert result.members["status"][2] == "diverged"
    assert worth(result.policy()) == 90


def test_it_may_be_that_of_a_retraining():
    result = tune(**KEYS | {"eval": {}}, hparams={"luck": 1}, validate={"retrainings": 48})
    agent = result.best_agent
    assert (agent.seed > 0, agent.step) == (True, 64)
    assert worth(result.policy()) == pytest.approx(agent.score)


def test_each_task_ships_a_policy_of_the_winning_config():
    tasks = [{"env": Pays, "name": name} for name in "ab"]
    configs = [{"end": 70, "ramp": 144}, {"end": 90, "ramp": 64}]
    result = jt.tune(
        algo=Forgets, tasks=tasks, total_steps=160, include=configs, eval=KEYS["eval"], quiet=True
    )
    assert [worth(result.policy(task=name)) for name in "ab"] == [70, 70]


def test_a_resumed_run_still_has_it(interrupt_at):
    expected = tune(**KEYS)
    interrupt_at("evaluate", 7)
    with pytest.raises(KeyboardInterrupt):
        tune("again", **KEYS)
    result = tune("again", **KEYS)
    assert_same_tables(result, expected)
    assert result.best_agent == expected.best_agent
    assert worth(result.policy()) == 90


def test_its_ancestry_ends_at_its_step():
    scheduler = {"type": "pbt", "interval": 32}
    hparams = {"ramp": 64, "end": jt.Range(50.0, 51.0), "luck": 5}
    result = tune(algo=Forgets, trials=4, hparams=hparams, scheduler=scheduler)
    text = ancestry_text(result, None, None)
    assert result.best_agent.step == 64 < result.lineage["step"].max()
    assert f"score {result.best_agent.score:.4g} after 64 steps" in text
    assert all(line.startswith("At step 32") for line in text.splitlines() if "At step" in line)


@pytest.mark.parametrize("mode", ["max", "min"])
def test_the_best_of_the_members_bests_are_kept_in_whatever_order_they_come(mode):
    scores = np.random.default_rng(0).integers(20, size=(5, 24)).astype(float)
    sign = 1 if mode == "max" else -1

    def kept(shifts):
        state = state_of(small(trials=24, eval={"mode": mode}))
        for rows in np.split(np.arange(24), shifts):
            for nth, column in enumerate(sign * scores, start=1):
                state.record_progress(rows, np.full(len(rows), 32 * nth), rows < 0, {})
                state.record_evaluation(
                    rows, episodes_of(column[rows]), {}, lambda new: [AgentCopy({}, {})] * len(new)
                )
        return [(x.member, x.step) for x in state.snapshots]

    last_best = 5 - scores[::-1].argmax(axis=0)
    best = np.lexsort((-last_best, -scores.max(axis=0)))[:MOST_SNAPSHOTS]
    assert kept(1) == kept(4) == list(zip(best, 32 * last_best[best], strict=True))
