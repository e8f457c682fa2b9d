import json

import isokern as ik
from cli_support import assert_refused, succeed
from support import run_cli


def test_every_family_passes_on_every_device():
    report = json.loads(succeed("selftest", "--json"))
    assert report["passed"] and all(row["error"] <= row["tolerance"] for row in report["checks"])
    for device in ik.devices():
        families = {row["check"].split()[0] for row in report["checks"] if row["device"] == device}
        assert families == {"random", "mvn", "hmm", "attention", "quantum", "gp"}


def test_the_table_has_the_gp_across_all_devices(device):
    rows = succeed("selftest", "--devices", f"cpu,{device}").splitlines()
    assert sum("all together" in row and row.endswith(" ok") for row in rows) == 6


def test_an_absent_device_is_named():
    assert_refused(run_cli("selftest", "--devices", "cuda:99"), "cuda:99")


def test_a_check_that_cannot_run_fails_by_name(monkeypatch):
    monkeypatch.setenv("ISOKERN_OPENBLAS", "/absent/libopenblas.so")
    done = run_cli("selftest", "--devices", "cpu")
    assert done.returncode == 1 and "FAILED: " in done.stdout and "OpenBLAS" in done.stdout
