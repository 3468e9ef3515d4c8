"""``hparams.env``, which is nested in files, and flat everywhere else, as ``env.NAME``."""

from collections.abc import Mapping

from jaxtune.core.errors import ConfigError
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject

PREFIX = "env."


def flattened(hparams: Mapping[str, object]) -> JsonObject:
    flat = dict(hparams)
    inner = flat.pop("env", None) or {}
    if not isinstance(inner, Mapping):
        problem = f"expected names and values, such as {{bonus: 0.1}}, got {shown(inner)}."
        raise ConfigError(problem, ("env",))
    for name, form in inner.items():
        if f"{PREFIX}{name}" in flat:
            raise ConfigError("is set twice. Remove one.", ("env", name))
        flat[f"{PREFIX}{name}"] = form
    return flat


def nested(hparams: Mapping[str, object]) -> JsonObject:
    """Undoes `flattened`."""
    own = {name: form for name, form in hparams.items() if not name.startswith(PREFIX)}
    inner = {name.removeprefix(PREFIX): hparams[name] for name in hparams if name not in own}
    return own | {"env": inner} if inner else own
