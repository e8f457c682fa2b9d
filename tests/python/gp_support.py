"""scikit-learn as the Gaussian process's oracle, and data to fit."""

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

KERNELS = ("rbf", "matern12", "matern32", "matern52")


def reference_kernel(name, lengthscale, outputscale=1.0):
    shape = sk.RBF(lengthscale) if name == "rbf" else sk.Matern(lengthscale, nu=int(name[-2]) / 2)
    return sk.ConstantKernel(outputscale) * shape


def reference_model(x, y, name, lengthscale, outputscale, noise, known_noise=0.0, **options):
    kernel = reference_kernel(name, lengthscale, outputscale) + sk.WhiteKernel(noise)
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


def on(kernel, *columns):
    return lambda a, b: kernel(a[:, columns], b[:, columns])


def periodic(lengthscale, periods):
    """scikit-learn's, as one factor per column."""
    factors = [on(sk.ExpSineSquared(lengthscale, period), k) for k, period in enumerate(periods)]
    return lambda a, b: np.prod([factor(a, b) for factor in factors], axis=0)


EXPRESSIONS = {
    "rq(lengthscale=0.7, alpha=2.5)": sk.RationalQuadratic(0.7, 2.5),
    "linear(sigma_0=0.4)": sk.DotProduct(0.4),
    "periodic(period=[1.3, 0.4, 7], lengthscale=2)": periodic(2, [1.3, 0.4, 7]),
    "2 * matern32(columns=[2, 0], lengthscale=[0.5, 3])": on(2 * sk.Matern([0.5, 3], nu=1.5), 2, 0),
    "0.5 + 2 * matern12 * linear": 0.5 + 2 * sk.Matern(nu=0.5) * sk.DotProduct(),
    "(matern32(column=2) + 3*rq(columns=[x1, 0])) * "
    "(rbf(lengthscale=[1,2,3]) + matern52(outputscale=0.2))": (
        lambda a, b: (
            (on(sk.Matern(nu=1.5), 2)(a, b) + 3 * on(sk.RationalQuadratic(), 1, 0)(a, b))
            * (sk.RBF([1, 2, 3]) + 0.2 * sk.Matern(nu=2.5))(a, b)
        )
    ),
}
