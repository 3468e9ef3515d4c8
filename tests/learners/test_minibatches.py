import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxtune.core.hyperparameters import LARGEST_INT
from jaxtune.learners.parts.minibatches import Minibatches, shuffled
from jaxtune.learners.parts.moments import Moments


def permutations(n, count):
    seeds = jnp.arange(count, dtype=jnp.uint32)
    return np.asarray(jax.jit(jax.vmap(lambda seed: shuffled(jnp.arange(n), n, seed, 0)))(seeds))


def test_the_shuffle_is_a_permutation_of_any_traced_length():
    shuffle = jax.jit(lambda n: shuffled(jnp.minimum(jnp.arange(1100), n - 1), n, jnp.uint32(7), 3))
    for n in (1, 2, 3, 64, 65, 97, 1024, 1099):
        assert sorted(shuffle(n)[:n].tolist()) == list(range(n))


def test_every_order_of_four_is_equally_likely():
    _, counts = np.unique(permutations(4, 24_000), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("n", [65, 512])
def test_the_shuffle_mixes_positions_and_neighbours(n):
    orders = permutations(n, 10_000)
    assert stats.chisquare(np.bincount(orders[:, 0], minlength=n)).pvalue > 0.001
    gaps = (orders[:, 1] - orders[:, 0]) % n
    assert stats.chisquare(np.bincount(gaps, minlength=n)[1:]).pvalue > 0.001


def test_epochs_are_shuffled_apart():
    first, second = (shuffled(jnp.arange(512), 512, jnp.uint32(1), epoch) for epoch in (0, 1))
    assert (first == second).sum() < 8


@pytest.mark.parametrize("chunk_length", [1, 4])
def test_an_epoch_takes_every_sample_once_in_minibatches_of_the_right_size(chunk_length):
    n_envs, tile = 3, 5

    @jax.jit
    def pieces(n_steps, batch_size):
        sizes = Minibatches(n_steps, batch_size, n_envs, chunk_length, 999, shuffled)

        def piece(nth):
            place = sizes.place_of(nth, tile)
            return place.start, sizes.pick(place, place.tile_start, tile, jnp.uint32(0))

        return sizes.tiles_per_epoch(tile), jax.vmap(piece)(jnp.arange(200))

    for n_steps, batch_size in [
        (1, 64),
        (65, 64),
        (13, 7),
        (5, 1),
        (2, 3),
        (13, 39),
        (31, LARGEST_INT),
    ]:
        count, (batch, picked) = jax.device_get(pieces(n_steps, batch_size))
        batch, index, real = batch[:count], picked.samples[:count], picked.real[:count]
        assert sorted(index[real]) == list(range(n_steps * n_envs))
        assert index.max() < n_steps * n_envs
        chunks = [real[batch == start, 0].sum() for start in np.unique(batch)]
        if batch_size >= n_steps * n_envs:
            assert len(chunks) == 1
        else:
            assert set(chunks[:-1]) == {-(-batch_size // min(chunk_length, n_steps))}


def test_running_moments_stay_right_after_the_count_stops_growing():
    def add(moments, value):
        return moments.merged(Moments.of(value[None])), None

    values = jax.random.normal(jax.random.key(0), (200_000,))
    moments, _ = jax.lax.scan(add, Moments.prior(n=2**24), values)
    assert moments.var == pytest.approx(1, abs=0.01)
