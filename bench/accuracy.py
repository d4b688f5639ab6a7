"""The real raster cases with default settings: scores, polygon means, and distillation."""

from __future__ import annotations

import json
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from cases import CASES, FOLDER, Case
from inputs import write_polygons
from numpy.lib.stride_tricks import sliding_window_view
from timing import row, run, table

import terrasigma
from terrasigma.engine.families.regression.mapping import RegressionRequest
from terrasigma.engine.io.rasters.reading import Raster
from terrasigma.engine.io.rasters.resampling import aligned
from terrasigma.engine.prediction.ensemble import open_ensemble
from terrasigma.engine.statistics.scores.formulas import CRPS_LEVELS

_POLYGONS = ("tree_cover", "biomass", "canopy")
_COST = ("kFLOP a pixel", "int8 deviates")
_SEEDS = (0, 1, 2)
_SIDES = (10, 40)
_STAND = 20
"""The side of the stand that is felled, in pixels."""


def _scores(case: Case, model: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """On the test part; and the layers."""
    layers = terrasigma.predictlayers(
        inputs=case.scenes,
        models=model,
        layers=["quantiles", "exceedance"],
        thresholds=0,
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


def whole(path: str | Path, like: str | None = None) -> np.ndarray:
    """All bands of a raster, on its own grid or on that of another."""
    with Raster(str(path)) as raster, Raster(like or str(path)) as other:
        return aligned(raster, other.grid, "").read(other.grid.window)


def _fair_coverage(case: Case, layers: dict[str, Any]) -> float:
    """Of the 90 % interval, where a label of zero takes a random place in the probability of zero."""
    [path], [labels] = layers["QUANTILES"], case.truth("test")["labels"]
    observed, quantiles = whole(labels, path)[0], whole(path)
    low, high = (quantiles[np.abs(np.subtract(CRPS_LEVELS, p)).argmin()] for p in (0.05, 0.95))
    dry = 1 - whole(path.replace("_quantiles", "_exceedance"))[0]
    if_dry = (dry.clip(0.05, 0.95) - 0.05) / dry.clip(0.05)
    covered = np.where(observed == 0, if_dry, (low <= observed) & (observed <= high))
    return float(covered[~np.isnan(observed + low)].mean())


def _lake_and_felling(case: Case, model: str) -> dict[str, float]:
    """The lake's least SD over the labels' own, and the change around a felling over that in it.

    The lake is where the near infrared is under a quarter of its median. The stand with the highest
    mapped mean gets the pixels of that with the lowest.
    """
    terrasigma.predict(input=case.scenes[0], models=model, mean="mean.tif", sd="sd.tif")
    bands, before = whole(case.scenes[0]), whole("mean.tif")[0]
    is_lake = bands[3] < np.nanmedian(bands[3]) / 4
    label_sd = np.nanstd(whole(case.truth("train")["labels"][0], "mean.tif"))
    stands = sliding_window_view(before, (_STAND, _STAND)).mean((2, 3))
    (top, left), (row, column) = (
        np.unravel_index(pick(stands), stands.shape) for pick in (np.nanargmax, np.nanargmin)
    )
    felled = np.s_[top : top + _STAND, left : left + _STAND]
    bands[:, *felled] = bands[:, row : row + _STAND, column : column + _STAND].copy()
    with rasterio.open(case.scenes[0]) as scene:
        profile = scene.profile | {"dtype": "float32", "nodata": np.nan}
    with rasterio.open("felled.tif", "w", **profile) as file:
        file.write(bands)
    terrasigma.predict(input="felled.tif", models=model, mean="after.tif")
    change = whole("after.tif")[0] - before
    felling = abs(np.nansum(change[felled]))
    change[max(0, top - 2) : top + _STAND + 2, max(0, left - 2) : left + _STAND + 2] = 0
    lake = whole("sd.tif")[0][is_lake].min() / label_sd
    return {"lake": float(lake), "felling": float(np.nansum(np.abs(change)) / felling)}


def square_errors(mean: str, variance: str, labels: Path, side: int) -> np.ndarray:
    """Of fully labelled squares: the mean's error, its sd, and its sd if pixels were independent."""
    with Raster(mean) as own, Raster(variance) as spread, Raster(str(labels)) as truth:
        grid = own.grid
        arrays = [source.read(grid.window)[0] for source in (aligned(truth, grid, ""), spread)]
    rows, columns = grid.height // side, grid.width // side
    observed, variances = (
        a[: rows * side, : columns * side].reshape(rows, side, columns, side).mean((1, 3), float)
        for a in arrays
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


def _polygons(case: Case, layers: dict[str, Any], side: int) -> list[float]:
    """The number of squares, their coverage, and that if pixels were independent."""
    tested = {path.name: path for path in case.truth("test")["labels"]}
    scenes = zip(case.scenes, layers["MEANS"], layers["VARIANCES"], strict=True)
    parts = [square_errors(m, v, tested[s.name], side) for s, m, v in scenes if s.name in tested]
    errors, *sds = np.concatenate(parts, axis=1)
    if not len(errors):
        return [0, 0, 0]
    return [len(errors), *(float((np.abs(errors) <= 1.645 * sd).mean()) for sd in sds)]


def measure(case: Case, seed: int) -> dict[str, Any]:
    """Train with default settings, and return the figures on the test part."""
    model = f"{case.name}-{seed}.onnx"
    timing = run("train", inputs=case.scenes, **case.truth("train"), seed=seed, model=model)
    scores, layers = _scores(case, model)
    training = open_ensemble([model], 1).models[0].card.training
    figures = {
        "crps": scores["crps"],
        "coverage": _fair_coverage(case, layers) if case.name == "rain" else scores["coverage_90"],
        "networks": training and training.architecture,
        "seconds": timing.seconds,
    }
    if case.name in _POLYGONS:
        figures["polygons"] = [_polygons(case, layers, side) for side in _SIDES]
    if case.name == "forest_height":
        figures |= _lake_and_felling(case, model)
    if seed == _SEEDS[0]:
        figures["cost"] = _cost(case, model), _int8_deviation(case, model)
    return figures


def measure_distilled(case: Case) -> dict[str, Any]:
    """Distil the ensemble of the first seed, and return the figures on the test part."""
    model = f"{case.name}-small.onnx"
    run("distill", models=f"{case.name}-{_SEEDS[0]}.onnx", inputs=case.scenes, model=model)
    scores, layers = _scores(case, model)
    coverage = _fair_coverage(case, layers) if case.name == "rain" else scores["coverage_90"]
    cost = _cost(case, model), _int8_deviation(case, model)
    return {"crps": scores["crps"], "coverage": coverage, "cost": cost}


def print_tables(results: dict[str, list[dict[str, Any]]]) -> None:
    """`results` holds each case's figures for each seed."""

    def each(name: str, key: str, style: str) -> str:
        return ", ".join(format(figures[key], style) for figures in results[name])

    header = "CRPS", "by seed", "forest", "boosting", "90 % interval covers", "networks"
    table("Accuracy on the test parts", "case", *header, *_COST, "seconds of training")
    crps = {name: mean(figures["crps"] for figures in own) for name, own in results.items()}
    for case in CASES:
        name = case.name
        networks = "; ".join(figures["networks"] for figures in results[name])
        scores = f"{crps[name]:.4g}", each(name, "crps", ".4g"), case.forest, case.boosting
        cost = *results[name][0]["cost"], each(name, "seconds", ".0f")
        row(name, *scores, each(name, "coverage", ".1%"), networks, *cost)
    ratio = geometric_mean(crps[case.name] / case.forest for case in CASES)
    print(f"\nGeometric mean of CRPS / the forest's: {ratio:.3f}")
    print(f"The lake's least SD / the labels' SD: {each('forest_height', 'lake', '.2f')}")
    print(f"Change around a felling / the felling: {each('forest_height', 'felling', '.0%')}")
    header = "pixels", "squares", "cover", "with independent pixels"
    table("90 % intervals of squares' means", "case", *header)
    for name, (index, side) in product(_POLYGONS, enumerate(_SIDES)):
        counts, covered, independent = np.transpose(
            [own["polygons"][index] for own in results[name]]
        )
        if counts[0]:
            shares = ", ".join(f"{share:.0%}" for share in covered)
            row(name, f"{side} × {side}", int(counts[0]), shares, f"{independent.mean():.0%}")


def main() -> None:
    if not FOLDER.is_dir():
        print(f"\nThe real cases are not in {FOLDER}; set TERRASIGMA_CASES.")
        return
    results = {case.name: [measure(case, seed) for seed in _SEEDS] for case in CASES}
    print_tables(results)
    table("Distilled", "case", "CRPS against the ensemble's", "90 % interval covers", *_COST)
    for case in CASES:
        figures = measure_distilled(case)
        change = figures["crps"] / results[case.name][0]["crps"] - 1
        row(case.name, f"{change:+.1%}", f"{figures['coverage']:.1%}", *figures["cost"])
