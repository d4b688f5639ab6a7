"""What TerraSigma is timed against: `baselines.py FUNCTION ARGUMENT…`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import rasterio

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
TILE, OVERLAP = 512, 64


def _write(path: Path, values: np.ndarray, profile: dict[str, Any]) -> None:
    """With TerraSigma's compression."""
    options = {"compress": "deflate", "zlevel": 1, "predictor": 3, "tiled": True}
    blocks = {
        "blockxsize": 256,
        "blockysize": 256,
        "count": 1,
        "dtype": "float32",
        "nodata": np.nan,
    }
    with rasterio.open(path, "w", **{**profile, **options, **blocks}) as file:
        file.write(values, 1)


def loop(scene: str, model: str, folder: str, provider: str = "CPU") -> None:
    """The plain loop: ONNX Runtime in float32, one tile after another, averaged in memory."""
    import onnxruntime

    if provider == "CUDA":
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(model, providers=[f"{provider}ExecutionProvider"])
    with rasterio.open(scene) as file:
        sums, counts = np.zeros((2, *file.shape), np.float32), np.zeros(file.shape, np.float32)
        rows, columns = (
            [*range(0, size - TILE, TILE - OVERLAP), size - TILE] for size in file.shape
        )
        for top in rows:
            for left in columns:
                window = (top, top + TILE), (left, left + TILE)
                tile = file.read(window=window, out_dtype="float32")[None]
                results = session.run(["mean", "variance"], {session.get_inputs()[0].name: tile})
                sums[:, top : top + TILE, left : left + TILE] += np.concatenate(results, 1)[0]
                counts[top : top + TILE, left : left + TILE] += 1
        for name, values in zip(("mean", "variance"), sums / counts, strict=True):
            _write(Path(folder, f"plain_{name}.tif"), values, file.profile)


def copy(scene: str, folder: str) -> None:
    """One thread that only reads the scene, in rows of its chunks, and writes two layers."""
    with rasterio.open(scene) as file:
        layers = np.empty((2, *file.shape), np.float32)
        for top in range(0, file.height, 256):
            values = file.read(window=((top, top + 256), (0, file.width)), out_dtype="float32")
            layers[:, top : top + 256] = values[0], np.square(values[0])
        for name, layer in zip(("mean", "variance"), layers, strict=True):
            _write(Path(folder, f"plain_{name}.tif"), layer, file.profile)


def merge(folder: str, *layers: str) -> None:
    """Whole arrays in numpy. The means come first, then as many variances."""
    arrays = []
    for layer in layers:
        with rasterio.open(layer) as file:
            arrays.append(file.read(1))
            profile = file.profile
    means, variances = np.split(np.array(arrays), 2)
    _write(Path(folder, "plain_mean.tif"), means.mean(0), profile)
    _write(Path(folder, "plain_variance.tif"), means.var(0) + variances.mean(0), profile)


if __name__ == "__main__":
    {"loop": loop, "copy": copy, "merge": merge}[sys.argv[1]](*sys.argv[2:])
