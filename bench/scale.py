"""Memory and time on very large inputs."""

from __future__ import annotations

from pathlib import Path

import inputs
import numpy as np
import shapely
from timing import row, run, table

from terrasigma.engine.io.rasters.writing import COMPRESSION

TILE = 10_980
_PIECE = 2000


def _mosaic(width: int, height: int) -> Path:
    """A virtual raster of one small file, whose values compress."""
    size = f'xSize="{_PIECE}" ySize="{_PIECE}"'
    sources = "".join(
        '<SimpleSource><SourceFilename relativeToVRT="1">piece.tif</SourceFilename>'
        f'<SrcRect xOff="0" yOff="0" {size}/><DstRect xOff="{x}" yOff="{y}" {size}/></SimpleSource>'
        for y in range(0, height, _PIECE)
        for x in range(0, width, _PIECE)
    )
    band = f'<VRTRasterBand dataType="Byte">{sources}</VRTRasterBand>'
    path = Path("mosaic.vrt")
    path.write_text(f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}">{band}</VRTDataset>')
    return path


def _trivial() -> None:
    inputs.write_scene(
        Path("piece.tif"), np.arange(200, dtype="uint8").repeat(10)[None, :, None], _PIECE, _PIECE
    )
    model = inputs.write_trivial(Path("trivial.onnx"))
    table("A trivial model on virtual rasters", "pixels", "time, memory", "ns per pixel")
    for width, height in ((16_000, 16_000), (50_000, 50_000), (400_000, 2000)):
        timing = run("predict", input=_mosaic(width, height), models=model, mean="mean.tif")
        row(f"{width:,} × {height:,}", timing, f"{1e9 * timing.seconds / (width * height):.0f}")


def _scoring() -> None:
    values = 300 * np.abs(inputs.pattern(3))
    packed = {**COMPRESSION, "num_threads": "all_cpus"}
    mean, variance, labels = (
        inputs.write_scene(Path(f"{i}.tif"), values[i : i + 1], TILE, TILE, **packed)
        for i in range(3)
    )
    corners = np.array([inputs.PLACE["transform"] @ (at, at) for at in (0, TILE)])
    whole = shapely.box(*corners.ravel())
    seeds = np.random.default_rng(0).uniform(corners.min(0), corners.max(0), (10_000, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=whole))
    zones = inputs.write_polygons(Path("zones.gpkg"), shapely.intersection(cells, whole))
    one = inputs.write_polygons(Path("one.gpkg"), [whole])
    table(f"Scoring and summing {TILE:,}² pixels", "job", "time, memory")
    layers = {"means": mean, "variances": variance, "labels": labels}
    row(
        "evaluate, with a threshold and the report",
        run("evaluate", **layers, thresholds=100, report="r.html"),
    )
    for name, polygons in (("10,000 polygons that cover it", zones), ("one polygon", one)):
        options = {"zones": polygons, "range": 300, "per": "hectare", "output": "sums.gpkg"}
        row(f"zonal, {name}", run("zonal", mean=mean, variance=variance, **options))


def main() -> None:
    _trivial()
    _scoring()
