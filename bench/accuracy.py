"""The real raster cases with default settings: scores, polygon means, and distillation."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from cases import CASES, FOLDER, Case
from inputs import write_polygons
from timing import row, run, table

import terrasigma
from terrasigma.engine.families.regression.mapping import RegressionRequest
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.io.rasters.resampling import aligned
from terrasigma.engine.prediction.ensemble import open_ensemble
from terrasigma.engine.statistics.scores.formulas import CRPS_LEVELS

_POLYGONS = ("tree_cover", "biomass", "canopy")
_COST = ("kFLOP a pixel", "int8 deviates")


def _scores(case: Case, model: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """On the test part; and the layers."""
    layers = terrasigma.predictlayers(
        inputs=case.scenes,
        models=model,
        layers="quantiles",
        quantile_levels=CRPS_LEVELS,
        folder=model + "-layers",
    )
    layers["QUANTILES"] = [path.replace("_mean.tif", "_quantiles.tif") for path in layers["MEANS"]]
    lists = {key: layers[key] for key in ("MEANS", "VARIANCES", "QUANTILES")}
    terrasigma.evaluate(**lists, **case.truth("test"), scores="scores.json")
    return json.loads(Path("scores.json").read_text())[0], layers


def _int8_deviation(case: Case, model: str) -> str:
    """Of the first scene's mean from float32's, as a share of the standard deviation (RMS)."""
    layers = []
    for precision in ("int8", "float32"):
        paths = {"mean": "mean.tif", "sd": "sd.tif"}
        terrasigma.predict(input=case.scenes[0], models=model, precision=precision, **paths)
        for path in paths.values():
            with rasterio.open(path) as file:
                layers.append(file.read(1))
    narrow, _, exact, sd = layers
    return f"{np.sqrt(np.nanmean((narrow - exact) ** 2) / np.nanmean(sd**2)):.1%}"


def _cost(case: Case, model: str) -> str:
    with Raster(str(case.scenes[0])) as scene:
        bands = range(scene.count)
    ensemble = open_ensemble([model], len(bands))
    outputs = RegressionRequest(["mean"]).maker(ensemble.models, ensemble.name).outputs
    return f"{ensemble.graph([bands], outputs).footprint.flops / 1e3:.0f}"


def _least(paths: list[str]) -> float:
    values = []
    for path in paths:
        with rasterio.open(path) as file:
            values.append(np.nanmin(file.read(1)))
    return float(min(values))


def square_errors(mean: str, variance: str, labels: Path, side: int) -> np.ndarray:
    """Of fully labelled squares: the mean's error, its sd, and its sd if pixels were independent."""
    with Raster(mean) as own, Raster(variance) as spread, Raster(str(labels)) as truth:
        grid = own.grid
        whole = [source.read(grid.window)[0] for source in (aligned(truth, grid, ""), spread)]
    rows, columns = grid.height // side, grid.width // side
    observed, variances = (
        a[: rows * side, : columns * side].reshape(rows, side, columns, side).mean((1, 3), float)
        for a in whole
    )
    y, x = np.nonzero(~np.isnan(observed + variances))
    if not len(x):
        return np.empty((3, 0))
    corners = (
        *grid.transform @ (x * side, y * side),
        *grid.transform @ ((x + 1) * side, (y + 1) * side),
    )
    write_polygons(Path("squares.gpkg"), shapely.box(*corners), grid.crs and grid.crs.to_wkt())
    terrasigma.zonal(
        mean=mean, variance=variance, zones="squares.gpkg", per="pixel", output="sums.gpkg"
    )
    means, sds = pyogrio.raw.read("sums.gpkg", columns=["mean", "mean_sd"])[3]
    return np.array([means - observed[y, x], sds, np.sqrt(variances[y, x]) / side])


def _polygon_rows(case: Case, layers: dict[str, Any]) -> list[list[Any]]:
    tested, found = {path.name: path for path in case.truth("test")["labels"]}, []
    for side in (10, 40):
        scenes = zip(case.scenes, layers["MEANS"], layers["VARIANCES"], strict=True)
        parts = [
            square_errors(m, v, tested[s.name], side) for s, m, v in scenes if s.name in tested
        ]
        errors, *sds = np.concatenate(parts, axis=1)
        covered = [f"{(np.abs(errors) <= 1.645 * sd).mean():.0%}" for sd in sds]
        found.append([case.name, f"{side} × {side}", len(errors), *covered])
    return found


def main() -> None:
    if not FOLDER.is_dir():
        print(f"\nThe real cases are not in {FOLDER}; set TERRASIGMA_CASES.")
        return
    header = (
        "case",
        "CRPS",
        "forest",
        "boosting",
        "90 % interval covers",
        "lowest value",
        *_COST,
        "training",
    )
    table("Accuracy on the test parts", *header)
    crps, polygons = {}, []
    for case in CASES:
        timing = run("train", inputs=case.scenes, **case.truth("train"), model=f"{case.name}.onnx")
        scores, layers = _scores(case, f"{case.name}.onnx")
        crps[case.name], least = scores["crps"], _least(layers["MEANS"] + layers["QUANTILES"])
        row(
            case.name,
            f"{scores['crps']:.4g}",
            case.forest,
            case.boosting,
            f"{scores['coverage_90']:.1%}",
            f"{least:.3g}",
            _cost(case, f"{case.name}.onnx"),
            _int8_deviation(case, f"{case.name}.onnx"),
            timing,
        )
        polygons += _polygon_rows(case, layers) if case.name in _POLYGONS else []
    ratio = geometric_mean(crps[case.name] / case.forest for case in CASES)
    print(f"\nGeometric mean of CRPS / the forest's: {ratio:.3f}")
    table(
        "90 % intervals of squares' means",
        "case",
        "pixels",
        "squares",
        "cover",
        "with independent pixels",
    )
    for cells in polygons:
        row(*cells)
    table(
        "Distilled",
        "case",
        "CRPS",
        "against the ensemble's",
        "90 % interval covers",
        *_COST,
    )
    for case in CASES:
        run(
            "distill",
            models=f"{case.name}.onnx",
            inputs=case.scenes,
            model=f"{case.name}-small.onnx",
        )
        scores, _ = _scores(case, f"{case.name}-small.onnx")
        row(
            case.name,
            f"{scores['crps']:.4g}",
            f"{scores['crps'] / crps[case.name] - 1:+.1%}",
            f"{scores['coverage_90']:.1%}",
            _cost(case, f"{case.name}-small.onnx"),
            _int8_deviation(case, f"{case.name}-small.onnx"),
        )
