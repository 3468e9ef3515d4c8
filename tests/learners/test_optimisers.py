"""Any optax optimiser, on the tree of weights and with the usual sign."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxtune as jt
from jaxtune.learners.parts.optimising import LR_SCHEDULES, learning_rate
from jaxtune.store.saved_member import read_member
from tests.learners import test_actor_critic as on_policy
from tests.learners import test_off_policy as off_policy
from tests.learners.support import suited
from tests.support import flat, plan_of, small, small_pbt, tune

DECAY = 0.3


def keeping_gradients(inner):
    """The `inner` optimiser, whose state also has the gradients of its last four steps."""

    def init(params):
        return inner.init(params), [optax.tree.zeros_like(params)] * 4

    def update(gradient, state, params):
        updates, after = inner.update(gradient, state[0], params)
        return updates, (after, [*state[1][1:], gradient])

    return optax.GradientTransformation(init, update)


def in_a_plain_loop(optimiser, params, gradients):
    state = optimiser.init(params)
    for gradient in gradients:
        updates, state = optimiser.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
    return params


def in_optax(name, rate, eps):
    if name == "muon":
        return optax.contrib.muon(rate, weight_decay=DECAY)
    return optax.adamw(rate, eps=eps, weight_decay=DECAY)


@pytest.mark.parametrize(
    ("name", "plan"), [("adamw", "native"), ("muon", "blocks"), ("muon", "vmap")]
)
def test_an_update_equals_a_plain_optax_loop(name, plan):
    def updated(optimiser):
        settings = {"n_epochs": 2, "batch_size": 17, "weight_decay": DECAY, "optimizer": optimiser}
        learner = jt.PPO(
            on_policy.OBS, on_policy.CONTINUOUS, tile=6, **on_policy.SETTINGS | settings
        )
        return on_policy.play(suited(learner, plan), on_policy.fixed_batch())[:2]

    theirs = in_optax(name, 0.05, 1e-5)
    before, spied = updated(lambda rate, hp: keeping_gradients(theirs))
    wanted = jax.jit(in_a_plain_loop, static_argnums=0)(theirs, before.params, spied.optimiser[1])
    np.testing.assert_allclose(flat(updated(name)[1].params), flat(wanted), atol=2e-5)
    assert abs(flat(wanted) - flat(before.params)).max() > 0.05


def test_optaxs_own_adam_takes_the_steps_of_the_built_in_one():
    """Which the NumPy reference holds to the right gradients, clipping and sign."""

    def weights(optimiser):
        learner = jt.A2C(
            on_policy.OBS, on_policy.DISCRETE, optimizer=optimiser, **on_policy.SETTINGS
        )
        return flat(on_policy.play(learner, on_policy.fixed_batch())[1].params)

    own = weights(lambda learning_rate, hp: optax.adam(learning_rate, eps=1e-5))
    np.testing.assert_allclose(own, weights("adam"), atol=1e-6)
    assert abs(own - weights("rmsprop")).max() > 0.01


@pytest.mark.parametrize(
    ("kind", "space"), [(jt.DQN, jt.Discrete(3)), (jt.SAC, jt.Box(0, 1, (2,)))]
)
def test_off_policy_it_steps_every_network_and_not_the_entropys_weight(kind, space):
    def stepped(optimiser):
        return off_policy.stepped(kind, space, False, optimizer=optimiser, weight_decay=DECAY)[:2]

    theirs = in_optax("adamw", 0.02, 1e-8)
    before, spied = stepped(lambda rate, hp: keeping_gradients(theirs))
    _, after = stepped("adamw")
    for name in before.params.keys() - {"weight"}:
        wanted = in_a_plain_loop(theirs, before.params[name], spied.optimiser[name][1][2:])
        np.testing.assert_allclose(flat(after.params[name]), flat(wanted), atol=2e-5)
    assert kind is jt.DQN or isinstance(spied.optimiser["weight"], optax.ScaleByAdamState)


def test_the_cosine_schedule_is_optaxs():
    hp = {"learning_rate": 0.5, "lr_schedule": jnp.int32(LR_SCHEDULES.index("cosine"))}
    rates = [learning_rate(hp, jnp.float32(1 - step / 8)) for step in range(9)]
    np.testing.assert_allclose(rates, optax.cosine_decay_schedule(0.5, 8)(np.arange(9)), atol=1e-7)
    assert jt.PPO.why_total_steps_is_fixed({"lr_schedule": ["cosine"], "clip_schedule": []})


def test_a_search_over_decay_and_schedules_is_one_program_and_a_policy_needs_no_optimiser():
    def decaying(learning_rate, hp):
        return optax.chain(
            optax.set_to_zero(),
            optax.add_decayed_weights(hp["weight_decay"]),
            optax.scale_by_learning_rate(learning_rate),
        )

    hparams = {"optimizer": decaying, "learning_rate": 0.1, "log_std_init": 1.0}
    hparams |= {"weight_decay": jt.Grid([0, 0.2]), "lr_schedule": jt.Grid(["constant", "cosine"])}
    # With one evaluation, no earlier policy can be the best agent.
    result = jt.load(tune(hparams, eval={"every": 160}).path)
    assert result.summary["programs"] == 1
    cosine = 0.1 * optax.cosine_decay_schedule(1, 10)(np.arange(10))
    for trial in result.members.itertuples():
        rates = cosine if trial.lr_schedule == "cosine" else np.full(10, 0.1)
        log_std = result.policy(trial.trial)._agent.params.distribution
        np.testing.assert_allclose(log_std, np.prod(1 - rates * trial.weight_decay) ** 4, rtol=1e-4)


def test_pbt_and_a_resume_carry_its_state():
    hparams = {"optimizer": "adamw", "weight_decay": jt.Range(0.01, 1), "lr_schedule": "constant"}
    experiment = small_pbt(hparams | {"n_steps": 8, "n_epochs": 1}, seeds=1)
    whole = jt.tune(experiment, out="whole", quiet=True)
    jt.tune(experiment, out="parts", quiet=True, callbacks=[lambda rows: rows["step"].max() > 99])
    parts = jt.tune("parts", quiet=True)
    assert parts.members["score"].tolist() == whole.members["score"].tolist()
    assert len(whole.lineage) > 0
    counts = read_member(whole.path, 0).arrays["state.agent.optimiser.0.count"]
    assert counts.tolist() == [320 // 8] * 4


class WithAMethod(jt.PPO):
    def optimiser(self, hp):
        return optax.adam(1e-3)


@pytest.mark.parametrize(
    ("hparams", "message"),
    [
        ({"weight_decay": 0.1}, "weight_decay: has no effect while optimizer is adam or rmsprop"),
        ({"optimizer": "lion"}, "as optax:lion"),
        ({"optimizer": optax.adam(1e-3)}, "a function that makes an optax optimiser"),
        ({"optimizer": lambda rate, hp: optax.scale_by_adam()}, "the loss would rise"),
        ({"optimizer": lambda rate, hp: rate}, "must return an optax optimiser"),
        ({"optimizer": lambda rate, hp: optax.adam(0.1)}, "learning_rate: has no effect"),
        ({"optimizer": lambda x, hp: optax.inject_hyperparams(optax.sgd)(x)}, "inject_hyperparams"),
        (
            {
                "optimizer": lambda x, hp: optax.adam(
                    optax.warmup_cosine_decay_schedule(0, x, 5, 40)
                )
            },
            "make one that peaks at 1",
        ),
        ({"optimizer": jt.Grid([lambda x: optax.sgd(x), lambda x: optax.lion(x)])}, "same name"),
        ({"optimizer": "optax:lion", "weight_decay": 0.1}, "weight_decay: has no effect on"),
        ({"optimizer": lambda rate, hp: optax.sgd(hp["mu"])}, "the optimizer raised KeyError"),
    ],
)
def test_what_would_not_train_as_meant_is_refused(hparams, message):
    with pytest.raises(jt.ConfigError, match=message):
        plan_of(small(hparams))


def test_a_method_that_would_be_ignored_and_a2cs_idle_settings_are_refused():
    with pytest.raises(jt.ConfigError, match="method cannot choose the optimiser"):
        plan_of(small(algo=WithAMethod))
    hparams = {"optimizer": "adam", "rms_prop_eps": 0.1}
    with pytest.raises(jt.ConfigError, match="rms_prop_eps: has no effect unless optimizer is"):
        plan_of({"env": "CartPole-v1", "algo": "a2c", "total_steps": 100, "hparams": hparams})
