"""The stand-ins draw as the real generators do.

A proof hands the same stand-in to a twin and to its original, so only these tests can tell.
"""

import inspect
import random

import numpy as np
import pytest
from scipy import stats

from jaxtune.envs.compiler import stream
from jaxtune.envs.compiler.plain import generators
from jaxtune.envs.compiler.plain.scipy import distributions

MANY, SOME = 20_000, 1000
P = [0.1, 0.0, 0.6, 0.3]
OF_BOTH = {
    "random": [()],
    "uniform": [(), (-2, 5), ([0, 10], [1, 30])],
    "standard_normal": [()],
    "normal": [(3, 2), ([0, 5], 0.1), (1, 0)],
    "lognormal": [(0.5, 0.8)],
    "multivariate_normal": [([1, -1], [[2, -1.2], [-1.2, 1]]), ([0, 0], [[1, 1], [1, 1]])],
    "exponential": [(3,)],
    "standard_exponential": [()],
    "weibull": [(0.7,), (3,)],
    "pareto": [(2.5,)],
    "rayleigh": [(2,)],
    "gumbel": [(1, 2)],
    "laplace": [(1, 2)],
    "logistic": [(1, 2)],
    "triangular": [(1, 2, 6), (0, 0, 1), (0, 1, 1)],
    "gamma": [(0.2, 3), (1, 1), ([2.5, 400], 2)],
    "standard_gamma": [(2,), (0,)],
    "chisquare": [(3,)],
    "standard_t": [(2,)],
    "standard_cauchy": [()],
    "power": [(2.5,)],
    "wald": [(2, 0.5)],
    "vonmises": [(3, 2), ([0, 1], [0, 500])],
    "zipf": [(1.3,), (4,)],
    "hypergeometric": [(5, 3, 6), ([0, 4000], 9000, 700)],
    "beta": [(2, 5), (0.3, 0.4)],
    "dirichlet": [([0.3, 2, 5],)],
    "poisson": [(0,), (0.3,), (31,), ([4, 3000],)],
    "binomial": [(1, 0.3), (10, 0.9), ([0, 5000], 0.4), (7, [0, 1])],
    "negative_binomial": [(2.5, 0.2), (3, 1)],
    "geometric": [(0.15,), (1,)],
    "multinomial": [(20, P)],
    "choice": [(5,), ([2.5, 4, 9],)],
}
INTEGERS = [(4,), (-3, 3), ([0, 5], [2, 9]), (0, 2**40)]
WITH_A_SIZE = [
    *[(kind, name, args) for kind in "GR" for name in OF_BOTH for args in OF_BOTH[name]],
    *[("G", "integers", args) for args in INTEGERS],
    *[("R", "randint", args) for args in INTEGERS],
    ("R", "random_sample", ()),
]


def pair(kind):
    """A stand-in and its real generator."""
    drawn = 0

    def uniforms(shape, purpose):
        nonlocal drawn
        places = drawn + np.arange(np.prod(shape, dtype=int)).reshape(shape)
        drawn += places.size
        return stream.uniforms(np.uint64(7), places)

    own, real = {
        "G": (generators.Generator, np.random.default_rng),
        "R": (generators.RandomState, np.random.RandomState),
        "P": (generators.Random, random.Random),
    }[kind]
    return own(uniforms), real(0)


def form_of(value):
    inner = [form_of(item) for item in value] if isinstance(value, list) else None
    return type(value), np.shape(value), np.asarray(value).dtype, inner


def assert_alike(ours, theirs):
    """In each column, and in their sum with unlike weights, which shows how they go together."""
    samples = [np.asarray(x, float).reshape(len(x), -1) for x in (ours, theirs)]
    if (width := samples[0].shape[1]) > 1:
        samples = [np.c_[x, x @ np.sqrt(np.arange(1, width + 1))].round(9) for x in samples]
    for own, real in zip(samples[0].T, samples[1].T, strict=True):
        assert stats.ks_2samp(own, real, method="asymp").pvalue > 1e-5
        values, counts = np.unique(real, return_counts=True)
        if counts.min() > 20:  # so these are all that it can draw
            np.testing.assert_array_equal(np.unique(own), values)


@pytest.mark.parametrize(("kind", "name", "args"), WITH_A_SIZE, ids=str)
def test_a_distribution_has_the_real_types_shapes_and_chances(kind, name, args):
    ours, theirs = (getattr(generator, name) for generator in pair(kind))
    assert form_of(ours(*args)) == form_of(theirs(*args))
    is_whole = name in ("multivariate_normal", "dirichlet", "multinomial", "choice")
    size = MANY if is_whole else (MANY, *np.broadcast_shapes(*map(np.shape, args)))
    own, real = ours(*args, size=size), theirs(*args, size=size)
    assert form_of(own) == form_of(real)
    assert_alike(own, real)


def shuffled(generator, items):
    generator.shuffle(items)
    return items


ONE_BY_ONE = [
    ("G", lambda g: g.integers(1, 3, endpoint=True)),
    ("G", lambda g: g.integers(3, dtype=int)),
    ("G", lambda g: g.integers(3, size=2, dtype=np.int8)),
    ("G", lambda g: g.random(2, dtype=np.float32)),
    ("G", lambda g: g.choice(4, p=P)),
    ("G", lambda g: g.choice(4, (2, 2), p=P)),
    ("G", lambda g: g.choice(4, 2, replace=False, p=P)),
    ("G", lambda g: g.choice([5, 6, 7], 2, replace=False)),
    ("G", lambda g: g.choice([(0, 1), (2, 3)])),
    ("G", lambda g: g.permutation(3)),
    ("G", lambda g: g.permutation([[1, 2], [3, 4], [5, 6]])),
    ("G", lambda g: shuffled(g, np.eye(3))),
    ("G", lambda g: g.choice(np.eye(2, 3), axis=1)),
    ("G", lambda g: g.permutation(np.eye(2, 3), axis=1)),
    ("G", lambda g: g.permuted(np.eye(2), axis=1)),
    ("G", lambda g: g.permuted(np.eye(2))),
    ("G", lambda g: g.multinomial([2, 3], [[0.2, 0.8], [0.6, 0.4]])),
    ("G", lambda g: g.multivariate_hypergeometric([2, 0, 3, 1], 3)),
    ("G", lambda g: g.multivariate_normal([0, 1], [[2, 1], [1, 1]], method="cholesky")),
    ("R", lambda g: g.choice(4, 2, False, P)),
    ("R", lambda g: g.rand()),
    ("R", lambda g: g.randn(2, 1)),
    ("R", lambda g: g.uniform(3, 1)),
    ("P", lambda g: g.random()),
    ("P", lambda g: g.uniform(3, 1)),
    ("P", lambda g: g.randrange(3)),
    ("P", lambda g: g.randrange(2, 9, 3)),
    ("P", lambda g: g.randrange(9, 2, -3)),
    ("P", lambda g: g.randint(-1, 1)),
    ("P", lambda g: g.gauss(1, 2)),
    ("P", lambda g: g.normalvariate(1, 2)),
    ("P", lambda g: g.lognormvariate(1, 0.5)),
    ("P", lambda g: g.expovariate(4)),
    ("P", lambda g: g.betavariate(2, 5)),
    ("P", lambda g: g.gammavariate(2, 5)),
    ("P", lambda g: g.weibullvariate(2, 5)),
    ("P", lambda g: g.paretovariate(3)),
    ("P", lambda g: g.triangular(5, 1, 2)),
    ("P", lambda g: g.choice([4, 5, 9])),
    ("P", lambda g: g.choices([4, 5, 9], k=2)),
    ("P", lambda g: g.choices(range(4), [1, 0, 6, 3], k=2)),
    ("P", lambda g: g.choices(range(4), cum_weights=[1, 1, 7, 10])),
    ("P", lambda g: g.getrandbits(2)),
    ("P", lambda g: g.vonmisesvariate(1, 2)),
    ("P", lambda g: g.sample(range(4), 2)),
    ("P", lambda g: shuffled(g, [1, 2, 3])),
]


@pytest.mark.parametrize(("kind", "draw"), ONE_BY_ONE)
def test_single_draws_have_the_real_types_and_chances(kind, draw):
    own, real = ([draw(generator) for _ in range(SOME)] for generator in pair(kind))
    assert form_of(own[0]) == form_of(real[0])
    assert_alike(own, real)


def test_every_method_is_among_those():
    sources = "".join(inspect.getsource(draw) for _, draw in ONE_BY_ONE)
    tested = {name for _, name, _ in WITH_A_SIZE} | {"seed", "shuffle"}
    for kind in (generators.Generator, generators.RandomState, generators.Random):
        names = [name for name in dir(kind) if not name.startswith("_")]
        assert not [name for name in names if name not in tested and f"g.{name}(" not in sources]


@pytest.mark.parametrize(
    "draw",
    [
        lambda g: g.uniform(3, 1),
        lambda g: g.normal(0, -1),
        lambda g: g.integers(2, 2),
        lambda g: g.triangular(0, 2, 1),
        lambda g: g.beta(0, 1),
        lambda g: g.geometric(0),
        lambda g: g.poisson(np.nan),
        lambda g: g.binomial(3, 1.1),
        lambda g: g.multinomial(3, [0.7, 0.7, 0]),
        lambda g: g.choice(3, p=[0.3333] * 3),
        lambda g: g.choice(4, 4, replace=False, p=P),
    ],
)
def test_parameters_that_numpy_refuses_are_refused(draw):
    for generator in pair("G"):
        with pytest.raises(ValueError):  # noqa: PT011, as NumPy's words differ
            draw(generator)


def test_a_chosen_row_is_a_copy():
    for generator in pair("G"):
        assert not np.shares_memory(generator.choice(rows := np.eye(2)), rows)


def test_tiny_shapes_do_not_underflow():
    ours, _ = pair("G")
    assert ours.beta(1e-3, 3e-3, SOME).mean() == pytest.approx(0.25, abs=0.04)
    np.testing.assert_allclose(ours.dirichlet([1e-3] * 3, SOME).sum(axis=1), 1)


SHAPES = {"norm": (), "lognorm": (0.5,), "truncnorm": (1, 2), "poisson": (4,), "binom": (9, 0.3)}


@pytest.mark.parametrize("name", SHAPES)
def test_scipys_distributions_are_drawn_as_it_draws_them(name):
    distribution, (ours, theirs) = getattr(stats, name), pair("G")
    is_discrete = isinstance(distribution, stats.rv_discrete)
    args = (*SHAPES[name], 2) if is_discrete else (*SHAPES[name], 2, 3)
    for size in (None, MANY):
        own = distributions.rvs(distribution, *args, size, random_state=ours)
        real = distribution.rvs(*args, size, random_state=theirs)
        assert form_of(own) == form_of(real)
    assert_alike(own, real)


def test_a_stand_in_lacks_what_generators_lack():
    assert not any(hasattr(pair(kind)[0], "shape") for kind in "GRP")
