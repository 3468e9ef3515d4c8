"""The one place that chooses how an environment runs."""

from jaxtune.config.references import is_in_memory, references_in, resolve
from jaxtune.config.schema import EnvSpec
from jaxtune.envs.host.env import is_gymnasium
from jaxtune.envs.host.pettingzoo_copy import is_pettingzoo
from jaxtune.envs.registry import construct
from jaxtune.task.runtimes.base import Runtime
from jaxtune.task.runtimes.compiled import CompiledRuntime
from jaxtune.task.runtimes.hosted import HostedRuntime


def runtime_for(spec: EnvSpec) -> Runtime:
    """Make the environment that `spec` names, in the runtime that suits it."""
    for lost in filter(is_in_memory, references_in([spec.kwargs, spec.params])):
        resolve(lost)  # which says that the object is needed again
    made = construct(resolve(spec.id), spec.kwargs)
    if is_pettingzoo(made.env) or is_gymnasium(made.env):
        return HostedRuntime(spec, made)
    return CompiledRuntime(spec, made)
