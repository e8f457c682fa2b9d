import copy
import json
import pickle
import struct
import zlib

import numpy as np
import pytest
from safetensors import safe_open
from scipy.special import boxcox, inv_boxcox

import isokern as ik
from cli_support import succeed
from gp_support import reference_model, wavy
from support import ROOT, relative_error, run_python

FIXTURE = ROOT / "tests/fixtures/model-v1.safetensors"
CHECKSUM = slice(34, 42)


def edited(change):
    """The fixture with its header changed, and a checksum that matches."""
    file = FIXTURE.read_bytes()
    end = 8 + struct.unpack("<Q", file[:8])[0]
    header = json.loads(file[8:end])
    model = json.loads(header["__metadata__"]["model"])
    change(header, model)
    header["__metadata__"].update(model=json.dumps(model), crc32="0" * 8)
    text = json.dumps(header, separators=(",", ":")).encode()
    result = bytearray(struct.pack("<Q", len(text)) + text + file[end:])
    result[CHECKSUM] = b"%08x" % zlib.crc32(result)
    return result


def test_version_1_opens_whole():
    table = np.loadtxt(FIXTURE.with_suffix(".csv"), delimiter=",", skiprows=1)
    x, y = table[:, :-1], table[:, -1]
    model = ik.gp.load(FIXTURE)
    assert model.kernel == "matern32" and model.converged_
    z = (x - x.mean(0)) / x.std(0)
    arguments = model.lengthscale_, model.outputscale_, model.noise_
    oracle = reference_model(z, y, "matern32", *arguments, normalize_y=True)
    assert model.log_marginal_likelihood_value_ == pytest.approx(
        oracle.log_marginal_likelihood_value_
    )
    found = model.predict(x + 0.1 * x.std(0), return_std=True, include_noise=True)
    assert relative_error(found, oracle.predict(z + 0.1, return_std=True)) < 1e-8


def test_version_3_opens_whole():
    """It is version 1's table with its second column as known noise."""
    path = FIXTURE.with_name("model-v3.safetensors")
    table = np.loadtxt(FIXTURE.with_suffix(".csv"), delimiter=",", skiprows=1)
    x, y, known = table[:, [0, 2]], table[:, -1], table[:, 1]
    model, shown = ik.gp.load(path), json.loads(succeed("gp", "show", path, "--json"))
    assert (model.kernel, shown["noise_column"]) == ("rbf(lengthscale=3)", "light_hours")
    z = (x - x.mean(0)) / x.std(0)
    arguments = model.lengthscale_, model.outputscale_, model.noise_, known / y.var()
    oracle = reference_model(z, y, "rbf", *arguments, normalize_y=True)
    assert relative_error(model.predict(x + 0.1 * x.std(0)), oracle.predict(z + 0.1)) < 1e-8


def test_version_4_opens_whole():
    """It is version 1's table, with its first two columns as inputs and its last two as targets.
    Both are heteroscedastic, and under Box-Cox's transform."""
    path = FIXTURE.with_name("model-v4.safetensors")
    x = np.loadtxt(FIXTURE.with_suffix(".csv"), delimiter=",", skiprows=1)[:, :2]
    with safe_open(path, "numpy") as opened:
        stored = json.loads(opened.metadata()["model"])["parts"][1]
        y, factors = (opened.get_tensor(f"part.1.{name}") for name in ("observed", "noise_factor"))
    model, how = ik.gp.load(path), stored["observation"]
    assert (model.likelihood, model.transform) == ("heteroscedastic", "boxcox")
    z, t = (x - x.mean(0)) / x.std(0), boxcox(y / how["unit"], how["exponent"])
    arguments = model.lengthscale_[1], model.outputscale_[1], 0, model.noise_[1] * factors
    oracle = reference_model(z, t, "matern52", *arguments, normalize_y=True)
    median = model.predict_interval(x, 1e-12)[0][:, 1]
    assert (
        relative_error(median, how["unit"] * inv_boxcox(oracle.predict(z), how["exponent"])) < 1e-8
    )


def test_further_warnings_are_reported_and_saved(tmp_path):
    texts = [f"warning {number} \u00e9" for number in range(9)]
    (tmp_path / "m").write_bytes(edited(lambda h, m: m.update(further_warnings=texts)))
    ik.gp.load(tmp_path / "m").save(tmp_path / "again")
    assert json.loads(succeed("gp", "show", tmp_path / "again", "--json"))["warnings"] == texts


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_new_process_predicts_the_same(tmp_path, device, solver):
    x, y = wavy(120, 2)
    model = ik.gp.GPRegressor(solver=solver, devices=[device], random_state=5)
    model.fit(x, y, np.linspace(0, 0.01, 120)).save(tmp_path / "m")
    code = """import sys, isokern as ik
print([p.item() for p in ik.gp.load(sys.argv[1], sys.argv[2]).predict([[0.3, 1]], True)])"""
    expected = [part.item() for part in model.predict([[0.3, 1]], return_std=True)]
    assert json.loads(run_python(code, tmp_path / "m", device)) == expected
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert np.array_equal(twin.predict(x, return_std=True), model.predict(x, return_std=True))


def test_safetensors_and_zlib_read_it(tmp_path):
    x, y = wavy(500, 2)
    ik.gp.GPRegressor(optimize=False, normalize=False).fit(x, y).save(tmp_path / "m")
    with safe_open(tmp_path / "m", "numpy") as opened:
        assert np.array_equal(opened.get_tensor("x"), x)
        metadata = opened.metadata()
    file = bytearray((tmp_path / "m").read_bytes())
    file[CHECKSUM] = b"0" * 8
    assert (metadata["version"], int(metadata["crc32"], 16)) == ("3", zlib.crc32(file))
    assert len(file) < 500 * 4 * 8 + 2000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, m: h["__metadata__"].update(version="5"), "format version 5"),
        (lambda h, m: h["__metadata__"].update(format="other"), "not a Gaussian-process model"),
        (lambda h, m: h.pop("alpha"), "'alpha' is missing"),
        (
            lambda h, m: h["x"].update(data_offsets=[2**40, 2**40 + 1280]),
            "'x' is missing or malformed",
        ),
        (lambda h, m: m.update(rows=10**7), "'x' is missing or malformed"),
        (lambda h, m: m.update(rows=-1), "out of range"),
        (lambda h, m: m.update(inputs=[1, 2, 3, 4]), "name"),
        (lambda h, m: m.update(noise=-1), "noise is -1"),
        (lambda h, m: m.update(target_scale=0), "not positive"),
        (lambda h, m: m["kernel"][0]["factors"][0].update(kind="new"), "unknown kernel"),
        (lambda h, m: m["kernel"].append(m["kernel"][0]), "damaged"),
        (lambda h, m: m.pop("noise"), "noise"),
        (lambda h, m: m.update(fitted_count=7), "fitted_count"),
        (lambda h, m: m.update(further_warnings=[1]), "a warning must be text"),
        (lambda h, m: m.update(noise_column="v"), "noise_column"),
    ],
)
def test_a_wrong_header_with_a_right_checksum_is_refused(tmp_path, change, message):
    (tmp_path / "m").write_bytes(edited(change))
    with pytest.raises(ik.InputError, match=message):
        ik.gp.load(tmp_path / "m")


@pytest.mark.parametrize(
    ("path", "message"),
    [("absent", "No such file"), (".", "directory"), ("/dev/zero", "not an isokern")],
)
def test_other_things_are_not_models(path, message):
    with pytest.raises(ik.InputError, match=message):
        ik.gp.load(path)


def test_an_oversized_file_is_refused_unread(tmp_path):
    with open(tmp_path / "m", "wb") as file:
        file.write(FIXTURE.read_bytes())
        file.truncate(33 << 30)
    with pytest.raises(ik.InputError, match="limit of 32 GiB"):
        ik.gp.load(tmp_path / "m")


def test_a_failed_save_keeps_the_old_file(tmp_path):
    (tmp_path / "m").write_text("old")
    code = """import resource, sys, isokern as ik
model = ik.gp.load(sys.argv[1], "cpu")
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try: model.save(sys.argv[2])
except OSError as error: print(error)"""
    assert "File too large" in run_python(code, FIXTURE, tmp_path / "m")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m", "old")]
