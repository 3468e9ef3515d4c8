"""Compiling an environment in this process, without the checks that start workers."""

import pytest

from jaxtune.config.schema import EnvSpec
from jaxtune.envs.compiler.compiling import Compiler
from jaxtune.envs.compiler.proof.playing import Extent
from jaxtune.envs.compiler.refusal import Refusal
from jaxtune.envs.host.mask_reader import MaskReader
from jaxtune.task.masking import Masking
from jaxtune.task.runtimes.choosing import runtime_for


def hosted(env, **spec):
    """`env` is a class, a function or an id."""
    runtime = runtime_for(EnvSpec(id=env, **spec))
    if runtime.env.spaces.options:
        copy = runtime.env.factory.make()
        reader = MaskReader(copy)
        reader.read(runtime.env.spaces, *copy.reset(seed=0))
        list(runtime._settle_masks(reader.seen, Masking()))
    return runtime.env


def proven(env, steps=200, **spec):
    """Its twin, which has agreed with it over so many steps, in all the numbers of its info too."""
    return Compiler(hosted(env, **spec), metrics=None).proven(Extent(steps, 2, 2 * steps))


def refusal(env, **spec):
    """Why it stays in workers."""
    with pytest.raises(Refusal) as raised:
        proven(env, **spec)
    return str(raised.value)
