"""Prediction and merging, beside the plain loop and whole arrays."""

from __future__ import annotations

import re
import sys
from pathlib import Path

import inputs
import numpy as np
import rasterio
from timing import Timing, command, held_to_avx2, inference_seconds, row, run, table, timed

from terrasigma.engine.rasters.writing import COMPRESSION
from terrasigma.engine.runtimes.openvino import precisions

BASELINES = [sys.executable, Path(__file__).with_name("baselines.py")]
LAYERS = {"mean": "mean.tif", "variance": "variance.tif"}
SMALL, LARGE = 3072, 8192


def _is_newer() -> bool:
    """Whether this processor has more than AVX2, so that it can stand in for one that has not."""
    return "bfloat16" in precisions() and "int8" in precisions()


def _read(path: str) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1, window=((0, 1500), (0, 1500)))


def _deviation(reference: str) -> str:
    """Of the last mean, as a share of the standard deviation (RMS)."""
    squares = np.square(_read("mean.tif") - _read(reference)).mean()
    return f"{np.sqrt(squares / _read('variance.tif').mean()):.1%}"


def _way(timing: Timing) -> str:
    return re.findall(r"Predicting.* with ([\w ]+ in \w+)", timing.log)[-1]


def _outside(timing: Timing, scene: Path, model: Path) -> str:
    """The share of the run that the networks alone do not account for."""
    return f"{1 - inference_seconds(scene, model) / timing.seconds:.0%}"


def _unet(values: np.ndarray) -> float:
    """Returns the plain loop's seconds per pixel."""
    scene = inputs.write_scene(Path("small.tif"), values, SMALL, SMALL)
    model = inputs.write_biomass_unet(Path("unet.onnx"), values)
    table(
        f"The 17 M parameter UNet on {SMALL}² × 14",
        "run",
        "computes with",
        "time, memory",
        "speed-up",
        "deviation",
    )
    plain = timed([*BASELINES, "loop", scene, model, "."])
    row("the plain loop", "ONNX Runtime in float32", plain, "1", "")
    runs = [(precision, False) for precision in ("float32", "auto", "int8")]
    for precision, held in runs + [("auto", True), ("int8", True)] * _is_newer():
        words = command("predict", input=scene, models=model, precision=precision, **LAYERS)
        timing = held_to_avx2(words) if held else timed(words)
        if precision == "float32":
            Path("exact.tif").write_bytes(Path("mean.tif").read_bytes())
        row(
            precision + ", held to AVX2" * held,
            _way(timing),
            timing,
            f"{plain.seconds / timing.seconds:.2f}",
            _deviation("exact.tif"),
        )
        if precision == "auto" and not held:
            outside = _outside(timing, scene, model)
    print(f"\nOutside inference, with auto: {outside}")
    return plain.seconds / SMALL**2


def _ensemble(values: np.ndarray, plain: float) -> None:
    scene, model = inputs.write_scene(Path("large.tif"), values, LARGE, LARGE), inputs.ensemble()
    run(
        "distill",
        models=model,
        inputs=model.with_suffix(".scene.tif"),
        minutes=1,
        model="small.onnx",
    )
    baseline = 5 * plain * LARGE**2
    header = "run", "computes with", "time, memory", "speed-up", "outside inference"
    table(f"{LARGE}² × 14; five such UNets in the plain loop would take {baseline:.0f} s", *header)
    more = {
        "quantiles": "q.tif",
        "quantile_levels": "0.05,0.25,0.5,0.75,0.95",
        "applicability": "a.tif",
    }
    for name, options in {
        "five members": {"models": model},
        "distilled": {"models": Path("small.onnx")},
        "five members, five quantiles, applicability": {"models": model, **more},
    }.items():
        timing = run("predict", input=scene, **LAYERS, **options)
        outside = _outside(timing, scene, options["models"]) if len(options) == 1 else ""
        row(name, _way(timing), timing, f"{baseline / timing.seconds:.0f}", outside)
    for name, models in (
        {"five members": model, "distilled": "small.onnx"}.items() if _is_newer() else ()
    ):
        timing = held_to_avx2(command("predict", input=scene, models=models, **LAYERS))
        row(f"{name}, held to AVX2", _way(timing), timing, f"{baseline / timing.seconds:.0f}", "")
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
    values = inputs.pattern(14)
    _ensemble(values, _unet(values))
    _merge(values)
