"""Every algorithm through the command line, Python and QGIS; odd inputs; and batches in QGIS."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import rasterio.shutil
from timing import IN_QGIS, ROOT, inference_seconds, row, run, table, timed

SAMPLE = ROOT / "resources" / "sample"
_PYTHON = (
    "import json, sys, terrasigma; getattr(terrasigma, sys.argv[1])(**json.loads(sys.argv[2]))"
)


def _in_qgis(jobs: list[tuple[str, dict[str, Any]]]) -> list[list[float]]:
    """In one QGIS, one after the other: each one's seconds, and the engine's megabytes after it."""
    Path("jobs.json").write_text(json.dumps(jobs, default=str))
    timed([IN_QGIS, "python3", Path(__file__).with_name("in_qgis.py"), "jobs.json"])
    return json.loads(Path("jobs.json").read_text())


def _small_jobs() -> list[tuple[str, dict[str, Any]]]:
    scene, layers = SAMPLE / "predictors.tif", {"mean": "m.tif", "variance": "v.tif"}
    fields = {"observation_field": "observation", "date_field": "date", "station_field": "station"}
    return [
        ("stack", {"inputs": [scene, SAMPLE / "B11.tif"], "output": "s.tif"}),
        (
            "train",
            {
                "inputs": [scene],
                "labels": [SAMPLE / "labels.tif"],
                "minutes": 0.25,
                "model": "m.onnx",
            },
        ),
        ("predict", {"input": scene, "models": ["m.onnx"], **layers}),
        ("predictlayers", {"inputs": [scene] * 3, "models": ["m.onnx"], "folder": "maps"}),
        (
            "merge",
            {"means": ["m.tif"] * 5, "variances": ["v.tif"] * 5, "mean": "all.tif", "sd": "sd.tif"},
        ),
        (
            "evaluate",
            {
                "means": ["m.tif"],
                "variances": ["v.tif"],
                "labels": [SAMPLE / "check.tif"],
                "report": "r.html",
            },
        ),
        (
            "zonal",
            {**layers, "zones": SAMPLE / "districts.geojson", "per": "pixel", "output": "z.gpkg"},
        ),
        ("distill", {"inputs": [scene], "models": ["m.onnx"], "minutes": 0.25, "model": "d.onnx"}),
        ("importmodel", {"input": inputs.write_trivial(Path("t.onnx")), "model": "i.onnx"}),
        ("modelinfo", {"model": "m.onnx"}),
        (
            "stationtrain",
            {
                "input": SAMPLE / "past_forecasts.csv",
                **fields,
                "member_fields": ["m1", "m2", "m3"],
                "model": "s.onnx",
            },
        ),
        (
            "stationpredict",
            {"input": SAMPLE / "new_forecasts.csv", "model": "s.onnx", "output": "o.gpkg"},
        ),
    ]


def _interfaces() -> None:
    table(
        "Seconds on the samples; train and distill are given 15",
        "algorithm",
        "command line",
        "Python",
        "QGIS, first job",
        "QGIS, again",
    )
    for job, values in _small_jobs():
        alone = (
            run(job, **values),
            timed([sys.executable, "-c", _PYTHON, job, json.dumps(values, default=str)]),
        )
        repeats = [seconds for seconds, _ in _in_qgis([(job, values)] * 2)]
        row(job, *(f"{seconds:.2f}" for seconds in (*(own.seconds for own in alone), *repeats)))


def _batches() -> None:
    values = inputs.chip()
    scenes = [
        inputs.write_scene(Path(f"layer{i}.tif"), np.roll(values, 40 * i, 1), 512, 512)
        for i in range(20)
    ]
    models = [inputs.ensemble()]
    rows = [
        ("predict", {"input": s, "models": models, "mean": f"m{s}", "variance": f"v{s}"})
        for s in scenes
    ]
    *each, (together, _) = _in_qgis(
        [*rows, ("predictlayers", {"inputs": scenes, "models": models, "folder": "maps"})]
    )
    alone = inference_seconds(scenes[0], models[0])
    table(
        f"Twenty layers of 512² × 14 in QGIS, five members; inference takes {alone:.2f} s each",
        "run",
        "seconds per layer",
        "the engine's memory",
    )
    row("the first row of a batch", f"{each[0][0]:.2f}", f"{each[0][1]:.0f} MB")
    for name, part in (("rows 2 to 10", each[1:10]), ("rows 11 to 20", each[10:])):
        row(name, f"{np.mean([seconds for seconds, _ in part]):.2f}", f"{part[-1][1]:.0f} MB")
    row("predictlayers", f"{together / 20:.2f}", "")


def _odd_inputs() -> None:
    side, values, five = 3000, inputs.chip(), inputs.ensemble()
    tiled = inputs.write_scene(Path("tiled.tif"), values, side, side)
    holes = np.full((14, side, side), np.nan, np.float32)
    holes[:, :900, :900] = np.tile(values, (4, 4))[:, :900, :900]
    rasterio.shutil.copy(tiled, "counts.jp2", driver="JP2OpenJPEG", reversible=True, quality=100)
    rasterio.shutil.copy(tiled, "virtual.vrt", driver="VRT")
    every = {
        role: f"{role}.tif"
        for role in ("sd", "aleatoric", "epistemic", "quantiles", "exceedance", "applicability")
    }
    cases: dict[str, dict[str, Any]] = {
        "tiled": {"input": tiled},
        "strips, compressed": {
            "input": inputs.write_scene(
                Path("strips.tif"), values, side, side, tiled=False, compress="lzw"
            )
        },
        "JPEG 2000": {"input": "counts.jp2"},
        "VRT": {"input": "virtual.vrt"},
        "nine tenths nodata": {"input": inputs.write_scene(Path("holes.tif"), holes, side, side)},
        "every output, and each member's": {
            "input": tiled,
            **every,
            "thresholds": 100,
            "member_folder": "each",
        },
    }
    for bands, own in ((3, side), (200, 1500)):
        scene = inputs.write_scene(Path(f"bands{bands}.tif"), inputs.pattern(bands), own, own)
        cases[f"{bands} bands, {own}²"] = {
            "input": scene,
            "models": inputs.made_up_ensemble(bands, 0.4),
        }
    table(f"Five members on other inputs; {side}² × 14 unless stated", "input", "time, memory")
    for name, options in cases.items():
        row(
            name,
            run("predict", **{"models": five, "mean": "m.tif", "variance": "v.tif", **options}),
        )


def main() -> None:
    _interfaces()
    _batches()
    _odd_inputs()
