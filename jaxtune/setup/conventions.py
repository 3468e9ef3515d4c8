"""How a run's observations are kept and its actions are read. A run keeps what it began with."""

from dataclasses import dataclass

from jaxtune.core.types import JsonObject
from jaxtune.envs.spaces import Spaces


@dataclass(frozen=True)
class Conventions:
    """What stored weights and replay buffers depend on, besides the experiment's own settings.

    Attributes:
        rescales_actions: a learner that spreads its actions over their range has them scaled to
            each agent's own bounds. Otherwise they are clipped.
        keeps_bytes: all arrays of uint8 are bytes in buffers. Otherwise only images are.
    """

    rescales_actions: bool = True
    keeps_bytes: bool = True

    @classmethod
    def of(cls, manifest: JsonObject | None, first_agent: JsonObject | None) -> "Conventions":
        """From the manifest of a run that is resumed, or the notes of the agent of init_from."""
        if manifest:
            return cls(*(name in manifest["conventions"] for name in vars(cls())))
        return cls(rescales_actions=not first_agent or Spaces.from_data(first_agent).rescaled)

    def as_data(self) -> list[str]:
        """The names of those that hold, for the manifest's ``conventions``."""
        return [name for name, holds in vars(self).items() if holds]
