"""The `importmodel` job."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from ...jobs.errors import Refusal
from ...jobs.importmodel import ImportModel
from ...jobs.job import Results
from ...jobs.limits import MAX_MEMBERS
from ...models.format import card as cards
from ...models.format.card import Card
from ...models.format.files import metadata, read_onnx
from ...models.format.model import Model, as_ensemble, to_file
from ...models.graphs.footprint import measure
from ...models.importers.deepness import is_deepness
from ...models.importers.foreign import Meaning, adapt
from ...models.importers.loading import load, plain_meaning
from ..io.outputs import Outputs
from ..reports.cards import as_text, describe
from ..support.feedback import Feedback
from ..support.threads import cores

_CHECKPOINTS = (".pt", ".pth")


def _members(source: str, output: str) -> list[str]:
    if not os.path.isdir(source):
        return [source]
    folder = Path(source)
    files = sorted([*folder.glob("*"), *folder.glob("*/*")])
    files = [file for file in files if file.resolve() != Path(output).resolve()]
    for found in (
        [file for file in files if file.name.lower() == "best_weights.pt"],
        [file for file in files if file.suffix.lower() in _CHECKPOINTS],
        [file for file in files if file.suffix.lower() == ".onnx"],
    ):
        if len(found) > MAX_MEMBERS:
            raise Refusal(f"{source} holds {len(found)} members; the limit is {MAX_MEMBERS}.")
        if found:
            return list(map(str, found))
    raise Refusal(f"{source} holds no .pt or .onnx file; give the folder of the members.")


def _checkpoint(path: str, job: ImportModel) -> Model:
    if job.stacks is None:
        raise Refusal(
            f"{os.path.basename(path)} is a checkpoint of the biomass UNet, so say in STACKS whether "
            "your stacks are raw (Sentinel-2 from 0 to 10000, Sentinel-1 in dB) or already scaled."
        )
    from ...models.importers.biomass import from_checkpoint

    return from_checkpoint(path, job.stacks == "raw")


def _member(path: str, job: ImportModel) -> Model:
    name, bands = os.path.basename(path), len(job.band_names) if job.band_names else None
    scaling = job.scales, job.offsets, job.output_scales, job.output_offsets
    declares = bool(job.mean_output or job.spread_output) or scaling != ((1,), (0,), (1,), (0,))
    is_checkpoint = path.lower().endswith(_CHECKPOINTS)
    graph, files = (None, []) if is_checkpoint else read_onnx(path)
    if (
        graph is None
        or cards.KEY in metadata(graph)
        or (is_deepness(metadata(graph)) and not declares)
    ):
        if declares:
            raise Refusal(
                f"The outputs and the scaling of {name} are known already; leave the outputs, "
                "scales and offsets as they are."
            )
        return _checkpoint(path, job) if is_checkpoint else load(path, bands)
    known = Meaning(job.mean_output) if job.mean_output else plain_meaning(graph, name)
    if job.spread and not (job.spread_output or known.spread):
        raise Refusal(
            f"SPREAD is {job.spread}, so say in SPREAD_OUTPUT which output of {name} that is."
        )
    named_variance = "variance" in [value.name for value in graph.graph.output]
    usual = (
        ["variance"] if named_variance and not job.spread and "variance" not in known.mean else []
    )
    meaning = Meaning(
        known.mean,
        job.spread_output or known.spread or usual,
        job.spread or "variance",
        None if job.layout == "auto" else job.layout == "channels_last",
        bands,
        *scaling,
        smaller_output=job.smaller_output,
    )
    model = adapt(graph, name, meaning)
    return replace(model, card=structs.replace(model.card, origin=name), files=files)


def _counted(
    names: Sequence[str] | None, count: int, parameter: str, what: str
) -> list[str | None]:
    if names and len(names) != count:
        raise Refusal(f"{parameter} has {len(names)} entries, but the model has {count} {what}.")
    return list(names) if names else [None] * count


def _completed(card: Card, job: ImportModel) -> Card:
    means, targets = card.variances or len(card.targets), len(card.targets)
    units = job.units * means if job.units and len(job.units) == 1 else job.units
    own_units = _counted(units, means, "UNITS", "means") + [None] * (targets - means)
    names = _counted(job.target_names, targets, "TARGET_NAMES", "bands of results")
    band_names = _counted(job.band_names, len(card.bands), "BAND_NAMES", "bands")
    return structs.replace(
        card,
        bands=[
            structs.replace(b, name=n or b.name)
            for b, n in zip(card.bands, band_names, strict=True)
        ],
        targets=[
            structs.replace(t, name=n or t.name, units=u or t.units)
            for t, n, u in zip(card.targets, names, own_units, strict=True)
        ],
        pixel_size=(job.resolution, job.resolution) if job.resolution else card.pixel_size,
        tile_size=job.tile_size or card.tile_size,
        overlap=card.overlap if job.overlap is None else job.overlap,
    )


def run(job: ImportModel, feedback: Feedback) -> Results:
    paths, members = _members(job.input, job.model), list[Model]()
    for path in paths:
        members.append(_member(path, job))
        first, last = (
            structs.replace(m.card, origin=None, members=1) for m in (members[0], members[-1])
        )
        if first != last:
            raise Refusal(
                f"{path} differs from {paths[0]} in its bands, outputs or card; import each on its "
                "own, and give them all to predict."
            )
        feedback.progress(len(members) / (len(paths) + 1))
    model = as_ensemble(members)
    model = replace(model, card=_completed(model.card, job))
    measure(model.graph, model.name, cores())  # refuses now what predict would refuse later
    with Outputs(model.files, feedback) as outputs:
        outputs.stage(job.model).write_bytes(to_file(model).SerializeToString())
    feedback.info(as_text(describe(model.card)))
    return {"MODEL": job.model}
