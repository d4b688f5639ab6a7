"""Prediction and training on an NVIDIA GPU. Prediction is timed beside the plain loop on that GPU."""

from __future__ import annotations

from pathlib import Path

import inputs
from speed import BASELINES, LARGE, LAYERS
from timing import command, median_pair, row, run, table

from terrasigma.engine.backends import cuda
from terrasigma.engine.backends.gpu import has_gpu
from terrasigma.engine.training import devices


def measure(device: str, side: int, minutes: float | None = None) -> None:
    """With the device `cpu`, this checks the benchmark itself."""
    table(f"Training on the {device}, at default settings", "case", "time, memory", "replayed")
    limit = {"minutes": minutes} if minutes else {}
    truth = inputs.BIOMASS.truth("train")
    timing = run(
        "train", inputs=inputs.BIOMASS.scenes, **truth, **limit, device=device, model="gpu.onnx"
    )
    row(
        "biomass", timing, "yes" if device == "cuda" and "cannot replay" not in timing.log else "no"
    )

    chip = inputs.chip()
    scene = inputs.write_scene(Path("large.tif"), chip, side, side, compress="deflate")
    models = {
        "17 M parameter UNet": inputs.write_biomass_unet(Path("unet.onnx"), chip),
        "five members": Path("gpu.onnx"),
    }
    table(f"{side}² × 14 on the {device}", "model", "plain loop", "TerraSigma", "speed-up")
    for name, model in models.items():
        job = command("predict", input=scene, models=model, device=device, **LAYERS)
        loop, timing = median_pair([*BASELINES, "loop", scene, model, ".", device.upper()], job, {})
        row(name, loop, timing, f"{loop.seconds / timing.seconds:.2f}")
    scene.unlink()


def main() -> None:
    obstacle = (devices.obstacle() or cuda.obstacle()) if has_gpu() else "there is none"
    if obstacle:
        print(f"\nNothing is measured on a GPU, because {obstacle}.")
    else:
        measure("cuda", LARGE)
