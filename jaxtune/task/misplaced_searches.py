"""Finding a range, choice, grid or schedule that is written under `env`, where none is searched."""

from collections.abc import Iterator

from jaxtune.config.references import resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.core.errors import ConfigError, dotted
from jaxtune.core.other_searches import search_meant
from jaxtune.core.parsing import shown, type_named_by
from jaxtune.envs.arguments import Argument, named_params
from jaxtune.envs.registry import constructor_arguments, unchecked_env
from jaxtune.space.env_hparams import searches_in
from jaxtune.task.settable import UNKNOWN, params_of, wrapper_arguments, wrapper_name


def misplaced_searches(spec: EnvSpec, trains: bool = True) -> list[str]:
    """A fault for each search in `spec`, which would reach the environment as it is written."""
    faults = []
    for key, name, form in _searches(spec):
        meant = search_meant(form)
        mend = f"To search it, move it to hparams.env.{name}{f', as {meant}' if meant else ''}."
        if not trains:
            mend = "Every member is scored alike, so give one value."
        faults.append(
            f"{key} is written as a search, {shown(form)}, but nothing here is searched. {mend} If "
            "it is data, make it the default in the constructor."
        )
    return faults


def _searches(spec: EnvSpec) -> Iterator[tuple[str, str, object]]:
    """The key of each, its name under ``hparams.env``, and the search itself."""
    parts = [("kwargs", "", spec.kwargs, None), ("params", "", spec.params, None)]
    for nth, each in enumerate(spec.wrappers or ()):
        wrapper = resolve(each.id)
        parts.append((f"wrappers.{nth}.kwargs", f"{wrapper_name(wrapper)}.", each.kwargs, wrapper))
    for part, prefix, given, wrapper in parts:
        for name, value in given.items():
            # Finding the default may mean making the environment.
            if not any(searches_in(value, is_hparam=True)) and search_meant(value) is None:
                continue
            for key, form in searches_in(value, _default_of(spec, part, wrapper, name)):
                path = dotted((name, *key))
                yield f"{part}.{path}", prefix + path, form


def _default_of(spec: EnvSpec, part: str, wrapper: object, name: str) -> object:
    source = resolve(spec.id)
    if part == "params":
        try:
            known = named_params(params_of(unchecked_env(source, spec.kwargs, {}, spec.teams)))
        except ConfigError:  # which is told as the environment is made
            return None
    else:
        known = wrapper_arguments(wrapper) if callable(wrapper) else constructor_arguments(source)
    annotation, value = known.get(name, Argument(None, None))
    if value is not None and value is not UNKNOWN:
        return value
    examples = {"float": 0.0, "int": 0, "bool": False, "str": ""}
    return examples.get(type_named_by(annotation))
