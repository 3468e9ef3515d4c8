from tests.envs.conftest import _one_worker  # noqa: F401
