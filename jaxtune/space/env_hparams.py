"""``hparams.env``, which is nested in files, and flat everywhere else, as ``env.config.bonus``."""

from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any

from jaxtune.core.errors import ConfigError, Key
from jaxtune.core.other_searches import could_be_data, search_meant
from jaxtune.core.parsing import shown
from jaxtune.core.types import JsonObject
from jaxtune.space.forms import Choice, Grid, Range, Schedule, as_written, is_form, is_shaped_like

PREFIX = "env."


def flattened(hparams: Mapping[str, object], whole: Collection[str] = ()) -> JsonObject:
    """`hparams`, with a name for each entry of the environment's dicts, but for those `whole`."""
    flat = {k: x for k, x in hparams.items() if k != "env" and not str(k).startswith(PREFIX)}
    inner = hparams.get("env") or {}
    if not isinstance(inner, Mapping):
        problem = f"expected names and values, such as {{bonus: 0.1}}, got {shown(inner)}."
        raise ConfigError(problem, ("env",))
    dotted = {k.removeprefix(PREFIX): x for k, x in hparams.items() if k != "env" and k not in flat}
    for path, form in [*entries_of(dotted, whole), *entries_of(inner, whole)]:
        if _name_of(path) in flat:
            raise ConfigError("is set twice. Remove one.", ("env", *path))
        flat[_name_of(path)] = form
    return flat


def entries_of(
    written: Mapping[Any, object], whole: Collection[str] = (), path: Key = ()
) -> Iterator[tuple[Key, object]]:
    """Each value or form under ``hparams.env``, with the keys that lead to it."""
    for key, value in written.items():
        if (
            isinstance(value, Mapping)
            and _has_entries(value)
            and _name_of((*path, key)) not in whole
        ):
            yield from entries_of(value, whole, (*path, key))
        else:
            yield (*path, key), value


def _name_of(path: Key) -> str:
    return PREFIX + ".".join(map(str, path))


def _has_entries(value: Mapping[object, object]) -> bool:
    """Keys such as 3 or a.b would not come back from a name, so only a search splits them off."""
    if not value or _reads_as_a_search(value):
        return False
    are_names = all(isinstance(key, str) and "." not in key for key in value)
    return are_names or any(searches_in(value))


def _reads_as_a_search(value: object) -> bool:
    return is_form(value) or (isinstance(value, Mapping) and search_meant(value) is not None)


def nested(hparams: Mapping[str, object]) -> JsonObject:
    """Undoes `flattened`."""
    own = {name: form for name, form in hparams.items() if not name.startswith(PREFIX)}
    flat = {name.removeprefix(PREFIX): hparams[name] for name in hparams if name not in own}
    inner: JsonObject = {}
    for head in dict.fromkeys(name.partition(".")[0] for name in flat):
        its = {name: form for name, form in flat.items() if name.partition(".")[0] == head}
        tree = _as_tree(its)
        # The names stay dotted if the tree would be read otherwise, as {low: 0, high: 1} would.
        reads_back = {".".join(map(str, path)) for path, _ in entries_of(tree)} == its.keys()
        inner |= tree if reads_back else _without_overlaps(its)
    return own | {"env": inner} if inner else own


def _as_tree(flat: Mapping[str, object]) -> JsonObject:
    tree: JsonObject = {}
    for name, form in flat.items():
        *path, last = name.split(".")
        if any(".".join(path[: depth + 1]) in flat for depth in range(len(path))):
            return {}
        holder = tree
        for key in path:
            holder = holder.setdefault(key, {})
        holder[last] = form
    return tree


def _without_overlaps(flat: Mapping[str, object]) -> JsonObject:
    """`flat`, where a whole dict leaves out the entries that have names of their own."""

    def rest_of(name: str, value: object) -> object:
        if not isinstance(value, Mapping) or _reads_as_a_search(value):
            return value
        return {k: rest_of(f"{name}.{k}", x) for k, x in value.items() if f"{name}.{k}" not in flat}

    return {name: rest_of(name, value) for name, value in flat.items()}


def searches_in(
    value: object, usual: object = None, is_hparam: bool = False, key: Key = ()
) -> Iterator[tuple[Key, object]]:
    """Whatever in an environment's argument is written as a search, with its keys.

    `usual` is the argument's default, which shows where such a shape is ordinary data. Under
    `hparams`, a search is expected, so fewer signs of one are enough.
    """
    if isinstance(value, Range | Choice | Grid | Schedule):
        yield key, as_written(value)
    elif _is_search(value, usual, is_hparam):
        yield key, value
    elif isinstance(value, Mapping):
        for name, item in value.items():
            its = usual.get(name) if isinstance(usual, Mapping) else None
            yield from searches_in(item, its, is_hparam, (*key, name))
    elif isinstance(value, list | tuple):
        its = usual[0] if isinstance(usual, list | tuple) and usual else None
        for nth, item in enumerate(value):
            if not isinstance(item, str | int | float):
                yield from searches_in(item, its, is_hparam, (*key, nth))


def _is_search(value: object, usual: object, is_hparam: bool) -> bool:
    if is_shaped_like(value, usual) or (isinstance(value, str) and isinstance(usual, str)):
        return False
    if is_form(value):
        return True
    if search_meant(value) is None:
        return False
    if isinstance(usual, Real) or not could_be_data(value):
        return True
    return is_hparam and not (isinstance(value, str) and value.strip("0123456789+-.,e "))
