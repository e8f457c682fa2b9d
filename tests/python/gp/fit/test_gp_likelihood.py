import warnings

import numpy as np
import pytest
import torch

import isokern as ik
from gp_support import KERNELS, gradient_vector, reference_model, wavy
from support import relative_error

SOLVERS = ("cholesky", "cg")


def likelihood(device, x, y, *arguments, **options):
    return ik.gp.log_marginal_likelihood(x, y, *arguments, devices=[device], **options)


@pytest.mark.parametrize("kernel", KERNELS)
def test_cholesky_agrees_with_scikit_learn(backend, kernel):
    for rows, inputs in [(1, 2), (2, 1), (15, 3), (17, 2), (64, 20), (65, 3), (129, 2), (400, 3)]:
        x, y = wavy(rows, inputs)
        lengthscale = np.linspace(0.8, 1.9, inputs)
        oracle = reference_model(x, y - 0.4, kernel, lengthscale, 1.3, 0.05)
        value, gradient = oracle.log_marginal_likelihood(oracle.kernel_.theta, eval_gradient=True)
        found = likelihood(backend, x, y, kernel, lengthscale, 1.3, 0.05, 0.4, "cholesky")
        assert found.value == pytest.approx(value, rel=1e-10)
        assert relative_error(gradient_vector(found), gradient) < 1e-9
        assert (found.stderr, found.converged, found.solver) == (0, True, "cholesky")


def test_several_panels_and_a_shared_lengthscale(device):
    x, y = wavy(2100, 2)
    oracle = reference_model(x, y, "matern32", 0.7, 1.0, 0.1)
    value, gradient = oracle.log_marginal_likelihood(oracle.kernel_.theta, eval_gradient=True)
    found = likelihood(device, x, y, "matern32", 0.7)
    assert isinstance(found.grad["lengthscale"], float)
    assert found.value == pytest.approx(value, rel=1e-10)
    assert relative_error(gradient_vector(found), gradient) < 1e-9


# Smooth and noisy takes the low-rank preconditioner; rough and clean, the nearest neighbours.
@pytest.mark.parametrize(("lengthscale", "noise"), [(3.0, 0.3), (0.6, 0.01)])
@pytest.mark.parametrize("kernel", KERNELS)
def test_cg_is_within_its_standard_error(device, kernel, lengthscale, noise):
    x, y = wavy(1700, 4)
    arguments = kernel, np.full(4, lengthscale), 1.0, noise
    exact = likelihood(device, x, y, *arguments, solver="cholesky")
    found = likelihood(device, x, y, *arguments, solver="cg")
    assert found.converged and found.iterations > 0 and 0 < found.residual <= 1e-3
    assert abs(found.value - exact.value) <= 4 * found.stderr
    assert found.stderr < 0.002 * len(y)
    error = gradient_vector(found) - gradient_vector(exact)
    assert np.abs(error).max() < 0.3 * np.sqrt(len(y))


def test_the_standard_error_is_calibrated():
    x, y = wavy(1300, 6)
    exact = likelihood("cpu", x, y, "matern12", 2.0, solver="cholesky").value
    runs = [likelihood("cpu", x, y, "matern12", 2.0, solver="cg", seed=seed) for seed in range(8)]
    assert 0.3 < np.sqrt(np.mean([((r.value - exact) / r.stderr) ** 2 for r in runs])) < 2


@pytest.mark.parametrize("rows", [1, 2, 3, 61, 130, 513])
def test_cg_on_few_rows(backend, rows):
    x, y = wavy(rows, 3)
    exact = likelihood(backend, x, y, "matern12", solver="cholesky")
    found = likelihood(backend, x, y, "matern12", solver="cg")
    assert abs(found.value - exact.value) <= 4 * found.stderr < 0.08 * rows


def test_a_tolerance_beyond_float32_is_met(device):
    x, y = wavy(900, 4)
    found = likelihood(device, x, y, "matern32", 0.5, solver="cg", tol=1e-10)
    assert found.converged and found.residual <= 1e-10


def test_an_impossible_tolerance_is_reported(device):
    with pytest.warns(ik.ConvergenceWarning, match="did not converge"):
        found = likelihood(device, *wavy(150, 2), solver="cg", tol=1e-19)
    assert not found.converged and found.residual > 1e-19


def test_tiny_noise_on_close_points_is_right_or_reported(device):
    x = np.linspace(0, 1, 2000)
    arguments = device, x, np.sin(6 * x), "rbf", 0.3, 1.0, 1e-6
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ik.ConvergenceWarning)
        found = likelihood(*arguments, solver="cg")
    exact = likelihood(*arguments, solver="cholesky")
    assert not found.converged or abs(found.value - exact.value) <= 4 * found.stderr < 1


@pytest.mark.parametrize("lengthscale", [3.0, 0.4])
def test_cg_repeats_and_ignores_the_devices(device, lengthscale):
    x, y = wavy(1300, 3)
    options = {"lengthscale": lengthscale, "solver": "cg", "noise": 0.02}
    first = likelihood(device, x, y, **options)
    ik.set_num_threads(3)
    assert likelihood(device, x, y, **options) == first
    shared = ik.gp.log_marginal_likelihood(x, y, devices=["cpu", device, device], **options)
    assert shared.value == pytest.approx(first.value, rel=1e-4)
    assert relative_error(gradient_vector(shared), gradient_vector(first)) < 2e-3


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_offset_changes_nothing(device, solver):
    steps = np.arange(200.0)
    plain, shifted = (
        likelihood(device, steps + offset, np.sin(steps / 7), lengthscale=5.0, solver=solver)
        for offset in (0, 1.7e9)
    )
    assert shifted.value == pytest.approx(plain.value, rel=1e-7)
    assert relative_error(gradient_vector(shifted), gradient_vector(plain)) < 1e-5


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_targets_units_only_shift_the_value(solver, unit):
    x, y = wavy(200, 2)
    plain = likelihood("cpu", x, y, solver=solver)
    scaled = likelihood("cpu", x, y * unit, outputscale=unit**2, noise=0.1 * unit**2, solver=solver)
    assert scaled.value + 200 * np.log(unit) == pytest.approx(plain.value, abs=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_matern12_gradients_are_finite_at_equal_rows(backend, solver):
    x, y = wavy(40, 2)
    x[1] = x[0]
    found = likelihood(backend, x, y, "matern12", [1.0, 2.0], solver=solver)
    assert np.isfinite(gradient_vector(found)).all()


def test_tensors_run_where_they_are(device):
    x, y = wavy(100, 4)
    strided = torch.from_numpy(x).to(device).T.contiguous().T
    found = ik.gp.log_marginal_likelihood(strided, torch.from_numpy(y).to(device))
    assert found.value == pytest.approx(likelihood("cpu", x, y).value, rel=1e-10)


def test_a_singular_matrix_names_the_cure(device):
    with pytest.raises(ik.InputError, match=r"singular.*raise the noise"):
        likelihood(device, np.zeros(70), np.ones(70), noise=0)


def test_a_factor_too_big_for_memory_is_refused(device):
    with pytest.raises(MemoryError, match="Cholesky factor of 2000000 rows"):
        likelihood(device, np.arange(2e6), np.zeros(2_000_000), solver="cholesky")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0, 1], [2, np.nan], [4, 5]]}, "X has NaN in row 1, column 1"),
        ({"y": [0, 1, np.inf]}, "y has infinity in row 2"),
        ({"y": [0, 1]}, "X has 3 rows but y has 2"),
        ({"y": np.ones((3, 2))}, "y has shape"),
        ({"x": np.ones((0, 2)), "y": []}, "needs 1 to"),
        ({"noise": -1}, "noise is -1"),
        ({"lengthscale": [1, np.nan]}, "lengthscale is nan"),
        ({"lengthscale": []}, "0 values"),
        ({"solver": "lu"}, "unknown solver 'lu'"),
        ({"tol": 0}, "tol is 0"),
        ({"tol": 2}, "tol is 2"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ik.InputError, match=message):
        ik.gp.log_marginal_likelihood(**{"x": np.eye(3, 2), "y": np.ones(3), **change})
