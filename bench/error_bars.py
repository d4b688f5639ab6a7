"""Default settings on awkward labels with a known truth: the true coverage, and the verdict."""

from __future__ import annotations

import re
from typing import Any

import known_truth
import numpy as np
from timing import row, run, table

SEEDS = (0, 1, 2)
LABELS = {
    "clusters": known_truth.clusters,
    "80 m labels": known_truth.coarse_labels,
    "50 m plots": known_truth.large_plots,
    "one label × 100": known_truth.mistyped_label,
    "skewed": known_truth.skewed,
    "no frost in the labels": known_truth.mild_stations,
}


def measure(name: str, seed: int) -> list[Any]:
    """Train on the labels of this name, and return the cells of their row."""
    ground = LABELS[name](seed)
    log = run("train", inputs="a.tif", **ground.labels, seed=seed, model="m.onnx").log
    mapped = known_truth.predicted(ground, "m.onnx")
    shares = (
        mapped.is_covered.mean(),
        *mapped.coverage_of_fifths(),
        known_truth.zone_coverage(ground),
    )
    ratio = np.sqrt(np.square(mapped.sd).mean() / np.square(mapped.mean - mapped.truth).mean())
    [verdict] = re.findall(r"too few to tell|(?<=Its error bars )[\w ]+(?=:)", log)
    percents = [f"{share:.0%}" for share in shares]
    return [name, seed, *percents, f"{ratio:.2f}", f"{mapped.mean.min():.3g}", verdict]


def main() -> None:
    covered = "pixels covered", "lowest fifth", "highest fifth", "zones covered"
    table("A known truth", "labels", "seed", *covered, "SD / RMSE", "lowest mean", "verdict")
    for name in LABELS:
        for seed in SEEDS:
            row(*measure(name, seed))
