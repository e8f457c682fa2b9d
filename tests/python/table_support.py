"""A clean table, and ways to see how the command has read one."""

import csv
import io

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from support import run_cli

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": pd.date_range("2023-12-20", periods=20, freq="9D"),
        "größe": RNG.integers(900, 3_000_000, 20) / 4,
        "soil": RNG.choice(["clay", "Löss", "sand"], 20),
        "count": RNG.integers(0, 4000, 20),
        "yield": RNG.normal(size=20).round(2),
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def fit(folder, data, *flags, **options):
    """The model file's bytes, and what was said on standard error. The model is folder / "m"."""
    (folder / "d").write_bytes(data.encode() if isinstance(data, str) else data)
    done = run_cli("gp", "fit", folder / "d", "-o", folder / "m", *flags, **options)
    assert done.returncode == 0, done.stderr
    return (folder / "m").read_bytes(), done.stderr


def arrays(model):
    """What a fit made of its table, without what it remembers of the spelling."""
    return {name: values.tolist() for name, values in load_file(model).items()}


def inputs(folder, data, *flags):
    """The training inputs, as the fit read them."""
    fit(folder, data, *flags)
    stored = load_file(folder / "m")
    return stored["x"] * stored["input_scale"] + stored["input_mean"]


def predict(model, data, *flags):
    data = data.encode() if isinstance(data, str) else data
    done = run_cli("gp", "predict", model, "-", *flags, input=data, text=False)
    assert done.returncode == 0, done.stderr
    return list(csv.reader(io.StringIO(done.stdout.decode(), newline="")))


def results(model, data, *flags):
    return [row[-4:] for row in predict(model, data, *flags)]


def column(cells, separator=";"):
    """A table of these cells and a target."""
    text = io.StringIO()
    rows = [("x", "y"), *((cell, i * i % 7) for i, cell in enumerate(cells))]
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def split(folder, data, *flags):
    """The text of two parts, and what was said on standard error."""
    (folder / "d").write_bytes(data.encode() if isinstance(data, str) else data)
    done = run_cli("split", "d", "--fractions", "0.7,0.3", "-o", "a,b", *flags, cwd=folder)
    assert done.returncode == 0, done.stderr
    return *((folder / name).read_bytes().decode() for name in "ab"), done.stderr
