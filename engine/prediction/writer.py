"""Predict one scene into files."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.predict import PredictionOptions
from ...models import card as cards
from ..correlation.function import pooled
from ..feedback import Feedback
from ..layers import Tags
from ..pipeline import Pipeline
from ..runtimes.choice import choose, open_runtime, release
from .area import select
from .blocks import BlockPredictor
from .plan import Plan, plan
from .products import Products
from .ranges import check_units, share_outside
from .scene import Scene

_SMALLEST_RETRY = 64


def predict_scene(
    scene: Scene,
    products: Products,
    job: PredictionOptions,
    paths: dict[str, Path],
    feedback: Feedback,
) -> None:
    """Write each of the products to its path. Tiles are halved for as long as memory runs out."""
    raster, footprint = scene.raster, products.network.footprint
    if scene.source is not raster and (size := scene.grid.pixel_size):
        feedback.info(f"{raster.name} is resampled to the model's pixels of {size[0]:.4g} m.")
    if scene.samples and not job.allow_out_of_range:
        check_units(scene, scene.sample_pixels())
    shrink, tiles = 1, plan(scene, footprint, job)
    while True:
        try:
            return _write(scene, tiles, products, job, paths, feedback)
        except MemoryError:
            release()
        failed = tiles.tile
        while tiles.tile == failed and shrink < 1 << 12:
            shrink *= 2
            tiles = plan(scene, footprint, job, shrink)
        if tiles.tile == failed or max(tiles.tile) < _SMALLEST_RETRY:
            raise Refusal(
                f"There is not enough memory to run {scene.ensemble.name} on tiles of {failed[1]} × "
                f"{failed[0]}; close other programs, or predict with fewer models at a time."
            )
        feedback.warning(
            f"Memory ran out on tiles of {failed[1]} × {failed[0]}; trying smaller ones."
        )


def _write(
    scene: Scene,
    tiles: Plan,
    products: Products,
    job: PredictionOptions,
    paths: dict[str, Path],
    feedback: Feedback,
) -> None:
    raster, members = scene.raster, scene.ensemble.members
    window, area = select(tiles.grid, job.extent, job.mask, raster.name)
    choice = choose(products.network, scene, tiles, job.device, job.precision, feedback)
    runtime = open_runtime(products.network, choice, tiles, scene.source.count)
    feedback.info(
        f"Predicting {raster.name} with {members} member{'s' * (members > 1)} on "
        f"{choice}; tiles of {tiles.tile[1]} × {tiles.tile[0]}, overlap {tiles.overlap}."
    )
    predictor = BlockPredictor(scene, tiles, runtime, products, area)
    errors = pooled([model.card.errors for model in scene.ensemble.models])
    tags = Tags(
        None,
        raster.name,
        raster.fingerprint(),
        str(members),
        cards.encode(errors) if errors else None,
    )
    grid, done = tiles.grid.cropped(window), 0
    with ExitStack() as stack:
        writers = {}
        for key, layer in products.described.items():
            own = replace(tags, members="1") if key != layer.role else tags
            writers[key] = stack.enter_context(layer.open(paths[key], grid, own, job.cog))
        for panel in predictor.panels(window):
            with Pipeline() as pipeline:
                for piece, layers in predictor.predict(panel, pipeline):
                    left, top = piece.col_off - window.col_off, piece.row_off - window.row_off
                    for key, writer in writers.items():
                        writer.write(Window(left, top, piece.width, piece.height), layers[key])
                    done += piece.width * piece.height
                    feedback.progress(done / (window.width * window.height))
        _report(scene, predictor, job, feedback)


def _report(
    scene: Scene, predictor: BlockPredictor, job: PredictionOptions, feedback: Feedback
) -> None:
    if not predictor.tiles:
        feedback.warning(
            f"No pixel of {scene.raster.name} that was asked for has all the bands that the model "
            "needs, so the outputs are all nodata."
        )
        return
    feedback.info(f"{predictor.tiles} tile{'s' * (predictor.tiles > 1)} went through the network.")
    seen = np.concatenate(predictor.seen, axis=1)
    if not seen.size:
        return
    if not scene.samples and not job.allow_out_of_range:
        check_units(scene, seen)
    if (share := share_outside(scene, seen)) is not None:
        say = feedback.warning if share > 0.2 else feedback.info
        say(f"{share:.1%} of the pixels have a band outside the training range.")
