"""Each of JAX's operations that a policy may use, as ONNX's operators of OPSET."""

import itertools
import math
import string
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.core.types import PyTree
from jaxtune.interop.onnx_graph import Dim, Graph, Rule, Tensor, Unsupported, Value, onnx_type

OPSET = 18
Shape = tuple[Dim, ...]

# fmt: off
_SAME = {
    "add": "Add", "add_any": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg",
    "max": "Max", "min": "Min", "pow": "Pow", "abs": "Abs", "sign": "Sign", "sqrt": "Sqrt",
    "exp": "Exp", "log": "Log", "tanh": "Tanh", "logistic": "Sigmoid", "erf": "Erf",
    "sin": "Sin", "cos": "Cos", "floor": "Floor", "ceil": "Ceil",
    "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
    "stop_gradient": "Identity", "copy": "Identity",
}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "prod": "ReduceProd"}
# fmt: on

# Those that follow from the others.
_REWRITTEN: dict[str, Callable[..., PyTree]] = {
    "ne": lambda x, y, **_: ~(x == y),
    "square": lambda x, **_: x * x,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "erfc": lambda x, **_: 1 - jax.lax.erf(x),
    "log1p": lambda x, **_: jnp.log(1 + x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "is_finite": lambda x, **_: abs(x) < np.inf,
    "clamp": lambda low, x, high, **_: jnp.minimum(jnp.maximum(x, low), high),
    "integer_pow": lambda x, y: (x.astype("f4") ** float(y)).astype(x.dtype),
    "reduce_or": lambda x, axes, **_: x.astype("i4").sum(axes) > 0,
    "reduce_and": lambda x, axes, **_: (~x).astype("i4").sum(axes) == 0,
    "stack": lambda *xs, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in xs], axis),
    "unstack": lambda x, axis: [
        jax.lax.index_in_dim(x, nth, axis, keepdims=False) for nth in range(x.shape[axis])
    ],
    "split": lambda x, sizes, axis: [
        jax.lax.slice_in_dim(x, start, end, axis=axis)
        for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ],
}


def _same(operator: str, g: Graph, to: Shape, /, *operands: Value, **_: object) -> str:
    return g.add(operator, *operands)


def _logic(operator: str, g: Graph, to: Shape, /, *operands: Value) -> str:
    if operands[0].dtype != bool:
        raise Unsupported
    return g.add(operator, *operands)


def _rewritten(
    function: Callable[..., PyTree], g: Graph, to: Shape, /, *operands: Value, **params: object
) -> list[Value]:
    return g.call(partial(function, **params), *operands)


def _reduced(operator: str, g: Graph, to: Shape, /, x: Value, axes: Shape, **_: object) -> str:
    found = g.add(operator, _widened(g, x), g.integers(axes), keepdims=0, noop_with_empty_axes=1)
    return _narrowed(g, found, x)


def _place_of(operator: str, g: Graph, to: Shape, /, x: Value, axes: Shape, **params: Any) -> str:
    if x.dtype.kind == "f":  # to JAX, the first NaN is both the largest and the smallest
        end = np.array(np.inf if operator == "ArgMax" else -np.inf, x.dtype)
        ranked: str | Value = g.add("Where", g.add("IsNaN", x), end, x)
    else:
        ranked = _widened(g, x)
    found = g.add(operator, ranked, axis=axes[0], keepdims=0)
    return g.add("Cast", found, to=onnx_type(params["index_dtype"]))


def _is_narrow(x: Value) -> bool:
    """Few of ONNX's operators take booleans or short integers."""
    return x.dtype.kind in "biu" and x.dtype.itemsize < 4


def _widened(g: Graph, x: Value) -> str | Value:
    return g.add("Cast", x, to=onnx_type("i4")) if _is_narrow(x) else x


def _narrowed(g: Graph, name: str, like: Value) -> str:
    return g.add("Cast", name, to=onnx_type(like.dtype)) if _is_narrow(like) else name


def _converted(g: Graph, to: Shape, /, x: Value, new_dtype: np.dtype, **_: object) -> str:
    if x.dtype.kind == "f" and new_dtype.kind in "iu" and new_dtype != np.int32:
        ends = np.iinfo(new_dtype)  # XLA stops at these, where ONNX wraps round
        (x,) = g.call(lambda x: jnp.clip(x, float(ends.min), float(ends.max)), x)
    return g.add("Cast", x, to=onnx_type(new_dtype))


def _round(g: Graph, to: Shape, /, x: Value, rounding_method: jax.lax.RoundingMethod) -> str:
    if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise Unsupported
    return g.add("Round", x)


def _select(g: Graph, to: Shape, /, which: Value, *cases: Value) -> str:
    if which.dtype != bool:
        raise Unsupported
    no, yes = cases
    return _narrowed(g, g.add("Where", which, _widened(g, yes), _widened(g, no)), yes)


def _reshape(g: Graph, to: Shape, /, x: Value, dimensions: Shape | None, **_: object) -> str:
    return g.reshaped(g.transposed(x, dimensions or ()), to)


def _broadcast(g: Graph, to: Shape, /, x: Value, broadcast_dimensions: Shape, **_: object) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    aligned = g.reshaped(x, [sizes.get(axis, 1) for axis in range(len(to))])
    return g.add("Expand", aligned, g.integers(to))


def _iota(g: Graph, to: Shape, /, dtype: np.dtype, dimension: int, **_: object) -> str:
    if jax.export.is_symbolic_dim(to[dimension]):
        raise Unsupported
    return _broadcast(g, to, np.arange(to[dimension], dtype=dtype), (dimension,))


def _slice(
    g: Graph, to: Shape, /, x: Value, start_indices: Shape, limit_indices: Shape, strides: Shape
) -> str:
    ranges = start_indices, limit_indices, range(len(to)), strides or [1] * len(to)
    return g.add("Slice", x, *map(g.integers, ranges))


def _reverse(g: Graph, to: Shape, /, x: Value, dimensions: Shape) -> str:
    n = len(dimensions)
    return g.add("Slice", x, *map(g.integers, ([-1] * n, [-(2**62)] * n, dimensions, [-1] * n)))


def _pad(g: Graph, to: Shape, /, x: Value, value: Value, padding_config: Shape) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        raise Unsupported
    return g.add("Pad", x, g.integers(before + after), value)


def _gather(g: Graph, to: Shape, /, x: Value, indices: Value, **params: Any) -> str:
    """Only indexing along one axis, as in ``x[..., index]`` or an embedding."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    axis, *others = numbers.start_index_map
    is_whole = tuple(sizes) == (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    is_whole &= not numbers.operand_batching_dims
    if others or not is_whole or tuple(numbers.collapsed_slice_dims) != (axis,):
        raise Unsupported
    # XLA moves an index that is out of bounds to the nearest end. ONNX counts back, or fails.
    last = x.shape[axis] - 1
    (inside,) = g.call(lambda at: jnp.clip(at.astype("i4"), 0, last).squeeze(-1), indices)
    taken = g.add("Gather", x, inside, axis=axis)
    kept, new = numbers.offset_dims, [n for n in range(len(to)) if n not in numbers.offset_dims]
    result = g.transposed(taken, np.argsort([*kept[:axis], *new, *kept[axis:]]).tolist())
    if params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return result

    def filled(found: jax.Array, at: jax.Array, inside: jax.Array) -> jax.Array:
        was_inside = jax.lax.broadcast_in_dim(at.astype("i4").squeeze(-1) == inside, to, new)
        return jnp.where(was_inside, found, jnp.asarray(params["fill_value"], found.dtype))

    return g.name_of(g.call(filled, Tensor(result, to, x.dtype), indices, inside)[0])


def _dot(g: Graph, to: Shape, /, x: Value, y: Value, dimension_numbers: Shape, **_: object) -> str:
    (summed_x, summed_y), (batch_x, batch_y) = dimension_numbers
    if len(y.shape) == 2 and not batch_x and (*summed_x, *summed_y) == (len(x.shape) - 1, 0):
        return g.add("MatMul", x, y)
    of_x, of_y = list(string.ascii_lowercase[: len(x.shape)]), list("nopqrstuvwxyz"[: len(y.shape)])
    for a, b in zip([*summed_x, *batch_x], [*summed_y, *batch_y], strict=True):
        of_y[b] = of_x[a]
    free = [letter for letter in of_x + of_y if (letter in of_x) != (letter in of_y)]
    result = [of_x[axis] for axis in batch_x] + free
    return g.add("Einsum", x, y, equation="{},{}->{}".format(*map("".join, (of_x, of_y, result))))


def _pads(padding: Sequence[tuple[int, int]]) -> list[int]:
    return [int(size) for side in zip(*padding, strict=True) for size in side]


def _convolution(g: Graph, to: Shape, /, x: Value, kernel: Value, **params: Any) -> str:
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        raise Unsupported
    of_x, of_kernel, of_result = params["dimension_numbers"]
    result = g.add(
        "Conv",
        g.transposed(x, of_x),
        g.transposed(kernel, of_kernel),
        strides=list(params["window_strides"]),
        pads=_pads(params["padding"]),
        dilations=list(params["rhs_dilation"]),
        group=params["feature_group_count"],
    )
    return g.transposed(result, np.argsort(of_result).tolist())


def _pool(is_sum: bool, g: Graph, to: Shape, /, x: Value, **params: Any) -> str:
    window, strides, padding = (
        params[x] for x in ("window_dimensions", "window_strides", "padding")
    )
    pooled = [n for n in range(len(to)) if (window[n], strides[n], *padding[n]) != (1, 1, 0, 0)]
    if {*params["base_dilation"], *params["window_dilation"]} != {1} or not 0 < len(pooled) <= 3:
        raise Unsupported
    order = [n for n in range(len(to)) if n not in pooled] + pooled
    images = math.prod(to[n] for n in order[: -len(pooled)])
    result = g.add(
        "AveragePool" if is_sum else "MaxPool",
        g.reshaped(g.transposed(x, order), [images, 1, *(x.shape[n] for n in pooled)]),
        kernel_shape=[window[n] for n in pooled],
        strides=[strides[n] for n in pooled],
        pads=_pads([padding[n] for n in pooled]),
        **({"count_include_pad": 1} if is_sum else {}),
    )
    if is_sum:
        result = g.add("Mul", result, np.array(math.prod(window), x.dtype))
    return g.transposed(g.reshaped(result, [to[n] for n in order]), np.argsort(order).tolist())


def _scan(g: Graph, to: Shape, /, *operands: Value, **params: Any) -> list[Value]:
    """Unrolled. A policy's own LSTM takes one step."""
    body, length = params["jaxpr"], params["length"]
    # Only their number of axes tells, in every version of JAX, what is carried and what is scanned.
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
    whole = jax.eval_shape(partial(jax.lax.scan_p.bind, **params), *shapes)
    n_carry = sum(x.ndim == inner.ndim for x, inner in zip(whole, body.out_avals, strict=True))
    n_consts = (
        sum(x.ndim == inner.ndim for x, inner in zip(shapes, body.in_avals, strict=True)) - n_carry
    )
    consts, carry = operands[:n_consts], operands[n_consts : n_consts + n_carry]
    steps: dict[int, list[Value]] = {}
    for t in range(length)[:: -1 if params["reverse"] else 1]:
        row = partial(jax.lax.index_in_dim, index=t, keepdims=False)
        now = [g.call(row, x)[0] for x in operands[n_consts + n_carry :]]
        results = g.inline(body, [*consts, *carry, *now])
        carry, steps[t] = tuple(results[:n_carry]), results[n_carry:]
    columns = zip(*(steps[t] for t in range(length)), strict=True)
    return [*carry, *(g.call(lambda *rows: jnp.stack(rows), *rows)[0] for rows in columns)]


RULES: dict[str, Rule] = {
    **{name: partial(_same, operator) for name, operator in _SAME.items()},
    **{name: partial(_logic, operator) for name, operator in _LOGIC.items()},
    **{name: partial(_rewritten, function) for name, function in _REWRITTEN.items()},
    **{f"reduce_{name}": partial(_reduced, operator) for name, operator in _REDUCTIONS.items()},
    "argmax": partial(_place_of, "ArgMax"),
    "argmin": partial(_place_of, "ArgMin"),
    "round": _round,
    "rem": lambda g, to, x, y: g.add("Mod", x, y, fmod=1),
    "select_n": _select,
    "convert_element_type": _converted,
    "optimization_barrier": lambda g, to, *operands: operands,
    "reshape": _reshape,
    "squeeze": lambda g, to, x, dimensions: g.reshaped(x, to),
    "transpose": lambda g, to, x, permutation: g.transposed(x, permutation),
    "concatenate": lambda g, to, *xs, dimension: g.add("Concat", *xs, axis=dimension),
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "slice": _slice,
    "rev": _reverse,
    "pad": _pad,
    "gather": _gather,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": partial(_pool, False),
    "reduce_window_sum": partial(_pool, True),
    "scan": _scan,
}
