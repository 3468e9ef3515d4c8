import pytest

from tests.envs.support import skip_random_play


@pytest.fixture(scope="module", autouse=True)
def _unplayed():
    with pytest.MonkeyPatch.context() as patch:
        skip_random_play(patch)
        yield
