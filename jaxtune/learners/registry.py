"""What `algo` can name: a built-in learner by its word, or a class that follows `Learner`."""

import inspect
from typing import Any

from jaxtune.core.errors import ConfigError
from jaxtune.core.hyperparameters import by_name, rollout_length
from jaxtune.core.parsing import shown
from jaxtune.learners.a2c import A2C
from jaxtune.learners.dqn import DQN
from jaxtune.learners.ppo import PPO
from jaxtune.learners.protocol import Learner
from jaxtune.learners.sac import SAC

LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "a2c": A2C, "dqn": DQN, "sac": SAC}

_REQUIRED = ("init", "predict", "act", "observe", "n_pieces", "begin_update", "learn")


def learner_of(algo: object) -> type[Learner]:
    """The checked class for a word or a class. It has all of `Learner`, so callers need not ask."""
    if isinstance(algo, str):
        if algo.strip().lower() not in LEARNERS:
            raise ConfigError(
                f"{shown(algo)} is not an option. Choose from {', '.join(LEARNERS)}, or name a "
                "learner of your own as file.py:object."
            )
        return LEARNERS[algo.strip().lower()]
    if not isinstance(algo, type) or not getattr(algo, "hyperparameters", ()):
        mend = " Give a whole training function as train, without env." * inspect.isfunction(algo)
        raise ConfigError(
            f"expected a name such as ppo or a jaxtune.Learner class, got {shown(algo)}.{mend}"
        )
    learner = _with_defaults(algo)
    _check_declarations(learner)
    _check_methods(learner)
    return learner


def word_for(learner: type[Learner]) -> str | None:
    """What `algo` calls a built-in learner."""
    return next((word for word, known in LEARNERS.items() if known is learner), None)


def as_given(learner: type[Learner]) -> type:
    """The class that `learner_of` was given, whose code a run's digest is taken of."""
    return vars(learner).get("_given", learner)


def _with_defaults(given: type) -> Any:
    """A class need not subclass `Learner`. It is then given what it lacks in a subclass."""
    public = {name: value for name, value in vars(Learner).items() if not name.startswith("_")}
    lacking = {name: value for name, value in public.items() if not hasattr(given, name)}
    if not lacking:
        return given
    names = {"__module__": given.__module__, "__qualname__": given.__qualname__}
    return type(given.__name__, (given,), lacking | names | {"_given": given})


def _check_declarations(learner: type[Learner]) -> None:
    declared = by_name(learner.hyperparameters)
    kinds = {name: declaration.kind for name, declaration in declared.items()}
    if (kinds.get("n_envs"), kinds.get(rollout_length(declared))) != ("structure", "loop"):
        raise ConfigError("a learner must declare n_envs as a structure and n_steps as a loop.")
    if learner.uses_replay and kinds.get("buffer_size") != "loop":
        raise ConfigError("a learner that uses replay must declare buffer_size as a loop.")


def _check_methods(learner: type[Learner]) -> None:
    required = _REQUIRED if learner.uses_replay else (*_REQUIRED, "review")
    if lacking := [name for name in required if getattr(learner, name) is getattr(Learner, name)]:
        problem = f"{learner.__name__} lacks {', '.join(lacking)}."
        raise ConfigError(f"{problem} See jaxtune.Learner for what each method does.")
