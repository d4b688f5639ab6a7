"""The `evaluate` job."""

from __future__ import annotations

import json
import math
from contextlib import ExitStack
from typing import Any

from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.evaluate import Evaluate
from ...jobs.job import Results
from ..data.description import titles
from ..data.labels.settings import LabelSettings
from ..data.labels.truth import Truth, open_truth
from ..families.regression.evaluation import Evaluation
from ..families.regression.scored_maps import (
    SceneFiles,
    SceneMaps,
    ScoredLayers,
    gather,
    product_name,
)
from ..io.outputs import Outputs
from ..io.rasters.grid import split
from ..io.rasters.writing import CHUNK
from ..reports.cards import as_text
from ..reports.score_tables import score_tables
from ..support.feedback import Feedback, Stage
from ..support.threads import Pipeline
from .settings import settings_of

_WINDOW_VALUES = 8 << 20


def _start(job: Evaluate, scenes: list[SceneFiles], maps: SceneMaps) -> list[Evaluation]:
    products = zip(*([scene.mean, *scene.baselines] for scene in scenes), strict=True)
    names = [product_name(rasters) for rasters in products]
    pixel = math.sqrt(abs(scenes[0].mean.grid.transform.determinant))
    pixels = sum(scene.mean.grid.width * scene.mean.grid.height for scene in scenes)
    return [
        Evaluation(target, names, list(levels), job.thresholds or list(thresholds), pixel, pixels)
        for target, (levels, thresholds) in enumerate(
            zip(maps.levels, maps.thresholds, strict=True)
        )
    ]


def _score_scene(
    number: int, maps: SceneMaps, truth: Truth, evaluations: list[Evaluation], feedback: Feedback
) -> None:
    grid = maps.mean.grid
    for own, target in zip(maps.mean.units, truth.targets, strict=True):
        if own and target.units and own != target.units:
            raise Refusal(
                f"{maps.mean.name} is in {own} and the labels in {target.units}; convert one."
            )
    width = CHUNK * max(1, min(16, _WINDOW_VALUES // (maps.bands * CHUNK * CHUNK)))
    with truth.on(number, grid) as labels, Pipeline() as pipeline:

        def read(window: Window) -> tuple[Window, Any, Any]:
            samples = labels(window)
            return window, samples, samples and maps.read(window)

        for window, samples, layers in pipeline.map(read, split(grid.window, width, CHUNK)):
            for index, evaluation in enumerate(evaluations if samples else ()):
                evaluation.add(
                    number, window, maps, maps.planes(layers[0], layers[1], index), samples
                )
            feedback.progress(window.row_off / grid.height)


def run(job: Evaluate, feedback: Feedback) -> Results:
    layers = settings_of(job, ScoredLayers)
    scenes = gather(layers)
    truth = open_truth(settings_of(job, LabelSettings), [scene.mean for scene in scenes], feedback)
    reads, kinds = list(truth.files), set()
    for scene in scenes:
        with ExitStack() as stack:
            maps = SceneMaps(scene, layers, len(truth.targets), stack)
            reads += maps.files
            kinds.add(str([list(own) for own in maps.levels + maps.thresholds]))
            units = maps.mean.units
        if len(kinds) > 1:
            raise Refusal(
                f"The layers of {scene.mean.name} have other levels or thresholds than the rest."
            )
    evaluations, results = _start(job, scenes, maps), {}
    with Outputs(reads, feedback) as outputs:
        paths = {
            key: path for key, path in (("SCORES", job.scores), ("REPORT", job.report)) if path
        }
        staged = {key: outputs.stage(path) for key, path in paths.items()}
        for number, scene in enumerate(scenes):
            with ExitStack() as stack:
                part = Stage(feedback, 0.9 * number / len(scenes), 0.9 * (number + 1) / len(scenes))
                _score_scene(
                    number,
                    SceneMaps(scene, layers, len(evaluations), stack),
                    truth,
                    evaluations,
                    part,
                )
        truth.summarise(feedback)
        if not all(evaluation.sample.count for evaluation in evaluations):
            which = "all the maps have" if job.baselines else "the map has"
            raise Refusal(
                f"{truth.name} labels no pixel where {which} "
                "a value; check that they overlap, and their CRS."
            )
        if unmapped := sum(evaluation.unmapped for evaluation in evaluations):
            feedback.info(f"{unmapped:,} labels are left out, because a map has no value there.")
        crs = scenes[0].mean.grid.crs
        unit = crs.units_factor[0] if crs else "pixel"
        scores = [
            e.scores(target.name, unit)
            for e, target in zip(evaluations, truth.targets, strict=True)
        ]
        names = titles(truth.targets)
        results["TEXT"] = as_text(
            [t for pair in zip(names, scores, strict=True) for t in score_tables(*pair)]
        )
        feedback.info(results["TEXT"])
        if job.scores:
            by_map = [own for row in zip(*scores, strict=True) for own in row]
            staged["SCORES"].write_text(json.dumps(by_map, indent=1, allow_nan=False))
        if job.report:
            from ..reports.evaluation import write_report

            write_report(
                staged["REPORT"], names, units, evaluations, scores, [s.mean for s in scenes]
            )
    return results | paths
