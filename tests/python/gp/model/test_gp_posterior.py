"""Gradients of predictions, samples and leave-one-out."""

import numpy as np
import pytest
import torch

import isokern as ik
from gp_support import KERNELS, reference_kernel, reference_model, wavy
from support import relative_error

GPRegressor = ik.gp.GPRegressor
MIXED = "linear * periodic(period=9, column=1) + rq * linear(column=0)"


def differences(function, points, step):
    shifts = step * np.eye(points.shape[1])
    return np.stack([function(points + s) - function(points - s) for s in shifts], -1) / (2 * step)


@pytest.mark.parametrize("kernel", [*KERNELS, MIXED])
def test_gradients_of_the_mean_and_the_deviation(backend, kernel):
    (x, y), (points, _) = wavy(130, 2), wavy(35, 2, seed=1)
    x, points = x * [3, 0.5] + 7, points * [3, 0.5] + 7
    model = GPRegressor(kernel, [0.7, 1.4], noise=0.05, optimize=False, devices=[backend])
    model.fit(x, 20 * y)
    for noisy in (False, True):

        def predict(points, noisy=noisy):
            return np.array(model.predict(points, return_std=True, include_noise=noisy))

        found = model.predict_gradient(points, return_std=True, include_noise=noisy)
        for part, expected in zip(found, differences(predict, points, 1e-5), strict=True):
            assert relative_error(part, expected) < 1e-6
    assert np.array_equal(model.predict_gradient(points), found[0])
    assert np.isfinite(model.predict_gradient(x, return_std=True)).all()
    assert model.predict_gradient(points[:0]).shape == (0, 2)


def test_the_deviations_gradient_by_cg(device):
    (x, y), (points, _) = wavy(10_050, 2), wavy(2, 2, seed=1)
    model = GPRegressor("rbf", noise=0.5, optimize=False, solver="cg", tol=1e-6, devices=[device])
    found = model.fit(x, y).predict_gradient(1.5 * points, return_std=True)[1]
    expected = differences(
        lambda p: model.predict(p, True, variance="exact")[1], 1.5 * points, 1e-3
    )
    assert relative_error(found, expected) < 1e-3


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_products_gradients(backend, kernel):
    rng = np.random.default_rng(0)
    x1, x2, v, u = (rng.normal(size=shape) for shape in ((37, 3), (131, 3), (131, 18), (37, 18)))
    scales = np.array([0.8, 1.1, 1.9])

    def rows(x1, scales):
        return (u * (reference_kernel(kernel, scales, 1.7)(x1, x2) @ v)).sum(1)

    arguments = x1, x2, v, u, kernel, scales, 1.7, [backend, backend]
    by_x1 = ik.gp.kernel_matmul_backward(*arguments, by="x1")
    assert relative_error(by_x1, differences(lambda p: rows(p, scales), x1, 1e-6)) < 1e-7
    by_scales = differences(lambda p: rows(x1, np.exp(p[0])).sum(), np.log(scales)[None], 1e-6)
    assert relative_error(ik.gp.kernel_matmul_backward(*arguments), by_scales) < 1e-7
    with pytest.raises(ik.InputError, match="u is"):
        ik.gp.kernel_matmul_backward(x1, x2, v, u[1:])


def test_samples_have_the_posteriors_moments(device):
    (x, y), (points, _) = wavy(40, 2), wavy(5, 2, seed=1)
    points[1] = points[0]
    options = {"optimize": False, "normalize": False, "devices": [device]}
    model = GPRegressor("rbf", 0.9, 1.3, 0.05, **options).fit(x, y)
    mean, covariance = reference_model(x, y, "rbf", 0.9, 1.3, 0.05).predict(points, return_cov=True)
    samples = model.sample_y(points, 40_000, include_noise=True)
    assert np.abs((samples.mean(1) - mean) / np.sqrt(np.diag(covariance) / 40_000)).max() < 4
    assert relative_error(np.cov(samples), covariance) < 0.03
    latent = model.sample_y(torch.from_numpy(points).to(device), 3).cpu().numpy()
    assert latent[0] == pytest.approx(latent[1], abs=1e-5)
    assert model.sample_y(points) == pytest.approx(latent[:, :1])
    assert not np.allclose(model.sample_y(points, 3, random_state=1), latent)
    assert np.isfinite(model.sample_y(np.linspace([0, 0], [0.1, 0.1], 600))).all()
    assert np.array_equal(*(model.sample_y(points, 2, np.random.RandomState(3)) for _ in range(2)))
    assert model.sample_y(points, 0).shape == (5, 0)


def test_leave_one_out_equals_refitting(device):
    (x, y), known = wavy(70, 2), np.linspace(0, 0.2, 70)
    options = {"optimize": False, "normalize": False, "devices": [device]}
    found = GPRegressor("matern32", 0.9, 1.3, 0.05, **options).fit(x, y, known).leave_one_out()
    expected = []
    for row, rest in enumerate(~np.eye(70, dtype=bool)):
        oracle = reference_model(x[rest], y[rest], "matern32", 0.9, 1.3, 0.05, known[rest])
        (mean,), (deviation,) = oracle.predict(x[row, None], return_std=True)
        expected.append([mean, np.sqrt(deviation**2 + known[row])])
    mean, deviation = np.transpose(expected)
    assert relative_error([found.mean, found.std], [mean, deviation]) < 1e-10
    assert found.rmse == pytest.approx(np.sqrt(np.mean((y - mean) ** 2)))
    normal = torch.distributions.Normal(*map(torch.from_numpy, (mean, deviation)))
    assert found.nll == pytest.approx(-normal.log_prob(torch.from_numpy(y)).mean().item())
    assert found.coverage95 == np.mean(np.abs(y - mean) < 1.96 * deviation)
