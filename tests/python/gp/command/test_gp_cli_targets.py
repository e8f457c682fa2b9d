"""The command on classes, counts, transforms and several targets, and its experiment loop."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import wavy
from support import relative_error, run_cli


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = wavy(60, 2, noise=0.3)
    frame = pd.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "size": np.exp(2 * y), "count": np.floor(np.exp(y + 1))}
    )
    frame["kind"] = np.array(["=low", "mid, <dle>", "high"])[np.digitize(y, [0, 1])]
    frame.to_csv("d.csv", index=False)
    return frame


def read(*arguments):
    return pd.read_csv(io.StringIO(succeed("gp", *arguments)))


def texts_of(path):
    return [element.text for element in ElementTree.parse(path).iter() if element.text]


@pytest.mark.parametrize("inputs", ["a", "a,b", "a,b,count"])
def test_a_text_target_fits_a_classifier(table, inputs):
    found = fit_json(
        "d.csv", "--inputs", inputs, "--test", "d.csv", "--cv", 2, "-o", "m", "--plot", "p.svg"
    )
    model, rows = ik.gp.load("m"), read("predict", "m", "d.csv")
    names = [f"p_{name}" for name in found["classes"]]
    assert list(rows)[5:] == ["class", *names] and len(found["parts"]) == 3
    assert relative_error(rows[names], model.predict_proba(table)) < 1e-12
    assert rows["class"].tolist() == [name.replace("=", "'=") for name in model.predict(table)]
    own = [row[f"p_{row.kind}"] for _, row in rows.iterrows()]
    assert found["test"] == pytest.approx(
        {"rows": 60, "accuracy": model.score(table, table.kind), "log_loss": -np.log(own).mean()}
    )
    assert found["cv"]["log_loss"] > found["test"]["log_loss"] and "mid, <dle>" in texts_of("p.svg")


@pytest.mark.parametrize(
    ("target", "flag", "name"),
    [
        ("size", "transform", "log"),
        ("size", "transform", "boxcox"),
        ("count", "likelihood", "poisson"),
        ("size", "likelihood", "student_t"),
        ("size", "likelihood", "heteroscedastic"),
    ],
)
def test_the_command_gives_pythons_numbers(table, target, flag, name):
    flags = "--inputs", "a", "--target", target, f"--{flag}", name, "--test", "d.csv"
    found = fit_json("d.csv", *flags, "-o", "m", "--plot", "p.svg")
    model = ik.gp.GPRegressor(**{flag: name}).fit(table[["a"]], table[target])
    lower, upper = model.predict_interval(table)
    rows = read("predict", "m", "d.csv").iloc[:, 5:]
    assert relative_error(rows.T, [*model.predict(table, True), lower, upper]) < 1e-6
    assert (
        relative_error(read("predict", "m", "d.csv", "--variance", "none")["mean"], rows["mean"])
        < 1e-12
    )
    assert found["test"]["nll"] == pytest.approx(-model.log_density(table, table[target]).mean())
    assert found["test"]["coverage95"] == pytest.approx(table[target].between(lower, upper).mean())
    assert (
        found[flag] == name and name in succeed("gp", "show", "m") and target in texts_of("p.svg")
    )


def test_the_summary_suggests_the_logarithm_only_where_it_helps(table):
    assert "try --transform log" in succeed(
        "gp", "fit", "d.csv", "--inputs", "a,b", "--target", "size"
    )
    table.assign(size=np.log(table["size"]) + 9).to_csv("d.csv", index=False)
    assert "suggested_transform" not in fit_json("d.csv", "--inputs", "a,b", "--target", "size")


@pytest.mark.parametrize("outputs", ["separate", "correlated"])
def test_several_targets_with_gaps(table, outputs):
    table.loc[:19, "count"] = np.nan
    table.to_csv("d.csv", index=False)
    flags = "--inputs", "a,b", "--target", "count,size", "--outputs", outputs, "--test", "d.csv"
    found = fit_json("d.csv", *flags, "-o", "m", "--plot", "p.svg")
    assert [(name, own["rows"]) for name, own in found["test"]["targets"].items()] == [
        ("count", 40),
        ("size", 60),
    ]
    model = ik.gp.GPRegressor(outputs=outputs).fit(table[["a", "b"]], table[["count", "size"]])
    table[:3].to_csv("more.csv", index=False)
    succeed("gp", "update", "m", "more.csv", "-o", "m")
    model.update(table[:3], table[:3])
    rows = read("predict", "m", "d.csv", "--level", 0.5)
    assert list(rows)[5:9] == ["count_mean", "count_std", "count_lower50", "count_upper50"]
    assert relative_error(rows[["count_mean", "size_mean"]], model.predict(table)) < 1e-6
    assert {"Mean of count", "Mean of size"} <= set(texts_of("p.svg"))


def test_the_experiment_loop(table):
    succeed("gp", "fit", "d.csv", "--target", "size", "--ignore", "count", "-o", "m")
    ranges = "a=-1:1:0.5,B=:0,kind=high|=low"
    rows = read("suggest", "m", "--count", 3, "--goal", "max", "--range", ranges)
    model = ik.gp.load("m")
    expected = model.suggest([(-1, 1, 0.5), (None, 0), ["high", "=low"]], n=3, goal="max")
    assert list(rows) == ["a", "b", "kind", "mean", "std"]
    assert relative_error(rows[["a", "b"]], expected[:, :2]) < 1e-12
    assert relative_error(rows[["mean", "std"]].T, model.predict(expected, True)) < 1e-9
    table[:2].assign(size=[7, 8]).to_csv("new.csv", index=False)
    succeed("gp", "update", "m", "new.csv", "-o", "next")
    assert json.loads(succeed("gp", "show", "next", "--json"))["rows"] == 62
    assert (
        relative_error(
            ik.gp.load("next").predict(table), model.update(table[:2], [7, 8]).predict(table)
        )
        < 1e-9
    )


def test_bad_input_is_named(table):
    succeed(
        "gp", "fit", "d.csv", "--target", "size", "--inputs", "a,kind", "-o", "m", "--no-optimize"
    )
    succeed("gp", "fit", "d.csv", "--inputs", "a", "-o", "classes", "--no-optimize")
    table.assign(kind="new").to_csv("new.csv", index=False)
    for command, words in [
        ("fit d.csv --target a --transform log", "line 3"),
        ("fit d.csv --target size --likelihood poisson", "is not a count"),
        ("fit new.csv", "'kind' has only one class, 'new'"),
        ("fit d.csv --target size,kind", "classes are one target"),
        ("fit d.csv --target size,size", "names a column twice"),
        ("fit d.csv --target size --outputs correlated", "is for several targets"),
        ("fit d.csv --test new.csv --inputs a", "'new' was not seen"),
        ("fit d.csv --solver vecchia", "a classifier cannot use the vecchia solver"),
        ("predict classes d.csv --level 0.9", "no interval"),
        ("suggest classes", "this model has classes"),
        ("suggest m --range a=2:1", "the range of 'a' is empty"),
        ("suggest m --range z=0:1", "'z', which is not one of the model's inputs"),
        ("suggest m --range kind=other", "'other'"),
        ("update m d.csv", "give --output"),
        ("update m d.csv -o d.csv", "d.csv"),
        ("update m new.csv -o m", "'new'"),
        ("update classes new.csv -o classes", "'new'"),
    ]:
        assert_refused(run_cli("gp", *command.split()), words)
