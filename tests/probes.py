"""Tiny environments whose right answers are known, and other parts that a user might write."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import jaxtune as jt


class Constant(jt.Env):
    """Reward 1 at every step. The observation never changes."""

    observation_space = jt.Box(0, 1, (1,))
    action_space = jt.Discrete(2)

    def __init__(self, max_steps=5, ends_at=None):
        self.max_steps, self.ends_at = max_steps, ends_at

    def reset(self, key, params):
        return 0, jnp.ones(1)

    def step(self, key, state, action, params):
        return jt.Step(state + 1, jnp.ones(1), 1, state + 1 == (self.ends_at or -1))


class Corridor(jt.Env):
    """Three cells in a row, with reward 1 for leaving the last. The limit cuts some walks short."""

    observation_space = jt.Discrete(3)
    action_space = jt.Discrete(2)
    max_steps = 2

    def reset(self, key, params):
        cell = jax.random.randint(key, (), 0, 3)
        return cell, cell

    def step(self, key, cell, action, params):
        return jt.Step(cell + 1, jnp.minimum(cell + 1, 2), cell == 2, cell == 2)


class Recall(jt.Env):
    """Shows a bit once, and pays 1 for repeating it `delay` steps later. Guessing earns 0.5."""

    observation_space = jt.Box(-1, 1, (2,))
    action_space = jt.Discrete(2)

    def __init__(self, delay=0):
        self.delay = delay

    def reset(self, key, params):
        bit = jax.random.randint(key, (), 0, 2)
        return (bit, 0), jnp.array([2.0 * bit - 1, self.delay == 0])

    def step(self, key, state, action, params):
        bit, time = state
        asked = time == self.delay
        obs = jnp.array([0.0, time + 1 == self.delay])
        return jt.Step((bit, time + 1), obs, asked & (action == bit), asked)


class Drift(jt.Env):
    """Noise to be steered towards 0. With continuous actions, rounding never flips one."""

    observation_space = jt.Box(-9, 9, (2,))
    action_space = jt.Box(-2, 2, (2,))
    max_steps = 6

    def reset(self, key, params):
        noise = jax.random.normal(key, (2,))
        return {"position": noise, "noise": noise}, noise

    def step(self, key, state, action, params):
        noise = jax.random.normal(key, (2,))
        position = state["position"] + 0.5 * action + 0.1 * noise
        state = {"position": position, "noise": noise}
        return jt.Step(state, position, -(position**2).sum(), noise[0] > 1.2)


class Aim(jt.Env):
    """One step, which pays most for the action 0.5."""

    observation_space = jt.Box(0, 1, (1,))
    action_space = jt.Box(-1, 1, (1,))

    def reset(self, key, params):
        return 0, jnp.ones(1)

    def step(self, key, state, action, params):
        return jt.Step(state, jnp.ones(1), -((action[0] - 0.5) ** 2), True)


class Features(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.gelu(nn.Dense(6)(obs))


class WithBatchNorm(nn.Module):
    @nn.compact
    def __call__(self, obs):
        return nn.BatchNorm(use_running_average=False)(obs)


class WithAWidth(nn.Module):
    width: int


class Paid(jt.Env):
    """Pays `wage + bonus` at each of `days` steps, whatever is done. `rooms` sets a shape."""

    action_space = jt.Discrete(2)

    def __init__(self, bonus=0.0, days=4, rooms=1, sensors=1):
        self.bonus, self.max_steps, self.rooms = bonus, days, rooms
        self.observation_space = jt.Box(0, 1, (sensors,))
        self.params = {"wage": 1.0, "unused": 0.0, "table": np.zeros(100_000, np.float32)}

    def reset(self, key, params):
        return jnp.zeros(self.rooms), jnp.ones(self.observation_space.shape)

    def step(self, key, state, action, params):
        reward = (params["wage"] + self.bonus + params["table"][action]) * len(state)
        return jt.Step(state, jnp.ones(self.observation_space.shape), reward, False)


class PaidByChance(Paid):
    """A little more at random, so that no two members tie."""

    def step(self, key, state, action, params):
        step = super().step(key, state, action, params)
        return step._replace(reward=step.reward + 0.001 * jax.random.uniform(key))


class Picker(jt.Env):
    """Pays 1 for each of four items, and -100 for one that is taken already."""

    observation_space = jt.Box(0, 1, (1,))
    action_space = jt.Discrete(4)

    def __init__(self, picks=4, bonus=0.0):
        self.max_steps, self.bonus = picks, bonus

    def reset(self, key, params):
        return jnp.ones(4, bool), jnp.zeros(1)

    def step(self, key, left, action, params):
        reward = jnp.where(left[action], 1 + self.bonus, -100)
        return jt.Step(left.at[action].set(False), jnp.zeros(1), reward, False)

    def action_masks(self, left, params):
        return left
