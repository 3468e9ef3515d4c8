"""Experiments for tests that are about searching, and not about the environment."""

import shutil
from pathlib import Path

import jaxtune as jt
from tests import scripted
from tests.support import small, spec_of

# A library's environment is not played before a run, which is most of what resolving costs.
_ENV = "CartPole-v1"


def spec_with(hparams=(), stored=None, **keys):
    return spec_of(small(hparams, env=_ENV, **keys), stored)


def scripted_run(*arguments, **keys):
    return scripted.scripted_run(*arguments, env=_ENV, **keys)


def copy_of(built_in):
    """A reference to it in a user's copy of its file."""
    file = Path(*built_in.__module__.split(".")[1:]).with_suffix(".py")
    file = Path(jt.__file__).parent / file
    for data in file.parent.glob("*.json"):
        shutil.copy(data, ".")
    return f"{shutil.copy(file, Path('mine.py').absolute())}:{built_in.__name__}"
