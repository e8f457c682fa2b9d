"""scikit-learn as the Gaussian process's oracle, and data to fit."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

KERNELS = ("rbf", "matern12", "matern32", "matern52")


def reference_kernel(name, lengthscale, outputscale=1.0):
    shape = RBF(lengthscale) if name == "rbf" else Matern(lengthscale, nu=int(name[-2]) / 2)
    return ConstantKernel(outputscale) * shape


def reference_model(x, y, name, lengthscale, outputscale, noise, known_noise=0.0, **options):
    kernel = reference_kernel(name, lengthscale, outputscale) + WhiteKernel(noise)
    options = {"optimizer": None, **options}
    return GaussianProcessRegressor(kernel, alpha=known_noise, **options).fit(x, y)


def wavy(rows, inputs, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, inputs))
    return x, np.sin(2 * x[:, 0]) + 0.3 * x[:, -1] ** 2 + noise * rng.normal(size=rows)


def gradient_vector(result):
    """In scikit-learn's order."""
    return np.hstack([result.grad[name] for name in ("outputscale", "lengthscale", "noise")])


def write_table(folder, x, y):
    path, header = folder / "rows.csv", ",".join([*(f"x{k}" for k in range(x.shape[1])), "y"])
    np.savetxt(path, np.column_stack([x, y]), delimiter=",", header=header, comments="")
    return path
