"""Benchmark rows as a Markdown table."""

from __future__ import annotations

import json
import re
from pathlib import Path

from harness import Row, duration, figure, size

HEADER = ["Work", "On", "isokern", "Peer", "Lead", "Floor", "Gap", "Memory"]


def read(files: list[Path]) -> list[Row]:
    """By family, GPU first. A row that was measured again replaces the earlier one."""
    rows = [Row(**json.loads(line)) for file in files for line in file.read_text().splitlines()]
    families = list(dict.fromkeys(row.family for row in rows))
    latest = {(row.family, row.device, row.work): row for row in rows}
    return sorted(
        latest.values(), key=lambda row: (families.index(row.family), row.device != "gpu")
    )


def ratio(value: float) -> str:
    return (
        f"{value:.2f}×"
        if value < 3
        else f"{value:.1f}×"
        if value < 30
        else f"{figure(round(value))}×"
    )


def peer_of(row: Row) -> list[str]:
    """The peer with its time, and our lead."""
    if row.peer is None:
        return ["", ""]
    return [f"{row.peer_name} {duration(row.peer)}", ratio(row.peer / row.ours)]


def place_of(row: Row) -> str:
    """The CPU, or a card's model."""
    model = re.search(r"[A-Z]*\d+", row.hardware)
    return model[0] if model and row.device == "gpu" else row.device.upper()


def markdown(header: list[str], lines: list[list[str]], aligned: bool = False) -> str:
    widths = [max(map(len, column)) * aligned for column in zip(header, *lines, strict=True)]
    rule = ["-" * max(width, 3) for width in widths]
    return "".join(
        f"| {' | '.join(map(str.ljust, cells, widths))} |\n" for cells in (header, rule, *lines)
    )


def render(rows: list[Row], aligned: bool = False) -> str:
    """The table, then its hardware and its notes."""
    lines, notes, family = [], [], None
    for row in rows:
        if row.family != family:
            family = row.family
            lines.append([f"**{family}**", *[""] * (len(HEADER) - 1)])
        notes += [row.note] if row.note else []
        work = f"{row.work} [{len(notes)}]" if row.note else row.work
        floor = [duration(row.floor), ratio(row.ours / row.floor)] if row.floor else ["", ""]
        memory = "" if row.memory is None else size(row.memory)
        lines.append([work, place_of(row), duration(row.ours), *peer_of(row), *floor, memory])
    hardware = dict.fromkeys(f"- **{place_of(row)}:** {row.hardware}\n" for row in rows)
    numbered = [f"{number}. {note}\n" for number, note in enumerate(notes, 1)]
    return "\n".join([markdown(HEADER, lines, aligned), "".join(hardware), "".join(numbered)])
