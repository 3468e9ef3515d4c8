"""The one switch for all of `fusing`, so that a card can time it on and off."""

import os
from collections.abc import Callable
from typing import NamedTuple

import jax

from jaxtune.core.errors import under
from jaxtune.core.parsing import to_option
from jaxtune.core.types import PyTree
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.engine.graph import rewritten

_VARIABLE = "JAXTUNE_FUSING"


class Fusing(NamedTuple):
    scan: Callable[..., tuple[PyTree, PyTree]]
    rewritten: Callable[..., Callable[..., PyTree]]


def chosen() -> Fusing:
    with under(_VARIABLE):
        if to_option(os.environ.get(_VARIABLE) or "on", ("on", "off")) == "on":
            return Fusing(fused_scan, rewritten)
    return Fusing(
        scan=lambda step, carry, xs, *_, **__: jax.lax.scan(step, carry, xs),
        rewritten=lambda function, rules: function,
    )
