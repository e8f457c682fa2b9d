import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import isokern as ik
from hmm_support import chain, log_sum, reference, reference_path, run
from support import TOLERANCE, relative_error

KINDS = ["dense", "sticky", "left to right", "sparse", "cycle"]


def expected(emissions, start, matrix, lengths):
    parts = np.split(emissions, np.cumsum(lengths)[:-1])
    totals, posteriors, counts = zip(*(reference(x, start, matrix) for x in parts), strict=True)
    scores, paths = zip(*(reference_path(x, start, matrix) for x in parts), strict=True)
    return totals, np.concatenate(posteriors), sum(counts), scores, np.concatenate(paths)


@functools.cache
def case(kind, states, lengths, dtype="float64"):
    logs = chain(kind, sum(lengths), states, dtype, seed=states)
    return logs, expected(*logs, lengths)


def check(found, wanted, dtype="float64"):
    for index in (0, 3):
        assert_allclose(found[index], wanted[index], rtol=TOLERANCE[dtype], atol=1e-12)
    for index in (1, 2):
        assert found[index].dtype == dtype
        assert relative_error(found[index], wanted[index]) < TOLERANCE[dtype]
    assert_array_equal(found[4], wanted[4])


def test_the_reference_sums_over_every_path():
    emissions, start, matrix = chain("dense", 5, 3)
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    scores = start[paths[:, 0]] + emissions[range(5), paths].sum(1)
    scores += matrix[paths[:, :-1], paths[:, 1:]].sum(1)
    weights, states = np.exp(scores - log_sum(scores, 0)), np.eye(3)[paths]
    counts = np.einsum("p,pti,ptj->ij", weights, states[:, :-1], states[:, 1:])
    wanted = log_sum(scores, 0), np.einsum("p,pti->ti", weights, states), counts
    for found, right in zip(reference(emissions, start, matrix), wanted, strict=True):
        assert_allclose(found, right, rtol=1e-12)
    assert_array_equal(reference_path(emissions, start, matrix)[1], paths[scores.argmax()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "left to right"])
def test_states_and_lengths_around_every_tile(backend, kind, dtype):
    for states in (1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 57, 65):
        lengths = (0, 1, 2, 31, 0, 32, 33, 7, 0) if states < 34 else (1, 35, 0)
        logs, wanted = case(kind, states, lengths, dtype)
        check(run(backend, *logs, lengths), wanted, dtype)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_the_most_states(device, kind):
    logs, wanted = case(kind, 1024, (3, 1))
    check(run(device, *logs, (3, 1)), wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_sequences_of_several_segments(backend, kind):
    """They are long enough for every way in which a guess is corrected."""
    lengths = (513, 8300)
    for states in (3,) if backend == "cpu" else (3, 20, 34):
        logs, wanted = case(kind, states, lengths)
        check(run(backend, *logs, lengths), wanted)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("states", "dtype"), [(3, "float64"), (32, "float32"), (35, "float64")])
def test_bits_ignore_the_batch_and_the_threads(device, kind, states, dtype):
    lengths = [5, 4097, 0, 1, 1024, 4700]
    emissions, start, matrix = chain(kind, sum(lengths), states, dtype)
    ik.set_num_threads(3)
    whole = run(device, emissions, start, matrix, lengths)
    ik.set_num_threads(1)
    if states == 3:
        assert_array_equal(run(device, emissions, start, matrix, lengths)[2], whole[2])
    for n, end in enumerate(np.cumsum(lengths)):
        rows = slice(end - lengths[n], end)
        alone = run(device, emissions[rows], start, matrix)
        assert (alone[0][0], alone[3][0]) == (whole[0][n], whole[3][n])
        assert_array_equal(alone[1], whole[1][rows])
        assert_array_equal(alone[4], whole[4][rows])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_strides_change_no_bit(dtype):
    emissions, start, matrix = chain("sparse", 70, 11, dtype)
    wanted = run("cpu", emissions, start, matrix)
    layouts = (
        np.asfortranarray,
        lambda x: np.flip(np.flip(x).copy()),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, -1)[..., ::2],
    )
    for layout in layouts:
        for found, right in zip(
            run("cpu", *map(layout, (emissions, start, matrix))), wanted, strict=True
        ):
            assert_array_equal(found, right)
    repeated = np.broadcast_to(emissions[0], emissions.shape)
    assert_array_equal(
        run("cpu", repeated, start, matrix)[1], run("cpu", repeated.copy(), start, matrix)[1]
    )


def test_a_million_steps_in_float32(device):
    """With equal rows in the matrix the steps are independent, so there is a closed form."""
    emissions, start, _ = chain("dense", 10**6, 3, "float32")
    terms = emissions.astype(np.float64) + start
    total, posteriors, *_, best, path = run(device, emissions, start, np.tile(start, (3, 1)))
    assert_allclose([total[0], best[0]], [log_sum(terms, 1).sum(), terms.max(1).sum()], rtol=1e-6)
    assert_allclose(posteriors[-9:], np.exp(terms - log_sum(terms, 1)[:, None])[-9:], rtol=1e-5)
    assert_array_equal(path, terms.argmax(1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("depth", [1000, 1e7])
def test_the_only_live_path_is_far_below_a_dead_one(backend, dtype, depth):
    emissions = np.zeros((40, 2), dtype)
    emissions[:20, 0], emissions[-1, 1] = -depth / 20, -np.inf
    start, matrix = np.array([0, -np.inf], dtype), np.array([[-1, -1], [-np.inf, 0]], dtype)
    total, posteriors, counts, best, path = run(backend, emissions, start, matrix)
    assert_allclose([total[0], best[0]], -depth - 39, rtol=TOLERANCE[dtype])
    assert_allclose(posteriors, np.tile([1, 0], (40, 1)), rtol=1e-12)
    assert_allclose(counts, [[39, 0], [0, 0]], rtol=1e-12)
    assert not path.any()


@pytest.mark.parametrize("mask", [-5e5, -1e30, np.finfo(np.float32).min])
def test_outliers_and_finite_masks(backend, mask):
    emissions, start, matrix = chain("left to right", 60, 4)
    outlier = emissions.copy()
    emissions[30], outlier[30] = 0, mask
    wanted = expected(emissions, start, matrix, [60])
    total, posteriors, *_ = run(backend, outlier, start, matrix)
    assert_allclose(total, wanted[0][0] + mask, rtol=1e-12)
    assert relative_error(posteriors, wanted[1]) < 1e-10
    check(run(backend, emissions, start.clip(mask), matrix.clip(mask)), wanted)


def test_ties_go_to_the_lower_state(backend):
    for states, steps in ((3, 4500), (40, 600)):
        logs = [np.round(x / 2) for x in chain("dense", steps, states)]
        assert_array_equal(run(backend, *logs)[4], reference_path(*logs)[1])
        assert not run(backend, *map(np.zeros_like, logs))[4].any()


@pytest.mark.parametrize("states", [3, 34])
@pytest.mark.parametrize("fault", ["no state", "no way", np.nan, np.inf])
def test_a_bad_sequence_leaves_the_others_alone(backend, states, fault):
    lengths = [9, 4700 if states == 3 else 600, 9]
    emissions, start, matrix = chain("left to right", sum(lengths), states)
    others = np.r_[:9, -9:0]
    wanted = run(backend, emissions[others], start, matrix, [9, 9])
    if fault == "no state":
        emissions[550] = -np.inf
    elif fault == "no way":
        emissions[100, :2] = emissions[550, 2:] = -np.inf
    else:
        emissions[550, 1] = fault
    total, posteriors, counts, best, path = run(backend, emissions, start, matrix, lengths)
    is_impossible = isinstance(fault, str)
    for found, right in ((total, wanted[0]), (best, wanted[3])):
        assert_array_equal(found, [right[0], -np.inf if is_impossible else np.nan, right[1]])
    assert_array_equal(posteriors[others], wanted[1])
    assert_array_equal(posteriors[9:-9], 0 if is_impossible else np.nan)
    assert_allclose(counts, wanted[2] if is_impossible else np.nan, rtol=1e-12, atol=1e-200)
    assert_array_equal(path[others], wanted[4])
    assert_array_equal(path[9:-9], 0 if is_impossible else -1)


def test_chains_with_nowhere_to_start_or_to_go(backend):
    emissions, start, matrix = chain("dense", 3, 2)
    stuck = run(backend, emissions, start, matrix - np.inf, [1, 2, 0])
    assert_allclose(stuck[0], [log_sum(emissions[0] + start, 0), -np.inf, 0])
    assert_allclose(stuck[3], [(emissions[0] + start).max(), -np.inf, 0])
    assert_array_equal(run(backend, emissions, start - np.inf, matrix, [3, 0])[0], [-np.inf, 0])


@pytest.mark.parametrize("lengths", [None, [], [0, 0]])
def test_no_steps(device, lengths):
    total, posteriors, counts, best, path = run(device, *chain("dense", 0, 3), lengths)
    assert total.tolist() == best.tolist() == ([0] if lengths is None else lengths)
    assert (posteriors.shape, path.shape, counts.tolist()) == ((0, 3), (0,), [[0] * 3] * 3)


def test_many_short_sequences(device):
    lengths = np.random.default_rng(0).integers(0, 3, 1100)
    logs = chain("dense", lengths.sum(), 2)
    check(run(device, *logs, lengths), expected(*logs, lengths))
    assert_allclose(ik.hmm.log_prob(*logs, lengths), run(device, *logs, lengths)[0], atol=1e-13)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"log_emissions": np.zeros(4)}, r"must be \[steps, states\]"),
        ({"log_emissions": np.zeros((4, 0))}, "1 to 1024 states"),
        ({"log_emissions": np.zeros((4, 1025))}, "1 to 1024 states"),
        ({"log_emissions": [["a"]]}, "real numbers"),
        ({"log_start": np.zeros(3)}, r"log_start has shape \[3\]"),
        ({"log_start": [0, np.nan]}, "log_start has NaN"),
        ({"log_transition": np.zeros(2)}, r"must have shape \[2, 2\]"),
        ({"log_transition": np.full((2, 2), np.inf)}, "log_transition has NaN or"),
        ({"lengths": [1, 2]}, "sum to 3"),
        ({"lengths": [5, -1]}, r"lengths\[1\] is negative"),
        ({"lengths": [1.5, 2.5]}, "whole numbers"),
        ({"lengths": [[4]]}, "whole numbers"),
        ({"lengths": [2**62] * 4 + [4]}, "sum to"),
    ],
)
def test_bad_arguments_are_named(change, words):
    names = "log_emissions", "log_start", "log_transition"
    arguments = dict(zip(names, chain("dense", 4, 2), strict=True)) | change
    for function in (ik.hmm.forward_backward, ik.hmm.viterbi, ik.hmm.log_prob):
        with pytest.raises(ik.InputError, match=words):
            function(**arguments)
