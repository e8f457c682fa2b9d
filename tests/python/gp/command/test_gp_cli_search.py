"""gp fit's flags for hyperparameters, leave-one-out and checkpoints."""

import signal
import subprocess
import time

import numpy as np
import pytest

import isokern as ik
from cli_support import assert_refused, fit_json, succeed
from gp_support import wavy, write_table
from isokern._paths import native_file
from support import run_cli


def fit(*arguments, devices="cpu"):
    return fit_json(*arguments, "--devices", devices)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--priors=off --restarts=2", {"priors": False, "restarts": 2}),
        (
            "--bounds=noise=0.2:,lengthscale[x0]=:0.3",
            {"bounds": {"noise": (0.2, np.inf), "lengthscale[x0]": (0, 0.3)}},
        ),
        (
            "--fix=noise=0.3,outputscale --outputscale=2",
            {"fixed": {"noise": 0.3, "outputscale": 2}},
        ),
        (
            "--no-optimize --lengthscale=2,3 --noise=0.5",
            {"optimize": False, "lengthscale": [2, 3], "noise": 0.5},
        ),
        (
            "--kernel=linear+periodic(period=3,column=x0) --restarts=0",
            {"kernel": "linear+periodic(period=3,column=x0)", "restarts": 0},
        ),
    ],
    ids=range(5),
)
def test_flags_mean_what_the_python_arguments_mean(tmp_path, flags, options):
    x, y = wavy(140, 2)
    found = fit(write_table(tmp_path, x, y), *flags.split(), "--loo", "-o", tmp_path / "model")
    model = ik.gp.GPRegressor(devices=["cpu"], **options).fit(x, y)
    assert found["hyperparameters"] == pytest.approx(model.hyperparameters_, rel=1e-3)
    scores = model.leave_one_out()
    for name in ("rmse", "nll", "coverage95"):
        assert found["loo"][name] == pytest.approx(getattr(scores, name), rel=1e-3)
    assert ("periodic.period[x0]" in succeed("gp", "show", tmp_path / "model")) == (
        "kernel" in options
    )


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--bounds=noise", "needs a range"),
        ("--bounds=noise=a:b", "--bounds"),
        ("--fix=period=1", "no hyperparameter 'period'"),
        ("--restarts=1.5", "whole number"),
        ("--priors=yes", "--priors"),
        ("--lengthscale=1,2,3", "3 values for 2 inputs"),
        ("--tol=0", "--tol is 0"),
        ("--kernel=rbf+", "the kernel ends"),
        ("--resume", "--resume needs"),
    ],
)
def test_bad_flags_are_named(tmp_path, flag, message):
    assert_refused(run_cli("gp", "fit", write_table(tmp_path, *wavy(9, 2)), flag), message)


def test_a_killed_fit_resumes_on_other_devices(tmp_path):
    table, model = write_table(tmp_path, *wavy(1700, 3)), tmp_path / "model"
    checkpoint = tmp_path / "model.checkpoint"
    command = [native_file("isokern"), "gp", "fit", table, "--devices=cpu", "-o", model, "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as child:
        while child.poll() is None and not (
            checkpoint.exists() and b'"1700"' in checkpoint.read_bytes()
        ):
            time.sleep(0.002)
        child.kill()
        assert b"starting afresh" in child.stderr.read()
    assert child.returncode == -signal.SIGKILL and not model.exists()
    assert_refused(
        run_cli("gp", "fit", table, "-o", model, "--resume", "--seed=1"), "belongs to other"
    )
    resumed = fit(table, "-o", model, "--resume", devices="cpu,cpu")
    assert model.exists() and not checkpoint.exists()
    assert resumed["log_marginal_likelihood"] == pytest.approx(
        fit(table)["log_marginal_likelihood"], abs=0.02
    )


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path):
    other = tmp_path / "notes"
    other.write_text("keep me")
    for resume in ([], ["--resume"]):
        done = run_cli(
            "gp",
            "fit",
            write_table(tmp_path, *wavy(9, 2)),
            "--checkpoint",
            other,
            "--quiet",
            *resume,
        )
        assert_refused(done, "the checkpoint")
    with pytest.raises(ik.InputError, match="the checkpoint"):
        ik.gp.GPRegressor().fit(*wavy(9, 2), checkpoint=other)
    ik.gp.GPRegressor(optimize=False).fit(*wavy(9, 2), checkpoint=other)
    assert other.read_text() == "keep me"
