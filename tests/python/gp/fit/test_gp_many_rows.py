"""The default fit past 2,000 rows, which climbs on Vecchia's likelihood."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import reference_model, wavy, write_table
from isokern._paths import native_file
from support import ROOT, relative_error, run_cli

pytestmark = pytest.mark.filterwarnings("ignore::isokern.ConvergenceWarning")
SHAPES = {
    "rough": (2, 0.05, lambda x: np.abs(np.sin(4 * x)).sum(1)),
    "smooth and noisy": (4, 1, lambda x: np.sin(x[:, 0]) + x[:, 1] * x[:, 2]),
    "exact": (5, 0, lambda x: np.sin(x[:, 0] * x[:, 1]) + np.cos(x[:, 2:].sum(1))),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_is_exact_and_near_the_exact_optimum(device, shape):
    inputs, noise, function = SHAPES[shape]
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2100, inputs))
    x, y = (x - x.mean(0)) / x.std(0), function(x) + noise * rng.normal(size=len(x))
    model = ik.gp.GPRegressor(devices=device).fit(x, y)
    values = model.lengthscale_, model.outputscale_, model.noise_
    oracle = reference_model(x, y, "matern52", *values, normalize_y=True)
    value = model.log_marginal_likelihood_value_
    assert model.solver_ == "cholesky" and model.converged_
    assert value == pytest.approx(oracle.log_marginal_likelihood_value_, rel=1e-6)
    points = x[:50] + 0.1
    assert relative_error(model.predict(points, True), oracle.predict(points, True)) < 1e-6
    climbed = ik.gp.GPRegressor("matern52", *values, solver="cholesky", devices=device).fit(x, y)
    assert climbed.log_marginal_likelihood_value_ - value < 0.005 * len(y)


def test_the_command_says_that_vecchia_is_approximate(tmp_path):
    table, model = write_table(tmp_path, *wavy(800, 2)), tmp_path / "model"
    flags = "--solver", "vecchia", "--neighbors", 12, "--holdout", 0.2, "--loo"
    found = fit_json(table, *flags, "-o", model, "--plot", tmp_path / "plot.svg")
    assert (found["solver"], found["approximate"], found["neighbors"]) == ("vecchia", True, 12)
    assert found["test"]["variance"] == "vecchia"
    assert found["test"]["rmse"] < 0.12 and found["loo"]["rmse"] < 0.12
    assert "approximate: 12 neighbours" in succeed("gp", "show", model)
    assert len(succeed("gp", "predict", model, table).splitlines()) == 801
    assert fit_json(table)["approximate"] is False
    assert_refused(run_cli("gp", "fit", table, "--neighbors", 0), "--neighbors")
    assert_refused(run_cli("gp", "fit", table, "--neighbors", 9), "--solver vecchia")
    assert_refused(run_cli("gp", "fit", table, "--solver", "state_space"), "more than one input")


@pytest.mark.parametrize("caller", ["command", "python"])
def test_a_long_exact_solve_is_announced_off_a_terminal(tmp_path, caller):
    table = tmp_path / "rows.csv"
    table.write_text("a,b,y\n" + "".join(f"{i},{i % 97},{i % 7}\n" for i in range(300_000)))
    code = (
        f"import sys; sys.path.insert(0, {str(ROOT / 'python')!r}); import isokern as ik, numpy;"
        "ik.set_num_threads(1); t = numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1);"
        "ik.gp.GPRegressor(devices='cpu').fit(t[:, :2], t[:, 2])"
    )
    command = {
        "command": ["env", "ISOKERN_NUM_THREADS=1", native_file("isokern"), "gp", "fit"],
        "python": [sys.executable, "-c", code],
    }[caller]
    arguments = [*command, table, "--devices", "cpu", "--quiet"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as child:
        warning = child.stderr.readline()
        child.send_signal(signal.SIGINT)
        child.communicate(timeout=60)
    assert "exact solve of 300000 rows will take roughly" in warning and "minutes" in warning
    assert ("--solver vecchia" if caller == "command" else 'solver="vecchia"') in warning
