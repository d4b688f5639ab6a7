"""Predict one scene into files."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...models import card as cards
from ..correlation.function import pooled
from ..feedback import Feedback
from ..layers import Tags
from ..runtimes.choice import release
from .blocks import Tally
from .plan import Plan, plan
from .ranges import check_units, share_outside
from .task import Piece, Task

_SMALLEST_RETRY = 64


def predict_scene(task: Task, paths: dict[str, Path], feedback: Feedback) -> None:
    """Write each of the products to its path. Tiles are halved for as long as memory runs out."""
    scene, job, footprint = task.scene, task.job, task.products.network.footprint
    if scene.source is not scene.raster and (size := scene.grid.pixel_size):
        feedback.info(f"{scene.raster.name} is resampled to the model's pixels of {size[0]:.4g} m.")
    if scene.samples and not job.allow_out_of_range:
        check_units(scene, scene.sample_pixels())
    shrink, tiles = 1, plan(scene, footprint, job)
    while True:
        try:
            return _write(task, tiles, paths, feedback)
        except MemoryError:
            release()
        height, width = failed = tiles.tile
        while tiles.tile == failed and shrink < 1 << 12:
            shrink *= 2
            tiles = plan(scene, footprint, job, shrink)
        if tiles.tile == failed or max(tiles.tile) < _SMALLEST_RETRY:
            raise Refusal(
                f"There is not enough memory to run {scene.ensemble.name} on tiles of {width} × "
                f"{height}; close other programs, or predict with fewer models at a time."
            )
        feedback.warning(f"Memory ran out on tiles of {width} × {height}; trying smaller ones.")


def _write(task: Task, tiles: Plan, paths: dict[str, Path], feedback: Feedback) -> None:
    raster, ensemble = task.scene.raster, task.scene.ensemble
    window, tally = task.area(tiles)[0], Tally()
    errors = pooled([model.card.errors for model in ensemble.models])
    tags = Tags(
        None,
        raster.name,
        raster.fingerprint(),
        str(ensemble.members),
        cards.encode(errors) if errors else None,
    )
    with ExitStack() as stack:
        pieces: Generator[Piece]
        if task.job.scheduler:
            from .cluster import on_cluster

            # Staged files lie one folder below their destination.
            pieces = stack.enter_context(
                on_cluster(task, tiles, paths["mean"].parents[1], tally, feedback)
            )
        else:
            pieces = task.pieces(tiles, task.choose(tiles, feedback), window, tally)
        writers, done = {}, 0
        for key, layer in task.products.described.items():
            own = tags if key == layer.role else replace(tags, members="1")
            writers[key] = stack.enter_context(
                layer.open(paths[key], tiles.grid.cropped(window), own, task.job.cog)
            )
        for piece, layers in stack.enter_context(closing(pieces)):
            left, top = piece.col_off - window.col_off, piece.row_off - window.row_off
            for key, writer in writers.items():
                writer.write(Window(left, top, piece.width, piece.height), layers[key])
            done += piece.width * piece.height
            feedback.progress(done / (window.width * window.height))
        _report(task, tally, feedback)


def _report(task: Task, tally: Tally, feedback: Feedback) -> None:
    scene = task.scene
    if not tally.tiles:
        feedback.warning(
            f"No pixel of {scene.raster.name} that was asked for has all the bands that the model "
            "needs, so the outputs are all nodata."
        )
        return
    feedback.info(f"{tally.tiles} tile{'s' * (tally.tiles > 1)} went through the network.")
    seen = np.concatenate(tally.seen, axis=1)
    if not seen.size:
        return
    if not scene.samples and not task.job.allow_out_of_range:
        check_units(scene, seen)
    if (share := share_outside(scene, seen)) is not None:
        say = feedback.warning if share > 0.2 else feedback.info
        say(f"{share:.1%} of the pixels have a band outside the training range.")
