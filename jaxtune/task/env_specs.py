"""Environments as an experiment writes them: finding their files, and laying one over another."""

from pathlib import Path
from typing import TypeVar

from jaxtune.config.references import anchored, is_reference, search_working_folder
from jaxtune.config.schema import EnvSpec, Experiment, OtherEnv
from jaxtune.core.errors import under
from jaxtune.envs import overrides
from jaxtune.envs.registry import full_id
from jaxtune.space.env_hparams import PREFIX
from jaxtune.space.search_space import Config
from jaxtune.task.declarations import Written
from jaxtune.task.runtimes.choosing import runtime_for

_EnvSpec = TypeVar("_EnvSpec", bound=EnvSpec)


def located(spec: _EnvSpec, folder: Path) -> _EnvSpec:
    """`spec`, with its id spelt in full, or its file's path made absolute."""
    search_working_folder()  # for gymnasium:<module>:<id>
    if spec.wrappers:
        with under("wrappers"):
            wrappers = [x.model_copy(update={"id": anchored(x.id, folder)}) for x in spec.wrappers]
        spec = spec.model_copy(update={"wrappers": wrappers})
    if isinstance(spec.id, str) and not is_reference(spec.id):
        return spec.model_copy(update={"id": full_id(spec.id)})
    return spec.model_copy(update={"id": anchored(spec.id, folder)})


def laid_over(base: EnvSpec, other: OtherEnv) -> OtherEnv:
    """The environment that `other` means. Without an id, it is `base` with changes."""
    if other.id is not None:
        is_same = isinstance(other.id, str) and other.id == base.id
        return other.model_copy(update={"teams": other.teams or base.teams}) if is_same else other
    pairs = {"kwargs": (base.kwargs, other.kwargs), "params": (base.params, other.params)}
    changes = {part: overrides.laid_over(*pair) for part, pair in pairs.items()}
    wrappers = base.wrappers if other.wrappers is None else other.wrappers
    return other.model_copy(
        update={"id": base.id, "wrappers": wrappers, "teams": other.teams or base.teams, **changes}
    )


def scored_on(experiment: Experiment) -> EnvSpec:
    """The environment that gives the scores of an experiment with one `env`."""
    assert experiment.env is not None
    return laid_over(experiment.env, experiment.eval.env) if experiment.eval.env else experiment.env


def argument_changes(spec: EnvSpec, values: Config) -> tuple[Config, list[Config]]:
    """The arguments that these values of ``hparams.env`` change: its own, and each wrapper's."""
    written = Written({PREFIX + name: value for name, value in values.items()}, [])
    changes = runtime_for(spec).vary(written).overrides.changes
    of_wrappers = [changes(nth, values) for nth in range(len(spec.wrappers or ()))]
    return changes("kwargs", values), of_wrappers
