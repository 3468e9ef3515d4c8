"""trading_pandas.py as pure functions. docs/environments.md walks through the port."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from trading_market import DAYS, POSITIONS, WINDOW, history, starts

import jaxtune as jt


class State(NamedTuple):
    day: jax.Array
    position: jax.Array
    excess: jax.Array


class Trading(jt.Env):
    observation_space = jt.Box(-np.inf, np.inf, (WINDOW + 2,))
    action_space = jt.Discrete(len(POSITIONS))
    max_steps = DAYS

    def __init__(self, period: str = "train", fee: float = 0.05):
        close, indicator = history()
        change = 100 * np.diff(np.log(close), prepend=np.log(close[0]))
        self.params = {"change": change, "indicator": indicator}
        self.starts, self.fee = starts(period), fee

    def reset(self, key, params):
        state = State(jax.random.randint(key, (), *self.starts), 0, 0.0)
        return state, self._observe(state, params)

    def step(self, key, state, action, params):
        position, day = jnp.array(POSITIONS)[action], state.day + 1
        change = params["change"][day]
        reward = position * change - self.fee * abs(position - state.position)
        state = State(day, position, state.excess + reward - change)
        info = {"excess_return": state.excess}
        return jt.Step(state, self._observe(state, params), reward, terminated=False, info=info)

    def _observe(self, state, params):
        recent = jax.lax.dynamic_slice_in_dim(params["change"], state.day - WINDOW + 1, WINDOW)
        return jnp.append(recent, jnp.array([params["indicator"][state.day], state.position]))
