"""Each kernel beside XLA's own, for each instruction set that this machine runs."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtune.core.activations import ACTIVATIONS
from jaxtune.engine.graph import rewritten_throughout
from jaxtune.learners.parts.kernels import GaeInputs, Kernels, NextStep
from jaxtune.learners.parts.native_kernels import NativeKernels
from jaxtune.learners.parts.optimising import Adam, Descent, Direction, RmsProp
from jaxtune.native import random
from jaxtune.native.mlp import Mlp
from jaxtune.native.primitives import floats


def normal(seed, *shapes):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def network(batch, widths, members=()):
    """x, and each layer's weights and bias."""
    shapes = [(batch, widths[0])]
    for inputs, outputs in itertools.pairwise(widths):
        shapes += [(inputs, outputs), (outputs,)]
    x, *layers = normal(0, *((*members, *shape) for shape in shapes))
    return [x, *(y / y.shape[len(members)] ** 0.5 for y in layers)]


def outputs_and_gradients(function, *arrays):
    outputs, backward = jax.vjp(function, *arrays)
    return function(*arrays), outputs, backward(normal(1, outputs.shape)[0])


def assert_close(found, wanted, tolerance=2e-5):
    """NaN and infinity must be in the same places."""
    for ours, theirs in zip(*map(jax.tree.leaves, jax.device_get((found, wanted))), strict=True):
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, strict=True)


def assert_like_xla(mlp, *arrays):
    both = [jax.jit(partial(outputs_and_gradients, each))(*arrays) for each in (mlp, mlp.on_xla)]
    assert_close(*both)
    return both[0]


# Around each edge: of a vector, a tile, a block, a panel, and of what counts as narrow or small.
@pytest.mark.parametrize(
    ("batch", "widths", "activation"),
    [
        (1, [1, 1], "tanh"),
        (128, [4, 64, 64, 2], "tanh"),
        (53, [3, 17, 63, 33, 1], "gelu"),
        (7, [65, 5, 47, 3], "elu"),
        (301, [9, 130, 71, 4], "leaky_relu"),
        (17, [1030, 1, 1025, 2], "tanh"),
        (49, [16, 259, 21], "relu"),
        (3, [2, 3, 2, 8, 9, 16, 15, 5], "gelu"),
    ],
)
def test_an_mlps_values_and_gradients(library, batch, widths, activation):
    assert_like_xla(Mlp(library, activation), *network(batch, widths))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_activation_and_its_slope_over_all_floats(library, activation):
    large = np.geomspace(1e-30, 1e18, 500)
    x = np.float32([*np.linspace(-12, 12, 4001), *large, *-large, np.inf, -np.inf, np.nan])[:, None]
    layers = [np.ones((1, 1), np.float32), np.zeros(1, np.float32)] * 2
    mlp = Mlp(library, activation)

    def values_and_slopes(function):
        values, backward = jax.vjp(lambda x: function(x, *layers), x)
        return values, backward(jnp.ones_like(values))[0]

    ours, theirs = (jax.jit(partial(values_and_slopes, each))() for each in (mlp, mlp.on_xla))
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-6, atol=1e-6 * (activation == "gelu"))
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-6)


@pytest.mark.parametrize("density", [1, 0.03])
def test_nan_and_infinity_spread_as_on_xla(library, density):
    """Also where the zeros of a sparse input would hide them."""
    mlp, arrays = Mlp(library, "leaky_relu"), network(19, [131, 21, 3])
    arrays[0] *= np.random.default_rng(0).random(arrays[0].shape) < density
    ours, theirs = (jax.jit(partial(outputs_and_gradients, each)) for each in (mlp, mlp.on_xla))
    assert_close(ours(*arrays), theirs(*arrays))
    for nth, wild in itertools.product(range(len(arrays)), [np.nan, np.inf]):
        spoilt = [array.copy() for array in arrays]
        spoilt[nth].flat[-1] = wild
        assert not np.isfinite(ours(*spoilt)[0]).all()
        assert_close(ours(*spoilt), theirs(*spoilt))


def test_members_and_samples_under_vmap(library):
    mlp, arrays = Mlp(library, "tanh"), network(5, [3, 7, 2], members=(2, 3))
    shared = [array[0, 0] for array in arrays[1:]]

    def ways(function):
        each = partial(outputs_and_gradients, function)
        of_samples = jax.vmap(function, (1, None, None, None, None))
        return [
            jax.vmap(jax.vmap(each))(*arrays),
            outputs_and_gradients(jax.vmap(function), *(array[0] for array in arrays)),
            outputs_and_gradients(of_samples, arrays[0][0], *shared),
            jax.vmap(lambda x: each(x, *shared))(arrays[0][0]),
            jax.grad(lambda w: function(arrays[0][0, 0], *shared[:2], w, shared[3]).sum())(
                shared[2]
            ),
        ]

    assert_close(*(jax.jit(partial(ways, each))() for each in (mlp, mlp.on_xla)))


def test_a_gradient_for_each_sample_copies_no_weights(library):
    mlp, (x, *layers) = Mlp(library, "tanh"), network(256, [3, 64, 64, 1])

    def penalty(layers, x):
        return (jax.vmap(jax.grad(lambda one: mlp(one[None], *layers).sum()))(x) ** 2).sum()

    memory = jax.jit(jax.grad(penalty)).lower(layers, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < len(x) * layers[2].nbytes / 2


def test_the_two_passes_may_be_vmapped_apart(library):
    """The weights are then shared in the forward pass, and mapped in the backward one."""
    mlp, (x, *layers) = Mlp(library, "tanh"), network(4, [3, 5, 2])

    def gradients(function):
        outputs, backward = jax.vmap(lambda one: jax.vjp(function, one[None], *layers))(x)
        return jax.vmap(lambda backward, of_outputs: backward(of_outputs))(backward, outputs)

    assert_close(*(jax.jit(partial(gradients, each))() for each in (mlp, mlp.on_xla)))


def test_forward_mode_and_second_derivatives(library):
    """A subclass's loss may have a gradient penalty, or a Hessian."""
    mlp, (x, *layers) = Mlp(library, "tanh"), network(4, [3, 5, 2])

    def derivatives(function):
        def total(x, layers):
            return (function(x, *layers) ** 2).sum()

        return [
            jax.jacfwd(total)(x, layers),
            jax.hessian(total)(x, layers),
            jax.grad(lambda layers: (jax.grad(total)(x, layers) ** 2).sum())(layers),
            jax.grad(lambda layers: jax.jacfwd(total)(x, layers).sum())(layers),
            jax.grad(jax.checkpoint(total), 1)(x, layers),
            jax.linear_transpose(jax.vjp(function, x, *layers)[1], x[:, :2])((x, *layers)),
        ]

    assert_close(*(jax.jit(partial(derivatives, each))() for each in (mlp, mlp.on_xla)))


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("update", [Adam(1e-5), RmsProp(1e-5, False), RmsProp(1e-2, True)])
def test_clipping_and_an_optimisers_steps(library, update, is_flat):
    optimiser, shapes = update.in_optax(), [(), (3,), (17, 5), (64,)]
    params = normal(0, *shapes)
    # A member each: clipped, not clipped, skipping a step, with zeros, NaN, infinity and overflow.
    gradients = normal(1, *((7, 3, *shape) for shape in shapes))
    gradients[2][3], gradients[2][4:, 2, -1, -1] = 0, [np.nan, np.inf, 1e30]
    max_norms, goes = np.float32([0.5, np.inf, 1, 1, 1, 1, 1e35]), np.ones((7, 3), bool)
    goes[2, 1] = False

    def steps(kernels, gradients, max_norm, goes):
        def step(carry, inputs):
            gradient, goes = inputs
            gradient = kernels.for_optimiser(gradient) if is_flat else gradient
            how = Descent(0.1, max_norm, 4, goes)
            *carry, norm = kernels.descend(Direction(update, is_flat), *carry, gradient, how)
            return carry, norm

        start = [params, optimiser.init(Kernels().for_optimiser(params) if is_flat else params)]
        return jax.lax.scan(step, start, (gradients, goes))

    both = NativeKernels(library), Kernels()
    ours, theirs = (jax.jit(jax.vmap(partial(steps, x)))(gradients, max_norms, goes) for x in both)
    for member in range(7):
        assert_close(*jax.tree.map(lambda x, nth=member: x[nth], (ours, theirs)))


def test_advantages(library):
    reward, value, bootstrap, chance, *after = normal(0, *[(2, 11, 3)] * 4, (2, 3), (2, 3))
    steps = GaeInputs(reward, value, chance > 0.5, bootstrap)
    # What follows an episode's end must not reach it.
    steps.ended[0, 5, 0], steps.reward[0, 6, 0], steps.reward[1, 3, 1] = True, np.nan, np.inf
    inputs = {"gamma": np.float32([0.9, 1]), "gae_lambda": np.float32([0.8, 0.3])}, steps
    both = NativeKernels(library), Kernels()
    assert_close(*(jax.jit(jax.vmap(each.advantages))(*inputs, NextStep(*after)) for each in both))


@pytest.mark.parametrize("count", [1, 131])
def test_the_shuffle_is_the_same(library, count):
    n = np.int32([1, 2, 131, 1000, 2**30])
    inputs = np.arange(count, dtype=np.int32) % n[:, None], n, np.uint32(2**32 - 1 - np.arange(5))
    both = NativeKernels(library), Kernels()
    ours, theirs = (jax.jit(jax.vmap(each.shuffled))(*inputs, np.arange(5)) for each in both)
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("is_partitionable", [True, False])
def test_random_numbers_are_the_same_in_loops_and_branches_too(library, is_partitionable):
    def draws(key):
        def step(key, t):
            key, own = jax.random.split(jax.random.fold_in(key, t))
            either = [lambda: jax.random.uniform(own, (19,)), lambda: jax.random.normal(own, (19,))]
            return key, jax.lax.switch(t % 2, either)

        keys = jax.random.split(key, (2, 3))
        return [
            jax.lax.scan(step, key, jnp.arange(3))[1],
            jax.random.key_data(jax.vmap(partial(jax.random.fold_in, key))(jnp.arange(-1, 40))),
            jax.vmap(jax.vmap(lambda key: jax.random.bits(key, (5, 7))))(keys),
            jax.random.bits(key, (0,)),
            jax.random.bits(key, (3,), jnp.uint8),
            jax.random.poisson(key, 3.0, (4,)),
            jax.random.bits(jax.random.key(1, impl="rbg")),
        ]

    rules = {name: partial(rule, library) for name, rule in random.RULES.items()}
    with jax.threefry_partitionable(is_partitionable):
        native, key = jax.jit(rewritten_throughout(draws, rules)), jax.random.key(3)
        assert (library.target("threefry") in native.lower(key).as_text()) == is_partitionable
        jax.tree.map(np.testing.assert_array_equal, native(key), jax.jit(draws)(key))


def zeros(*shapes, dtype="float32"):
    return [np.zeros(shape, dtype) for shape in shapes]


LAYER, WORDS = zeros((4, 3), (3, 2), (2,)), partial(zeros, dtype="uint32")


@pytest.mark.parametrize(
    ("kernel", "arguments", "results", "message"),
    [
        ("mlp_forward", LAYER[:2], [(4, 2), (0,)], "number of arrays"),
        ("mlp_forward", zeros((4, 5), (3, 2), (2,)), [(4, 2), (0,)], "x must be"),
        ("mlp_forward", [*WORDS((4, 3)), *LAYER[1:]], [(4, 2), (0,)], "x must be float32"),
        ("mlp_forward", zeros((4, 3), (3, 2), (3,)), [(4, 2), (0,)], "bias must be"),
        ("mlp_forward", LAYER + zeros((3, 1), (1,)), [(4, 1), (8,)], "weights must be"),
        ("mlp_forward", LAYER + zeros((2, 1), (1,)), [(4, 1), (7,)], "results do not fit"),
        ("mlp_backward", LAYER + zeros((0,), (4, 1)), [(4, 3), (0,), (0,), (2, 0)], "do not fit"),
        ("mlp_backward", LAYER + zeros((0,), (4, 2)), [(5,)] * 3 + [(2, 0)], "as large as"),
        ("adam", zeros((6,), (3,), (3,), (3,)), [(), (3,), (3,)], "number of arrays"),
        ("rms_prop", zeros((6,), (4,), (3,), (3,)), [(), (3,), (3,)], "as large as"),
        ("rms_prop", zeros((6,), (3,), (3,), (3,)), [(), (3,), (3,)], "aliased"),
        ("threefry", WORDS((3,)), [(4,)], "expected uint32 keys"),
        ("shuffle", WORDS((3,), (3,)), [(3,)], "expected int32 positions"),
        ("advantages", zeros(*[(2, 3)] * 4, (3,), (3,), (2,)), [(2, 3)], "of the same members"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(library, kernel, arguments, results, message):
    results = [floats(*shape) for shape in results]
    call = partial(library.call, kernel, results, member_axes=0, activation=0, leaves=1)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        jax.block_until_ready(jax.jit(call)(*arguments))
