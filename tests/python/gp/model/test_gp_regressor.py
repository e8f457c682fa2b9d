import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import isokern as ik
from gp_support import KERNELS, reference_kernel, reference_model, wavy
from support import public_file, python_environment, relative_error

GPRegressor = ik.gp.GPRegressor
FIXED = {"outputscale": 1.3, "noise": 0.05, "optimize": False, "normalize": False}


@pytest.mark.parametrize("kernel", KERNELS)
def test_predictions_agree_with_scikit_learn(backend, kernel):
    (x, y), (points, actual) = wavy(301, 3), wavy(67, 3, seed=1)
    oracle = reference_model(x, y, kernel, [0.8, 1.1, 1.9], 1.3, 0.05)
    model = GPRegressor(kernel, [0.8, 1.1, 1.9], devices=[backend], **FIXED).fit(x, y)
    expected_mean, covariance = oracle.predict(points, return_cov=True)
    mean, deviation = model.predict(points, return_std=True, include_noise=True)
    assert model.variance_used_ == "exact"
    assert relative_error(mean, expected_mean) < 1e-10
    assert relative_error(deviation**2, np.diag(covariance)) < 1e-10
    latent = model.predict(points, return_cov=True, include_noise=False)[1]
    assert relative_error(latent, covariance - 0.05 * np.eye(67)) < 1e-10
    assert model.score(points, actual) == pytest.approx(oracle.score(points, actual))
    bound = model.predict(points, return_std=True, include_noise=True, variance="bound")[1]
    assert relative_error(bound, deviation) < 1e-9  # every row is a neighbour


def test_normalising_and_known_noise(device):
    x, y = wavy(150, 2)
    x, y, known = x * [3, 1e-3] + 50, 40 * y - 7, np.linspace(0, 90, 150)
    model = GPRegressor("rbf", 0.9, 1.3, 0.05, optimize=False, devices=[device]).fit(x, y, known)
    z = (x - x.mean(0)) / x.std(0)
    oracle = reference_model(z, y, "rbf", 0.9, 1.3, 0.05, known / y.var(), normalize_y=True)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        oracle.log_marginal_likelihood_value_
    )
    found = model.predict(x[:20], return_std=True, noise_variance=0)
    assert relative_error(found, oracle.predict(z[:20], return_std=True)) < 1e-8


@pytest.mark.parametrize("variance", ["auto", "bound"])
def test_a_point_alone_and_among_others(device, variance):
    (x, y), (points, _) = wavy(200, 2), wavy(5001, 2, seed=1)
    model = GPRegressor(devices=[device], solver="cg", **FIXED).fit(x, y)
    alone = model.predict(points[2500:2501], return_std=True, variance=variance)
    among = model.predict(points, return_std=True, variance=variance)
    assert np.ravel(alone) == pytest.approx([among[0][2500], among[1][2500]], rel=1e-9)


@pytest.mark.parametrize("lengthscale", [2.0, 0.4])
def test_cg_predictions_past_the_size_of_a_factor(device, lengthscale):
    (x, y), (points, _) = wavy(10_050, 3), wavy(18, 3, seed=1)
    model = GPRegressor("matern32", lengthscale, solver="cg", devices=[device], **FIXED).fit(x, y)
    mean, bound = model.predict(points, return_std=True, include_noise=False)
    assert (model.solver_, model.variance_used_, model.converged_) == ("cg", "bound", True)
    deviation = model.predict(points, return_std=True, include_noise=False, variance="exact")[1]
    covariance = model.predict(points[:3], return_cov=True, include_noise=False)[1]

    kernel = reference_kernel("matern32", lengthscale, 1.3)
    matrix = torch.from_numpy(kernel(x, x))
    matrix.diagonal().add_(0.05)
    cross = kernel(x, points)
    weights = torch.cholesky_solve(torch.from_numpy(cross), torch.linalg.cholesky(matrix)).numpy()
    expected = kernel(points) - cross.T @ weights
    exact = np.sqrt(np.diag(expected))
    assert np.abs(mean - weights.T @ y).max() < 0.01 * y.std()
    assert (exact * (1 - 1e-9) <= deviation).all() and (deviation <= 1.001 * exact).all()
    assert (exact <= bound).all() and (bound**2 + 0.05 <= 1.02**2 * (exact**2 + 0.05)).all()
    assert relative_error(covariance, expected[:3, :3]) < 1e-3


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_optimum_is_as_high_as_scikit_learns(device, kernel):
    x, y = wavy(150, 2)
    z = (x - x.mean(0)) / x.std(0)
    oracle = reference_model(
        z, y, kernel, [1, 1], 1, 0.1, normalize_y=True, optimizer="fmin_l_bfgs_b"
    )
    model = GPRegressor(kernel, devices=[device], priors=False).fit(x, y)
    assert model.converged_
    assert model.log_marginal_likelihood_value_ > oracle.log_marginal_likelihood_value_ - 0.02


@pytest.mark.parametrize("rows", [300, 2100])
def test_both_solvers_fit_to_the_same_predictions(device, rows):
    (x, y), (points, _) = wavy(rows, 3), wavy(200, 3, seed=1)
    fits = [GPRegressor(solver=solver, devices=[device]).fit(x, y) for solver in ("cholesky", "cg")]
    direct, iterative = (fit.predict(points, return_std=True, include_noise=True) for fit in fits)
    assert np.abs(direct[0] - iterative[0]).max() < 0.01 * y.std()
    assert np.abs(iterative[1] / direct[1] - 1).max() < 0.02


def test_subsets_and_sampled_traces_reach_the_optimum(device):
    x, y = wavy(6100, 2)
    model = GPRegressor(normalize=False, devices=[device]).fit(x, y)
    arguments = model.lengthscale_, model.outputscale_, model.noise_
    exact = ik.gp.log_marginal_likelihood(x, y, "matern52", *arguments, devices=[device])
    assert exact.value == pytest.approx(model.log_marginal_likelihood_value_)
    assert np.sqrt(model.noise_) == pytest.approx(0.1, rel=0.03)
    assert abs(exact.grad["noise"]) < 0.5 * np.sqrt(6100 / 2) and abs(exact.grad["outputscale"]) < 2


def test_fine_structure_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 500)
    model = GPRegressor(devices=["cpu"]).fit(x, np.sin(2 * x) + 0.05 * rng.normal(size=500))
    assert model.noise_ < 0.02


def test_raw_units_set_the_starts_and_bounds():
    x, y = wavy(150, 2)
    plain = GPRegressor(normalize=False, devices=["cpu"]).fit(x, y)
    scaled = GPRegressor(normalize=False, devices=["cpu"]).fit(1e7 * x + 1.7e9, 1e-6 * y)
    assert scaled.lengthscale_ == pytest.approx(1e7 * plain.lengthscale_, rel=0.01)
    assert scaled.noise_ == pytest.approx(1e-12 * plain.noise_, rel=0.01)


def test_concrete(device):
    table = np.loadtxt(public_file("data/concrete.csv"), delimiter=";", skiprows=1)
    train = table[np.arange(len(table)) % 5 != 4]
    model = GPRegressor(devices=[device]).fit(train[:, :-1], train[:, -1])
    assert model.log_marginal_likelihood_value_ > -301.8


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_repeated_rows_stop_the_noise_at_its_floor(device, solver):
    x, y = wavy(60, 2)
    with pytest.warns(ik.ConvergenceWarning, match="floor"):
        model = GPRegressor(solver=solver, devices=[device]).fit(np.tile(x, (2, 1)), np.tile(y, 2))
    assert model.noise_ == pytest.approx(1e-6, rel=0.02)
    assert np.isfinite(model.predict(x + 0.1, return_std=True)).all()


@pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_constants(device, solver):
    x, y = wavy(50, 2)
    model = GPRegressor(solver=solver, devices=[device])
    for rows in (1, 50):
        mean, deviation = model.fit(x[:rows], np.full(rows, 0.1)).predict(x + 1, return_std=True)
        assert (mean == 0.1).all() and np.isfinite(deviation).all()
    padded = np.column_stack([x, np.full(50, 0.3)])
    assert model.fit(padded, y).score(padded, y) > 0.95


def test_tensors_give_tensors_on_their_device(device):
    x, y = (torch.from_numpy(array).float().to(device) for array in wavy(80, 2))
    model = GPRegressor().fit(x.requires_grad_(), y[:, None])
    mean, covariance = model.predict(x[::2], return_cov=True)
    assert mean.device == covariance.device == x.device
    assert device == "cpu" or model.devices_ == [device]
    assert np.array_equal(mean.cpu(), model.predict(x[::2].detach().cpu().numpy()))
    assert [part.shape for part in model.predict(x[:0], return_std=True)] == [(0,), (0,)]


def test_threads_share_a_model(device):
    x, y = wavy(200, 2)
    model = GPRegressor(devices=[device], **FIXED).fit(x, y)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(lambda rows: model.predict(rows, return_std=True), np.split(x, 20)))
    assert relative_error(np.hstack(parts), model.predict(x, return_std=True)) < 1e-12


def test_misuse_is_named():
    x, y = wavy(30, 2)
    with pytest.raises(ik.InputError, match="not fitted"):
        GPRegressor().predict(x)
    with pytest.raises(ik.DeviceError, match="cuda:99"):
        GPRegressor(devices=[99]).fit(x, y)
    with pytest.raises(ik.InputError, match="negative in row 0"):
        GPRegressor().fit(x, y, -1.0)
    model = GPRegressor(**FIXED).fit(x, y)
    for points, options, message in [
        (x[:, :1], {}, "1 features, but GPRegressor is expecting 2"),
        ([[0, 0], [0, np.nan]], {}, "NaN in row 1"),
        (x, {"variance": "fast"}, "unknown variance"),
        (x, {"variance": "bound", "return_cov": True}, "no covariance"),
    ]:
        with pytest.raises(ik.InputError, match=message):
            model.predict(points, **options)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_ctrl_c_stops_a_fit(solver):
    code = f"""
import numpy as np, isokern as ik
x = np.random.default_rng(0).normal(size=(12000, 8))
model = ik.gp.GPRegressor("matern12", 1, 1, 0.1, solver="{solver}", devices=["cpu"])
print(flush=True)
model.fit(x, x[:, 0]); print("finished")"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=python_environment(), **pipes) as child:
        child.stdout.readline()
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        output, errors = child.communicate(timeout=15)
    assert "KeyboardInterrupt" in errors and "finished" not in output
