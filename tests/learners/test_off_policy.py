"""DQN and SAC for one member: their minibatches, and their gradient steps against NumPy's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxtune as jt
from jaxtune.engine.member import Cursor
from jaxtune.engine.replay.buffers import Place, appended, rows_of, view
from jaxtune.envs.spaces import Pixels
from jaxtune.learners.parts.minibatches import as_normal, random_bits
from tests.learners import numpy_reference as reference
from tests.learners.support import redrawn, suited
from tests.support import flat, row

E, T, GAMMA = 2, 40, 0.5
VECTOR, IMAGE = jt.Box(0, 1, (2,)), Pixels(0, 1, (1, 1, 2))


def story(shape=(2,)):
    """Each observation tells its episode and its time in that, and each reward its step."""
    rng, rows = np.random.default_rng(0), []
    episode, time = np.arange(1, E + 1), np.zeros(E, int)
    for t in range(T):
        terminated, truncated = rng.random((2, E)) < 0.15
        seen = [np.stack([episode, time + n], 1).reshape(E, *shape) / 255 for n in (0, 1)]
        reward, done = np.float32(t * E + np.arange(E)), terminated | truncated
        rows.append(
            (seen[0], jt.Transition(reward, terminated, truncated, False, seen[1], seen[1]))
        )
        episode, time = episode + E * done, np.where(done, 0, time + 1)
    return jax.tree.map(lambda *steps: jnp.array(np.array(steps)), *rows)


def filled(learner, data, capacity, buffer_size=10**6):
    """An agent, and the buffer that rollouts of 5 steps of `data` leave it."""
    hp = learner.hparams | {"step": jnp.float32(0), "total_steps": jnp.float32(100)}
    agent = learner.init(key := jax.random.key(0), hp, data[0][0])
    params, target = redrawn((agent.params, agent.target))
    agent = agent._replace(params=params, target=target)

    def step(memory, now):
        _, memory, note = learner.act(
            agent, hp, memory, now[0], jax.random.fold_in(key, now[1].reward[0])
        )
        return learner.observe(agent, hp, memory, note, now[1])[1:]

    _, rollout = jax.lax.scan(step, learner.initial_memory(E), data)
    rows, kept = rows_of(learner, rollout, T)
    buffers = jax.tree.map(lambda x: jnp.zeros((1, E, capacity, *x.shape[2:]), x.dtype), rows)

    def add(state, new):
        return appended(state[0], Place(jnp.arange(1), state[1]), *new), None

    parts = jax.tree.map(lambda x: x.reshape(T // 5, 1, -1, *x.shape[1:]), (rows, kept))
    (buffers, cursor), _ = jax.lax.scan(add, (buffers, Cursor(*jnp.zeros((2, 1, E), int))), parts)
    return agent, hp, view(buffers, Place(0, jax.tree.map(lambda x: x[0], cursor)), buffer_size)


def batch_of(learner, replay, bits):
    return learner._transitions.batch(replay, bits, jnp.float32(GAMMA), lambda x: x, lambda x: x)


@pytest.mark.parametrize(
    ("space", "frames", "n", "capacity", "buffer_size"),
    [(VECTOR, 1, 1, 4, 99), (VECTOR, 3, 3, 99, 34), (IMAGE, 1, 1, 17, 99), (IMAGE, 3, 2, 17, 99)],
)
def test_a_buffer_that_has_wrapped_round_gives_only_true_transitions(
    space, frames, n, capacity, buffer_size
):
    learner = jt.DQN(space, jt.Discrete(2), n_envs=E, frame_stack=frames, n_steps=n, net_arch=[])
    data = story(space.shape)

    @jax.jit
    def drawn():
        replay = filled(learner, data, capacity, buffer_size)[2]
        return batch_of(learner, replay, jnp.arange(99, dtype=jnp.uint32))

    obs, steps = jax.device_get(data)
    obs = (obs.reshape(T, E, 2) * 255).round().astype(int).tolist()
    where = {tuple(obs[t][env]): (t, env) for t, env in np.ndindex(T, E)}
    seen = set()

    def stack(episode, time):
        return [[episode, x] if x >= 0 else [0, 0] for x in range(time - frames + 1, time + 1)]

    for inputs, _, reward, discount, after, _ in zip(*jax.device_get(drawn()), strict=True):
        inputs, after = ((x.reshape(frames, 2) * 255).round().tolist() for x in (inputs, after))
        (episode, time), (t, env) = inputs[-1], where[tuple(inputs[-1])]
        length = sum((episode, time + k) in where for k in range(n))
        assert inputs == stack(episode, int(time))
        assert reward == sum(GAMMA**k * steps.reward[t + k, env] for k in range(length))
        if steps.terminated[t + length - 1, env]:
            assert discount == 0
        else:  # a time limit bootstraps
            assert (discount, after) == (GAMMA**length, stack(episode, int(time) + length))
        seen.add((t, env))
    rows = min(capacity, buffer_size // E)
    assert max(seen) == (T - 1, E - 1)
    assert min(seen)[0] >= T - rows
    assert len(seen) == E * (rows - frames + 1) if space is VECTOR else len(seen) > rows


def test_the_cheap_random_numbers_are_even_and_independent():
    def draw(piece, purpose):
        return random_bits(jnp.uint32(7), piece, purpose, jnp.arange(20_000))

    normal = np.array([as_normal(draw(*each)) for each in [(0, 1), (1, 1), (0, 2)]])
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef([*normal, np.roll(normal[0], 1)]) - np.eye(4)).max() < 0.03
    assert stats.chisquare(np.bincount(np.asarray(draw(0, 0) % 64))).pvalue > 0.01


def stepped(kind, actions, is_traced, plan="blocks", **hparams):
    """The agent before and after two gradient steps, and each step's minibatch and noise."""
    settings = {"n_envs": E, "net_arch": [5], "activation_fn": "tanh", "learning_rate": 0.02}
    learner = kind(
        VECTOR, actions, batch_size=99 if is_traced else 70, gamma=GAMMA, **settings | hparams
    )
    suited(learner, plan)
    obs, steps = story()
    data = (
        20 * obs,
        steps._replace(final_obs=20 * steps.final_obs, reward=jnp.sin(steps.reward) * 2),
    )

    @jax.jit
    def run(size):
        agent, hp, replay = filled(learner, data, T)
        hp |= {"batch_size": size} if is_traced else {}
        before = agent
        if kind is jt.DQN:
            agent = agent._replace(own=agent.own._replace(target_share=0.25))

        def learn(carry, piece):
            agent, update = learner.learn(carry[0], hp, replay, None, carry[1], piece)
            bits = [random_bits(update.work.seed, piece, x, jnp.arange(70 * 2)) for x in range(3)]
            noise = [as_normal(x).reshape(70, 2) for x in bits[1:]]
            return (agent, update), (batch_of(learner, replay, bits[0][:70]), *noise)

        update = learner.begin_update(agent, hp, jax.random.key(1), 1.0)
        (agent, _), drawn = jax.lax.scan(learn, (agent, update), jnp.arange(2))
        return before, agent, drawn

    before, after, drawn = jax.tree.map(np.float64, jax.device_get(run(70)))
    return before, after, [row(drawn, piece) for piece in range(2)]


def adam_for(params):
    optimisers = jax.tree.map(lambda _: reference.Adam(eps=1e-8), params)

    def step(params, gradient):
        return jax.tree.map(lambda p, g, o: p - 0.02 * o.direction(g), params, gradient, optimisers)

    return step


@pytest.mark.parametrize(
    ("double_q", "is_traced", "plan"),
    [(False, False, "blocks"), (True, True, "blocks"), (True, True, "native")],
)
def test_dqn_agrees_with_numpy(double_q, is_traced, plan):
    before, after, drawn = stepped(
        jt.DQN, jt.Discrete(3), is_traced, plan, double_q=double_q, max_grad_norm=0.1
    )
    params = before.params["q"]["tower_0"]
    target = jax.tree.map(lambda a, b: 0.75 * a + 0.25 * b, before.target["tower_0"], params)
    step = adam_for(params)
    for batch, *_ in drawn:
        gradient = reference.dqn_gradient(params, target, batch, double_q)
        scale = min(0.1 / (np.linalg.norm(flat(gradient)) + 1e-6), 1)
        params = step(params, jax.tree.map(lambda x, scale=scale: x * scale, gradient))
    np.testing.assert_allclose(flat(after.params), flat(params), atol=2e-5)
    np.testing.assert_allclose(flat(after.target), flat(target), atol=1e-6)


@pytest.mark.parametrize(
    ("ent_coef", "is_traced", "plan"),
    [("auto_0.3", False, "blocks"), (0.3, True, "blocks"), ("auto_0.3", False, "native")],
)
def test_sac_agrees_with_numpy(ent_coef, is_traced, plan):
    before, after, drawn = stepped(
        jt.SAC, jt.Box(-3, 1, (2,)), is_traced, plan, ent_coef=ent_coef, tau=0.2
    )
    actor, critics = before.params["actor"]["network"]["tower_0"], before.params["critic"]
    target, log_weight = before.target, np.log(0.3)
    steps = [adam_for(each) for each in (critics, actor, log_weight)]
    for batch, now, later in drawn:
        weight = np.exp(log_weight)
        critics = steps[0](
            critics, reference.critic_gradient(critics, target, actor, weight, batch, later)
        )
        gradient, log_prob = reference.actor_gradient(actor, critics, weight, batch.inputs, now)
        actor = steps[1](actor, gradient)
        if ent_coef != 0.3:
            log_weight = steps[2](log_weight, -(log_prob - 2).mean())
        target = jax.tree.map(lambda a, b: 0.8 * a + 0.2 * b, target, critics)
    wanted = actor, critics, log_weight * (ent_coef != 0.3)
    np.testing.assert_allclose(
        flat((after.params, after.target)), flat((wanted, target)), atol=1e-4
    )


def test_dqn_explores_and_moves_its_target_on_stable_baselines3s_schedule():
    settings = {"exploration_fraction": 0.5, "exploration_final_eps": 0.2, "learning_starts": 10}
    learner = jt.DQN(
        VECTOR, jt.Discrete(4), n_envs=4000, target_update_interval=8000, tau=0.5, **settings
    )
    obs, key, never = jnp.zeros((4000, 2)), jax.random.key(0), jnp.zeros(4000, bool)
    agent = jax.jit(lambda: learner.init(key, learner.hparams, obs))()

    @jax.jit
    def take_step(agent, step):
        hp, memory = (
            learner.hparams | {"step": step, "total_steps": 100},
            learner.initial_memory(4000),
        )
        greedy, _ = learner.predict(agent, hp, memory, obs, None)
        action, _, note = learner.act(agent, hp, memory, obs, key)
        transition = jt.Transition(1.0 * never, never, never, False, obs, obs)
        return learner.observe(agent, hp, memory, note, transition)[0], (action != greedy).mean()

    shares = []
    for step, epsilon in [(9, 1), (25, 0.6), (50, 0.2), (99, 0.2)]:
        agent, share_not_greedy = take_step(agent, np.float32(step))
        assert share_not_greedy == pytest.approx(0.75 * epsilon, abs=0.02)
        shares.append(agent.own.target_share)
    assert shares == [0, 0.5, 0.5, 0.75]
