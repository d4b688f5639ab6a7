"""The real cases of classes with default settings, and the speed of a class map."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import inputs
import numpy as np
import rasterio
from cases import CLASS_CASES, FOLDER, ClassCase
from timing import command, median_pair, row, run, table

import terrasigma
from terrasigma.models.importers.loading import load


def measure(case: ClassCase, seed: int = 0, scene: Path | None = None) -> dict[str, Any]:
    """Train with default settings, and return the scores on the test part."""
    model, scene = f"{case.name}.onnx", scene or case.scenes[0]
    marks = {"categorical": case.categorical} if case.categorical else {}
    timing = run("classtrain", inputs=scene, **case.truth("train"), **marks, seed=seed, model=model)
    layers = {"classes": f"{case.name}-classes.tif", "probabilities": f"{case.name}-chances.tif"}
    terrasigma.classpredict(input=scene, models=model, **layers)
    terrasigma.classevaluate(**layers, **case.truth("test"), scores="scores.json")
    training = load(model).card.training
    scores: dict[str, Any] = json.loads(Path("scores.json").read_text())[0]
    return scores | {"networks": training and training.architecture, "seconds": timing.seconds}


def speed(class_model: str, side: int = 6144) -> None:
    """Time a classifier of raleigh beside a model of numbers with the same network and bands."""
    raleigh = next(case for case in CLASS_CASES if case.name == "raleigh")
    training = load(class_model).card.training
    options = {"architecture": training and training.architecture.split(",")[0], "minutes": 0.5}
    with rasterio.open(raleigh.scenes[0]) as file:
        values, place = (
            file.read()[:, 50:-50, 50:-50],
            {"crs": file.crs, "transform": file.transform},
        )
    small = inputs.write_scene(Path("own.tif"), values, *values.shape[:0:-1], **place)
    truth = inputs.write_scene(
        Path("y.tif"), np.float32(values[3:4]), *values.shape[:0:-1], **place
    )
    run("train", inputs=small, labels=truth, **options, model="numbers.onnx")
    table(
        "Seven classes beside numbers",
        "pixels",
        "mean and variance",
        "classes and confidence",
        "ratio",
    )
    for size in (side // 2, side):
        scene = inputs.write_scene(
            Path("scene.tif"), values, size, size, compress="deflate", **place
        )
        numbers, classes = median_pair(
            command("predict", input=scene, models="numbers.onnx", mean="m.tif", variance="v.tif"),
            command(
                "classpredict", input=scene, models=class_model, classes="c.tif", confidence="p.tif"
            ),
            {},
        )
        row(f"{size}²", numbers, classes, f"{classes.seconds / numbers.seconds:.2f}")


def main() -> None:
    if not FOLDER.is_dir():
        print(f"\nThe real cases are not in {FOLDER}; set TERRASIGMA_CASES.")
        return
    header = (
        "Brier",
        "forest",
        "F1",
        "forest",
        "gap",
        "forest",
        "F1 by class",
        "networks",
        "seconds",
    )
    table("Classes on the test parts", "case", *header)
    ratios = []
    for case in CLASS_CASES:
        own = measure(case)
        pairs = (own["brier"], case.brier, own["f1"], case.f1, own["calibration_gap"], case.gap)
        by_class = ", ".join(f"{each['f1'] or 0:.2f}" for each in own["classes"])
        row(
            case.name,
            *(f"{n:.3f}" for n in pairs),
            by_class,
            own["networks"],
            f"{own['seconds']:.0f}",
        )
        if case.name != "amazon":
            ratios.append(own["brier"] / case.brier)
    print(f"\nGeometric mean of Brier / the forest's, without amazon: {geometric_mean(ratios):.3f}")
    speed("raleigh.onnx")
