"""Annotations as each Python version lets users write them."""

import sys

import pytest

from jaxtune.envs.arguments import typed


def test_an_optional_argument_is_converted():
    def make(count: int | None = None, noisy: "bool | None" = None): ...

    assert typed({"count": "3", "noisy": "no"}, make) == {"count": 3, "noisy": False}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_not_imported():
    def make(prices: pd.DataFrame, count: int): ...  # noqa: F821

    assert typed({"prices": "a.csv", "count": "3"}, make) == {"prices": "a.csv", "count": 3}
