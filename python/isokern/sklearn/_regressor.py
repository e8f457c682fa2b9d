"""scikit-learn's regressor, with isokern's likelihood and posterior inside."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import linalg
from sklearn import gaussian_process
from sklearn.base import clone
from sklearn.gaussian_process import kernels
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data
from threadpoolctl import ThreadpoolController

from .. import _native
from ..gp._calls import call_allocating, call_interruptibly
from ..gp._model import Model
from ._kernels import Translation

# Up to here Ctrl-C can wait for an evaluation, which saves each one a new team of threads.
_QUICK_ROWS = 2000

_thread_pools = functools.cache(ThreadpoolController)


def _options(text: str, values: list[float]) -> dict[str, Any]:
    return {"kernel": text, "values": values, "solver": "cholesky"}


def _is_singular(error: Exception) -> bool:
    return "is singular" in str(error) or "likelihood is not finite" in str(error)


class GaussianProcessRegressor(gaussian_process.GaussianProcessRegressor):  # type: ignore[misc]
    """`sklearn.gaussian_process.GaussianProcessRegressor`, with the same arguments and attributes.

    It maximises the same likelihood by the same optimiser from the same starts. Kernels are sums,
    products and small whole powers of ConstantKernel, WhiteKernel, RBF, Matern (nu of 0.5, 1.5, 2.5
    or inf), RationalQuadratic, DotProduct and, for one input, ExpSineSquared. Others are refused.
    Past 1,500 rows it uses a GPU if there is one.
    """

    def _targets(self) -> np.ndarray:
        return np.reshape(self.y_train_, (len(self.y_train_), -1)).T

    def _store_rows(self, X: Any, y: Any) -> None:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, dtype="numeric")
        count = y.shape[1] if y.ndim > 1 else 1
        if self.n_targets not in (None, count):
            raise ValueError(
                f"The number of targets seen in `y` is {count}, but `n_targets` is {self.n_targets}"
            )
        if np.size(self.alpha) not in (1, len(y)):
            raise ValueError(
                "alpha must be a scalar or an array with same number of entries as y, "
                f"but has {np.size(self.alpha)} for {len(y)}"
            )
        shape = y.shape[1:] or (1,)
        self._y_train_mean, self._y_train_std = np.zeros(shape), np.ones(shape)
        if self.normalize_y:
            spread = y.std(0)
            self._y_train_mean = y.mean(0)
            self._y_train_std = np.where(spread < 10 * np.finfo(float).eps, 1.0, spread)
            y = (y - self._y_train_mean) / self._y_train_std
        self.X_train_ = np.array(X, dtype=np.float64, copy=self.copy_X_train or None)
        self.y_train_ = np.array(y, dtype=np.float64, copy=self.copy_X_train or None)
        self._known_noise = np.zeros(len(y)) + np.ravel(self.alpha)

    def _maximize(self) -> None:
        """Setting a kernel's theta is slow, so it is translated once, at 0."""
        origin = self.kernel_.clone_with_theta(np.zeros(self.kernel_.n_dims))
        translation = Translation(origin, self.n_features_in_)

        def loss(theta: np.ndarray, eval_gradient: bool = True) -> Any:
            found = self._evaluate(translation, theta, eval_gradient)
            return (-found[0], -found[1]) if eval_gradient else -found

        bounds = self.kernel_.bounds
        if self.n_restarts_optimizer and not np.isfinite(bounds).all():
            raise ValueError("n_restarts_optimizer > 0 requires that all bounds are finite.")
        optima = [self._constrained_optimization(loss, self.kernel_.theta, bounds)]
        for _ in range(self.n_restarts_optimizer):
            optima.append(
                self._constrained_optimization(loss, self._rng.uniform(*bounds.T), bounds)
            )
        self.kernel_.theta = min(optima, key=lambda optimum: optimum[1])[0]
        self.kernel_._check_bounds_params()

    def fit(self, X: Any, y: Any) -> GaussianProcessRegressor:
        self._validate_params()
        default = self.kernel is None
        self.kernel_ = kernels.ConstantKernel() * kernels.RBF() if default else clone(self.kernel)
        self._rng = check_random_state(self.random_state)
        Translation.check(self.kernel_)
        self._store_rows(X, y)
        for name in ("L_", "alpha_"):
            self.__dict__.pop(name, None)
        if self.optimizer is not None and self.kernel_.n_dims > 0:
            # SciPy's optimiser would wake its BLAS threads, which then spin on the cores we need.
            with _thread_pools().limit(limits=1, user_api="blas"):
                self._maximize()
        translation = Translation(self.kernel_, self.n_features_in_)
        options = _options(translation.text, translation.at()[0])
        fit = functools.partial(
            call_interruptibly, _native.gp_fit, fixed=True, raw_units=True, **options
        )
        try:
            handles = [fit(self.X_train_, target, self._known_noise) for target in self._targets()]
        except ValueError as error:
            if not _is_singular(error):
                raise
            raise np.linalg.LinAlgError(
                f"The kernel, {self.kernel_}, is not returning a positive definite matrix. Try "
                "gradually increasing the 'alpha' parameter of your GaussianProcessRegressor "
                "estimator."
            ) from error
        self._models = [Model(handle, None) for handle in handles]
        values = (model.summary().log_marginal_likelihood for model in self._models)
        self.log_marginal_likelihood_value_ = np.float64(sum(values))
        return self

    def log_marginal_likelihood(
        self, theta: Any = None, eval_gradient: bool = False, clone_kernel: bool = True
    ) -> Any:
        if theta is None:
            return super().log_marginal_likelihood(None, eval_gradient)
        kernel = clone(self.kernel_) if clone_kernel else self.kernel_
        kernel.theta = theta
        return self._evaluate(Translation(kernel, self.n_features_in_), None, eval_gradient)

    def _evaluate(self, translation: Translation, step: Any, eval_gradient: bool) -> Any:
        values, by_theta = translation.at(step)
        value, gradient = np.float64(0), np.zeros(by_theta.shape[1])
        slopes = np.empty(len(values)) if eval_gradient else None
        call = call_allocating if len(self.X_train_) <= _QUICK_ROWS else call_interruptibly
        try:
            for target in self._targets():
                tensors = self.X_train_, target, slopes, self._known_noise
                value += call(
                    _native.gp_likelihood, *tensors, **_options(translation.text, values)
                )["value"]
                gradient += 0 if slopes is None else slopes @ by_theta
        except ValueError as error:
            if not _is_singular(error):
                raise
            value, gradient = np.float64(-np.inf), np.zeros_like(gradient)
        return (value, gradient) if eval_gradient else value

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        if not hasattr(self, "X_train_") or (return_std and return_cov):
            return super().predict(X, return_std, return_cov)  # the prior, or its error
        x = np.asarray(validate_data(self, X, dtype="numeric", reset=False), dtype=np.float64)
        count = len(self._models)
        means = np.empty((len(x), count))
        spread = np.empty((len(x),) * (2 if return_cov else 1))
        name = "covariance" if return_cov else "deviation" if return_std else None
        for j, model in enumerate(self._models):  # all targets have the same spread
            request = {"mean": means[:, j]} | ({name: spread} if name and not j else {})
            call_interruptibly(
                _native.gp_predict, model.handle, x, variance="exact", include_noise=True, **request
            )
        results = [means * self._y_train_std + self._y_train_mean]
        if name:
            results.append(spread[..., None] * self._y_train_std ** (2 if return_cov else 1))
        results = [result[..., 0] if count == 1 else result for result in results]
        return tuple(results) if name else results[0]

    @functools.cached_property
    def L_(self) -> Any:
        """The Cholesky factor of the training rows' covariance, made when first asked for."""
        covariance = self.kernel_(self.X_train_) + np.diag(self._known_noise)
        return linalg.cholesky(covariance, lower=True)

    @functools.cached_property
    def alpha_(self) -> Any:
        return linalg.cho_solve((self.L_, True), self.y_train_)
