"""Tune reinforcement learning by training every trial at once, in one JAX program.

This page is the whole public API. Names load on first use, so that importing jaxtune is quick
and leaves the JAX backend alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxtune.core import VERSION
from jaxtune.core.interrupts import whole_imports

if TYPE_CHECKING:
    from jaxtune.api import check_env as check_env
    from jaxtune.api import tune as tune
    from jaxtune.core.errors import ConfigError as ConfigError
    from jaxtune.core.errors import JaxtuneWarning as JaxtuneWarning
    from jaxtune.core.hyperparameters import Hyperparameter as Hyperparameter
    from jaxtune.envs.protocol import Env as Env
    from jaxtune.envs.protocol import MultiAgentEnv as MultiAgentEnv
    from jaxtune.envs.protocol import Step as Step
    from jaxtune.envs.spaces import Box as Box
    from jaxtune.envs.spaces import Discrete as Discrete
    from jaxtune.envs.spaces import MultiBinary as MultiBinary
    from jaxtune.envs.spaces import MultiDiscrete as MultiDiscrete
    from jaxtune.learners.a2c import A2C as A2C
    from jaxtune.learners.dqn import DQN as DQN
    from jaxtune.learners.ppo import PPO as PPO
    from jaxtune.learners.protocol import Learner as Learner
    from jaxtune.learners.protocol import Transition as Transition
    from jaxtune.learners.protocol import Update as Update
    from jaxtune.learners.replay import Replay as Replay
    from jaxtune.learners.sac import SAC as SAC
    from jaxtune.results.comparison import compare as compare
    from jaxtune.results.result import Result as Result
    from jaxtune.results.result import load as load
    from jaxtune.search.protocols import Decision as Decision
    from jaxtune.search.protocols import Round as Round
    from jaxtune.search.protocols import Sampler as Sampler
    from jaxtune.search.protocols import SamplerContext as SamplerContext
    from jaxtune.search.protocols import Scheduler as Scheduler
    from jaxtune.search.protocols import SchedulerContext as SchedulerContext
    from jaxtune.search.protocols import SearchEnded as SearchEnded
    from jaxtune.search.protocols import Trial as Trial
    from jaxtune.search.schedulers.halving import Halving as Halving
    from jaxtune.search.schedulers.mfpbt import MFPBT as MFPBT
    from jaxtune.search.schedulers.pb2 import PB2 as PB2
    from jaxtune.search.schedulers.pbt import PBT as PBT
    from jaxtune.search.schedulers.pbt import pbt_step as pbt_step
    from jaxtune.space.forms import Choice as Choice
    from jaxtune.space.forms import Grid as Grid
    from jaxtune.space.forms import Range as Range
    from jaxtune.space.forms import Schedule as Schedule

__version__ = VERSION

_EXPORTS = {
    "api": ["check_env", "tune"],
    "space.forms": ["Choice", "Grid", "Range", "Schedule"],
    "envs.protocol": ["Env", "MultiAgentEnv", "Step"],
    "envs.spaces": ["Box", "Discrete", "MultiBinary", "MultiDiscrete"],
    "core.errors": ["ConfigError", "JaxtuneWarning"],
    "core.hyperparameters": ["Hyperparameter"],
    "learners.a2c": ["A2C"],
    "learners.dqn": ["DQN"],
    "learners.ppo": ["PPO"],
    "learners.replay": ["Replay"],
    "learners.sac": ["SAC"],
    "learners.protocol": ["Learner", "Transition", "Update"],
    "results.comparison": ["compare"],
    "results.result": ["Result", "load"],
    "search.schedulers.halving": ["Halving"],
    "search.schedulers.mfpbt": ["MFPBT"],
    "search.schedulers.pb2": ["PB2"],
    "search.schedulers.pbt": ["PBT", "pbt_step"],
    "search.protocols": [
        "Decision",
        "Round",
        "Sampler",
        "SamplerContext",
        "Scheduler",
        "SchedulerContext",
        "SearchEnded",
        "Trial",
    ],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'jaxtune' has no attribute {name!r}")
    with whole_imports():
        return getattr(importlib.import_module(f"jaxtune.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
