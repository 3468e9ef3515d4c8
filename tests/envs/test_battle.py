"""Battle, beside the real MAgent2."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from magent2.environments import battle_v4

import jaxtune as jt
from jaxtune.envs.battle import rules
from jaxtune.envs.battle.env import Battle, State
from tests.envs.support import make_env


class Shuffler:
    """The order in which MAgent2's engine lets attackers strike."""

    def __init__(self, seed):
        self.state = seed

    def turns(self, attackers, n):
        order = list(attackers)
        for nth in range(len(order)):
            self.state = 16807 * self.state % (2**31 - 1)
            other = self.state % (nth + 1)
            order[nth], order[other] = order[other], order[nth]
        turn = len(order) + np.arange(n, dtype=np.int32)
        turn[order] = np.arange(len(order))
        return turn


def original(size, seed=1):
    env = battle_v4.parallel_env(map_size=size, max_cycles=400)
    obs = env.reset(seed=seed)
    # Left at [0, 0], as reset leaves it, blue would take red's actions in the first step.
    env.team_sizes = [len(env.agents) // 2] * 2
    return env, obs[0] if isinstance(obs, tuple) else obs


@pytest.mark.parametrize(
    ("size", "seeds", "fewest_kills"),
    [
        pytest.param(12, 6, 12, marks=pytest.mark.release),
        (21, 4, 60),
        pytest.param(40, 2, 180, marks=pytest.mark.release),
    ],
)
def test_whole_games_equal_the_originals(size, seeds, fewest_kills):
    battle, kills, odd_rewards = Battle(size), 0, set()
    step, scripted = jax.jit(battle.step_in_order), jax.jit(battle.scripted)
    for seed in range(1, seeds + 1):
        theirs, views = original(size, seed)
        names, rng, shuffler = theirs.possible_agents, np.random.default_rng(seed), Shuffler(seed)
        state, obs = jax.jit(battle.reset)(None, None)
        np.testing.assert_array_equal(obs, [views[name] for name in names])
        for t in range(400):
            alive = np.flatnonzero(state.alive)
            assert [names[agent] for agent in alive] == theirs.agents
            actions = np.array(scripted(jax.random.key(t), state, None))
            actions = np.where(
                rng.random(len(names)) < 0.25, rng.integers(21, size=len(names)), actions
            )
            turn = shuffler.turns(alive[actions[alive] >= len(rules.MOVES)], len(names))
            ours = jax.device_get(step(state, actions, turn))
            views, rewards, ended, *_ = theirs.step({names[a]: actions[a] for a in alive})
            state = ours.state

            def of_the_living(by_name, alive=alive, names=names):
                return [by_name[names[agent]] for agent in alive]

            np.testing.assert_allclose(ours.obs[alive], of_the_living(views), atol=1e-6)
            np.testing.assert_allclose(ours.reward[alive], of_the_living(rewards), atol=1e-6)
            assert (ours.terminated | ~state.alive[alive]).tolist() == of_the_living(ended)
            odd_rewards |= set(ours.reward[alive].astype(float).round(3))
            if ours.terminated:
                break
        assert ours.terminated
        assert ours.info["winner"] == int(ours.info["blue"] > 0)
        kills += (~state.alive).sum()
    assert kills >= fewest_kills
    assert size < 40 or odd_rewards == {-0.005, -0.105, 0.095, 4.895, -0.1, 0.1}


@pytest.mark.parametrize("size", [13, 15, 16, 24, 25, 28, 30, 35, 36, 45, 55])
def test_armies_stand_where_the_originals_do(size):
    theirs, _ = original(size)
    cells = np.concatenate([theirs.env.get_pos(handle) for handle in theirs.handles])
    np.testing.assert_array_equal(Battle(size)._start, cells)


def test_agents_per_side_sets_another_number():
    assert Battle(40).teams == {"red": 64, "blue": 64}
    sixty = Battle(40, agents_per_side=60)
    assert sixty.teams == {"red": 60, "blue": 60}
    assert len(np.unique(sixty._start, axis=0)) == 120
    with pytest.raises(
        jt.ConfigError, match=r"kwargs.agents_per_side: 200 do not fit. Raise map_size to 68"
    ):
        make_env("battle", {"map_size": 40, "agents_per_side": "200"})
    assert Battle(68, 200).teams["red"] == 200


def test_the_order_of_attacks_is_drawn_fairly():
    battle = Battle(12, agents_per_side=1)
    state = State(jnp.int32([[4, 4], [5, 4]]), jnp.ones(2), jnp.ones(2, bool))
    keys, facing = jax.random.split(jax.random.key(0), 1000), np.array([17, 16])
    winner = jax.jit(jax.vmap(lambda key: battle.step(key, state, facing, None).info["winner"]))(
        keys
    )
    assert set(winner.tolist()) == {0, 1}
    assert 0.45 < winner.mean() < 0.55


def one_at_a_time(target, hp, turn):
    """Who dies, when each agent that is still alive strikes in its turn."""
    hp = hp.copy()
    for agent in np.argsort(turn):
        if hp[agent] >= 0 and hp[target[agent]] >= 0:
            hp[target[agent]] -= rules.DAMAGE
    return hp < 0


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, cpu, default: default(x))


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_fixed_number_of_passes_settles_the_longest_chains_of_attacks():
    n, rng = 127, np.random.default_rng(0)
    fight = jax.jit(lambda *arguments: rules.fight(*arguments))
    agents = np.arange(n)
    for reach in [1, 2, 3, 5, "binary"] * 20:
        # Each strikes one a little later in the order of turns, so that they all wait on others.
        ahead = (
            n - 1 - (n - 2 - agents) // 2
            if reach == "binary"
            else agents + rng.integers(1, reach + 1, n)
        )
        target = np.where(agents == n - 1, 0, np.minimum(ahead, n - 1))
        enemies = np.full((n, 8), rules.NOBODY, np.int32)
        for agent in agents:
            beside = [target[agent], *np.flatnonzero(target == agent)]
            enemies[agent, : len(beside)] = beside
        blows = rng.integers(1, np.maximum(np.bincount(target, minlength=n), 1) + 1)
        hp, turn = np.float32(2 * blows - 1), agents.astype(np.int32)
        died = fight(
            enemies, hp, np.ones(n, bool), np.full(n, len(rules.MOVES), np.int32), turn
        ).died
        np.testing.assert_array_equal(died, one_at_a_time(target, hp, turn))


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("n", [2, 63, 64, 65])
def test_a_fixed_number_of_passes_settles_the_longest_queue(n):
    cells = np.stack([np.arange(n) + 2, np.ones(n)], axis=1).astype(np.int32)
    left = rules.MOVES.tolist().index([-1, 0])
    actions, alive = np.full(n, left, np.int32), np.ones(n, bool)
    move = jax.jit(lambda actions: rules.move(n + 4, cells, alive, actions))
    np.testing.assert_array_equal(move(actions), cells - [1, 0])
    actions[0] = rules.STAY
    np.testing.assert_array_equal(move(actions), cells)
