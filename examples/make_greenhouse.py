"""Writes the demo's synthetic tables: a crop's yield under four made-up growing conditions."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(7)
conditions = rng.uniform([12, 4, 0.5, 1], [34, 18, 6, 9], (305, 4)).round(1)
warmth, light, water, bench = conditions.T
bench[:] = bench.round()  # which bench a plant stood on has no effect
crop = 9 * np.exp(-(((warmth - 24) / 8) ** 2)) * (1 - np.exp(-light / 6)) * np.sin(water / 2.2)
table = np.column_stack([conditions, (1 + crop + 0.2 * rng.normal(size=len(crop))).round(2)])

names = ["temperature_c", "light_hours", "water_litres", "bench", "yield_kg"]
for name, part in {"greenhouse.csv": table[:300], "greenhouse-new.csv": table[300:, :-1]}.items():
    header = ",".join(names[: part.shape[1]])
    np.savetxt(Path(__file__).with_name(name), part, "%g", ",", header=header, comments="")
