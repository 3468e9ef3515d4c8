"""A learner's `config`, which does not pass a default off as a value that members differ in."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jaxtune.core.errors import ConfigError


class VariedValue:
    """What a learner that `takes_values` gets for a value hyperparameter that varies."""


VARIED = VariedValue()


class SharedConfig(Mapping[str, Any]):
    """Hyperparameters by name. Reading one that is `varied` is refused."""

    def __init__(self, values: Mapping[str, Any], varied: Collection[str]) -> None:
        self._values = {name: x for name, x in values.items() if name not in varied}
        self._varied = varied

    def __getitem__(self, name: str) -> Any:
        if name in self._varied:
            raise ConfigError(
                f"the learner reads {name} from self.config or self.hparams, which all members "
                f'share, but its value varies. Read hp["{name}"] in the method that needs it.'
            )
        return self._values[name]

    def __contains__(self, name: object) -> bool:
        return name in self._values or name in self._varied

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
