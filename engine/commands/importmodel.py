"""The `importmodel` job: convert models that were made elsewhere into one TerraSigma model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from msgspec import structs

from ...jobs.errors import Refusal
from ...jobs.importmodel import ImportModel
from ...jobs.job import Results
from ...jobs.limits import MAX_CLASSES, MAX_MEMBERS
from ...models.format import card as cards
from ...models.format.card import Card
from ...models.format.files import metadata, read_onnx
from ...models.format.model import Model, as_ensemble, to_file
from ...models.graphs.footprint import measure
from ...models.importers.deepness import from_deepness, is_deepness
from ...models.importers.foreign import Meaning, adapt
from ...models.importers.loading import load, plain_meaning
from ..io.outputs import Outputs
from ..io.rasters.pixel_sizes import COARSE_METRES
from ..reports.cards import as_text, describe
from ..support.feedback import Feedback
from ..support.threads import cores

_CHECKPOINT_SUFFIXES = (".pt", ".pth")

_NO_SCALING = (1,), (0,), (1,), (0,)
"""The defaults of SCALES, OFFSETS, OUTPUT_SCALES and OUTPUT_OFFSETS."""


def _member_paths(source: str, output: str) -> list[str]:
    """Return the members' files: `source` itself, or the model files in it if it is a folder.

    The folder and its direct subfolders are searched for best_weights.pt files. If there are none,
    all checkpoints are taken, and if there are none of those, all ONNX files except `output`.
    """
    if not os.path.isdir(source):
        return [source]
    folder = Path(source)
    files = sorted([*folder.glob("*"), *folder.glob("*/*")])
    files = [file for file in files if file.resolve() != Path(output).resolve()]
    for candidates in (
        [file for file in files if file.name.lower() == "best_weights.pt"],
        [file for file in files if file.suffix.lower() in _CHECKPOINT_SUFFIXES],
        [file for file in files if file.suffix.lower() == ".onnx"],
    ):
        if len(candidates) > MAX_MEMBERS:
            raise Refusal(f"{source} holds {len(candidates)} members; the limit is {MAX_MEMBERS}.")
        if candidates:
            return list(map(str, candidates))
    raise Refusal(f"{source} holds no .pt or .onnx file; give the folder of the members.")


def _import_checkpoint(path: str, job: ImportModel) -> Model:
    if job.stacks is None:
        raise Refusal(
            f"{os.path.basename(path)} is a checkpoint of the biomass UNet, so say in STACKS "
            "whether your stacks are raw (Sentinel-2 from 0 to 10000, Sentinel-1 in dB) or already "
            "scaled."
        )
    from ...models.importers.biomass import from_checkpoint

    return from_checkpoint(path, job.stacks == "raw")


def _meaning(graph: onnx.ModelProto, name: str, bands: int | None, job: ImportModel) -> Meaning:
    """Return what a graph's inputs and outputs mean, from the job or else from their names."""
    stated = Meaning(job.mean_output) if job.mean_output else plain_meaning(graph, name)
    spread_outputs = job.spread_output or stated.spread
    if not spread_outputs:
        if job.spread:
            raise Refusal(
                f"SPREAD is {job.spread}, so say in SPREAD_OUTPUT which output of {name} holds it."
            )
        has_variance = "variance" in [output.name for output in graph.graph.output]
        spread_outputs = ["variance"] if has_variance and "variance" not in stated.mean else []
    return Meaning(
        mean=stated.mean,
        spread=[] if job.class_output else spread_outputs,
        classes=job.class_output,
        spread_kind=job.spread or "variance",
        channels_last=None if job.layout == "auto" else job.layout == "channels_last",
        bands=bands,
        scale=job.scales,
        offset=job.offsets,
        output_scale=job.output_scales,
        output_offset=job.output_offsets,
        smaller_output=job.smaller_output,
        tile_size=job.tile_size,
    )


def _import_member(path: str, job: ImportModel) -> Model:
    """Return the model in one ONNX file or checkpoint, in TerraSigma's form."""
    name = os.path.basename(path)
    bands = len(job.band_names) if job.band_names else None
    scaling = job.scales, job.offsets, job.output_scales, job.output_offsets
    job_gives_meaning = bool(job.mean_output or job.spread_output or job.class_output)
    job_gives_meaning |= scaling != _NO_SCALING
    is_checkpoint = path.lower().endswith(_CHECKPOINT_SUFFIXES)
    graph, files = (None, []) if is_checkpoint else read_onnx(path)
    # The meaning of a checkpoint or of a TerraSigma model is fixed. A Deepness model states its
    # meaning too, but the job may replace it.
    if (
        graph is None
        or cards.KEY in metadata(graph)
        or (is_deepness(metadata(graph)) and not job_gives_meaning)
    ):
        if job_gives_meaning:
            raise Refusal(
                f"The outputs and the scaling of {name} are known already; leave the outputs, "
                "scales and offsets at their defaults."
            )
        return (
            _import_checkpoint(path, job)
            if is_checkpoint
            else load(path, bands, bool(job.class_names))
        )
    meaning = _meaning(graph, name, bands, job)
    # Deepness's scaling of the input stays in force unless the job gives another.
    if is_deepness(metadata(graph)) and scaling[:2] == _NO_SCALING[:2]:
        return replace(from_deepness(graph, metadata(graph), name, bands, meaning), files=files)
    model = adapt(graph, name, meaning)
    return replace(model, card=structs.replace(model.card, origin=name), files=files)


def _one_for_each(
    names: Sequence[str] | None, count: int, parameter: str, what: str
) -> list[str | None]:
    """Return a parameter's `count` names, or `count` times None if it is empty.

    Any other number of names is refused. `what` says in that message what was counted.
    """
    if names and len(names) != count:
        raise Refusal(f"{parameter} has {len(names)} entries, but the model has {count} {what}.")
    return list(names) if names else [None] * count


def _completed_card(card: Card, job: ImportModel) -> Card:
    """Return the card with the names, units and sizes that the job gives."""
    target_count = len(card.targets)
    if job.class_names and not card.classes:
        raise Refusal(
            "CLASS_NAMES needs CLASS_OUTPUT; say whether that holds logits or probabilities."
        )
    if len(card.classes) > MAX_CLASSES:
        raise Refusal(f"The model has {len(card.classes)} classes; the limit is {MAX_CLASSES}.")
    class_names = _one_for_each(job.class_names, len(card.classes), "CLASS_NAMES", "classes")
    # UNITS is for the targets that have a variance, or for all targets if none has one.
    mean_count = card.variances or target_count
    given_units = job.units
    if given_units and len(given_units) == 1:
        given_units = given_units * mean_count
    target_units = _one_for_each(given_units, mean_count, "UNITS", "means")
    target_units += [None] * (target_count - mean_count)
    target_names = _one_for_each(
        job.class_names or job.target_names, target_count, "TARGET_NAMES", "bands of results"
    )
    band_names = _one_for_each(job.band_names, len(card.bands), "BAND_NAMES", "bands")
    is_true = job.resolution < COARSE_METRES if job.resolution else card.pixel_size_is_true
    return structs.replace(
        card,
        bands=[
            structs.replace(band, name=name or band.name)
            for band, name in zip(card.bands, band_names, strict=True)
        ],
        targets=[
            structs.replace(target, name=name or target.name, units=units or target.units)
            for target, name, units in zip(card.targets, target_names, target_units, strict=True)
        ],
        classes=[
            structs.replace(own, name=name or own.name)
            for own, name in zip(card.classes, class_names, strict=True)
        ],
        pixel_size=(job.resolution, job.resolution) if job.resolution else card.pixel_size,
        pixel_size_is_true=is_true,
        tile_size=job.tile_size or card.tile_size,
        overlap=card.overlap if job.overlap is None else job.overlap,
    )


def _comparable_card(model: Model) -> Card:
    """Return a model's card without the fields in which the members of an ensemble may differ."""
    return structs.replace(model.card, origin=None, members=1)


def run(job: ImportModel, feedback: Feedback) -> Results:
    paths = _member_paths(job.input, job.model)
    members: list[Model] = []
    for path in paths:
        members.append(_import_member(path, job))
        if _comparable_card(members[0]) != _comparable_card(members[-1]):
            raise Refusal(
                f"{path} differs from {paths[0]} in its bands, outputs or card; import each on its "
                "own, and then give them all to Predict."
            )
        feedback.progress(len(members) / (len(paths) + 1))
    model = as_ensemble(members)
    model = replace(model, card=_completed_card(model.card, job))
    # Measuring the graph refuses a model now if `predict` would refuse it later.
    measure(model.graph, model.name, cores())
    with Outputs(model.files, feedback) as outputs:
        outputs.stage(job.model).write_bytes(to_file(model).SerializeToString())
    feedback.info(as_text(describe(model.card)))
    return {"MODEL": job.model}
