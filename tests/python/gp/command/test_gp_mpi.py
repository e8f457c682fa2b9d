"""gp fit under mpirun, over shared memory."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import isokern as ik
from gp_support import wavy, write_table
from isokern._paths import native_file

COMMAND = native_file("isokern")
HAS_MPI = shutil.which("mpirun") and Path(COMMAND).with_name("libisokern-mpi.so").exists()
needs_mpi = pytest.mark.skipif(not HAS_MPI, reason="built without MPI")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
MPIRUN += ["--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "oob_tcp_if_include", "lo"]
FIT = [COMMAND, "gp", "fit", "--devices=cpu", "--solver=cg", "--json"]


def run(*words, **options):
    return subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=120, **options
    )


@needs_mpi
@pytest.mark.parametrize(("ranks", "rows"), [(2, 1200), (3, 300), (7, 5)])
def test_ranks_write_one_model_like_one_process(tmp_path, ranks, rows):
    x, y = wavy(rows, 2)
    arguments = [
        write_table(tmp_path, x, y),
        *(["--no-optimize", "--lengthscale=0.03"] * (rows > 1000)),
    ]
    shared = run(*MPIRUN, "-n", ranks, *FIT, *arguments, "-o", tmp_path / "shared")
    alone = run(*FIT, *arguments, "-o", tmp_path / "alone")
    assert (shared.returncode, shared.stderr) == (0, alone.stderr)
    found, expected = json.loads(shared.stdout), json.loads(alone.stdout)
    assert (found["ranks"], expected["ranks"], found["converged"]) == (ranks, 1, True)
    assert found["log_marginal_likelihood"] == pytest.approx(
        expected["log_marginal_likelihood"], rel=1e-3
    )
    models = [ik.gp.load(tmp_path / name) for name in ("shared", "alone")]
    assert np.allclose(*(model.predict(x + 0.01) for model in models), atol=1e-3)
    assert len(list(tmp_path.iterdir())) == 3


@needs_mpi
def test_ranks_share_a_cross_validation(tmp_path):
    fit = *FIT, write_table(tmp_path, *wavy(50, 2)), "--cv=3", "--loo"
    shared, alone = (json.loads(run(*words).stdout) for words in ((*MPIRUN, "-n", 2, *fit), fit))
    assert shared["cv"] == pytest.approx(alone["cv"], rel=1e-2)


@needs_mpi
@pytest.mark.parametrize(
    ("second_ranks", "message"),
    [
        (["absent.csv"], "rank 1: cannot"),
        (["rows.csv", "--kernel=gauss"], "rank 1 stopped: unknown kernel"),
        (["rows.csv", "--seed=1"], "rank 1 has other data or options"),
    ],
)
def test_one_ranks_failure_is_reported_once(tmp_path, second_ranks, message):
    write_table(tmp_path, *wavy(30, 2))
    first = "-n", 1, *FIT, "rows.csv", "-o", "model"
    done = run(*MPIRUN, *first, ":", "-n", 1, *FIT, *second_ranks, cwd=tmp_path)
    assert done.returncode and message in done.stderr and done.stderr.count("isokern: ") == 1
    assert not (tmp_path / "model").exists()


@needs_mpi
def test_a_killed_rank_stops_the_job_which_one_process_resumes(tmp_path):
    checkpoint, pid = tmp_path / "checkpoint", tmp_path / "pid"
    fit = [*FIT, write_table(tmp_path, *wavy(1500, 2)), "--checkpoint", checkpoint]
    second = "sh", "-c", f'echo $$ > {pid}; exec "$@"', "sh", *fit
    with subprocess.Popen(
        [*MPIRUN, "-n", "1", *fit, ":", "-n", "1", *second], stderr=subprocess.PIPE, text=True
    ) as job:
        while job.poll() is None and not checkpoint.exists():
            time.sleep(0.002)
        os.kill(int(pid.read_text()), signal.SIGKILL)
        errors = job.communicate(timeout=30)[1]
    assert job.returncode and "isokern: error" in errors and "rank 1" in errors
    resumed = run(*fit, "--resume")
    assert json.loads(resumed.stdout)["converged"] and not resumed.stderr


def test_a_build_without_mpi_refuses_to_run_as_a_rank(tmp_path):
    """Each rank would otherwise fit alone, and all would write the same file."""
    (tmp_path / "libisokern-mpi.so").write_text("")
    variables = {**os.environ, "OMPI_COMM_WORLD_SIZE": "2", "LD_LIBRARY_PATH": str(tmp_path)}
    done = run(COMMAND, "gp", "fit", write_table(tmp_path, *wavy(9, 2)), env=variables)
    assert done.returncode == 1 and "cannot use MPI" in done.stderr


@pytest.mark.parametrize(
    ("variables", "flags", "said"),
    [
        ({"PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "2"}, [], "cannot use MPI"),
        ({"PMIX_RANK": "0", "SLURM_NTASKS": "2"}, [], "cannot use MPI"),
        ({"PMIX_RANK": "0"}, [], "cannot use MPI"),
        ({"PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "2"}, ["--independent"], None),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "4"}, [], None),
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, [], None),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}, [], "--mpi=pmix"),
    ],
)
def test_slurms_tasks_are_ranks_but_its_batch_script_is_not(tmp_path, variables, flags, said):
    (tmp_path / "libisokern-mpi.so").write_text("")
    variables = {**os.environ, **variables, "LD_LIBRARY_PATH": str(tmp_path)}
    done = run(*FIT, write_table(tmp_path, *wavy(30, 2)), *flags, env=variables)
    assert done.returncode == (said == "cannot use MPI")
    assert said in done.stderr if said else "mpi" not in done.stderr.lower()


@needs_mpi
def test_ranks_that_only_pmix_announces_share_a_fit(tmp_path):
    fit = *FIT, write_table(tmp_path, *wavy(30, 2))
    as_srun = *MPIRUN, "-n", 2, "env", "-u", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS=2"
    assert json.loads(run(*as_srun, *fit).stdout)["ranks"] == 2


@needs_mpi
def test_independent_fits_under_a_launcher(tmp_path):
    fit = *FIT, write_table(tmp_path, *wavy(30, 2)), "--independent"
    first, second = (("-n", 1, *fit, f"--kernel={k}", "-o", tmp_path / k) for k in ("rbf", "rq"))
    assert run(*MPIRUN, *first, ":", *second).returncode == 0
    assert [ik.gp.load(tmp_path / kernel).kernel for kernel in ("rbf", "rq")] == ["rbf", "rq"]
