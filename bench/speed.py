"""Prediction and merging, beside the plain loop and whole arrays."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

import inputs
import numpy as np
import rasterio
from timing import (
    Timing,
    command,
    inference_seconds,
    median_pair,
    only_avx2,
    row,
    run,
    table,
    timed,
)

from terrasigma.engine.backends.openvino import precisions
from terrasigma.engine.io.rasters.writing import COMPRESSION

BASELINES = [sys.executable, Path(__file__).with_name("baselines.py")]
LAYERS = {"mean": "mean.tif", "variance": "variance.tif"}
SMALL, MEDIUM, LARGE = 3072, 6144, 8192


def _processors() -> dict[str, dict[str, str]]:
    """The variables for this processor as it is and, if it is a newer one, held to AVX2."""
    held = only_avx2() if "bfloat16" in precisions() and "int8" in precisions() else None
    return {"": {}, ", held to AVX2": held} if held else {"": {}}


def _read(path: str) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def _deviation(reference: str) -> str:
    """Of the last mean, as a share of the standard deviation (RMS)."""
    squares = np.square(_read("mean.tif") - _read(reference)).mean(dtype=float)
    return f"{np.sqrt(squares / _read('variance.tif').mean(dtype=float)):.1%}"


def _tiles(timing: Timing) -> str:
    """The share of the tiles that really ran in each precision, from the log."""
    [shares] = re.findall(r"went through the network: (.*)\.", timing.log)
    redone = re.findall(r"(\S+) of all, was redone", timing.log)
    return shares + "".join(f"; {share} redone" for share in redone)


def _outside(timing: Timing, scene: Path, model: Path) -> str:
    """The share of the run that the networks alone do not account for."""
    return f"{1 - inference_seconds(scene, model) / timing.seconds:.0%}"


def _unet(name: str, values: np.ndarray) -> dict[str, float]:
    """Return the plain loop's seconds per pixel, for each of the `_processors`."""
    scene = inputs.write_scene(Path("small.tif"), values, SMALL, SMALL, compress="deflate")
    model = inputs.write_biomass_unet(Path("unet.onnx"), values)
    processors, plain = _processors(), {}
    header = "run", "tiles", "time, memory", "speed-up", "deviation"
    table(f"The 17 M parameter UNet on {SMALL}² × {len(values)} of {name}", *header)
    for held, variables in processors.items():
        job = {"input": scene, "models": model, **LAYERS}
        if not held:
            exact = timed(command("predict", **job, precision="float32"))
            shutil.copy("mean.tif", "exact.tif")
        baseline = [*BASELINES, "loop", scene, model, "."]
        loop, timing = median_pair(baseline, command("predict", **job), variables)
        row(f"the plain loop{held}", "ONNX Runtime in float32", loop, "1", "")
        plain[held] = loop.seconds / SMALL**2
        if not held:
            row("float32", _tiles(exact), exact, f"{loop.seconds / exact.seconds:.2f}", "")
        speed_up = f"{loop.seconds / timing.seconds:.2f}"
        row(f"defaults{held}", _tiles(timing), timing, speed_up, _deviation("exact.tif"))
    return plain


def _ensemble(values: np.ndarray, plain: dict[str, float]) -> None:
    scene = inputs.write_scene(Path("large.tif"), values, LARGE, LARGE, compress="deflate")
    model = inputs.ensemble()
    run("distill", models=model, inputs=inputs.BIOMASS.scenes, minutes=1, model="small.onnx")
    baselines = {held: 5 * seconds * LARGE**2 for held, seconds in plain.items()}
    loops = " and ".join(f"{seconds:.0f} s{held}" for held, seconds in baselines.items())
    header = "run", "tiles", "time, memory", "speed-up", "outside inference"
    table(
        f"{LARGE}² × 14 of the chip; five such UNets in the plain loop would take {loops}", *header
    )
    more = {
        "quantiles": "q.tif",
        "quantile_levels": "0.05,0.25,0.5,0.75,0.95",
        "applicability": "a.tif",
    }
    jobs = {
        "five members": {"models": model},
        "distilled": {"models": Path("small.onnx")},
        "five members, five quantiles, applicability": {"models": model, **more},
    }
    for held, variables in _processors().items():
        for name, options in jobs.items():
            timing = timed(command("predict", input=scene, **LAYERS, **options), variables)
            is_plain = len(options) == 1 and not held
            outside = _outside(timing, scene, options["models"]) if is_plain else ""
            speed_up = f"{baselines[held] / timing.seconds:.0f}"
            row(name + held, _tiles(timing), timing, speed_up, outside)
    scene.unlink()


def _free_model(values: np.ndarray) -> None:
    scene = inputs.write_scene(Path("medium.tif"), values, MEDIUM, MEDIUM, compress="deflate")
    model = inputs.write_trivial(Path("free.onnx"), len(values))
    job = command("predict", input=scene, models=model, **LAYERS)
    copy, timing = median_pair([*BASELINES, "copy", scene, "."], job, {})
    table(f"A model that costs nothing, on {MEDIUM}² × 14", "run", "time, memory", "speed-up")
    row("one thread that only reads and writes", copy, "1")
    row("predict", timing, f"{copy.seconds / timing.seconds:.2f}")
    scene.unlink()


def _merge(values: np.ndarray) -> None:
    layers = [
        inputs.write_scene(Path(f"{i}.tif"), np.abs(values[i : i + 1]), 4096, 4096, **COMPRESSION)
        for i in range(10)
    ]
    table("Merging five members of 4096²", "run", "time, memory")
    row("whole arrays in numpy", timed([*BASELINES, "merge", ".", *layers]))
    row("merge", run("merge", means=layers[:5], variances=layers[5:], **LAYERS))


def main() -> None:
    chip = inputs.chip()
    plain = _unet("the Sentinel chip", chip)
    _unet("the cloudy Landsat scene", inputs.cloudy_scene())
    _ensemble(chip, plain)
    _free_model(chip)
    _merge(inputs.pattern(10))
