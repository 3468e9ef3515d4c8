import pytest

from tests.envs.conftest import _one_worker  # noqa: F401
from tests.envs.support import skip_random_play


@pytest.fixture(autouse=True)
def _unplayed(monkeypatch):
    skip_random_play(monkeypatch)
