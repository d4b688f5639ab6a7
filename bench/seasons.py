"""Composites, categories and going on from a model: their real cases, and the speed of a median."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import classes
import numpy as np
import rasterio
from cases import FOLDER, Case, ClassCase
from inputs import write_scene
from timing import row, run, table, timed

import terrasigma
from terrasigma.models.importers.loading import load

_BY_WINDOWS = """
import sys, numpy, rasterio
scenes = [rasterio.open(path) for path in sys.argv[1:]]
profile = scenes[0].profile | {"dtype": "float32", "nodata": numpy.nan}
with rasterio.open("plain.tif", "w", **profile) as out:
    for _, window in out.block_windows():
        values = [s.read(window=window, masked=True).astype("f4").filled(numpy.nan) for s in scenes]
        out.write(numpy.nanmedian(values, 0), window=window)
"""


def _scores(model: str, scenes: Any, truth: dict[str, Any]) -> dict[str, Any]:
    layers = terrasigma.predictlayers(inputs=scenes, models=model, folder=f"{model}-layers")
    terrasigma.evaluate(
        means=layers["MEANS"], variances=layers["VARIANCES"], **truth, scores="s.json"
    )
    scores: dict[str, Any] = json.loads(Path("s.json").read_text())[0]
    return scores


def _series(name: str) -> Path:
    run("composite", inputs=Case(name, 0, 0).scenes, method="series", output=f"{name}.tif")
    return Path(f"{name}.tif")


def numbers(case: Case, scene: Path | list[Path], **options: Any) -> None:
    timing = run("train", inputs=scene, **case.truth("train"), **options, model="m.onnx")
    scores = _scores("m.onnx", scene, case.truth("test"))
    figures = scores["crps"], case.forest, scores["crps"] / case.forest, scores["coverage_90"]
    row(case.name, *(f"{own:.3f}" for own in figures), f"{timing.seconds:.0f}")


def biomass_months() -> None:
    numbers(Case("biomass_months", 15.59, 0), _series("biomass_months"))


def clay() -> None:
    case = Case("clay", 4.05, 0)
    numbers(case, case.scenes[0], categorical=(4, 5))


def slovenia() -> None:
    case = ClassCase("slovenia", 0.209, 0.519, 0.039)
    own = classes.measure(case, scene=_series(case.name))
    figures = own["brier"], case.brier, own["brier"] / case.brier
    row(case.name, *(f"{n:.3f}" for n in figures), "", f"{own['seconds']:.0f}")


def pretrained() -> None:
    case = Case("canopy", 3.887, 0)
    numbers(case, case.scenes, architecture="resnet18")


def canopy_plots(part: str, site: str, count: int | None = None) -> tuple[list[Path], list[Path]]:
    labels = [own for own in Case("canopy", 0, 0).truth(part)["labels"] if site in own.name][:count]
    return [FOLDER / "canopy" / "predictors" / own.name for own in labels], labels


def update(start: str = "osbs.onnx") -> None:
    """Go on from a model of one site with the first two training plots of another."""
    if not Path(start).exists():
        scenes, labels = canopy_plots("train", "OSBS")
        run("train", inputs=scenes, labels=labels, model=start)
    scenes, labels = canopy_plots("train", "MLBS", 2)
    run("train", inputs=scenes, labels=labels, start_model=start, model="updated.onnx")
    run("train", inputs=scenes, labels=labels, model="fresh.onnx")
    table("A model of OSBS on the test plots of MLBS", "model", "CRPS", "90 % interval covers")
    scenes, labels = canopy_plots("test", "MLBS")
    for model in (start, "fresh.onnx", "updated.onnx"):
        scores = _scores(Path(model).name, scenes, {"labels": labels})
        row(model, f"{scores['crps']:.3f}", f"{scores['coverage_90']:.1%}")
    training = load("updated.onnx").card.training
    print(f"\nThe training kept the {training and training.start and training.start.kept} model.")


def median(side: int = 4096, bands: int = 10, dates: int = 24) -> None:
    """Time a median of slovenia's cloudy scenes, which are repeated to fill the size."""
    images = []
    for path in Case("slovenia", 0, 0).scenes:
        with rasterio.open(path) as file:
            values = file.read(1, masked=True) * file.scales[0]
            images.append((10_000 * (1 + values)).filled(0).astype("uint16"))
    scenes = [
        write_scene(
            Path(f"scene_2020{1 + n // 2:02}{5 + n % 2 * 15:02}.tif"),
            np.roll(images, -n, 0)[: 5 * bands : 5],
            side,
            side,
            nodata=0,
            compress="deflate",
            zlevel=1,
        )
        for n in range(dates)
    ]
    own = run("composite", inputs=scenes, output="median.tif")
    plain = timed([sys.executable, "-W", "ignore", "-c", _BY_WINDOWS, *scenes])
    with rasterio.open("median.tif") as first, rasterio.open("plain.tif") as second:
        pairs = ((first.read(band), second.read(band)) for band in first.indexes)
        are_equal = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    table(f"A median of {dates} scenes", "numpy by windows", "TerraSigma", "ratio", "equal")
    row(plain, own, f"{plain.seconds / own.seconds:.1f}", are_equal)


def main() -> None:
    if not FOLDER.is_dir():
        print(f"\nThe real cases are not in {FOLDER}; set TERRASIGMA_CASES.")
        return
    table("Series and categories", "case", "score", "forest", "ratio", "covers", "seconds")
    biomass_months(), slovenia(), clay(), pretrained()
    update()
    median()
