"""Refusing a name under `hparams` that makes no difference to a training function."""

import copy
from contextlib import suppress
from typing import Any, NoReturn

import jax

from jaxtune.core.errors import ConfigError, suggest
from jaxtune.setup.function.variants import TrainingFunction
from jaxtune.space.search_space import Config


class _Watched(dict[str, Any]):
    """Notes the names that are looked up. Copying it whole, as ``{**hparams}`` does, notes none."""

    def __init__(self, config: Config) -> None:
        super().__init__(copy.deepcopy(config))
        self.looked_up: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.looked_up.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.looked_up.add(name)
        return super().get(name, default)


class _Unusable:
    """Stands in for a value. Any use of it raises."""

    def _refuse(self, *arguments: object) -> NoReturn:
        raise TypeError("the value is used")

    __eq__ = __ne__ = __bool__ = __hash__ = _refuse


def refuse_unused_names(function: TrainingFunction) -> None:
    """A name counts as used if it is beside any one other value, as an optimiser's settings are."""
    watched = _Watched(function.probed[0].config)
    fixed = function.space.declared.keys() - function.varied
    if fixed:
        _trace(function, watched)
    unused = []
    for name in function.space.declared:
        if name in fixed:
            uses = (_reads(function, config, name) for config in function.probes())
        else:
            uses = (_varies_with(function, config, name) for config in function.probes())
        if name not in fixed & watched.looked_up and not any(uses):
            unused.append(name)
    if unused:
        _trace(function, watched)
        first, *others = unused
        lacking = sorted(map(str, watched.looked_up - watched.keys()))
        mend = suggest(first, lacking) if lacking else "Check its spelling, or remove it."
        mend += f" The same goes for {', '.join(others)}." * bool(others)
        raise ConfigError(f"makes no difference to train's score. {mend}", ("hparams", first))


def _trace(function: TrainingFunction, watched: _Watched) -> None:
    with suppress(ConfigError):  # as when it needs a plain dict
        jax.eval_shape(lambda: function.call(jax.random.key(0), watched))


def _varies_with(function: TrainingFunction, config: Config, name: str) -> bool:
    try:
        variant = function.variant_for(config)
        if name in variant.traced:
            return name not in variant.idle
        return function.depends_on(config, name)
    except ConfigError:  # which one of its values may have caused
        return True


def _reads(function: TrainingFunction, config: Config, name: str) -> bool:
    # A switch may be read by `is`, which raises nothing.
    other = not config[name] if isinstance(config[name], bool) else _Unusable()
    try:
        changed = function.program_text(copy.deepcopy(config) | {name: other})
    except ConfigError:
        return True
    return changed != function.program_text(copy.deepcopy(config))
