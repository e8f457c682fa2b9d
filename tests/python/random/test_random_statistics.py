"""Seeded tests of the distributions. Every back end has the same bits, so one is enough."""

import functools
import math

import numpy as np
import pytest
from scipy import sparse, stats

import isokern as ik

# Both tails count: a fit that is too good is not random either.
SIGNIFICANCE = 1e-4


def assert_fits(counts, chances=None):
    counts = np.ravel(counts)
    expected = None if chances is None else chances / np.sum(chances) * counts.sum()
    assert SIGNIFICANCE < stats.chisquare(counts, expected).pvalue < 1 - SIGNIFICANCE


def assert_standard(score):
    assert abs(score) < stats.norm.isf(SIGNIFICANCE / 2)


@functools.cache
def orders(n, count=4000):
    return np.array([ik.random.permutation(n, seed) for seed in range(count)], np.int16)


def cycle_count(order):
    n = len(order)
    graph = sparse.csr_array((np.ones(n), order, np.arange(n + 1)), shape=(n, n))
    return sparse.csgraph.connected_components(graph, directed=False)[0]


@pytest.mark.parametrize("n", [2, 3, 4, 5, 6])
def test_all_orders_are_equally_likely(n):
    _, counts = np.unique(orders(n, 14400), axis=0, return_counts=True)
    assert len(counts) == math.factorial(n)
    assert_fits(counts)


SIZES = [100, 256, 257, 1000, 4097]


@pytest.mark.parametrize("n", SIZES)
def test_any_value_is_equally_likely_at_a_position(n):
    sample = orders(n)
    for position in (0, 1, n // 2, n - 1):
        assert_fits(np.bincount(sample[:, position] % 50), np.bincount(np.arange(n) % 50))
    # The whole table of positions and values, in bands. Its margins are fixed.
    bands = np.arange(n) * 32 // n
    table = np.bincount((bands * 32 + bands[sample]).ravel()).reshape(32, 32)
    assert SIGNIFICANCE < stats.chi2_contingency(table).pvalue < 1 - SIGNIFICANCE


@pytest.mark.parametrize("n", SIZES)
def test_adjacent_pairs_are_unrelated(n):
    sample = orders(n)
    gaps = (sample[:, 1::2] - sample[:, :-1:2]) % n
    assert_fits(np.bincount(gaps.ravel(), minlength=n)[1:])
    rises = (sample[:, 1:] > sample[:, :-1]).sum(axis=1)
    assert_standard((rises.mean() - (n - 1) / 2) / math.sqrt((n + 1) / 12 / len(sample)))


@pytest.mark.parametrize("n", SIZES)
def test_fixed_points_are_poisson(n):
    fixed = (orders(n) == np.arange(n)).sum(axis=1)
    chances = np.append(stats.poisson.pmf(range(4), 1), stats.poisson.sf(3, 1))
    assert_fits(np.bincount(np.minimum(fixed, 4)), chances)


@pytest.mark.parametrize("n", [100, 257, 272, 1000])
def test_odd_and_even_permutations_are_equally_likely(n):
    cycles = np.array([cycle_count(order) for order in orders(n)[:2000]])
    assert stats.binomtest(int((cycles % 2).sum()), len(cycles)).pvalue > SIGNIFICANCE
    chances = 1 / np.arange(1, n + 1)
    variance = np.sum(chances * (1 - chances))
    assert_standard((cycles.mean() - chances.sum()) / math.sqrt(variance / len(cycles)))


@pytest.mark.parametrize("n", [2**16 + 1, 2**22 + 1, 10**9, 10**15])
def test_neighbours_in_a_large_permutation_are_unrelated(n):
    """Over streams, as epochs are: along a row of the grid, and down a column."""
    columns = 2 ** ((n - 1).bit_length() // 2)
    for step in (1, columns):
        pairs = [ik.random.Permutation(n, 0, stream)[: 64 * step : step] for stream in range(1000)]
        first, second = np.reshape(pairs, (-1, 2)).T
        assert_fits(np.bincount(first * 16 // n * 16 + second * 16 // n))
        assert_fits(np.bincount(first % 16 * 16 + second % 16))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normals_have_the_right_moments_and_tails(dtype):
    seeds, length = 64, 2**18
    edges = np.array([-np.inf, -4.5, *np.linspace(-4, 4, 33), 4.5, np.inf])
    counts, sums, neighbours = 0, np.zeros(4), np.zeros(2)
    for seed in range(seeds):
        z = ik.random.normal(length, seed, dtype=dtype).astype(np.float64)
        counts += np.histogram(z, edges)[0]
        squares = z * z
        sums += [z.sum(), squares.sum(), (squares * z).sum(), (squares * squares).sum()]
        neighbours += [(z[1:] * z[:-1]).sum(), ((squares[1:] - 1) * (squares[:-1] - 1)).sum() / 2]
    total = seeds * length
    assert_fits(counts, np.diff(stats.norm.cdf(edges)))
    for score in (sums / total - [0, 1, 0, 3]) / np.sqrt(np.array([1, 2, 15, 96]) / total):
        assert_standard(score)
    for score in neighbours / math.sqrt(total):
        assert_standard(score)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniforms_are_uniform(dtype):
    u = np.concatenate([ik.random.uniform(5000, seed, dtype=dtype) for seed in range(100)])
    assert u.min() >= 0 and u.max() < 1
    assert stats.kstest(u, "uniform").pvalue > SIGNIFICANCE


@pytest.mark.parametrize("count", [3 * 7, 3 * 2**30, 3 * 2**62])
def test_integers_have_no_bias(count):
    """Too few bits, scaled to 3/4 of their range, would make every third value twice as likely."""
    low = -(count // 3) * 2
    values = np.concatenate(
        [ik.random.integers(low, low + count, 5000, seed) for seed in range(60)]
    )
    assert_fits(np.bincount(values % 3))
    assert_fits(np.bincount(values // (count // 3) + 2))
