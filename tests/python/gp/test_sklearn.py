"""The stand-in, beside scikit-learn's own regressor."""

import pickle

import numpy as np
import pytest
from sklearn import gaussian_process
from sklearn.gaussian_process import kernels as sk
from sklearn.utils.estimator_checks import check_estimator

import isokern as ik
from gp_support import wavy
from isokern.sklearn import GaussianProcessRegressor
from support import relative_error

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

KERNELS = [
    (None, 2),
    (sk.ConstantKernel(2, "fixed") * sk.RBF([1, 2]) + sk.WhiteKernel(0.1), 2),
    ((1 + sk.Matern(0.7, nu=0.5)) * 3 * sk.Matern([1, 2], nu=2.5) + 2 * sk.WhiteKernel(0.1), 2),
    (sk.RationalQuadratic(1.5, 0.7) + sk.Matern(2, nu=np.inf) * sk.WhiteKernel(0.2), 2),
    (0.3 * sk.DotProduct(0.5) ** 2 + sk.Matern(1, "fixed") + sk.WhiteKernel(0.1, "fixed"), 2),
    (sk.ExpSineSquared(1.2, 3, periodicity_bounds=(2, 4)) * sk.RBF(5) + sk.WhiteKernel(0.1), 1),
    (sk.ConstantKernel(2) + sk.WhiteKernel(), 2),
]


@pytest.mark.parametrize(("kernel", "inputs"), KERNELS, ids=str)
@pytest.mark.parametrize("targets", [1, 2])
def test_it_means_what_scikit_learn_means(kernel, inputs, targets):
    x, y = wavy(30, inputs)
    y = 3 + y if targets == 1 else np.column_stack([y, 5 * x[:, 0] ** 2])
    options = {"alpha": np.linspace(0.01, 0.02, 30), "normalize_y": targets > 1}
    options |= {"n_restarts_optimizer": targets - 1, "random_state": 0}
    ours, theirs = (
        GaussianProcessRegressor(kernel, **options),
        gaussian_process.GaussianProcessRegressor(kernel, **options),
    )
    assert np.array_equal(ours.sample_y(x[:3], 2), theirs.sample_y(x[:3], 2))
    ours.fit(x, y)
    theirs.fit(x, y)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        theirs.log_marginal_likelihood_value_, abs=1e-3
    )
    theta = theirs.kernel_.theta.clip(-2, 2) + 0.1
    found, expected = (
        np.hstack(model.log_marginal_likelihood(theta, True)) for model in (ours, theirs)
    )
    assert relative_error(found, expected) < 1e-9
    theirs.set_params(kernel=ours.kernel_, optimizer=None).fit(x, y)
    ours = pickle.loads(pickle.dumps(ours))
    for ask in ("return_std", "return_cov"):
        for pair in zip(
            *(model.predict(x[:5] + 0.1, **{ask: True}) for model in (ours, theirs)), strict=True
        ):
            assert relative_error(*pair) < 1e-5
    assert relative_error(ours.alpha_, theirs.alpha_) < 1e-6


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    check_estimator(GaussianProcessRegressor(optimizer=None))


def test_a_singular_matrix_fails_as_there():
    model = GaussianProcessRegressor(sk.DotProduct(), alpha=0, optimizer=None)
    with pytest.raises(np.linalg.LinAlgError, match="not returning a positive definite matrix"):
        model.fit(np.arange(12).reshape(6, 2), np.ones(6))


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (sk.PairwiseKernel(), "no kernel PairwiseKernel"),
        (type("Own", (sk.RBF,), {})(), "no kernel Own"),
        (sk.Matern(nu=1), "nu=1"),
        (sk.RBF() ** 0.5, "power 0.5"),
        (sk.ExpSineSquared(), "ExpSineSquared of several inputs"),
        (sk.RBF([1, 2, 3]), r"\(3!=2\)"),
    ],
)
def test_other_kernels_are_refused_by_name(kernel, message):
    with pytest.raises(ik.InputError, match=message):
        GaussianProcessRegressor(kernel).fit(*wavy(5, 2))
