"""What an import does to the whole process neither hides advice nor makes it fatal."""

import logging
import warnings

import numpy as np
import pytest

from jaxtune.core.errors import JaxtuneWarning, users_code, warn


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_a_blanket_filter_is_undone(action):
    with warnings.catch_warnings(record=True, action="always") as shown:
        with users_code("importing it"):
            warnings.filterwarnings(action)
            warnings.filterwarnings("ignore", category=DeprecationWarning)
        warn("advice")
        warnings.warn("old", DeprecationWarning, stacklevel=1)
    assert [str(each.message) for each in shown] == ["advice"]


def test_deliberate_filters_stay():
    with warnings.catch_warnings(action="error"):
        with users_code("importing it"):
            warnings.filterwarnings("ignore")
        with pytest.raises(JaxtuneWarning):
            warn("advice")
    with warnings.catch_warnings(action="always"):
        with users_code("importing it"):
            warnings.filterwarnings("error", category=JaxtuneWarning)
        with pytest.raises(JaxtuneWarning):
            warn("advice")


def test_numpys_error_mode_and_the_libraries_logging_stay(caplog):
    mode, loggers = np.geterr(), [logging.getLogger(name) for name in ("jax", "trading")]
    with caplog.at_level(logging.WARNING):
        with users_code("importing it"):
            np.seterr(all="raise")
            logging.root.setLevel(logging.DEBUG)
        assert np.geterr() == mode
        assert [each.isEnabledFor(logging.DEBUG) for each in loggers] == [False, True]
