"""Change on a real case, the speed of many zones, and whether suggested plots beat random ones."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import mean

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from accuracy import square_errors, whole
from cases import CASES, FOLDER, Case
from inputs import write_polygons, write_scene
from scipy.stats import norm
from timing import row, run, table

import terrasigma
from terrasigma.models.importers.loading import load

_FIRST_PLOTS, _ADDED_PLOTS = 40, 30
_IMPROVED = ("forest_height", "tree_cover")
_SEEDS = (0, 1, 2)


def _write(path: str, values: np.ndarray, like: str | Path) -> str:
    with rasterio.open(like) as file:
        profile = file.profile | {"count": 1, "dtype": "float32", "nodata": np.nan}
    with rasterio.open(path, "w", **profile) as file:
        file.write(np.float32(values), 1)
    return path


def _crps(errors: np.ndarray, sds: np.ndarray) -> float:
    z = errors / sds
    return float(np.mean(sds * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)))


def change() -> None:
    """Train on both dates of heat_change, and score the change on its test part."""
    case = Case("heat_change", 0, 0)
    after, before = case.scenes
    run("train", inputs=case.scenes, **case.truth("train"), model="heat.onnx")
    layers = {"mean": "change.tif", "variance": "variance.tif"}
    terrasigma.change(before=before, after=after, models="heat.onnx", **layers)
    of_dates = terrasigma.predictlayers(inputs=case.scenes, models="heat.onnx", folder="dates")
    later, earlier = (whole(path, "change.tif")[0] for path in case.truth("test")["labels"])
    errors = whole("change.tif")[0] - (later - earlier)
    is_known = ~np.isnan(errors)
    truth = Path(_write("truth.tif", later - earlier, after))
    squares, sds, _ = square_errors(*layers.values(), truth, 10)
    table("The change of heat_change", "errors", "CRPS", "pixels covered", "squares covered")
    persistence = (load("heat.onnx").card.errors or [])[0].persistence
    for name, variance, covered in (
        (f"persist by {persistence}", whole("variance.tif"), np.abs(squares) <= 1.645 * sds),
        ("independent", sum(map(whole, of_dates["VARIANCES"])), None),
    ):
        own, sd = errors[is_known], np.sqrt(variance[0][is_known])
        of_squares = "" if covered is None else f"{covered.mean():.1%} of {len(covered)}"
        row(name, f"{_crps(own, sd):.4f}", f"{np.mean(np.abs(own) <= 1.645 * sd):.1%}", of_squares)


def zones(side: int = 317, pixels: int = 13) -> None:
    """Time 100,000 zones that tile a map, with borders that cut through its pixels."""
    generator, size = np.random.default_rng(0), side * pixels
    for name in ("mean", "variance"):
        write_scene(
            Path(f"{name}.tif"), generator.gamma(9, 9, (1, 999, 999)).astype("f4"), size, size
        )
    with rasterio.open("mean.tif") as file:
        frame, crs = shapely.box(*file.bounds), file.crs.to_wkt()
    centres = generator.uniform(frame.bounds[:2], frame.bounds[2:], (100_000, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centres)))
    write_polygons(Path("zones.gpkg"), shapely.intersection(cells, frame), crs)
    inputs = {"mean": "mean.tif", "variance": "variance.tif", "zones": "zones.gpkg", "range": 100}
    table("100,000 zones", "outputs", "time")
    row("zones", run("zonal", **inputs, output="sums.gpkg"))
    row("with the report", run("zonal", **inputs, output="sums.gpkg", report="sums.html"))


def improve(case: Case, seed: int) -> list[float]:
    """Return the test CRPS with the first plots, with random ones added, and with suggested ones.

    A plot is one pixel of the first scene's training labels.
    """
    scene, generator = case.scenes[0], np.random.default_rng(seed)
    train, test = (case.truth(part)["labels"][0] for part in ("train", "test"))
    labels = whole(train, str(scene))[0]
    known = generator.permutation(np.flatnonzero(~np.isnan(labels + whole(scene).sum(axis=0))))

    def score(plots: np.ndarray) -> float:
        chosen = np.full_like(labels, np.nan)
        chosen.flat[plots] = labels.flat[plots]
        inputs = {"inputs": scene, "labels": _write("plots.tif", chosen, scene), "units": "m"}
        terrasigma.train(**inputs, seed=seed, model="few.onnx")
        layers = {"mean": "m.tif", "variance": "v.tif", "epistemic": "e.tif"}
        terrasigma.predict(input=scene, models="few.onnx", **layers)
        terrasigma.evaluate(means="m.tif", variances="v.tif", labels=test, scores="scores.json")
        return float(json.loads(Path("scores.json").read_text())[0]["crps"])

    first = known[:_FIRST_PLOTS]
    at_first = score(first)
    reachable = _write("reachable.tif", ~np.isnan(labels), scene)
    wishes = {"purpose": "improve", "count": _ADDED_PLOTS, "mask": reachable, "seed": seed}
    terrasigma.sample(map="e.tif", **wishes, output="next.gpkg")
    x, y = shapely.get_coordinates(shapely.from_wkb(pyogrio.raw.read("next.gpkg")[2])).T
    with rasterio.open(scene) as file:
        places = rasterio.transform.rowcol(file.transform, x, y)
    suggested = np.r_[first, np.ravel_multi_index(places, labels.shape)]
    return [at_first, score(known[: _FIRST_PLOTS + _ADDED_PLOTS]), score(suggested)]


def main() -> None:
    zones()
    if not FOLDER.is_dir():
        print(f"\nThe real cases are not in {FOLDER}; set TERRASIGMA_CASES.")
        return
    change()
    table("Test CRPS with 30 more plots", "case", "first 40", "random", "suggested")
    for case in (own for own in CASES if own.name in _IMPROVED):
        by_seed = [improve(case, seed) for seed in _SEEDS]
        row(case.name, *(f"{mean(own):.3f}" for own in zip(*by_seed, strict=True)))
