"""The `predictlayers` job: predict many scenes, and report failures after the others are done."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.predictlayers import FOR_CLASSES, FOR_NUMBERS, LISTED_LAYERS, PredictLayers
from ...jobs.roles import (
    APPLICABILITY,
    CLASSIFICATION,
    MEAN,
    REGRESSION,
)
from ..families.regression.mapping import variance_count
from ..io.rasters.reading import Content, Raster
from ..prediction.ensemble import open_ensemble
from ..prediction.task import Order, Task
from ..prediction.writer import predict_into
from ..support.feedback import Feedback, Stage
from ..support.names import distinct, layer_name, safe_stem
from .classpredict import class_order
from .predict import order_of

_MOST_FAILURES_LISTED = 10


def _all_files(paths: Sequence[str]) -> list[str]:
    """Return the files of all the scenes, so that no scene's output can replace another scene."""
    files = list(paths)
    for path in paths:
        with suppress(Refusal), Raster(path) as raster:
            files += raster.files
    return files


def _order(job: PredictLayers, bands: int) -> Order:
    """Return the order for a scene with this many bands. The models decide what kind it is."""
    ensemble = open_ensemble(job.models, bands)
    has_classes = bool(ensemble.models[0].card.classes)
    possible = [
        role.name for role in (*(CLASSIFICATION if has_classes else REGRESSION), APPLICABILITY)
    ]
    if impossible := [name for name in job.layers if name not in possible]:
        raise Refusal(
            f"{ensemble.name} maps {'classes' if has_classes else 'numbers'}, so it gives no "
            f"{impossible[0]} layer; leave that out of LAYERS."
        )
    if has_classes:
        return class_order(job, [*FOR_CLASSES, *job.layers])
    always = FOR_NUMBERS if variance_count(ensemble.models) else [MEAN.name]
    return order_of(job, [*always, *job.layers])


def run(job: PredictLayers, feedback: Feedback) -> Results:
    results: Results = {"FOLDER": job.folder, **{name: [] for name in LISTED_LAYERS.values()}}
    input_files = _all_files(job.inputs)
    count = len(job.inputs)
    failures = []
    stems = distinct([safe_stem(path) for path in job.inputs])
    for number, (path, stem) in enumerate(zip(job.inputs, stems, strict=True)):
        try:
            with Raster(path, Content.PREDICTORS) as raster:
                task = Task(raster, _order(job, len(job.bands or raster.bands)))
                roles = task.outputs.layers
                paths = {role: str(Path(job.folder, f"{stem}_{role}.tif")) for role in roles}
                progress = Stage(feedback, number / count, (number + 1) / count)
                predict_into(task, paths, progress, input_files)
        except Refusal as refusal:
            name = layer_name(path)
            failures.append(str(refusal) if name in str(refusal) else f"{name}: {refusal}")
            feedback.warning(failures[-1])
            continue
        for role in paths.keys() & LISTED_LAYERS.keys():
            results[LISTED_LAYERS[role]].append(paths[role])
    if failures:
        sentences = [
            f"{len(failures)} of {count} layers failed.",
            *failures[:_MOST_FAILURES_LISTED],
        ]
        if len(failures) < count:
            sentences.append(f"The others are in {job.folder}.")
        raise Refusal(" ".join(sentences))
    return results
