import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from threadpoolctl import threadpool_limits

import isokern as ik
from hmm_support import copy_of, gaussian_model, reference, reference_path
from isokern.hmm import ConvergenceMonitor, GaussianHMM
from support import python_environment, relative_error

KINDS = ["diag", "spherical", "full", "tied"]
NAMES = "startprob_", "transmat_", "means_", "_covars_"


@pytest.fixture
def hmmlearn():
    with threadpool_limits(1, "blas"):
        yield pytest.importorskip("hmmlearn.hmm").GaussianHMM


def assert_same(ours, theirs, tolerance=1e-8):
    for name in NAMES:
        assert relative_error(getattr(ours, name), getattr(theirs, name)) < tolerance, name
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_iterates_and_results_match_hmmlearns(backend, kind, hmmlearn):
    for states, d, rows in ((1, 1, 33), (3, 3, 2100), (9, 4, 700), (2, 6, 300), (3, 17, 500)):
        x, _ = gaussian_model(states, d, kind).sample(rows, random_state=0)
        lengths, start = [1, rows - 12, 11], gaussian_model(states, d, kind, apart=1.8, stay=0.5)
        options = {"n_iter": 4, "tol": -np.inf}
        ours = copy_of(start, devices=backend, **options).fit(x, lengths)
        theirs = copy_of(start, hmmlearn, **options).fit(x, lengths)
        assert_same(ours, theirs)
        for method in ("score", "predict_proba", "predict", "aic", "bic"):
            found, wanted = (getattr(model, method)(x, lengths) for model in (ours, theirs))
            assert relative_error(found, wanted) < 1e-8, method
        for algorithm in ("viterbi", "map"):
            found, wanted = (model.decode(x, lengths, algorithm) for model in (ours, theirs))
            assert found[0] == pytest.approx(wanted[0]) and (found[1] == wanted[1]).all()
    assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("params", ["stmc", "tm", "s"])
def test_priors_fixed_parts_and_stopping_match_hmmlearns(kind, params, hmmlearn):
    truth = gaussian_model(3, 2, kind)
    x, _ = truth.sample(300, random_state=1)
    options = {
        "startprob_prior": np.array([1.5, 0.9, 3]),
        "transmat_prior": 1 + truth.transmat_,
        "means_prior": truth.means_ + 1,
        "means_weight": 2 if kind in ("full", "tied") else np.array([[2], [0], [5]]),
        "covars_prior": 0.3 if kind == "spherical" else truth._covars_,
        "covars_weight": 6,
        "params": params,
        "init_params": "c",
        "n_iter": 50,
    }
    start = gaussian_model(3, 2, kind, apart=1.5)
    start.transmat_[0] = 0.5, 0.5, 0
    ours, theirs = (copy_of(start, cls, **options).fit(x) for cls in (GaussianHMM, hmmlearn))
    assert_same(ours, theirs)
    assert ours.monitor_.converged and ours.monitor_.iter == theirs.monitor_.iter < 50


def test_hmmlearns_own_tests(tmp_path):
    pytest.importorskip("hmmlearn")
    (tmp_path / "stand_in.py").write_text(
        "import hmmlearn.hmm, isokern.hmm\nhmmlearn.hmm.GaussianHMM = isokern.hmm.GaussianHMM\n"
    )
    tests = Path(importlib.import_module("hmmlearn").__file__).with_name("tests")
    # One test expects the underflow of hmmlearn's "scaling", which does not happen here.
    chosen = "not test_underflow_from_scaling[scaling] and not (test_criterion and scaling)"
    options = "-q", "-p", "stand_in", "-p", "no:cacheprovider", "-k", chosen
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, tests / "test_gaussian_hmm.py"],
        cwd=tmp_path,
        env=python_environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", HMMLEARN_SEED="1"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout


def design(x, lags):
    """For each row after the first `lags`: a 1, then the earlier rows, lag 1 first."""
    earlier = [x[lags - lag : len(x) - lag] for lag in range(1, lags + 1)]
    return np.column_stack([np.ones(len(x) - lags), *earlier])


def densities(model, x):
    inputs, columns = design(x, model.lags), []
    for state, covariance in enumerate(model.covars_):
        lagged = [matrix.T for matrix in model.coefs_[state]] if model.lags else []
        residuals = x[model.lags :] - inputs @ np.vstack([model.means_[state], *lagged])
        columns.append(multivariate_normal(cov=covariance).logpdf(residuals))
    return np.nan_to_num(np.column_stack(columns))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("lags", "d"), [(0, 3), (1, 1), (2, 3), (1, 6)])
def test_lags_and_missing_rows_match_weighted_least_squares(backend, kind, lags, d):
    options = {"n_iter": 1, "covars_prior": 0, "devices": backend}
    model = gaussian_model(2, d, kind, lags, apart=0.5, **options)
    x, _ = model.sample(150, random_state=2)
    x[[0, 40, 41, 99, 149]] = np.nan
    logs = densities(model, x), np.log(model.startprob_), np.log(model.transmat_)
    total, posteriors, counts = reference(*logs)
    score, found = model.score_samples(x)
    assert score == pytest.approx(total, rel=1e-12)
    assert_allclose(found, np.vstack([posteriors[[0] * lags], posteriors]), atol=1e-10)
    assert_array_equal(model.predict(x)[lags:], reference_path(*logs)[1])
    seen = ~np.isnan(design(x, lags).sum(1) + x[lags:, 0])
    free = sum(model._get_n_fit_scalars_per_param().values())
    assert model.bic(x) == pytest.approx(free * np.log(seen.sum()) - 2 * total)

    model.fit(x)
    inputs, targets, sums = design(x, lags)[seen], x[lags:][seen], []
    for state, root in enumerate(np.sqrt(posteriors[seen].T[:, :, None])):
        weights = np.linalg.lstsq(root * inputs, root * targets, rcond=None)[0]
        assert_allclose(model.means_[state], weights[0], atol=1e-9)
        assert_allclose(
            model.coefs_[state], weights[1:].reshape(lags, d, d).swapaxes(1, 2), atol=1e-9
        )
        residuals = root * (targets - inputs @ weights)
        sums.append(residuals.T @ residuals)
    full = np.array(sums) / posteriors[seen].sum(0)[:, None, None]
    spherical = np.trace(full, axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
    wanted = {"full": full, "diag": full * np.eye(d), "spherical": spherical}
    assert_allclose(model.covars_, wanted.get(kind, [sum(sums) / seen.sum()] * 2), atol=1e-9)
    assert_allclose(model.transmat_, counts / counts.sum(1, keepdims=True), atol=1e-10)


def test_sequences_no_longer_than_the_lags(device):
    model = gaussian_model(3, 2, lags=2, devices=device)
    x, _ = model.sample(23, random_state=0)
    lengths = [2, 0, 10, 1, 10]
    score, posteriors = model.score_samples(x, lengths)
    assert score == pytest.approx(model.score(x[2:12]) + model.score(x[13:]))
    assert_array_equal(posteriors[[0, 1, 12]], [model.startprob_] * 3)
    assert_array_equal(posteriors[13:], model.predict_proba(x[13:]))
    assert_array_equal(model.predict(x, lengths)[2:12], model.predict(x[2:12]))
    assert model.score(x[:2]) == model.score(x[:0]) == 0


def test_devices_share_sequences_and_threads_change_no_bit(device):
    start = gaussian_model(4, 3, lags=1, apart=0.5)
    x, _ = start.sample(9000, random_state=0)
    x[5000:5003], lengths = np.nan, [5000, 0, 1500, 2500]
    ik.set_num_threads(1)
    alone = copy_of(start, lags=1, n_iter=2).fit(x, lengths)
    ik.set_num_threads(3)
    assert_array_equal(copy_of(start, lags=1, n_iter=2).fit(x, lengths).covars_, alone.covars_)
    shared = copy_of(start, lags=1, n_iter=2, devices=[device, "cpu", device, device]).fit(
        x, lengths
    )
    assert_same(shared, alone, 1e-10)
    assert_allclose(shared.predict_proba(x, lengths), alone.predict_proba(x, lengths), atol=1e-10)
    assert_array_equal(shared.predict(x, lengths), alone.predict(x, lengths))


@pytest.mark.parametrize("kind", ["diag", "full"])
def test_data_far_from_zero_keeps_its_digits(device, kind):
    near = gaussian_model(3, 2, kind, n_iter=3, devices=device)
    x, _ = near.sample(500, random_state=0)
    far = copy_of(near, n_iter=3, devices=device)
    far.means_ += 1e9
    assert_allclose(far.fit(x + 1e9).covars_, near.fit(x).covars_, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_samples_have_the_models_moments(kind):
    model = gaussian_model(3, 2, kind, stay=0.5, random_state=5)
    x, states = model.sample(60000)
    for state in range(3):
        assert_allclose(x[states == state].mean(0), model.means_[state], atol=0.04)
        assert_allclose(np.cov(x[states == state].T), model.covars_[state], atol=0.06)
        following = states[1:][states[:-1] == state]
        assert_allclose(np.bincount(following) / len(following), model.transmat_[state], atol=0.02)
    assert_array_equal(model.sample(9)[0], x[:9])
    assert [model.sample(2, currstate=state)[1][0] for state in range(3)] == [0, 1, 2]
    generator = np.random.RandomState(0)
    assert (model.sample(3, generator)[0] != model.sample(3, generator)[0]).all()


def test_it_is_an_estimator():
    x, _ = gaussian_model(2, 2).sample(200, random_state=0)
    model = GaussianHMM(2, "spherical", random_state=0, lags=1)
    with pytest.raises(NotFittedError):
        model.predict(x)
    assert (
        repr(model)
        == "GaussianHMM(n_components=2, covariance_type='spherical', random_state=0, lags=1)"
    )
    score = model.fit(x).score(x)
    assert pickle.loads(pickle.dumps(model)).score(x) == clone(model).fit(x).score(x) == score
    assert model.score(np.asfortranarray(x)) == model.score(x.tolist()) == score
    assert model.score(x.astype(np.float32)) == pytest.approx(score, rel=1e-6)
    assert (model.covars_.shape, model.coefs_.shape) == ((2, 2, 2), (2, 1, 2, 2))


def test_progress_and_a_monitor_of_ones_own(capsys):
    class Interrupting(ConvergenceMonitor):
        @property
        def converged(self):
            raise KeyboardInterrupt

    x, _ = gaussian_model(2, 2).sample(200, random_state=0)
    GaussianHMM(2).fit(x)
    assert capsys.readouterr() == ("", "")
    model = GaussianHMM(2, verbose=True, n_init=3).fit(x)
    lines = [line.split() for line in capsys.readouterr().err.splitlines()]
    assert [line[1] for line in lines if line[0] == "start"] == ["1", "2", "3"]
    assert float(lines[-1][1]) == pytest.approx(model.monitor_.history[-1])
    model.monitor_, before = Interrupting(0, 5, False), model.means_.copy()
    with pytest.raises(KeyboardInterrupt):
        model.fit(x + 1)
    assert_array_equal(model.means_, before)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"x": np.zeros(5)}, "reshape"),
        ({"x": np.zeros((5, 3))}, "X has 3 features|means_ has shape"),
        ({"x": [[0, 1], [np.nan, 1]]}, "row 1 of X is partly NaN"),
        ({"x": [[0, np.inf]]}, "row 0 of X has infinity"),
        ({"lengths": [2, 2]}, "lengths sum to 4"),
        ({"startprob_": [0.5, 0.6]}, "start probabilities must sum to 1"),
        ({"startprob_": [1.5, -0.5]}, "include -0.5"),
        ({"transmat_": [[1, 0], [0, 0]]}, "from state 1 must sum to 1"),
        ({"transmat_": np.eye(3)}, r"transmat_ has shape \[3, 3\]"),
        ({"means_": [[0, 0], [0, np.nan]]}, "means of state 1 include nan"),
        ({"covars_": np.ones((2, 2))}, "full covars_ must have shape"),
        ({"covars_": np.ones((2, 2, 2))}, "positive definite"),
        ({"_covars_": -np.ones((2, 2, 2))}, "state 0 must be symmetric and positive definite"),
        ({"covariance_type": "round"}, "covariance_type is 'round'"),
        ({"n_components": 1025}, "1 to 1024"),
        ({"lags": -1}, "lags is -1"),
        ({"lags": 5000}, "must be 1 to 2048"),
        ({"lags": 1, "coefs_": np.ones((2, 2, 2))}, "coefs_ has shape"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "score"])
def test_bad_input_is_named(changes, words, method):
    model, changes = gaussian_model(2, 2), dict(changes)
    x, lengths = changes.pop("x", np.arange(10.0).reshape(5, 2)), changes.pop("lengths", None)
    with pytest.raises(ik.InputError, match=words):
        for name, value in changes.items():
            setattr(model, name, value)
        getattr(model, method)(x, lengths)


def test_fits_that_cannot_start():
    with pytest.raises(ik.InputError, match="needs at least 3"):
        GaussianHMM(3).fit([[0.0], [np.nan], [1]])
    with pytest.raises(ik.InputError, match="means' weight cannot be -1"):
        GaussianHMM(means_weight=-1).fit(np.eye(4))
    with pytest.raises(ik.DeviceError, match="cuda:99"):
        GaussianHMM(devices="cuda:99").fit(np.eye(4))
