import csv
import io
import json
import os
import pty
import re
import signal
import subprocess
import time

import numpy as np
import pytest
from scipy.stats import norm

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from isokern._paths import native_file
from support import ROOT, public_file, run_cli

DEMO = ROOT / "examples/greenhouse.csv"
SMALL = ROOT / "tests/fixtures/model-v1.csv"
MODEL = SMALL.with_suffix(".safetensors")


def test_a_holdout_is_the_seeds_split_and_is_scored_rightly(tmp_path, device):
    result = fit_json(
        DEMO, "--holdout", 0.2, "--seed", 3, "--devices", device, "-o", tmp_path / "m"
    )
    table = np.loadtxt(DEMO, delimiter=",", skiprows=1)[ik.random.permutation(300, 3)]
    model = ik.gp.GPRegressor(devices=[device], random_state=3).fit(
        table[:240, :-1], table[:240, -1]
    )
    mean, deviation = model.predict(table[240:, :-1], return_std=True, include_noise=True)
    error = table[240:, -1] - mean
    assert (result["rows"], result["devices"], result["converged"]) == (240, [device], True)
    assert result["lengthscale"] == list(model.lengthscale_)
    assert result["test"] == {
        "rows": 60,
        "rmse": pytest.approx(np.sqrt(np.mean(error**2))),
        "nll": pytest.approx(-norm.logpdf(error, scale=deviation).mean()),
        "coverage95": pytest.approx(np.mean(np.abs(error) <= norm.ppf(0.975) * deviation)),
        "variance": "exact",
    }
    shown = json.loads(succeed("gp", "show", tmp_path / "m", "--json"))
    assert shown.items() <= result.items() and shown["inputs"][0] == "temperature_c"


def test_names_stay_text(tmp_path):
    (tmp_path / "d").write_text('"a, ""b""\nc";größe (m, s);5";y\n1;2;3;4\n2;1;5;3\n')
    assert fit_json(tmp_path / "d")["inputs"] == ['a, "b"\nc', "größe (m, s)", '5"']


def test_target_ignore_and_test(tmp_path):
    result = fit_json(SMALL, "--target=bench", "--ignore", "light_hours,yield_kg", "--test", DEMO)
    assert (result["inputs"], result["target"]) == (["temperature_c", "water_litres"], "bench")
    assert result["test"]["rows"] == 300


def test_predict_matches_names_and_keeps_the_other_columns(tmp_path, device):
    points = np.random.default_rng(0).uniform(1, 9, (4100, 4)).round(2)
    lines = [f'"say ""hi"", {i}";{d};{c};{b};{a}' for i, (a, b, c, d) in enumerate(points)]
    text = "\n".join(["note;bench;water_litres;light_hours;temperature_c", *lines])
    model = ik.gp.load(MODEL, device)
    for flags in ([], ["--latent"]):
        output = succeed("gp", "predict", MODEL, "-", "--devices", device, *flags, input=text)
        header, *rows = csv.reader(io.StringIO(output))
        assert header[0] == "note" and header[5:] == ["mean", "std", "lower95", "upper95"]
        assert [row[0] for row in rows] == [f'say "hi", {i}' for i in range(4100)]
        mean, deviation = model.predict(points, return_std=True, include_noise=not flags)
        expected = np.column_stack([mean, deviation, *norm.interval(0.95, mean, deviation)])
        np.testing.assert_allclose(np.float64([row[5:] for row in rows]), expected, atol=1e-9)
    succeed("gp", "predict", MODEL, "-", "--variance", "none", "-o", tmp_path / "o", input=text)
    assert (tmp_path / "o").read_text().endswith(",,,\n")


def test_predict_makes_no_formula_out_of_text():
    text = 'a,b,temperature_c,light_hours,water_litres,bench\n =1+1,"x;=2",1,2,3,4\n'
    row = succeed("gp", "predict", MODEL, "-", input=text).splitlines()[1]
    assert row.startswith(' =1+1,"x;=2",1,2,3,4,')


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("a,b\n1,2\n3,x\n", [], "row 2 (line 3), column 2 ('b'): 'x' is not"),
        ("a,b\n1,1\n0x10,2\n", [], "'0x10' is not"),
        ("a,b\n1e200,2\n", [], "beyond the limit"),
        ("a,b\n1,2\n\n1,2,3\n", [], "row 2 (line 4): 3 fields, but the header has 2"),
        ('a,b\n1,"2\n', [], "quote is never closed"),
        ("a\0,b\n", [], "NUL"),
        ("a,b\n", [], "no rows"),
        ("", [], "is empty"),
        ("a,b\n1,2\n", ["--target", "c"], "no column 'c'"),
        ("a,b\n1,2\n", ["--ignore", "c"], "no column 'c'"),
        ("a,b\n1,2\n", ["--ignore", "b"], "both the target and ignored"),
        ("a,b\n1,2\n", ["--ignore", "a"], "0 input columns"),
        ("a,b\n1,2\n", ["--kernel", "k"], "unknown kernel 'k'"),
        ("a,b\n1,2\n", ["--devices", "cuda:99"], "cuda:99 is not available"),
        ("a,b\n1,2\n", ["--holdout", "1"], "between 0 and 1"),
        ("a,b\n1,2\n", ["--holdout", "0.5"], "leaves none"),
        ("a,b\n1,2\n", ["--seed", "-1"], "--seed is '-1'"),
        ("a,b\n1,2\n", ["--fast"], "unknown option '--fast'"),
        ("a,b\n1,2\n", ["--kernel"], "--kernel needs a value"),
    ],
)
def test_bad_input_gives_one_line_and_no_file(tmp_path, text, flags, words):
    assert_refused(run_cli("gp", "fit", "-", "-o", tmp_path / "m", *flags, input=text), words)
    assert list(tmp_path.iterdir()) == []


def test_a_job_too_big_for_memory(tmp_path):
    text = "a,b\n" + "1,2\n" * 2_000_000
    flags = "--solver", "cholesky", "--devices", "cpu", "-o", tmp_path / "m"
    assert_refused(run_cli("gp", "fit", "-", *flags, input=text), "Cholesky factor of 2000000", 1)
    assert list(tmp_path.iterdir()) == []


def test_files_survive_failures(tmp_path):
    data = tmp_path / "d"
    data.write_text(SMALL.read_text() + "1,2,3,4,5\n" * 5000 + "1,2,x,4,5\n")
    (tmp_path / "o").write_text("old")
    (tmp_path / "cut").write_bytes(MODEL.read_bytes()[:-1])
    assert_refused(run_cli("gp", "predict", MODEL, data, "-o", tmp_path / "o"), "row 5041")
    assert_refused(run_cli("gp", "predict", tmp_path / "cut", SMALL), "checksum")
    assert_refused(run_cli("gp", "predict", MODEL, "-", input="bench\n1\n"), "no column 'temp")
    assert_refused(run_cli("gp", "fit", data, "-o", data), "would replace the input")
    assert_refused(run_cli("gp", "fit", SMALL, "-o", tmp_path / "no/m"), "No such file", 1)
    assert_refused(run_cli("gp", "predict", MODEL, SMALL, "-o", "/dev/full"), "No space", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut", "d", "o"]
    assert (tmp_path / "o").read_text() == "old"


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    table = np.random.default_rng(0).normal(size=(30_000, 9))
    np.savetxt(tmp_path / "d", table, "%.3f", ",", header=",".join("abcdefghy"), comments="")
    command = [native_file("isokern"), "gp", "fit", "d", "-o", "m", "--devices", "cpu"]
    terminal, its_end = pty.openpty()
    with subprocess.Popen(command, cwd=tmp_path, stderr=its_end) as child:
        assert re.search(rb"about \d+ \w+ left .* rows, evaluation", os.read(terminal, 200))
        time.sleep(0.2)
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=15) == -signal.SIGINT
    os.close(terminal)
    os.close(its_end)
    assert [path.name for path in tmp_path.iterdir()] == ["d"]


def test_summaries_help_and_devices():
    summary = succeed("gp", "fit", DEMO, "--holdout", 0.2)
    assert "240 rows" in summary and "RMSE" in summary and "bench" in summary
    assert succeed("gp", "fit", SMALL, "--quiet") == ""
    assert "matern32" in succeed("gp", "show", MODEL)
    assert "gp predict" in succeed("--help") and "--holdout" in succeed("gp", "fit", "-h")
    assert_refused(run_cli("gp", "show"), "MODEL is missing")
    assert_refused(run_cli("fit"), "unknown command")
    listed = json.loads(succeed("devices", "--json"))["devices"]
    assert [entry["device"] for entry in listed] == ik.devices()


def test_the_public_concrete_file():
    result = fit_json(public_file("data/concrete.csv"), "--holdout", 0.2)
    assert (result["rows"], result["target"]) == (824, "Concrete compressive strength")
    assert result["test"]["rmse"] < 6 and result["test"]["coverage95"] > 0.88
