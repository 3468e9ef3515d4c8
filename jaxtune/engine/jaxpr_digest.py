"""A digest of what traced functions compute, which is the same in every process."""

import enum
import functools
import hashlib
import sys

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var

from jaxtune.engine import keys

# Their other parameters are rules for differentiating, which has been done by now if at all.
_WITH_RULES = {"custom_jvp_call", "custom_vjp_call"}
_SAID_BY_REPR = (
    *(type(None), bool, int, float, complex, str, bytes, enum.Enum, np.dtype, type),
    *(jax.core.ShapedArray, jax.sharding.Sharding, jax.sharding.Mesh, jax.sharding.AbstractMesh),
)
_SAID_BY_NAME = {"PRNGImpl", "UnspecifiedValue"}  # classes that JAX does not export


class Opaque(Exception):
    """A function holds something whose effect cannot be seen, such as a callback."""


def digest_of(value: object) -> str:
    """Of jaxprs, arrays and plain values, in tuples, lists and dicts. Raises Opaque otherwise."""
    return hashlib.sha256(_Speller().spell(value).encode()).hexdigest()


@functools.cache
def _primitives_of_jax() -> set[Primitive]:
    modules = [module for name, module in [*sys.modules.items()] if name.startswith("jax._src.")]
    return {x for module in modules for x in vars(module).values() if isinstance(x, Primitive)}


class _Speller:
    """Writes values out in full. A printed jaxpr would leave out its arrays, and be slower."""

    def __init__(self) -> None:
        self._jaxprs: dict[Jaxpr, str] = {}

    def spell(self, x: object) -> str:
        if isinstance(x, np.ndarray | np.generic | jax.Array):
            data = np.asarray(keys.unwrapped(x)).tobytes()
            return f"{x.dtype}{x.shape}{hashlib.sha256(data).hexdigest()}"
        # From jax 0.11 on, an FTTuple says which of a scan's arguments are its carry.
        if isinstance(x, _SAID_BY_REPR) or type(x).__name__ == "FTTuple":
            return repr(x)
        if type(x).__name__ in _SAID_BY_NAME:
            return getattr(x, "name", type(x).__name__)
        if isinstance(x, Jaxpr):  # which has its constants only from jax 0.11 on
            return self._jaxpr(x) + self.spell(getattr(x, "consts", None))
        if isinstance(x, ClosedJaxpr):
            return self._jaxpr(x.jaxpr) + self.spell(x.consts)
        if isinstance(x, dict):
            return self.spell(sorted(x.items()))
        if isinstance(x, tuple | list):
            return f"({','.join(map(self.spell, x))})"
        raise Opaque(type(x))

    def _jaxpr(self, jaxpr: Jaxpr) -> str:
        if jaxpr not in self._jaxprs:
            numbers: dict[Var, int] = {}

            def named(atom: Var | Literal) -> str:
                if isinstance(atom, Literal):
                    return f"{atom.aval!r}={self.spell(atom.val)}"
                if atom in numbers:
                    return str(numbers[atom])
                numbers[atom] = len(numbers)
                return repr(atom.aval)

            words = [*map(named, jaxpr.constvars), ";", *map(named, jaxpr.invars)]
            for eqn in jaxpr.eqns:
                words += [self._operation(eqn), *map(named, eqn.invars), "->"]
                words += map(named, eqn.outvars)
            words += ["return", *map(named, jaxpr.outvars)]
            self._jaxprs[jaxpr] = hashlib.sha256(" ".join(words).encode()).hexdigest()
        return self._jaxprs[jaxpr]

    def _operation(self, eqn: JaxprEqn) -> str:
        name = eqn.primitive.name
        # A user's own primitive has its meaning in rules that no trace shows.
        if eqn.effects or eqn.primitive not in _primitives_of_jax():
            raise Opaque(name)
        return name + self.spell(eqn.params["call_jaxpr"] if name in _WITH_RULES else eqn.params)
