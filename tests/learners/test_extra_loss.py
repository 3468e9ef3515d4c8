"""A subclass's own terms of the loss, and the settings that it may read."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtune as jt
from tests.learners import test_actor_critic as on_policy
from tests.learners import test_off_policy as off_policy
from tests.learners.support import suited
from tests.support import PROBES, flat, plan_of, small


def with_extra(kind, terms):
    return type("Mine", (kind,), {"extra_loss": lambda self, *arguments: terms(*arguments)})


def squares(params):
    return sum((x**2).sum() for x in jax.tree.leaves(params))


def test_a_term_trains_as_the_built_in_one_that_it_equals_whatever_the_tiles():
    def value_loss(hp, params, batch):
        target = jax.lax.stop_gradient(batch.value) + batch["advantage"]
        return {"again": 0.7 * ((target - batch.value) ** 2).mean()}

    def learnt(kind, tile, **changes):
        settings = on_policy.SETTINGS | {"n_epochs": 1, "normalize_advantage": False} | changes
        learner = kind(on_policy.OBS, on_policy.CONTINUOUS, tile=tile, **settings)
        _, after, *_, update = on_policy.play(learner, on_policy.fixed_batch())
        return flat(after.params), dict(zip(learner.loss_names, update.losses, strict=True))

    weights, losses = learnt(jt.PPO, 256)
    own_weights, own_losses = learnt(with_extra(jt.PPO, value_loss), 5, vf_coef=0.0)
    np.testing.assert_allclose(own_weights, weights, atol=1e-4)
    assert own_losses["again"] == pytest.approx(0.7 * losses["value_loss"], rel=1e-4)
    assert own_losses["grad_norm"] == pytest.approx(losses["grad_norm"], rel=1e-4)


def test_dead_agents_count_in_no_term_even_where_it_is_nan_for_them():
    def terms(hp, params, batch):
        return {"seen": batch.obs.mean(), "log": (batch.value * jnp.log(batch.obs[:, 0])).mean()}

    data = on_policy.fixed_batch()
    alive = np.arange(33).reshape(11, 3) % 11 < 3  # some tiles have only the dead
    data |= {"obs": abs(data["obs"]) * alive[..., None], "alive": alive, "next_alive": alive}
    learner = with_extra(jt.A2C, terms)(on_policy.OBS, jt.Discrete(3), tile=4, **on_policy.SETTINGS)
    _, after, *_, update = on_policy.play(learner, data)
    assert np.isfinite(flat(after.params)).all()
    seen = update.losses[learner.loss_names.index("seen")]
    assert seen == pytest.approx(data["obs"][alive].mean(), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "space"), [(jt.DQN, jt.Discrete(3)), (jt.SAC, jt.Box(0, 1, (2,)))]
)
def test_a_heavy_penalty_pulls_every_weight_of_an_off_policy_learner_to_zero(kind, space):
    mine = with_extra(kind, lambda hp, params, batch: {"decay": 1e5 * squares(params)})
    before, after, _ = off_policy.stepped(mine, space, is_traced=True)
    for name in before.params.keys() - {"weight"}:
        old, new = flat(before.params[name]), flat(after.params[name])
        is_far = abs(old) > 0.1
        np.testing.assert_allclose((abs(old) - abs(new))[is_far], 2 * 0.02, atol=2e-3)


def test_a_sweep_logs_each_term_and_can_search_its_weight():
    class Shy(jt.DQN):
        hyperparameters = (*jt.DQN.hyperparameters, jt.Hyperparameter("w", "value", float, 0.0, ""))

        def extra_loss(self, hp, params, batch):
            return {"gamma_seen": self.config["gamma"], "pull": hp["w"] * (batch.value + 5).mean()}

    hparams = {"w": jt.Grid([0, 100]), "gamma": 0.5, "learning_rate": 0.05, "learning_starts": 8}
    keys = {"env": f"{PROBES}:Constant", "total_steps": 120, "validate": None, "quiet": True}
    result = jt.tune(algo=Shy, hparams=hparams | {"net_arch": []}, run={"report": False}, **keys)
    last = result.metrics.groupby("trial").last()
    assert last["gamma_seen"].tolist() == [0.5, 0.5]
    assert last["q_value"][0] > 0 > last["q_value"][1]
    np.testing.assert_allclose(last["pull"], [0, 100] * (last["q_value"] + 5), rtol=1e-4)
    assert result.policy()._learner.config["gamma"] == 0.5


class Logged(jt.PPO):
    term_names = (*jt.PPO.term_names, "l2")

    def loss_terms(self, hp, old, advantage, log_prob, value):
        return super().loss_terms(hp, old, advantage, log_prob, value) | {"l2": value**2}


class Reading(jt.PPO):
    def __init__(self, *spaces, **hparams):
        super().__init__(*spaces, **hparams)
        self.rate = self.config.get("learning_rate")


@pytest.mark.parametrize(
    ("algo", "message"),
    [
        (with_extra(jt.PPO, lambda hp, params, batch: {"x": batch.value}), "Take its mean"),
        (with_extra(jt.PPO, lambda hp, params, batch: batch.value.mean()), "{name: scalar}"),
        (with_extra(jt.PPO, lambda hp, params, batch: {"entropy": 0.0}), "column of its own"),
        (with_extra(jt.PPO, lambda hp, params, batch: {"x": batch.value.var()}), "not a mean"),
        (
            with_extra(jt.PPO, lambda hp, p, b: {"x": jax.nn.relu(b.reward.mean() - 6)}),
            "not a mean",
        ),
        (with_extra(jt.PPO, lambda hp, p, b: {"x": jnp.diff(b.value).mean()}), "not a mean"),
        (Logged, "l2, which would not be trained on. Return it from extra_loss"),
        (Reading, r'Read hp\["learning_rate"\]'),
    ],
)
def test_what_would_not_take_effect_is_refused(algo, message):
    with pytest.raises(jt.ConfigError, match=message):
        plan_of(small(algo=algo))


def test_a_subclass_reads_the_value_that_all_members_have():
    (cohort,) = plan_of(small({"learning_rate": 0.25}, algo=Reading, trials=1)).cohorts
    assert cohort.workload.learner.rate == 0.25


@pytest.mark.release
def test_a_recurrent_learner_has_an_extra_loss_on_an_accelerators_plan_too():
    mine = with_extra(jt.PPO, lambda hp, params, batch: {"one": jnp.ones_like(batch.value).mean()})
    hparams = {"network": "lstm", "lstm_hidden_size": 2, "lstm_chunk_length": 3, "n_epochs": 1}
    learner = mine(on_policy.OBS, on_policy.DISCRETE, **on_policy.SETTINGS | hparams)
    learner.suit_run(fine_tunes=False, pads_actions=False)
    learner.suit_accelerator()
    update = on_policy.play(learner, on_policy.fixed_batch())[-1]
    assert update.losses[learner.loss_names.index("one")] == pytest.approx(1)


def spread_of_features(self, hp, params, batch):
    return {"size": hp["ent_coef"] * (batch.features**2).mean()}


@pytest.mark.parametrize("plan", ["blocks", "native", "vmap"])
def test_a_weight_of_zero_changes_no_bit(plan):
    def learnt(kind):
        settings = on_policy.SETTINGS | {"n_epochs": 2, "batch_size": 16, "ent_coef": 0.0}
        learner = suited(kind(on_policy.OBS, on_policy.DISCRETE, **settings), plan)
        program = on_policy.program_of(learner, on_policy.fixed_batch(), ent_coef=jnp.float32(0))
        return flat(program()[1].params).tolist()

    assert learnt(type("Mine", (jt.PPO,), {"extra_loss": spread_of_features})) == learnt(jt.PPO)


class Predicting:
    """A head of its own predicts the reward from the features."""

    def extra_params(self, key, batch):
        return jnp.zeros(batch.features.shape[1])

    def extra_loss(self, hp, params, batch):
        head = params["extra"] if isinstance(params, dict) else params.extra
        again = self.run_network(params, batch.obs, batch.action)
        gap = sum(
            abs(batch[x] - getattr(again, x)).mean() for x in ("outputs", "features", "value")
        )
        return {
            "reward_loss": hp["weight"] * ((batch.features @ head - batch.reward) ** 2).mean(),
            "error": jax.lax.stop_gradient((batch.features @ head - batch.reward) ** 2).mean(),
            "gap": jax.lax.stop_gradient(gap + abs(again.encoded - batch.obs).mean()),
        }


@pytest.mark.parametrize(
    "kind",
    [jt.PPO, jt.DQN, *(pytest.param(x, marks=pytest.mark.release) for x in (jt.A2C, jt.SAC))],
)
def test_a_term_on_the_features_falls_with_a_weight_and_not_without(kind):
    declared = (*kind.hyperparameters, jt.Hyperparameter("weight", "value", float, 0.0, ""))
    mine = type("Mine", (Predicting, kind), {"hyperparameters": declared})
    hparams = {"weight": jt.Grid([0, 1]), "learning_rate": 0.02, "net_arch": [8]}
    hparams |= {"learning_starts": 8, "batch_size": 8} if kind.uses_replay else {"n_steps": 8}
    env = f"{PROBES}:{'Aim' if kind is jt.SAC else 'Constant'}"
    keys = {"total_steps": 400, "validate": None, "quiet": True, "run": {"report": False}}
    result = jt.tune(env=env, algo=mine, hparams=hparams, **keys)
    without, with_it = result.metrics.groupby("trial")["error"].last()
    assert with_it < 0.5 * without
    assert result.metrics["gap"].max() < 1e-5
    result.policy().predict(np.ones(1))


def test_the_usual_ways_to_write_a_mean_are_taken():
    def terms(hp, params, batch):
        target, n = jax.nn.one_hot(batch.action, 2), len(batch.obs)
        means = jnp.stack([batch.value.mean(), jnp.abs(batch.obs).ravel().mean()])
        return {
            "weighted": jnp.where(hp["gamma"] > 0.5, means @ jnp.array([1.0, 2.0]), 0)
            / hp["gamma"],
            "by_hand": -(batch.value @ batch.advantage) / n + squares(params),
            "of_optax": optax.softmax_cross_entropy(batch.outputs, target).mean(),
            "mapped": jax.vmap(jnp.linalg.norm)(batch.features[:, :3] + 1).mean(axis=0).sum(),
        }

    (cohort,) = plan_of(small(algo=with_extra(jt.PPO, terms), env=f"{PROBES}:Constant")).cohorts
    assert len(cohort.workload.learner.extra_names) == 4
