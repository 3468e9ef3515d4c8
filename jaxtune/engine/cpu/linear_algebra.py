"""Keeping batched linear algebra, such as an orthogonal initialiser's QR, from hanging a CPU.

JAX shares a large batch of matrices out among XLA's threads, and waits for them on one of those
very threads. Once all of them wait, none is left to work. So a batch is cut into parts that JAX
does not share out.
"""

import math
from functools import partial

import jax
from jax.extend.core import Primitive
from jax.lax import linalg

from jaxtune.core.types import PyTree
from jaxtune.engine.graph import Rules

_SHARED_OUT = 200_000  # operations: a batch of fewer is left whole
_PER_CUBE = 30  # more operations than any of these takes, for each cube of a matrix's side
_NAMES = (
    "cholesky eig eigh hessenberg householder_product lu qr schur svd triangular_solve tridiagonal"
)


def _in_parts(primitive: Primitive, *operands: jax.Array, **params: object) -> PyTree:
    batch = operands[0].shape[:-2]
    side = min(operands[0].shape[-2:])
    cost = _PER_CUBE * side * max(math.prod(x.shape[len(batch) :]) for x in operands)
    if (count := math.prod(batch)) <= 1 or count * cost < _SHARED_OUT:
        return None
    flat = [x.reshape(count, *x.shape[len(batch) :]) for x in operands]
    at_once = _SHARED_OUT // cost or None
    results = jax.lax.map(lambda xs: primitive.bind(*xs, **params), flat, batch_size=at_once)
    return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[1:]), results)


RULES: Rules = {name: partial(_in_parts, getattr(linalg, f"{name}_p")) for name in _NAMES.split()}
