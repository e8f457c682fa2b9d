"""Adding rows to a model."""

import pickle

import numpy as np
import pandas as pd
import pytest

import isokern as ik
from gp_support import reference_model, wavy
from support import relative_error

GPRegressor = ik.gp.GPRegressor
GIVEN = {"lengthscale": 0.9, "outputscale": 2.0, "optimize": False, "normalize": False}


def test_it_keeps_the_hyperparameters_and_the_scaling(device):
    x, y = wavy(420, 3)
    known = np.linspace(0, 0.02, 420)
    model = GPRegressor(devices=device).fit(x[:100], y[:100], known[:100])
    for first, end in ((100, 101), (101, 117), (117, 420)):
        assert model.update(x[first:end], y[first:end], known[first:end]) is model
    z, t = (x - x[:100].mean(0)) / x[:100].std(0), (y - y[:100].mean()) / y[:100].std()
    values = model.lengthscale_, model.outputscale_, model.noise_, known / y[:100].var()
    oracle = reference_model(z, t, "matern52", *values)
    mean, std = oracle.predict(z + 0.1, return_std=True)
    found = model.predict(x + 0.1 * x[:100].std(0), True, noise_variance=0)
    assert (
        relative_error(found, (y[:100].mean() + y[:100].std() * mean, y[:100].std() * std)) < 1e-8
    )
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        oracle.log_marginal_likelihood_value_
    )
    with pytest.raises(ik.InputError, match="the new rows need theirs"):
        model.update(x[:1], y[:1])


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "cg", "tol": 1e-10},
        {"solver": "state_space"},
        {"solver": "vecchia", "neighbors": 5},
        {"transform": "log", "solver": "cholesky"},
        {"likelihood": "poisson", "solver": "cholesky"},
        {"likelihood": "poisson"},
        {"likelihood": "student_t"},
    ],
    ids=str,
)
@pytest.mark.parametrize("targets", [1, 2])
def test_it_equals_a_fit_on_all_rows(options, targets, device):
    x, y = wavy(60, 1)
    y = np.ceil(np.exp(y + 1) if targets == 1 else np.exp(np.column_stack([y + 1, -y])))
    model = GPRegressor(**GIVEN, **options, devices=device).fit(x[:40], y[:40])
    model.predict(x, True)
    model.update(x[40:41], y[40]).update(x[41:], y[41:])
    whole = GPRegressor(**GIVEN, **options, devices=device).fit(x, y)
    close = 1e-3 if options.get("likelihood") == "student_t" else 1e-6
    for twin in (model, pickle.loads(pickle.dumps(model))):
        assert relative_error(twin.predict(x + 0.1, True), whole.predict(x + 0.1, True)) < close
    assert relative_error(model.leave_one_out().mean, whole.leave_one_out().mean) < close


def test_a_classifier_takes_rows_of_its_classes():
    x, y = wavy(60, 2, noise=0.5)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0, 1])]
    model = ik.gp.GPClassifier(**GIVEN).fit(x[:40], labels[:40]).update(x[40:], labels[40:])
    assert (
        relative_error(
            model.predict_proba(x), ik.gp.GPClassifier(**GIVEN).fit(x, labels).predict_proba(x)
        )
        < 1e-6
    )
    with pytest.raises(ik.InputError, match="'other' was not in the fit"):
        model.update(x[:1], ["other"])


@pytest.mark.parametrize("options", [{"likelihood": "heteroscedastic"}, {"outputs": "correlated"}])
def test_a_new_value_is_learnt_at_its_own_noise(options):
    x, y = wavy(50, 2)
    model = GPRegressor(**options).fit(x, np.column_stack([y, y + x[:, 1]]))
    point = [[2.5, 2.5]]
    (mean, std), own = (
        model.predict(point, True),
        model.predict(point, True, include_noise=False)[1],
    )
    after = model.update(point, [mean[0, 0] + 1, np.nan]).predict(point)
    exact = (
        "outputs" in options
    )  # a varying noise enters at its median, and is predicted at its mean
    assert (after - mean)[0, 0] == pytest.approx(
        (own / std)[0, 0] ** 2, rel=1e-6 if exact else 0.05
    )
    assert ((after - mean)[0, 1] != 0) == exact


def test_a_failure_changes_nothing():
    frame = pd.DataFrame({"size": np.arange(8.0), "kind": list("uv") * 4})
    y = pd.DataFrame({"a": np.arange(8.0) + 1, "b": np.arange(8.0) ** 2 + 1})
    model = GPRegressor(transform="log", optimize=False).fit(frame, y)
    before = model.predict(frame, True)
    for rows, targets, message in [
        (frame, -y, "needs positive targets"),
        (frame, y.a, "X has 8 rows but y has 1"),
        (frame.assign(kind="w"), y, "'w'"),
        (np.zeros((1, 3)), y[:1], "a category of 'kind' that the model lacks"),
    ]:
        with pytest.raises(ik.InputError, match=message):
            model.update(rows, targets)
    assert np.array_equal(model.predict(frame, True), before)
    twin = pickle.loads(pickle.dumps(model))
    assert np.array_equal(
        model.update(frame, y[["b", "a"]]).predict(frame), twin.update(frame, y).predict(frame)
    )


@pytest.mark.parametrize("options", [{"optimize": False}, {}, {"random_state": 5}], ids=str)
def test_the_fits_own_factor_gives_the_bits_of_a_loaded_copy(options, device):
    x, y = wavy(300, 3)
    model = GPRegressor(devices=device, **options).fit(x[:290], y[:290])
    twin = pickle.loads(pickle.dumps(model))
    assert np.array_equal(model.predict(x, True), twin.predict(x, True))
    for row in range(290, 300):  # past the factor's spare rows
        for each in (model, twin):
            each.update(x[[row]], y[[row]])
    assert np.array_equal(model.predict(x, True), twin.predict(x, True))
