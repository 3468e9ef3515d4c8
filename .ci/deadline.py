"""A pytest plugin that skips, by name, each test that would start after $TESTS_START_BY.

That is a time in seconds since the epoch. A test that has started runs to its end, and can fail.
"""

import os
import time

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if time.time() > int(os.environ["TESTS_START_BY"]):
        pytest.skip(f"no time was left for {item.nodeid}")
