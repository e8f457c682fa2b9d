"""What gp fit shows: plots and warnings. Also --noise-column."""

import itertools
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import wavy, write_table
from support import ROOT, run_cli

DEMO = ROOT / "examples/greenhouse.csv"


def plot(folder, text, *flags):
    succeed("gp", "fit", "-", "--plot", folder / "p.svg", "-o", folder / "m", *flags, input=text)
    drawn = (folder / "p.svg").read_text()
    assert "nan" not in drawn and "inf" not in drawn
    return ElementTree.fromstring(drawn)


def texts(svg):
    return [node.text for node in svg.findall(".//{*}text")]


def points(node):
    return np.float64([pair.split(",") for pair in node.get("points").split()])


def test_one_input_shows_the_models_own_mean_and_band(tmp_path):
    x = np.linspace(0, 9, 40)
    y = np.sin(x) + 0.2 * np.random.default_rng(0).normal(size=40)
    svg = plot(tmp_path, pd.DataFrame({"depth": x, "flow": y}).to_csv(index=False))
    labels = {node.text: node for node in svg.findall(".//{*}text")}
    assert {"depth", "flow", "95% interval"} <= labels.keys()

    # The dots are the rows, so they give the map from pixels to values.
    dots = np.float64(
        sorted((float(n.get("cx")), float(n.get("cy"))) for n in svg.findall(".//{*}circle"))
    )
    to_x, to_y = (np.poly1d(np.polyfit(dots[:, k], values, 1)) for k, values in enumerate((x, y)))
    assert to_y(dots[:, 1]) == pytest.approx(y, abs=2e-3)
    assert to_x(float(labels["4"].get("x"))) == pytest.approx(4, abs=2e-3)
    curve, band = points(svg.find(".//{*}polyline")), points(svg.find(".//{*}polygon"))
    mean, deviation = ik.gp.load(tmp_path / "m").predict(
        to_x(curve[:, 0]), True, include_noise=True
    )
    low, high = norm.interval(0.95, mean, deviation)
    assert to_y(curve[:, 1]) == pytest.approx(mean, abs=5e-3)
    assert to_y(band[:, 1]) == pytest.approx([*low, *high[::-1]], abs=5e-3)


def test_dates_label_their_axis(tmp_path):
    text = "when,y\n" + "".join(f"{2001 + i}-06-01,{i % 3}\n" for i in range(6))
    svg = plot(tmp_path, text)
    assert {"2002", "2005", "2007", "when", "forecast"} <= set(texts(svg))
    dots = [float(node.get("cx")) for node in svg.findall(".//{*}circle")]
    assert points(svg.find(".//{*}polygon"))[:, 0].max() > max(dots) + 0.2 * np.ptp(dots)


def test_two_inputs_show_maps_that_their_colour_bars_explain(tmp_path):
    x, y = wavy(100, 2)
    svg = plot(tmp_path, write_table(tmp_path, x, y).read_text())
    assert {"Mean of y", "Standard deviation of y", "Calibration"} <= set(texts(svg))
    assert (tmp_path / "p.svg").stat().st_size < 150_000
    nodes = list(svg)
    maps = [at for at, node in enumerate(nodes) if node.get("transform", "").startswith("transl")]
    assert len(maps) == 2
    for result, at in enumerate(maps):
        after = list(itertools.takewhile(lambda node: not len(node), nodes[at + 1 :]))
        bar = {node.get("fill"): node for node in after if node.tag.endswith("rect")}
        ticks = [float(node.get("y1")) for node in after if node.get("y1")]
        to_value = np.poly1d(
            np.polyfit(ticks, [float(node.text) for node in after if node.text], 1)
        )
        dots = np.float64([(n.get("cx"), n.get("cy")) for n in nodes[at + 1 + len(after)]])
        to_x = np.poly1d(np.polyfit(np.sort(dots[:, 0]), np.sort(x[:, 0]), 1))
        to_y = np.poly1d(np.polyfit(np.sort(dots[:, 1])[::-1], np.sort(x[:, 1]), 1))
        left, top, width, height = map(float, re.findall(r"[\d.]+", nodes[at].get("transform")))
        for band in filter(lambda path: path.get("d"), nodes[at]):
            cells = np.float64(re.findall(r"M(\d+) (\d+)", band.get("d"))) + 0.5
            places = np.c_[to_x(left + width * cells[:, 0]), to_y(top + height * cells[:, 1])]
            values = ik.gp.load(tmp_path / "m").predict(places, return_std=True)[result]
            swatch = bar[band.get("fill")]
            high, low = to_value(np.cumsum(np.float64([swatch.get("y"), swatch.get("height")])))
            assert np.abs(values - (low + high) / 2).max() < 0.53 * (high - low)


def test_the_panels_show_no_row_that_the_model_has_learnt(tmp_path):
    header, *rows = DEMO.read_text().splitlines(keepends=True)
    few = header + "".join(rows[:50])
    expected = fit_json("-", "--cv=10", input=few)["cv"]["rmse"]
    assert f"50 rows in 10 refitted folds: RMSE {expected:.4g}" in texts(plot(tmp_path, few))[1]
    svg = plot(tmp_path, few, "--cv=4", "--ordered-by=light_hours")
    tested = len(svg.findall(".//{*}circle"))
    assert tested < 45 and f"{tested} rows in 4 refitted folds, each from earlier" in texts(svg)[1]
    caption = texts(plot(tmp_path, header + "".join(rows[:150]), "--solver=cg"))[1]
    expected = fit_json("-", "--loo", input=header + "".join(rows[:150]))["loo"]["rmse"]
    found = re.search(r"150 training rows, held back in folds: RMSE ([\d.]+)", caption)
    assert float(found[1]) == pytest.approx(expected, rel=0.1)


def test_several_inputs_show_three_panels(tmp_path):
    svg = plot(tmp_path, DEMO.read_text(), "--holdout", 0.5)
    shown = texts(svg)
    assert {"Calibration", "Relevance", "actual yield_kg", "predicted yield_kg"} <= set(shown)
    assert shown[-1] == "bench"  # which has no effect on the yield
    assert len(svg.findall(".//{*}circle")) == 150 and "150 test rows" in shown[1]
    calibration = points(svg.find(".//{*}polyline"))
    assert np.ptp(calibration.sum(1)) < 0.2 * np.ptp(calibration[:, 0])
    left_out = fit_json(DEMO, "--loo")["loo"]["rmse"]
    assert f"left out in turn: RMSE {left_out:.4g}" in texts(plot(tmp_path, DEMO.read_text()))[1]


@pytest.mark.parametrize(
    "rows",
    ["1,5\n", "1,0\n2,0\n", "-1e100,1e100\n1e100,-1e100\n", "1e-300,1\n2e-300,2\n", "a,1\nb,2\n",
     "0001-01-01,1\n9999-12-31,2\n", "2024-01-01 10:00:00.001,1\n2024-01-01 10:00:00.002,2\n"],
)  # fmt: skip
def test_degenerate_data_still_draws(tmp_path, rows):
    assert len(plot(tmp_path, "x,y\n" + rows).findall(".//{*}circle")) == rows.count("\n")


@pytest.mark.parametrize("rows", ["1,1,5\n", "1,2,0\n2,2,0\n", "-1e100,1,1e100\n1e100,2,-1e100\n"])
def test_degenerate_data_still_draws_maps(tmp_path, rows):
    assert len(plot(tmp_path, "a,b,y\n" + rows).findall(".//{*}circle")) == 3 * rows.count("\n")


def test_names_stay_text(tmp_path):
    name = "<script>&\"'</text>"
    frame = pd.DataFrame({name: [1, 2, 4], "a\x01\uffff": ["]]>", "b", "b"], "<y>": [1, 3, 2]})
    svg = plot(tmp_path, frame.to_csv(index=False))
    assert {name, "a ", "actual <y>"} <= set(texts(svg)) and svg.find(".//{*}script") is None
    shown = json.loads(succeed("gp", "show", tmp_path / "m", "--json"))
    assert shown["inputs"][:2] == [name, "a\x01\uffff=]]>"]


def test_a_plot_replaces_neither_data_nor_model(tmp_path):
    (tmp_path / "d").write_text("x,y\n1,2\n")
    assert_refused(run_cli("gp", "fit", "d", "--plot", "d", cwd=tmp_path), "would replace")
    assert_refused(run_cli("gp", "fit", "d", "--plot", "m", "-o", "./m", cwd=tmp_path), "same file")
    assert_refused(run_cli("gp", "fit", "d", "--plot", "c.png", "-o", "m", cwd=tmp_path), ".svg")
    assert [path.name for path in tmp_path.iterdir()] == ["d"]


def test_warnings(tmp_path):
    assert fit_json(DEMO, "--holdout", 0.2)["warnings"] == []
    header, *rows = DEMO.read_text().splitlines(keepends=True)
    twice = run_cli("gp", "fit", "-", input=header + "".join(rows[:50] * 2)).stderr
    assert "50 of 100 rows are duplicates" in twice and "noise stopped at its floor" in twice
    frame = pd.read_csv(DEMO)
    frame.assign(yield_kg=frame["yield_kg"] + 1).to_csv(tmp_path / "t", index=False)
    assert "poor coverage" in fit_json(DEMO, "--test", tmp_path / "t")["warnings"][0]


def test_a_noise_column_is_the_known_variance(tmp_path):
    rng = np.random.default_rng(0)
    x, known = rng.uniform(0, 6, 80), rng.uniform(0, 0.5, 80)
    y = np.sin(x) + np.sqrt(known) * rng.normal(size=80)
    data, model = tmp_path / "d", tmp_path / "m"
    pd.DataFrame({"x": x, "y": y, "Var": known}).to_csv(data, index=False)
    result = fit_json(data, "--noise-column", "var", "--test", data, "-o", model)
    assert (result["inputs"], result["target"]) == (["x"], "y")
    mean, deviation = ik.gp.GPRegressor().fit(x, y, known).predict(x, True, noise_variance=0)
    deviation = np.sqrt(deviation**2 + known)
    assert result["test"]["nll"] == pytest.approx(-norm.logpdf(y, mean, deviation).mean())
    succeed("gp", "predict", model, data, "--noise-column", "Var", "-o", tmp_path / "o")
    assert list(pd.read_csv(tmp_path / "o")["std"]) == pytest.approx(list(deviation))
    done = run_cli("gp", "fit", "-", "--noise-column", "v", input="x,v,y\n1,-1,2\n")
    assert_refused(done, "row 1 (line 2), column 2 ('v'): a variance cannot be negative")
