"""Experiments for tests that are about searching, and not about the environment."""

from tests import scripted
from tests.support import small, spec_of

# A library's environment is not played before a run, which is most of what resolving costs.
_ENV = "CartPole-v1"


def spec_with(hparams=(), stored=None, **keys):
    return spec_of(small(hparams, env=_ENV, **keys), stored)


def scripted_run(*arguments, **keys):
    return scripted.scripted_run(*arguments, env=_ENV, **keys)
