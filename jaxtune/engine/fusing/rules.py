"""Rewrite rules for operations that an accelerator runs faster when they are written out."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxtune.engine.graph import Rules

# XLA gives every reduction a kernel of its own, however short. Up to this many terms are spelt out.
_FEW = 8


def _terms(x: jax.Array, axes: Sequence[int]) -> list[jax.Array] | None:
    """The slices of `x` along `axes`, if they are few."""
    sizes = [x.shape[axis] for axis in axes]
    if not 0 < math.prod(sizes) <= _FEW:
        return None
    x = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return [x[(..., *index)] for index in np.ndindex(*sizes)]


def _short_reduction(
    combine: Callable[..., jax.Array], x: jax.Array, *, axes: Sequence[int], **_: object
) -> jax.Array | None:
    terms = _terms(x, axes)
    return None if terms is None else reduce(combine, terms)


def _short_argmax(x: jax.Array, *, axes: Sequence[int], index_dtype: np.dtype) -> jax.Array | None:
    if (terms := _terms(x, axes)) is None:
        return None
    best, index = terms[0], jnp.zeros(terms[0].shape, index_dtype)
    for nth, term in enumerate(terms[1:], start=1):
        is_better = (term > best) | (jnp.isnan(term) & ~jnp.isnan(best))
        best, index = jnp.where(is_better, term, best), jnp.where(is_better, nth, index)
    return index


def _thin_product(
    left: jax.Array,
    right: jax.Array,
    *,
    dimension_numbers: jax.lax.DotDimensionNumbers,
    preferred_element_type: np.dtype | None,
    only_short_sums: bool = False,
    **_: object,
) -> jax.Array | None:
    """A matrix product with one short side, as multiply-and-sum for each place along that side.

    That fuses with its neighbours, so a first layer or a head needs no pass of its own over the
    activations.
    """
    dtypes = {left.dtype, right.dtype, preferred_element_type or left.dtype}
    if dtypes != {np.dtype("float32")}:
        return None
    summed, batch = dimension_numbers
    sums_along_memory = list(summed[0]) == [left.ndim - 1] and list(summed[1]) == [right.ndim - 1]
    shape = [left.shape[axis] for axis in batch[0]]

    def as_matrices(x: jax.Array, side: int) -> jax.Array:
        """[*batch, free, summed]."""
        free = [axis for axis in range(x.ndim) if axis not in (*batch[side], *summed[side])]
        shape.extend(x.shape[axis] for axis in free)
        sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (free, summed[side])]
        x = x.transpose(*batch[side], *free, *summed[side])
        return x.reshape(*shape[: len(batch[0])], *sizes)

    left, right = as_matrices(left, 0), as_matrices(right, 1)
    (rows, depth), columns = left.shape[-2:], right.shape[-2]
    if 0 < depth <= _FEW:
        outer = [left[..., nth, None] * right[..., nth][..., None, :] for nth in range(depth)]
        return reduce(jnp.add, outer).reshape(shape)
    # XLA fuses no more than two sums that run across memory.
    if only_short_sums or not sums_along_memory or not 0 < min(rows, columns) <= _FEW:
        return None
    thin, wide = (left, right) if rows <= columns else (right, left)
    products = [thin[..., nth, None, :] * wide for nth in range(min(rows, columns))]
    # As one reduction with several results, which is sure to read `wide` only once.
    sums = jax.lax.reduce(
        products, [np.float32(0)] * len(products), partial(jax.tree.map, jnp.add), [wide.ndim - 1]
    )
    return jnp.stack(sums, -2 if rows <= columns else -1).reshape(shape)


def _batched_qr(
    matrices: jax.Array, *, full_matrices: bool, pivoting: bool, **_: object
) -> tuple[jax.Array, jax.Array] | None:
    """Batched QR, for orthogonal initialisers. A GPU's own calls cuSOLVER once for each matrix."""
    rows, columns = matrices.shape[-2:]
    if pivoting or rows < columns or (full_matrices and rows > columns):
        return None
    if not jnp.issubdtype(matrices.dtype, jnp.floating):
        return None
    return jnp.vectorize(_householder_qr, signature="(m,n)->(m,n),(n,n)")(matrices)


def _householder_qr(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    rows, columns = matrix.shape
    row = jnp.arange(rows)

    def reflected(x: jax.Array, normal: jax.Array) -> jax.Array:
        return x - 2 * normal[:, None] * (normal[:, None] * x).sum(axis=0)

    def clear_below_diagonal(r: jax.Array, nth: jax.Array) -> tuple[jax.Array, jax.Array]:
        column = jnp.where(row >= nth, r[:, nth], 0)
        normal = column + (row == nth) * jnp.copysign(jnp.linalg.norm(column), column[nth])
        is_clear = ((row <= nth) | (column == 0)).all()
        normal = jnp.where(is_clear, 0, normal / jnp.linalg.norm(normal))
        return reflected(r, normal), normal

    r, normals = jax.lax.scan(clear_below_diagonal, matrix, jnp.arange(columns))
    identity = jnp.eye(rows, columns, dtype=matrix.dtype)
    q, _ = jax.lax.scan(lambda q, n: (reflected(q, n), None), identity, normals, reverse=True)
    return q, jnp.triu(r[:columns])


FOR_STARTING: Rules = {"qr": _batched_qr}
FOR_ACTING: Rules = {
    "reduce_sum": partial(_short_reduction, jax.lax.add),
    "reduce_max": partial(_short_reduction, jax.lax.max),
    "reduce_min": partial(_short_reduction, jax.lax.min),
    "reduce_or": partial(_short_reduction, jax.lax.bitwise_or),
    "reduce_and": partial(_short_reduction, jax.lax.bitwise_and),
    "argmax": _short_argmax,
    "dot_general": partial(_thin_product, only_short_sums=True),
}
# Acting has too few activations to gain, and a product's own kernel adds the bias and activation.
FOR_LEARNING: Rules = {**FOR_ACTING, "dot_general": _thin_product}
