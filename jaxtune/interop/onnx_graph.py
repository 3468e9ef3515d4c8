"""Building an ONNX graph from a jaxpr, whose arrays may have a batch axis of any size."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Var

from jaxtune.core.errors import ConfigError
from jaxtune.core.types import PyTree

BATCH = "batch"
Dim = Any
"""An integer, or a multiple of the batch size."""


class Tensor(NamedTuple):
    """A value that the graph computes."""

    name: str
    shape: tuple[Dim, ...]
    dtype: np.dtype


Value = Tensor | np.ndarray
Rule = Callable[..., str | Sequence[str | Value]]
"""(graph, the shape of the result, *operands, **params) to the result's name, or to each one's."""


class Unsupported(Exception):
    """A rule cannot express its operation with these parameters."""


def onnx_type(dtype: PyTree) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Collects nodes. Whatever follows from constants alone is computed now, and stored.

    `batch` is the symbolic size of the first axis of the input `first_input`.
    """

    def __init__(self, rules: Mapping[str, Rule], batch: Dim, first_input: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._rules, self._batch = rules, batch
        self._batch_size = self.add("Shape", first_input, end=1)

    def add(self, operator: str, *operands: str | Value, **attributes: object) -> str:
        names = [self.name_of(each) for each in operands]
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))  # type: ignore[arg-type]
        return name

    def name_of(self, value: str | Value) -> str:
        if isinstance(value, str | Tensor):
            return value if isinstance(value, str) else value.name
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def integers(self, dims: Sequence[Dim]) -> str | Value:
        """A shape, or other sizes, as an operand."""
        if not any(map(jax.export.is_symbolic_dim, dims)):
            return np.array(dims, np.int64)
        parts = [
            divmod(dim, self._batch) if jax.export.is_symbolic_dim(dim) else (0, dim)
            for dim in dims
        ]
        if any(jax.export.is_symbolic_dim(x) for part in parts for x in part):
            raise Unsupported
        batches, rest = np.array(parts, np.int64).T
        return self.add("Add", self.add("Mul", self._batch_size, batches), rest)

    def reshaped(self, value: str | Value, shape: Sequence[Dim]) -> str:
        return self.add("Reshape", value, self.integers(shape), allowzero=1)

    def transposed(self, value: str | Value, order: Sequence[int]) -> str:
        if list(order) == sorted(order):
            return self.name_of(value)
        return self.add("Transpose", value, perm=[int(axis) for axis in order])

    def call(self, function: Callable[..., PyTree], *operands: Value) -> list[Value]:
        """Add the nodes of a JAX function."""
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        return self.inline(jax.make_jaxpr(function)(*shapes), operands)

    def inline(self, inner: Jaxpr | ClosedJaxpr, operands: Sequence[Value]) -> list[Value]:
        jaxpr, consts = (
            (inner.jaxpr, inner.consts) if isinstance(inner, ClosedJaxpr) else (inner, ())
        )
        given = [*map(np.asarray, consts), *operands]
        known: dict[Var, Value] = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(var: Any) -> Value:
            return known[var] if isinstance(var, Var) else np.asarray(var.val, var.aval.dtype)

        for eqn in _needed(jaxpr):
            known.update(zip(eqn.outvars, self._apply(eqn, [*map(read, eqn.invars)]), strict=True))
        return [read(var) for var in jaxpr.outvars]

    def _apply(self, eqn: JaxprEqn, operands: list[Value]) -> list[Value]:
        results: list[Any] = [var.aval for var in eqn.outvars]
        kind = eqn.primitive.name
        if kind in _CALLS:
            return self.inline(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], operands)
        is_batched = any(jax.export.is_symbolic_dim(dim) for x in results for dim in x.shape)
        if not is_batched and not any(isinstance(x, Tensor) for x in operands):
            found = eqn.primitive.bind(*operands, **eqn.params)
            return [np.asarray(x) for x in (found if eqn.primitive.multiple_results else [found])]
        for dtype in [x.dtype for x in results if str(x.dtype).startswith(_RARE_TYPES)]:
            raise ConfigError(
                f"the policy computes in {dtype}, which ONNX's runtimes do not. Use float32 in "
                "your module, or load the policy with jaxtune.load(...).policy()."
            )
        try:
            if kind not in self._rules:
                raise Unsupported
            names = self._rules[kind](self, results[0].shape, *operands, **eqn.params)
        except Unsupported:
            raise ConfigError(
                f"the policy uses JAX's {kind} in a way that cannot be written as ONNX. Dense, "
                "convolutional, pooling, normalising and attention layers can. Replace that "
                "operation in your module, or load the policy with jaxtune.load(...).policy()."
            ) from None
        pairs = zip([names] if isinstance(names, str) else names, results, strict=True)
        return [Tensor(x, to.shape, to.dtype) if isinstance(x, str) else x for x, to in pairs]


_RARE_TYPES = ("bfloat", "float8", "float4", "complex")
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint")


def _needed(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations that its results depend on."""
    wanted, needed = {var for var in jaxpr.outvars if isinstance(var, Var)}, []
    for eqn in reversed(jaxpr.eqns):
        if wanted.intersection(eqn.outvars):
            wanted.update(var for var in eqn.invars if isinstance(var, Var))
            needed.append(eqn)
    return needed[::-1]
