"""The `evaluate` job: score maps against labels, one window at a time."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from contextlib import ExitStack

from rasterio.windows import Window

from ...jobs.errors import Refusal
from ...jobs.evaluate import Evaluate
from ...jobs.job import Results
from ..data.description import titles
from ..data.labels.samples import Samples
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import open_dated_truth
from ..data.labels.truth import Truth
from ..data.scored_files import SceneFiles, product_names
from ..families.regression.evaluation import Evaluation
from ..families.regression.scored_bands import labels_of_map
from ..families.regression.scored_maps import SceneMaps, ScoredLayers
from ..io.outputs import Outputs
from ..io.rasters.grid import Grid
from ..io.rasters.pixel_sizes import true_pixel_size
from ..reports.cards import as_text
from ..reports.score_tables import score_tables
from ..support.feedback import Feedback, Stage
from .scoring import check_scored, scored_windows, training_label_warnings
from .settings import settings_of

_SCORING_DONE = 0.9
"""The position of the progress bar when all scenes have been scored."""


def _pixel_side(grid: Grid) -> float:
    """Return the side of a pixel in the CRS's unit. In Mercator, it is that on the ground."""
    area = abs(grid.transform.determinant)
    nominal, true = grid.pixel_size, true_pixel_size(grid)
    if nominal and true and grid.crs and grid.crs.is_projected:
        area *= math.prod(true) / math.prod(nominal)
    return math.sqrt(area)


def _new_evaluations(job: Evaluate, scenes: list[SceneFiles], maps: SceneMaps) -> list[Evaluation]:
    """Return an empty evaluation for each target, with the levels and thresholds of `maps`."""
    names = product_names(scenes)
    pixel_side = _pixel_side(scenes[0].main.grid)
    pixel_count = sum(scene.main.grid.width * scene.main.grid.height for scene in scenes)
    evaluations = []
    for target, (levels, thresholds) in enumerate(zip(maps.levels, maps.thresholds, strict=True)):
        scored_thresholds = job.thresholds or list(thresholds)
        evaluations.append(
            Evaluation(target, names, list(levels), scored_thresholds, pixel_side, pixel_count)
        )
    return evaluations


def _score_scene(
    scene_index: int,
    maps: SceneMaps,
    truth: Truth,
    evaluations: list[Evaluation],
    feedback: Feedback,
) -> None:
    """Add the labelled pixels of one scene to the evaluation of each target."""

    def score(window: Window, labels: Samples) -> list[Callable[[], None]]:
        layers = maps.read(window)
        return [
            evaluation.score(scene_index, window, maps, maps.planes(*layers, target), labels)
            for target, evaluation in enumerate(evaluations)
        ]

    for additions in scored_windows(
        truth, scene_index, maps.mean.grid, maps.bands, score, feedback
    ):
        for add in additions:
            add()


def run(job: Evaluate, feedback: Feedback) -> Results:
    layers = settings_of(job, ScoredLayers)
    scenes = layers.by_scene()
    means = [scene.main for scene in scenes]
    truth = open_dated_truth(settings_of(job, LabelSettings), means, feedback)
    # Each FIELD was chosen to be scored, but a label raster comes with all its bands.
    if job.labels:
        truth = labels_of_map(truth, means[0].path)

    warnings = training_label_warnings(truth, means[0].path, feedback)

    # Every scene is opened and checked before any is scored.
    input_files = list(truth.files)
    band_layouts = set()
    for scene in scenes:
        with ExitStack() as stack:
            maps = SceneMaps(scene, layers, truth, stack)
            input_files += maps.files
            band_layouts.add(str([list(bands) for bands in maps.levels + maps.thresholds]))
            units = maps.mean.units
        if len(band_layouts) > 1:
            raise Refusal(
                f"The layers of {scene.main.name} have different quantile levels or thresholds "
                "from the other scenes; give layers that were all made with the same ones."
            )
    evaluations = _new_evaluations(job, scenes, maps)

    with Outputs(input_files, feedback) as outputs:
        paths = {
            key: path for key, path in (("SCORES", job.scores), ("REPORT", job.report)) if path
        }
        staged = {key: outputs.stage(path) for key, path in paths.items()}
        for index, scene in enumerate(scenes):
            start = _SCORING_DONE * index / len(scenes)
            end = _SCORING_DONE * (index + 1) / len(scenes)
            with ExitStack() as stack:
                progress = Stage(feedback, start, end)
                maps = SceneMaps(scene, layers, truth, stack)
                _score_scene(index, maps, truth, evaluations, progress)
        is_scored = all(evaluation.sample.count for evaluation in evaluations)
        unmapped = sum(evaluation.unmapped for evaluation in evaluations)
        check_scored(truth, is_scored, unmapped, bool(job.baselines), feedback)

        crs = scenes[0].main.grid.crs
        length_unit = crs.units_factor[0] if crs else "pixel"
        scores = [
            evaluation.scores(target.name, length_unit)
            for evaluation, target in zip(evaluations, truth.targets, strict=True)
        ]
        names = titles(truth.targets)
        text = as_text(
            [
                table
                for name, target_scores in zip(names, scores, strict=True)
                for table in score_tables(name, target_scores)
            ]
        )
        feedback.info(text)
        if job.scores:
            # `scores` is indexed by target and then by map. The file is ordered by map first.
            by_map = [entry for map_scores in zip(*scores, strict=True) for entry in map_scores]
            staged["SCORES"].write_text(json.dumps(by_map, indent=1, allow_nan=False))
        if job.report:
            from ..reports.evaluation import write_report

            write_report(staged["REPORT"], names, units, evaluations, scores, means, warnings)
    return {"TEXT": text, **paths}
