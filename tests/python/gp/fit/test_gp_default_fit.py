"""The fit with no options set: scales, periods, trends and intervals."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

import isokern as ik
from gp_support import wavy
from support import public_file

GPRegressor = ik.gp.GPRegressor
exact_values = pytest.mark.filterwarnings("ignore:the noise stopped at its floor")


def rmse(found, expected):
    return np.sqrt(np.mean((found - expected) ** 2))


def mauna_loa():
    return pytest.importorskip("statsmodels.datasets").co2.load().data["co2"]


# ---- Noise and overfitting ----


@exact_values
def test_a_few_exact_values_are_not_called_noise():
    x = np.linspace(0, 10, 10)
    assert np.abs(GPRegressor().fit(x, x * np.sin(x)).predict(x) - x * np.sin(x)).max() < 0.05


def test_intervals_hold_on_both_sides_of_200_rows_with_many_inputs():
    table = pd.read_csv(public_file("data/ames.csv"), keep_default_na=False, na_values=["", "NA"])
    scores = np.empty((5, 2, 2))
    for seed in range(5):
        rows = table.select_dtypes("number").dropna().sample(frac=1, random_state=seed).to_numpy()
        x, y = rows[:, :-1], np.log(rows[:, -1])
        for count in (199, 200):
            mean, std = GPRegressor().fit(x[:count], y[:count]).predict(x[200:], return_std=True)
            scores[seed, count - 199] = (
                rmse(mean, y[200:]),
                np.mean(abs(y[200:] - mean) < 1.96 * std),
            )
    below, above = np.median(scores, axis=0)
    assert above == pytest.approx(below, rel=0.03) and above[1] > 0.9


def test_noise_alone_is_not_called_signal():
    rng = np.random.default_rng(0)
    x, y = rng.random((1100, 12)), rng.normal(size=1100)
    mean, std = GPRegressor().fit(x[:100], y[:100]).predict(x[100:], return_std=True)
    assert rmse(mean, y[100:]) < 1.1 and np.mean(np.abs(y[100:] - mean) < 1.96 * std) > 0.88


def test_one_input_that_matters_is_found_among_many():
    rng = np.random.default_rng(0)
    x = rng.random((400, 40))
    truth = np.sin(9 * x[:, 7])
    model = GPRegressor().fit(x[:100], truth[:100] + 0.2 * rng.normal(size=100))
    assert np.argmin(model.lengthscale_) == 7 and rmse(model.predict(x[100:]), truth[100:]) < 0.15


# ---- Short scales ----


@pytest.mark.parametrize(
    ("rows", "solver"), [(380, "auto"), (390, "auto"), (3100, "auto"), (2100, "cg")]
)
def test_a_ripple_near_the_rows_spacing_is_found_on_a_trend(device, rows, solver):
    rng = np.random.default_rng(0)
    t = rng.random(rows + 500)
    truth = 9 * t**2 + np.sin(0.6 * rows * t)
    y = truth + 0.1 * rng.normal(size=len(t))
    model = GPRegressor(solver=solver, devices=[device]).fit(t[:rows], y[:rows])
    assert rmse(model.predict(t[rows:]), truth[rows:]) < 0.15  # the trend alone leaves 0.71


@pytest.mark.parametrize(
    "detail", [lambda x: np.sin(400 * x[:, 3]), lambda x: np.sin(40 * x[:, 1:3]).prod(1)]
)
def test_detail_along_one_input_or_on_a_map_is_found_among_other_inputs(detail):
    rng = np.random.default_rng(0)
    x = rng.random((1500, 5))
    truth = detail(x) + 2 * x[:, 0]
    model = GPRegressor().fit(x[:1000], truth[:1000] + 0.1 * rng.normal(size=1000))
    assert rmse(model.predict(x[1000:]), truth[1000:]) < 0.6 * detail(x).std()


def test_readings_in_bursts_are_not_a_constant():
    rng = np.random.default_rng(0)
    t = rng.choice(1e6 * rng.random(8), 400) + 30 * rng.random(400)
    y = np.sin(t / 3) + 0.1 * rng.normal(size=400)
    assert rmse(GPRegressor().fit(t[:200], y[:200]).predict(t[200:]), y[200:]) < 0.15


def test_the_weekly_co2_series_has_a_season():
    co2 = mauna_loa().dropna()
    years = (co2.index - co2.index[0]).days.to_numpy() / 365.25
    model = GPRegressor().fit(years[::2], co2[::2])
    assert rmse(model.predict(years[1::2]), co2[1::2]) < 0.45  # without the season, 2.1


# ---- Periods and trends ----


@exact_values
@pytest.mark.parametrize("overtone", [2, 3, 4])
def test_an_unwritten_period_is_the_fundamental(overtone):
    x = np.random.default_rng(0).uniform(0, 140, 300)
    y = np.sin(2 * np.pi * x / 7) / 2 + np.sin(2 * np.pi * overtone * x / 7)
    model = GPRegressor("periodic").fit(x, y)
    assert model.hyperparameters_["period[x0]"] == pytest.approx(7, rel=1e-3)


@pytest.mark.parametrize("end", [1980, 1997])
def test_the_term_beside_a_season_carries_the_trend(end):
    co2 = mauna_loa().resample("MS").mean().dropna()
    years = (co2.index.year + (co2.index.month - 1) / 12).to_numpy()
    past, future = years < end, (years >= end) & (years < end + 5)
    model = GPRegressor("rbf + periodic").fit(years[past], co2[past])
    assert model.hyperparameters_["periodic.period[x0]"] == pytest.approx(1, rel=1e-2)
    assert rmse(model.predict(years[future]), co2[future]) < 3


@pytest.mark.parametrize(
    ("written", "days"),
    [("12h", 0.5), ("3d", 3), ("2w", 14), ("6mo", 182.62), ("1y", 365.25), ("5", 5)],
)
def test_a_period_on_dates_may_have_a_unit(written, days):
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=20, freq="5D")})
    model = GPRegressor(f"periodic(period={written})", optimize=False).fit(frame, np.arange(20))
    assert model.hyperparameters_["period[day]"] == pytest.approx(days, rel=1e-4)


def test_a_unit_on_plain_numbers_is_refused():
    with pytest.raises(ik.InputError, match="x0"):
        GPRegressor("periodic(period=1y)").fit(*wavy(20, 1))


# ---- One length scale ----


def test_an_isotropic_fit_is_scikit_learns(tmp_path):
    x, y = wavy(150, 3)
    x *= [1, 10, 100]
    kernel = 1.0 * Matern(1.0, nu=2.5) + WhiteKernel(0.1)
    oracle = GaussianProcessRegressor(kernel, alpha=0, normalize_y=True)
    oracle.fit((x - x.mean(0)) / x.std(0), y)
    GPRegressor("matern52(isotropic=true)", priors=False).fit(x, y).save(tmp_path / "model")
    model = ik.gp.load(tmp_path / "model")
    assert len(set(model.lengthscale_)) == 1
    assert model.lengthscale_[0] == pytest.approx(oracle.kernel_.k1.k2.length_scale, rel=0.03)
    with pytest.raises(ik.InputError, match="isotropic"):
        GPRegressor("rbf(isotropic=true)", fixed=["lengthscale[x0]"]).fit(x, y)
