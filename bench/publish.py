"""Writes measured rows into the docs' table, the README and its chart.

Usage: publish.py ROWS.jsonl [MORE.jsonl ...], with files that `make bench` left.
"""

from __future__ import annotations

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import table
from harness import ROOT, Row, duration

BEGIN, END = "<!-- written by bench/publish.py -->\n", "<!-- end -->\n"


def replace_section(page: Path, text: str) -> None:
    before, rest = page.read_text().split(BEGIN)
    page.write_text(f"{before}{BEGIN}\n{text.rstrip()}\n\n{END}{rest.split(END)[1]}")


def label(row: Row) -> str:
    return row.headline + (" (CPU)" if row.device == "cpu" else "")


def draw(rows: list[Row], path: Path) -> None:
    leads = [row.peer / row.ours for row in rows if row.peer]
    rows = [row for row in rows if row.peer]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False})
    figure, axes = plt.subplots(figsize=(9, 0.9 + 0.32 * len(rows)), layout="constrained")
    colours = ["#2563a8" if row.device == "gpu" else "#8aa4bf" for row in rows]
    bars = axes.barh(list(map(label, rows)), [lead - 1 for lead in leads], left=1, color=colours)
    names = [f"{table.ratio(lead)} {row.peer_name}" for lead, row in zip(leads, rows, strict=True)]
    axes.bar_label(bars, names, padding=4)
    axes.set(xscale="log", xlim=(min(1, *leads), 5 * max(leads)))
    axes.set_xlabel("Times faster than the fastest peer (log scale)")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(files: list[Path]) -> None:
    rows = table.read(files)
    headlines = [row for row in rows if row.headline]
    if not any(row.peer for row in headlines):
        sys.exit("No headline row has a peer, so nothing was written.")
    draw(headlines, ROOT / "docs" / "speed.svg")
    replace_section(ROOT / "docs" / "benchmarks.md", table.render(rows))
    lines = [[label(row), duration(row.ours), *table.peer_of(row)] for row in headlines]
    replace_section(ROOT / "README.md", table.markdown(["Work", "isokern", "Peer", "Lead"], lines))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(name) for name in sys.argv[1:]])
