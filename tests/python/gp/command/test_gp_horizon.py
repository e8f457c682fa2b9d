"""gp predict --horizon, against pandas' calendars."""

import io

import numpy as np
import pandas as pd
import pytest

from cli_support import assert_refused, succeed
from support import run_cli


def fit(folder, *flags, **columns):
    frame = pd.DataFrame(columns)
    text = frame.assign(y=np.sin(np.arange(len(frame)))).to_csv(index=False)
    succeed("gp", "fit", "-", "--no-optimize", "-o", folder / "m", *flags, input=text)
    return folder / "m"


def horizon(model, steps):
    """Also checks that the cells, read as a table, give the same results."""
    text = succeed("gp", "predict", model, "--horizon", steps)
    cells = "".join(line.split(",")[0] + "\n" for line in text.splitlines())
    assert succeed("gp", "predict", model, "-", input=cells) == text
    return pd.read_csv(io.StringIO(text), dtype=str).iloc[:, 0].tolist()


@pytest.mark.parametrize(
    "step",
    ["D", "B", "W", "28D", "30D", "MS", "ME", "BME", "BMS", "QS", "QE", "YS", "YE", "6h", "250ms"],
)
def test_dates_go_on_as_in_pandas(tmp_path, step):
    dates = pd.date_range("1967-11-14", periods=50, freq=step)
    given = np.random.default_rng(0).permutation([*dates[:9], *dates[10:30], *dates[:4]])
    found = horizon(fit(tmp_path, when=given), 20)
    assert [pd.Timestamp(cell) for cell in found] == list(dates[30:])
    assert len(found[0]) == {"6h": 19, "250ms": 23}.get(step, 10)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["2023-11-30", "2023-12-30", "2024-01-30"], ["2024-02-29", "2024-03-30"]),
        (["2024-01-15", "2024-02-14", "2024-03-15", "2024-04-16"], ["2024-05-15", "2024-06-15"]),
        (["2024-01-03", "2024-01-04", "2024-01-05"], ["2024-01-06", "2024-01-07"]),
        (["2023Q3", "2023Q4"], ["2024-01-01", "2024-04-01"]),
        (["23:00", "23:30"], ["24:00:00", "24:30:00"]),
        ([-0.5, -0.4, -0.2, -0.1], ["0", "0.1", "0.2", "0.3"]),
        ([2001, 2002, 2005, 2006], ["2007", "2008"]),
        ([1700000000001, 1700000000003], ["1700000000005"]),
        (["10%", "15%"], ["20%"]),
    ],
)
def test_other_steps(tmp_path, given, expected):
    assert horizon(fit(tmp_path, t=given), len(expected)) == expected


def test_a_long_horizon_of_the_one_column_that_the_kernel_uses(tmp_path):
    model = fit(tmp_path, "--kernel=rbf(columns=t)", a=["p", "q"], t=[1, 2])
    assert horizon(model, 5000) == [str(step) for step in range(3, 5003)]


@pytest.mark.parametrize(
    ("columns", "words", "message"),
    [
        ({"a": [1, 2], "b": [3, 5]}, "--horizon=2", "this one uses 2 columns"),
        ({"a": ["p", "q"]}, "--horizon=2", "'a' is a category"),
        ({"a": [1, 1]}, "--horizon=2", "no step"),
        ({"a": ["2000-01", "2001-01"]}, "--horizon=8000", "past the year 9999"),
        ({"a": [1, 2]}, "--horizon=0", "--horizon is '0'"),
        ({"a": [1, 2]}, "--horizon=2 -", "give DATA or --horizon, not both"),
        ({"a": [1, 2]}, "", "DATA is missing, or else --horizon"),
    ],
)
def test_refusals(tmp_path, columns, words, message):
    assert_refused(run_cli("gp", "predict", fit(tmp_path, **columns), *words.split()), message)
