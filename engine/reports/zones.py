"""The report on the totals of zones: its verdict, its tables, a map, and a paragraph of methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import shapely

from ...models.format.card import Training
from ..io.vectors import polygons_of
from ..statistics.zones.aggregation import Row
from ..statistics.zones.errors import ErrorModel
from ..statistics.zones.summed_map import SummedMap
from ..support.arrays import Geometries
from ..support.names import counted, listed
from ..support.version import version
from .correlation import correlation_in_words
from .page import Picture, ReportTable, Section, number, with_margin

MOST_ROWS, _MOST_DRAWN = 200, 5000

REFERENCES = [
    "Lakshminarayanan, Pritzel and Blundell (2017). Simple and scalable predictive uncertainty "
    "estimation using deep ensembles. Advances in Neural Information Processing Systems 30.",
    "Linnenbrink, Milà, Ludwig and Meyer (2024). kNNDM CV: k-fold nearest-neighbour distance matching "
    "cross-validation for map accuracy estimation. Geoscientific Model Development 17, 5897–5912.",
    "Wadoux and Heuvelink (2023). Uncertainty of spatial averages and totals of natural resource "
    "maps. Methods in Ecology and Evolution 14, 1320–1332.",
]


def headline(row: Row, summed: SummedMap, z: float) -> str:
    """Return a zone's total, or else its mean, with the margin of its interval and its units."""
    if not math.isnan(row.total):
        return f"{with_margin(row.total, z * row.total_sd)} {summed.total_units}".strip()
    if math.isnan(row.mean):
        return "no value"
    return f"a mean of {with_margin(row.mean, z * row.mean_sd)} {summed.units or ''}".strip()


def table(
    title: str, names: Sequence[str], rows: Sequence[Row], summed: SummedMap, z: float, level: float
) -> ReportTable:
    def heading(text: str, units: str | None) -> str:
        return f"{text} ({units})" if units else text

    header = [
        "",
        heading("Mean", summed.units),
        heading("Total", summed.total_units),
        "Area (ha)",
        "Note",
    ]
    has_area = summed.ground.unit == "metre"
    cells = [
        [
            name,
            with_margin(row.mean, z * row.mean_sd),
            with_margin(row.total, z * row.total_sd),
            number(row.area_ha if has_area else None),
            row.note or "",
        ]
        for name, row in zip(names[:MOST_ROWS], rows, strict=False)
    ]
    notes = [f"Each ± is the margin of the {100 * level:g} % interval."]
    if len(rows) > MOST_ROWS:
        notes.append(f"Only the first {MOST_ROWS} of {len(rows):,} are shown.")
    return ReportTable(title, header, cells, notes)


def _map(
    shapes: Geometries, values: Sequence[float], title: str, caption: str, key: str, is_change: bool
) -> Picture:
    from matplotlib.collections import PathCollection
    from matplotlib.colors import CenteredNorm
    from matplotlib.path import Path

    from . import charts

    def outline(shape: Geometries) -> Path:
        rings = shapely.get_rings(shapely.orient_polygons(polygons_of(shape)))
        return Path.make_compound_path(
            *(Path(shapely.get_coordinates(own), closed=True) for own in rings)
        )

    def draw(axes: Any) -> None:
        style: Any = {"cmap": "BrBG", "norm": CenteredNorm()} if is_change else {"cmap": "viridis"}
        paths = PathCollection(
            [*map(outline, shapes)], edgecolors="#52606d", linewidths=0.3, **style
        )
        paths.set_array(np.ma.masked_invalid(values))
        axes.add_collection(paths)
        left, top, right, bottom = shapely.total_bounds(shapes)
        axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
        axes.set_axis_off()
        axes.figure.colorbar(paths, ax=axes, shrink=0.8, label=key)

    return charts.chart(title, caption, draw)


def maps(shapes: Geometries, rows: Sequence[Row], summed: SummedMap, z: float) -> list[Picture]:
    """Return maps of the zones' means and of their margins. `shapes` are in the raster's pixels."""
    drawn = [index for index, row in enumerate(rows) if not math.isnan(row.mean)]
    if not 0 < len(drawn) <= _MOST_DRAWN:
        return []
    units, own = summed.units or "", [rows[index] for index in drawn]
    means, margins = [row.mean for row in own], [z * row.mean_sd for row in own]
    return [
        _map(
            shapes[drawn],
            means,
            "Means",
            "Each zone is coloured by its mean.",
            units,
            bool(summed.tags.before),
        ),
        _map(shapes[drawn], margins, "Margins", "This is the ± of each zone's mean.", units, False),
    ]


def _on_training(text: str | None, members: str | None) -> list[str]:
    """Return the sentences on how the map was made, from the tag that holds its model's training."""
    try:
        training = msgspec.json.decode(text or "", type=Training)
    except msgspec.MsgspecError:
        return []
    made, scores = training.provenance, training.scores[0] if training.scores else {}
    sentences = [
        f"It was predicted by an ensemble of {members} convolutional networks "
        f"(Lakshminarayanan et al. 2017), trained on {training.labels:,} labelled pixels."
    ]
    if made:
        sentences.append(
            f"The labels came from {listed(made.labels)}, and the predictors from "
            f"{counted(made.scene_count, 'scene')} ({listed(made.scenes)}). The model was trained on "
            f"{made.date} with TerraSigma {made.version}. It was validated and calibrated by spatial "
            f"cross-validation, with {made.blocks} blocks in {made.folds} folds "
            "(after Linnenbrink et al. 2024)."
        )
    if scores.get("coverage_90") is not None and len(training.scores) == 1:
        sentences.append(
            f"On held-out labels, a member's RMSE was {number(scores['rmse'])} and its R² "
            f"{number(scores['r2'])}, and its 90 % interval held "
            f"{number(scores['coverage_90'], True)} of them."
        )
    elif scores.get("accuracy") is not None:
        sentences.append(
            f"On held-out labels, a member's overall accuracy was {number(scores['accuracy'], True)}."
        )
    return sentences


def methods(
    summed: SummedMap, errors: ErrorModel, zones: str, mask: str | None, level: float
) -> Section:
    """Return a paragraph of methods that can be pasted into a report, with its references."""
    tags, name = summed.tags, summed.mean.names[0] or summed.mean.name
    source = f" from {tags.scene}" if tags.scene else ""
    if tags.before:
        source = f" as the difference of the predictions for {tags.scene} and {tags.before}"
    on_training = _on_training(tags.training, tags.members)
    sentences = [
        f"The map of “{name}” ({summed.mean.name}) was made{source or ' elsewhere'}.",
        *on_training,
        f"It was summed over the polygons of {zones}{f', within the mask {mask},' if mask else ''} with "
        f"TerraSigma {version()}. Each pixel counted by its area inside the polygon.",
        "The variance of each sum allows for the spatial correlation of the errors (Wadoux and "
        f"Heuvelink 2023), which was taken from {errors.source}.",
        correlation_in_words(errors.correlation, errors.unit),
    ]
    if errors.factor > 1:
        sentences.append(
            f"To match those labels, the standard deviations were multiplied by {errors.factor:.2f}."
        )
    sentences.append(
        f"The {100 * level:g} % intervals assume normal errors. They rest on the model, and do not "
        "include a bias that all of its labels share."
    )
    return Section(
        "Methods",
        paragraphs=[" ".join(sentences), *(REFERENCES if on_training else REFERENCES[-1:])],
    )
