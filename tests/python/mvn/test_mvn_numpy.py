"""`ik.mvn.log_prob` against SciPy, and the inputs that broke other libraries."""

import tracemalloc

import numpy as np
import pytest
import torch
from scipy import stats

import isokern as ik
import isokern.torch as ikt
from mvn_support import every_form, matrices, problem
from support import TOLERANCE, relative_error, run_python


@pytest.fixture
def log_prob(backend):
    """The NumPy function on the CPU, and the torch class on the GPU."""

    def on_gpu(*arrays):
        value, loc, covariance = (torch.as_tensor(array, device=backend) for array in arrays)
        return (
            ikt.MultivariateNormal(loc, covariance, validate_args=True)
            .log_prob(value)
            .cpu()
            .numpy()
        )

    return ik.mvn.log_prob if backend == "cpu" else on_gpu


@every_form
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("d", [1, 3, 16, 50])
def test_matches_scipy(form, dtype, d):
    value, loc, matrix = (x.numpy().astype(dtype) for x in problem([40, 1], [3], [3], d, form))
    wide = matrix.astype(np.float64)
    covariances = {
        "covariance_matrix": wide,
        "precision_matrix": np.linalg.inv(wide),
        "scale_tril": wide @ wide.transpose(0, 2, 1),
    }[form]
    expected = [
        stats.multivariate_normal(mean, covariance).logpdf(value[:, 0].astype(np.float64))
        for mean, covariance in zip(loc, covariances, strict=True)
    ]
    result = ik.mvn.log_prob(value, loc, **{form: matrix})
    assert result.dtype == dtype
    assert relative_error(result, np.transpose(expected)) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_540000_rows(log_prob, dtype):
    value, loc = np.random.default_rng(0).normal(size=(2, 540_000, 3)).astype(dtype)
    expected = stats.multivariate_normal(np.zeros(3)).logpdf(value.astype(np.float64) - loc)
    result = log_prob(value, loc, np.eye(3, dtype=dtype))
    np.testing.assert_allclose(result, expected, rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("rows", "d", "entry", "expected"), [(524_281, 2, 0, -1.837877), (4096, 258, 1, -366.086142)]
)
def test_sizes_that_broke_batched_solves(log_prob, dtype, rows, d, entry, expected):
    result = log_prob(np.full((rows, d), entry, dtype), np.zeros(d, dtype), np.eye(d, dtype=dtype))
    assert result.shape == (rows,)
    np.testing.assert_allclose(result, expected, rtol=2e-7)


def test_no_rows(log_prob):
    assert log_prob(np.zeros((0, 3)), np.zeros(3), np.eye(3)).shape == (0,)


def test_infinite_value(log_prob):
    result = log_prob(np.array([[0, 0], [np.inf, 0], [0, 0]]), np.zeros(2), np.eye(2))
    np.testing.assert_allclose(result, [-1.837877, -np.inf, -1.837877], rtol=1e-6)


def test_bad_matrix_is_named(log_prob):
    covariance = np.tile(np.eye(2), (12, 1, 1))
    covariance[7] = [[1, 2], [2, 1]]
    with pytest.raises(ik.InputError, match="covariance_matrix at index 7 is not symmetric pos"):
        log_prob(np.zeros(2), np.zeros(2), covariance)
    with pytest.raises(ik.InputError, match=r"at index \(1, 3\)"):
        log_prob(np.zeros(2), np.zeros(2), covariance.reshape(3, 4, 2, 2))


@pytest.mark.parametrize("expands", [False, True])
def test_matrices_are_not_copied_per_row(expands):
    loc = np.random.default_rng(0).normal(size=(200_000, 8, 4)).astype(np.float32)
    covariance = matrices([8], 4, "covariance_matrix").float().numpy()
    given = np.broadcast_to(covariance, (200_000, 8, 4, 4)) if expands else covariance
    tracemalloc.start()
    result = ik.mvn.log_prob(np.zeros(4, np.float32), loc, given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * result.nbytes
    expected = stats.multivariate_normal(np.zeros(4), covariance[5]).logpdf(loc[:, 5])
    assert relative_error(result[:, 5], expected) < 1e-5


def test_lists_integers_and_mixed_precision():
    result = ik.mvn.log_prob([1, 2], np.zeros(2, np.float32), [[2, 0], [0, 2]])
    assert result.dtype == np.float64
    assert float(result) == pytest.approx(stats.multivariate_normal([0, 0], 2).logpdf([1, 2]))


@every_form
@pytest.mark.parametrize("d", [3, 8])
def test_negative_strides(backend, form, d):
    if backend != "cpu":
        pytest.skip("NumPy arrays are on the CPU")
    for shapes in [([50], [50], []), ([50], [], [50])]:
        arrays = [tensor.numpy() for tensor in problem(*shapes, d, form)]
        value, loc, matrix = (np.flip(np.flip(array).copy()) for array in arrays)
        expected = ik.mvn.log_prob(*arrays[:2], **{form: arrays[2]})
        assert np.array_equal(ik.mvn.log_prob(value, loc, **{form: matrix}), expected)


def test_nan_stays_in_its_row():
    result = ik.mvn.log_prob([[0, 0], [np.nan, 0]], [0, 0], np.eye(2))
    assert np.isnan(result).tolist() == [False, True]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"value": np.zeros((5, 2))}, r"loc has shape \[3\] and value has shape \[5, 2\]"),
        ({"loc": np.zeros((4, 3))}, "loc .* and value .* do not broadcast"),
        ({"covariance_matrix": np.ones((4, 3, 3))}, "covariance_matrix .* do not broadcast"),
        ({"covariance_matrix": np.ones((2, 3))}, r"covariance_matrix .* must be \[..., d, d\]"),
        ({"covariance_matrix": np.tri(3)}, "covariance_matrix is not symmetric"),
        ({"covariance_matrix": None}, "Exactly one"),
        ({"scale_tril": np.eye(3)}, "Exactly one"),
        ({"covariance_matrix": None, "scale_tril": np.tri(3).T}, "scale_tril is not .* lower"),
        ({"value": 1.0}, r"value has shape \[\]"),
        ({"loc": np.zeros(3, complex)}, "loc must be an array of real numbers"),
        ({"value": [], "loc": [], "covariance_matrix": np.eye(0)}, "must be 1 to 2048"),
    ],
)
def test_errors_name_the_argument(changes, words):
    arguments = {"value": np.zeros((5, 3)), "loc": np.zeros(3), "covariance_matrix": np.eye(3)}
    with pytest.raises(ik.InputError, match=words):
        ik.mvn.log_prob(**{**arguments, **changes})


def test_needs_no_torch():
    code = (
        "import sys, isokern as ik; ik.mvn.log_prob([0], [0], [[1]]); print('torch' in sys.modules)"
    )
    assert run_python(code).strip() == "False"
