"""Writes a synthetic table as a German spreadsheet would export it: a made-up kiosk's takings."""

from pathlib import Path

import numpy as np

rng = np.random.default_rng(3)
days = np.datetime64("2024-03-01") + 3 * np.arange(70)
warmth = 14 + 11 * np.sin(np.arange(70) / 24) + 3 * rng.normal(size=70)
weather = rng.choice(["sunny", "cloudy", "rain"], 70)
effect = np.select([weather == "sunny", weather == "rain"], [1.3, 0.6], 1)
takings = (300 + 42 * warmth) * effect + 45 * rng.normal(size=70)

lines = ["Kiosk takings 2024;;;", ";;;", "Date;Weather;Temperature;Takings"]
for row, day in enumerate(days.tolist()):
    numbers = f"{warmth[row]:.1f};{takings[row]:,.2f} €".translate(str.maketrans(",.", ".,"))
    lines.append(f"{day:%d.%m.%Y};{weather[row] if row != 11 else ''};{numbers}")
Path(__file__).with_name("sales.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
