"""Rearranging a loop or an operation for an accelerator changes no result."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtune.core import keys
from jaxtune.engine.fusing.rules import FOR_LEARNING, FOR_STARTING
from jaxtune.engine.fusing.scan import fused_scan
from jaxtune.engine.graph import rewritten

LANES = 3


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


def primitives(function, *arguments):
    return {eqn.primitive.name for eqn in jax.make_jaxpr(function)(*arguments).eqns}


def busy_step(carry, key):
    noise = jax.random.normal(key, (LANES, 2))
    new = {
        "fixed": carry["fixed"],
        "small": jnp.tanh(carry["small"] + noise * carry["fixed"].sum()),
        "large": carry["large"] * 0.5 + noise[:, :1],
        "half": carry["half"] + 1,
        "byte": carry["byte"] - 1,
        "flag": ~carry["flag"],
        "key": jax.vmap(jax.random.fold_in)(carry["key"], jnp.arange(LANES)),
        "drawn": noise,
        "reset": jnp.zeros(LANES, jnp.int32),
        "nan": carry["nan"] + jnp.inf,
        "a": carry["b"],
        "b": carry["a"],
    }
    return new, (carry["small"], new["large"], noise, noise, carry["fixed"], jnp.zeros((LANES, 0)))


@pytest.mark.parametrize(
    ("length", "room"), [(1, 10**6), (7, 10**6), (12, 10**6), (12, 300), (6, 0)]
)
def test_a_fused_scan_equals_a_plain_one(length, room):
    carry = {name: normal(LANES, 2) for name in ("fixed", "small", "drawn", "a")}
    carry |= {
        "large": normal(LANES, 600),
        "half": np.ones(LANES, "f2"),
        "b": np.ones((LANES, 2), "f4"),
    }
    carry |= {"byte": np.zeros(LANES, "i1"), "flag": np.arange(LANES) > 0}
    carry |= {"reset": np.full(LANES, -1, "i4"), "nan": np.float32([0, -np.inf, np.nan])}
    carry["key"] = jax.random.split(jax.random.key(1), LANES)
    xs = jax.random.split(jax.random.key(0), length)
    fused = jax.jit(lambda carry: fused_scan(busy_step, carry, xs, room))(carry)
    plain = jax.lax.scan(busy_step, carry, xs)
    chex.assert_trees_all_equal_dtypes(*map(keys.unwrapped, (fused, plain)))
    chex.assert_trees_all_close(*map(keys.unwrapped, (fused, plain)), atol=1e-6)


def test_draws_are_made_ahead_of_the_loop():
    def run(x):
        xs = jax.random.split(jax.random.key(0), 8)
        return fused_scan(lambda x, key: (x + jax.random.bits(key, x.shape), None), x, xs, 10**6)

    (outer,) = (
        eqn
        for eqn in jax.make_jaxpr(run)(np.zeros(3, "u4")).eqns
        if "jaxpr" in eqn.params and eqn.primitive.name == "scan"
    )
    (loop,) = (eqn for eqn in outer.params["jaxpr"].eqns if eqn.primitive.name == "scan")
    assert "random_bits" in str(outer.params["jaxpr"])
    assert "random_bits" not in str(loop.params["jaxpr"])


def test_effects_happen_once_a_step():
    seen = []

    def step(x, nth):
        jax.debug.callback(lambda nth: seen.append(int(nth)), nth, ordered=True)
        return x + 1, None

    jax.block_until_ready(fused_scan(step, jnp.zeros(2), jnp.arange(6), 10**6))
    jax.effects_barrier()
    assert seen == list(range(6))


def test_a_carry_may_start_as_a_python_number_and_must_otherwise_keep_its_type():
    def step(x, _):
        return x + jnp.float32(0.5), None

    assert fused_scan(step, jnp.full(2, 0), jnp.arange(3), 0)[0].tolist() == [1.5, 1.5]
    with pytest.raises(TypeError, match="carry"):
        fused_scan(step, jnp.zeros(2, jnp.int32), jnp.arange(3), 0)


@pytest.mark.parametrize(
    ("spec", "left", "right"),
    [
        ("lio,lib->lob", (3, 4, 20), (3, 4, 30)),
        ("lob,lib->loi", (3, 2, 30), (3, 20, 30)),
        ("lob,lib->loi", (3, 20, 30), (3, 2, 30)),
        ("ailb,bcla->lic", (2, 5, 3, 2), (2, 9, 3, 2)),
        ("i,i->", (30,), (30,)),
    ],
)
def test_thin_products_are_spelt_out(spec, left, right):
    product = rewritten(lambda a, b: jnp.einsum(spec, a, b), FOR_LEARNING)
    a, b = normal(*left), normal(*right) + 1
    assert "dot_general" not in primitives(product, a, b)
    np.testing.assert_allclose(product(a, b), np.einsum(spec, a, b), atol=1e-4)


def test_a_product_with_a_python_number_is_spelt_out_too():
    assert rewritten(lambda x: jnp.dot(2.0, x), FOR_LEARNING)(jnp.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("reduce", [jnp.sum, jnp.max, jnp.min, jnp.any, jnp.all, jnp.argmax])
def test_short_reductions_are_spelt_out_with_ties_and_nan_as_they_were(reduce):
    x = np.float32([[0, 2, 2], [np.nan, 1, np.nan], [1, np.nan, 3], [-np.inf] * 3, [0] * 3]).T
    spelt_out = rewritten(lambda x: reduce(x, axis=0), FOR_LEARNING)
    assert not any(name.startswith(("reduce", "arg")) for name in primitives(spelt_out, x))
    np.testing.assert_array_equal(spelt_out(x), reduce(x, axis=0))


@pytest.mark.parametrize("shape", [(64, 64), (4, 64), (64, 1), (3, 3, 2, 16)])
def test_orthogonal_weights_need_no_solver(shape):
    def init(key):
        return jax.nn.initializers.orthogonal(2)(key, shape)

    without, some = jax.vmap(rewritten(init, FOR_STARTING)), jax.random.split(jax.random.key(0), 5)
    assert " qr" not in str(jax.make_jaxpr(without)(some))
    np.testing.assert_allclose(jax.jit(without)(some), [*map(init, some)], atol=5e-5)
