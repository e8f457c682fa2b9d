"""GPRegressor among scikit-learn's tools, and on data frames."""

import pickle

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import isokern as ik
from gp_support import wavy
from support import run_python

GPRegressor = ik.gp.GPRegressor
pytestmark = [
    pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:.*does not inherit from"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning"),
]


class Strict(GPRegressor):
    """Asks for the checks of input validation too."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.no_validation = False
        return tags


def test_check_estimator():
    check_estimator(GPRegressor(devices="cpu"))


def test_of_the_validation_checks_only_the_refusal_of_a_vector_fails():
    results = check_estimator(Strict(devices="cpu", optimize=False, noise=0.01), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert list(failed) == ["check_fit1d"], failed


def test_pipelines_and_searches():
    x, y = wavy(90, 2)
    pipeline = make_pipeline(StandardScaler(), GPRegressor(optimize=False))
    grid = {"gpregressor__lengthscale": [1e-3, 1.0], "gpregressor__kernel": ["rbf", "matern32"]}
    search = GridSearchCV(pipeline, grid, cv=3).fit(x, y)
    assert is_regressor(pipeline) and search.best_params_["gpregressor__lengthscale"] == 1.0
    assert search.best_score_ == pytest.approx(
        cross_val_score(clone(search.best_estimator_), x, y, cv=3).mean()
    )
    mean, deviation = pickle.loads(pickle.dumps(search)).best_estimator_.predict(x, return_std=True)
    assert np.array_equal(mean, search.predict(x)) and (deviation > 0).all()
    with pytest.raises(NotFittedError):
        GPRegressor().predict(x)


def test_scikit_learn_and_pandas_stay_optional():
    code = """import sys
sys.modules.update(sklearn=None, pandas=None)
import isokern as ik
try: ik.gp.GPRegressor().predict([[1]])
except ik.InputError as error: print(error)
print(ik.gp.GPRegressor().fit([[0], [1], [2]], [[5], [5], [5]]).predict([[1]]))"""
    assert run_python(code).splitlines() == [
        "this GPRegressor is not fitted yet: call fit first",
        "[5.]",
    ]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "size": rng.normal(size=40),
            "when": pd.Timestamp("2024-02-20") + pd.to_timedelta(rng.integers(0, 999, 40), "h"),
            "soil": rng.choice(["clay", "Sand", "None"], 40),
            "wait": pd.to_timedelta(rng.integers(0, 999, 40), "min"),
            "lot": pd.Categorical(rng.choice([7, 12], 40)),
        }
    )


def test_a_frame_fits_as_its_encoding_by_pandas(frame, tmp_path):
    y = frame["size"] + (frame["soil"] == "clay")
    x = np.column_stack(
        [
            frame["size"],
            (frame["when"] - pd.Timestamp(0)) / pd.Timedelta(days=1),
            pd.get_dummies(frame["soil"])[["clay", "None", "Sand"]],
            frame["wait"] / pd.Timedelta(hours=1),
            pd.get_dummies(frame["lot"])[[12, 7]],
        ]
    ).astype(float)
    expected = GPRegressor(optimize=False).fit(x, y).predict(x)
    model = GPRegressor(optimize=False).fit(frame, y)
    assert list(model.feature_names_in_) == list(frame) and model.n_features_in_ == 5
    assert model.input_names_[2:5] == ["soil=clay", "soil=None", "soil=Sand"]
    model.save(tmp_path / "m")
    with safe_open(tmp_path / "m", "numpy") as opened:
        assert opened.metadata()["version"] == "3"
    respelled = frame.assign(
        when=frame["when"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"),
        lot=frame["lot"].astype(float),
        soil=frame["soil"].str.upper(),
        other="x",
    )
    respelled = respelled.rename(columns=str.title).iloc[:, ::-1]
    for twin in (model, pickle.loads(pickle.dumps(model)), ik.gp.load(tmp_path / "m")):
        for rows in (frame, respelled, x):
            np.testing.assert_allclose(twin.predict(rows), expected, atol=1e-9)
    raw = [[0.5, "2024-03-01 06:00", "clay", "1:30", 7]]
    assert model.predict(raw) == model.predict([[0.5, 19783.25, 1, 0, 0, 1.5, 0, 1]])
    assert not hasattr(model.fit(x, y), "feature_names_in_")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"soil": "loam"}, "row 0, column 'soil': 'loam' was not seen"),
        ({"soil": None}, "missing cell in row 0, column 'soil'"),
        ({"when": pd.NaT}, "missing cell in row 0, column 'when'"),
        ({"when": "01/02/2024"}, "could be day-first or month-first"),
        ({"when": 45000}, "'45000' is not a valid date"),
        ({"size": "big"}, "'big' is not a finite number"),
    ],
)
def test_a_frames_bad_cells_are_named(frame, change, message):
    model = GPRegressor(optimize=False, unknown="error").fit(frame, frame["size"])
    with pytest.raises(ik.InputError, match=message):
        model.predict(frame.assign(**change))


def test_a_frames_bad_columns_are_named(frame):
    model = GPRegressor(optimize=False).fit(frame, frame["size"])
    with pytest.raises(ik.InputError, match="no column 'soil'"):
        model.predict(frame.drop(columns="soil"))
    with pytest.raises(ik.InputError, match=r"'id' is text.*40 in 40 rows"):
        model.fit(frame.assign(id=[f"row {i}" for i in range(40)]), frame["size"])
