"""The real station cases with default settings, and tables of the paper's size and beyond."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from statistics import mean
from typing import Any

import inputs
import pyogrio.raw
from cases import FOLDER, STATION_CASES, StationCase
from timing import row, run, table

import terrasigma


def _scores(model: str, forecasts: Path) -> list[dict[str, Any]]:
    """Of the corrected forecasts and of the raw ones."""
    terrasigma.stationpredict(
        input=forecasts, model=model, quantile_levels=0.01, output="o.gpkg", scores="s.json"
    )
    return json.loads(Path("s.json").read_text())


def _cases() -> None:
    header = (
        "case",
        "CRPS",
        "raw ensemble",
        "best baseline",
        "90 % interval covers",
        "lowest 1 % quantile",
        "training",
    )
    table("Station forecasts on the test parts", *header)
    ratios = []
    for case in STATION_CASES:
        timing = run(
            "stationtrain",
            input=case.table("train"),
            date_field="date",
            **case.fields,
            model="m.onnx",
        )
        own, raw = _scores("m.onnx", case.table("test"))
        [lowest] = pyogrio.raw.read("o.gpkg", columns=["q01"])[3]
        ratios.append(own["crps"] / case.best)
        row(
            case.name,
            f"{own['crps']:.3f}",
            f"{raw['crps']:.3f}",
            f"{case.best:.3f}",
            f"{own['coverage_90']:.1%}",
            f"{lowest.min():.4g}",
            timing,
        )
    print(f"\nMean of CRPS / the best baseline's: {mean(ratios):.3f}")


def _unseen(case: StationCase) -> None:
    """Every fifth station is left out of training, and only those are scored."""
    parts = {
        part: list(csv.DictReader(case.table(part).read_text().splitlines()))
        for part in ("train", "test")
    }
    hidden = set(sorted({entry["station"] for entry in parts["train"]})[::5])
    for part, entries in parts.items():
        with open(f"{part}.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, entries[0])
            writer.writeheader()
            writer.writerows(e for e in entries if (e["station"] in hidden) == (part == "test"))
    table(
        f"Stations of {case.name} that were not in training",
        "method",
        "CRPS",
        "90 % interval covers",
    )
    for method in ("auto", "emos"):
        run(
            "stationtrain",
            input="train.csv",
            date_field="date",
            **case.fields,
            method=method,
            model="m.onnx",
        )
        own, _ = _scores("m.onnx", Path("test.csv"))
        row(method, f"{own['crps']:.3f}", f"{own['coverage_90']:.1%}")


def main() -> None:
    if FOLDER.is_dir():
        _cases()
        _unseen(STATION_CASES[0])
    table("Large tables, with 40 predictors", "job", "time, memory")
    fields = inputs.write_forecasts(Path("past.csv"), 180_000, 40)
    row(
        "stationtrain, 180,000 rows",
        run("stationtrain", input="past.csv", **fields, model="m.onnx"),
    )
    inputs.write_forecasts(Path("new.csv"), 1_000_000, 40)
    for output in ("o.gpkg", "o.csv"):
        row(
            f"stationpredict, 1,000,000 rows to {output[1:]}",
            run("stationpredict", input="new.csv", model="m.onnx", output=output),
        )
