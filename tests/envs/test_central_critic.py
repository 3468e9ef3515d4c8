"""A critic that sees the global state, or else its team's observations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtune as jt
from jaxtune.engine.global_state import TeamObservations
from jaxtune.envs.episodes import Episode
from tests.learners import test_actor_critic as on_policy
from tests.support import PROBES, ROOT, flat, plan_of, small

GAMES = ROOT / "tests" / "envs" / "python_games.py"
HPARAMS = {"n_envs": 8, "n_steps": 8, "net_arch": [], "learning_rate": 0.05, "gamma": 0.5}
HPARAMS |= {"gae_lambda": 0.0, "max_grad_norm": None, "n_epochs": 4, "batch_size": None}
release = pytest.mark.release


class Secret(jt.Env):
    """Pays a number that the policy never sees, twice, and is then cut short."""

    observation_space, action_space, max_steps = jt.Box(0, 1, (1,)), jt.Discrete(2), 2

    def __init__(self, scale=1.0):
        self.scale = scale

    def reset(self, key, params):
        return self.scale * jax.random.uniform(key, minval=-1), jnp.zeros(1)

    def step(self, key, secret, action, params):
        return jt.Step(secret, jnp.zeros(1), secret, False)

    def global_state(self, secret, params):
        return {"secret": secret}


class Shared(Secret, jt.MultiAgentEnv):
    """The first of two agents sees the secret, and there is no global state."""

    observation_space = jt.Box(-1, 1, (1,))
    teams, global_state = {"both": 2}, None

    def reset(self, key, params):
        secret, _ = super().reset(key, params)
        return secret, jnp.array([[secret], [0]])

    def step(self, key, secret, action, params):
        return jt.Step(secret, jnp.array([[secret], [0]]), jnp.full(2, secret), False)


@pytest.mark.parametrize(
    ("env", "keys"),
    [
        (Secret, {}),
        (Shared, {"policies": "independent"}),
        (f"{GAMES}:Shared", {}),
        pytest.param(f"{GAMES}:Secret", {}, marks=release),
        pytest.param({"id": f"{GAMES}:Shared", "kwargs": {"has_state": False}}, {}, marks=release),
        pytest.param(Secret, {"run": {"plan": "vmap"}}, marks=release),
        pytest.param(Secret, {"hparams": {"env": {"scale": jt.Grid([1.0, -1.0])}}}, marks=release),
    ],
)
def test_where_only_the_global_state_tells_the_value_a_central_critic_learns_it(env, keys):
    hparams = HPARAMS | {"critic": jt.Grid(["local", "central"])} | keys.get("hparams", {})
    keys = keys | {"hparams": hparams, "run": {"report": False} | keys.get("run", {})}
    result = jt.tune(env=env, total_steps=2560, validate=None, quiet=True, **keys)
    loss = result.metrics.query("step == 2560").groupby("critic")["value_loss"].max()
    assert loss["central"] < 0.01 < 0.1 < loss["local"]
    # Twice the secret, as the time limit bootstraps from the last global state.
    trial = int(result.members.query("critic == 'central'")["trial"].iloc[0])
    policy = result.policy(trial, agent=1 if "policies" in keys else None)
    weights = policy._agent.params.network["vf"]["head"]["kernel"]
    assert weights[1, 0] == pytest.approx(2, abs=0.2)  # after that of its own observation
    assert policy.predict(np.zeros(1))[0] in (0, 1)


@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_the_policy_never_sees_it_and_the_critic_sees_in_learning_what_it_saw_before(network):
    hparams = {"network": network, "critic": "central", "norm_obs": True, "learning_rate": 0.0}
    hparams |= {"lstm_hidden_size": 3, "lstm_chunk_length": 4} if network == "lstm" else {}
    learner = jt.A2C(
        on_policy.OBS, on_policy.DISCRETE, global_size=2, **on_policy.SETTINGS | hparams
    )

    def played(seed):
        before, after = np.float32(np.random.default_rng(seed).normal(5, 2, (2, 11, 3, 2)))
        data = on_policy.fixed_batch() | {"global_state": before, "final_global_state": after}
        return on_policy.play(learner, data)[2:]

    (rollout, reviewed, update), (other_rollout, other, _) = played(0), played(1)
    assert (flat(rollout.policy_step.outputs) == flat(other_rollout.policy_step.outputs)).all()
    assert abs(reviewed.value - other.value).min() > 0
    assert abs(rollout.global_state.mean()) < 0.5
    value_loss = update.losses[learner.loss_names.index("value_loss")]
    assert value_loss == pytest.approx((reviewed.advantage**2).mean(), rel=1e-4)


def test_teammates_observations_leave_out_other_teams_and_the_dead():
    class Uneven(Shared):
        observation_space, teams = jt.Discrete(3), {"one": 1, "idle": 1, "two": 2}

        def reset(self, key, params):
            return 0, jnp.zeros(4, int)

        def step(self, key, state, action, params):
            return jt.Step(0, jnp.zeros(4, int), jnp.zeros(4), True)

    experiment = small({"critic": "central"}, env=Uneven, train_teams=["two", "one"])
    shown = plan_of(experiment).cohorts[0].workload.global_state
    assert isinstance(shown, TeamObservations)
    obs, alive = jnp.array([[[2, 1], [0, 0]]]), jnp.array([[[True, False], [True, False]]])
    seen = shown.of(Episode(None, obs, None, None, alive))[0].tolist()
    assert seen == [[[0, 0, 1, 0, 0, 0]] * 2, [[1, 0, 0, 0, 0, 0], [0] * 6]]


def test_it_is_refused_where_it_would_see_nothing_more():
    with pytest.raises(jt.ConfigError, match="critic: central has no effect"):
        plan_of(small({"critic": "central"}, env=f"{PROBES}:Drift"))


@release
def test_it_sees_the_world_state_of_jaxmarl():
    (cohort,) = plan_of(small({"critic": "central"}, env="jaxmarl:HeuristicEnemySMAX")).cohorts
    smax = cohort.workload.env.original._env
    assert cohort.workload.global_state.size == smax.state_size
