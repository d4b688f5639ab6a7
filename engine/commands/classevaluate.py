"""The `classevaluate` job: score class maps against labels, one window at a time."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from rasterio.windows import Window

from ...jobs.classevaluate import ClassEvaluate
from ...jobs.job import Results
from ...jobs.roles import PROBABILITIES
from ..data.labels.classes import matched_to_map, open_class_truth, read_legend, recoded
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import of_own_date
from ..data.labels.truth import Truth
from ..data.scored_files import SceneFiles, gather, product_names
from ..families.classification.scored_maps import ClassMaps, ClassTally
from ..io.legends import Legend
from ..io.outputs import Outputs
from ..io.rasters.legends import legend_of
from ..io.rasters.reading import Raster
from ..reports import classes as reports
from ..reports.cards import as_text
from ..statistics.scores.classes import ClassScorer
from ..statistics.scores.scorer import for_json
from ..support.feedback import Feedback, Stage
from .scoring import check_scored, scored_windows, training_label_warnings
from .settings import settings_of

_SCORING_DONE = 0.95


def _open_labels(
    job: ClassEvaluate, scenes: Sequence[SceneFiles], feedback: Feedback
) -> tuple[Truth, Legend, dict[int, int]]:
    """Return the labels, the legend of all classes, and the map's code for labels that have another."""
    maps, settings = [scene.main for scene in scenes], settings_of(job, LabelSettings)
    with Raster(maps[0].path) as first:
        legend = legend_of(first.dataset)
    # The table names the map's classes if it has none, and otherwise those of the labels.
    own = read_legend(job.legend)
    if not legend.names:
        legend.extend(own)
    truth = open_class_truth(settings, maps, own, feedback)
    new_codes = matched_to_map(own, legend, truth.name, maps[0].name)
    return of_own_date(truth, settings, maps, feedback), legend, new_codes


def _entry(name: str, scorer: ClassScorer, legend: Legend) -> dict[str, Any]:
    """Return a map's scores as they are written to JSON."""
    classes = [
        {"class": own.code, "name": own.name, **scores}
        for own, scores in zip(legend.classes(scorer.codes), scorer.by_class(), strict=True)
    ]
    return {
        "map": name,
        **scorer.summary(),
        "classes": classes,
        "confusion": scorer.confusion.tolist(),
    }


def run(job: ClassEvaluate, feedback: Feedback) -> Results:
    scenes = gather(
        job.classes, {PROBABILITIES.name: ("PROBABILITIES", job.probabilities)}, job.baselines
    )
    truth, legend, new_codes = _open_labels(job, scenes, feedback)
    warnings = training_label_warnings(truth, scenes[0].main.path, feedback)
    input_files = [*truth.files, job.legend or ""]
    for scene in scenes:  # Every scene is opened and checked before any is scored.
        with ExitStack() as stack:
            input_files += ClassMaps(scene, legend, stack).files
    names = product_names(scenes)
    pixels = sum(scene.main.grid.width * scene.main.grid.height for scene in scenes)
    tally = ClassTally.empty(len(names), pixels)

    with Outputs(input_files, feedback) as outputs:
        paths = {
            key: path for key, path in (("SCORES", job.scores), ("REPORT", job.report)) if path
        }
        staged = {key: outputs.stage(path) for key, path in paths.items()}
        for index, scene in enumerate(scenes):
            progress = Stage(
                feedback, *(_SCORING_DONE * n / len(scenes) for n in (index, index + 1))
            )
            with ExitStack() as stack:
                maps = ClassMaps(scene, legend, stack)

                def score(
                    window: Window, labels: Any, index: int = index, maps: ClassMaps = maps
                ) -> ClassTally:
                    labels = replace(labels, values=recoded(labels.values, new_codes))
                    return maps.score(index, window, labels, truth.name, pixels)

                for own in scored_windows(truth, index, maps.map.grid, maps.bands, score, progress):
                    tally.absorb(own)
        is_scored = bool(tally.scorers[0].confusion.any())
        check_scored(truth, is_scored, tally.unmapped, bool(job.baselines), feedback)

        entries = [_entry(*pair, legend) for pair in zip(names, tally.scorers, strict=True)]
        for index, entry in enumerate(entries[1:], 1):
            differences = tally.bootstrap.differences(index)
            entry["differences"] = {key: for_json(own) for key, own in differences.items()}
        verdicts, tables = reports.evaluation(entries, tally.scorers[0])
        text = as_text(tables)
        feedback.info("\n\n".join([*verdicts, text]))
        if job.scores:
            staged["SCORES"].write_text(json.dumps(entries, indent=1, allow_nan=False))
        if job.report:
            from ..reports.class_charts import class_pictures
            from ..reports.page import Section, write_page

            class_names = [own["name"] for own in entries[0]["classes"]]
            section = Section("", tables, class_pictures(class_names, {names[0]: tally.scorers[0]}))
            write_page(staged["REPORT"], f"Scores of {names[0]}", [*warnings, *verdicts], [section])
    return {"TEXT": text, **paths}
