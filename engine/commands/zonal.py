"""The `zonal` job: give each polygon the mean and the total of a map, with their uncertainty.

The standard deviations depend on how the errors of nearby pixels are correlated. That correlation
comes from RANGE, or is fitted to reference labels, or is read from the variance layer's tags.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import fields
from statistics import NormalDist
from typing import Any

import numpy as np
import pyarrow as pa

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.tags import IS_CHANGE_TAG, TOTAL_UNITS_TAG, UNITS_TAG
from ...jobs.zonal import Zonal
from ...models.format.card import Correlation, Target
from ..data.description import titles
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import Subset
from ..data.labels.truth import Truth, open_truth
from ..data.pairing import Located
from ..data.targets import check_units, described, find_targets, recognise
from ..io.masks import RasterMask
from ..io.outputs import Outputs
from ..io.rasters.reading import Content, Raster
from ..io.tables.fields import texts_of
from ..io.tables.table import Table
from ..io.tables.writing import TableOutput
from ..io.vectors import feature_names, in_pixels, read_features
from ..reports import zones as reports
from ..reports.correlation import correlation_in_words
from ..reports.page import Section, write_page
from ..statistics.scores.events import happens
from ..statistics.zones.aggregation import Row, ZonalAggregator
from ..statistics.zones.errors import ErrorModel, fitted_errors, tagged_errors
from ..statistics.zones.shapes import MaskPolygons, dissolved
from ..statistics.zones.summed_map import SummedMap
from ..support.arrays import Geometries
from ..support.feedback import Feedback, Stage
from ..support.names import distinct, layer_name
from .settings import settings_of

ALL_ZONES = "all zones"

_NOTABLE_UNLIKE, _MOSTLY_UNLIKE = 0.2, 0.5
"""These shares of a map on ground unlike any label bring a warning, and errors that it all shares."""

_ZONES_DONE = 0.6
"""The position of the progress bar when the zones have been summed, if a summary follows."""


def _labels_of_band(truth: Truth, name: str, targets: Sequence[Target], position: int) -> Truth:
    """Return the labels of the target at this position in the map that messages call `name`."""
    if len(truth.targets) == 1 and 0 not in recognise(targets, truth.targets).values():
        found = find_targets([targets[position]], truth.targets)  # BAND says what they are of.
    elif in_order := find_targets(targets, truth.targets):
        found = [in_order[position]]
    else:
        own = recognise(targets, truth.targets).get(position)
        found = None if own is None else [own]
    if found is None:
        raise Refusal(
            f"BAND {position + 1} of {name} holds {titles(targets)[position]}, but "
            f"{truth.name} has {described(truth.targets, 'target variable')}. Give labels of the "
            "map's variable, in a band or a field of the same name."
        )
    labels = Subset(truth, found)
    check_units(name, [targets[position]], "the labels", labels.targets)
    return labels


def _error_model(job: Zonal, summed: SummedMap, files: list[str], feedback: Feedback) -> ErrorModel:
    """Return what is known of the map's errors, and log it. The labels are added to `files`."""
    if job.range:
        errors = ErrorModel(
            Correlation(0.0, [(1.0, job.range)]), summed.ground.unit, "a stated range"
        )
    elif job.labels or job.points:
        truth = open_truth(settings_of(job, LabelSettings), [Located.of(job.mean)], feedback)
        if summed.is_probability:
            truth = _yes_or_no(truth, summed)
        else:
            truth = _labels_of_band(truth, summed.mean.name, summed.targets, job.band - 1)
        files += truth.files
        errors = fitted_errors(truth, summed.mean, summed.moments, summed.ground)
    else:
        errors = tagged_errors(summed.variance or summed.mean, summed.target, summed.ground)
        unlike = float(summed.tags.unlike_share or 0)
        if unlike > _NOTABLE_UNLIKE and not summed.applicability:
            feedback.warning(
                f"About {unlike:.0%} of {summed.mean.name} is ground unlike any of the model's labels, "
                "where nothing has tested the map. Give APPLICABILITY to see which zones that affects."
            )
            if unlike > _MOSTLY_UNLIKE:
                errors = errors.with_shared(unlike**2)
    feedback.info(correlation_in_words(errors.correlation, errors.unit))
    if round(errors.factor, 2) > 1:
        feedback.info(
            f"At the labels, the errors are {errors.factor:.2f} times as large as the variance says. "
            "The zones' errors are widened to match."
        )
    return errors


def _yes_or_no(truth: Truth, summed: SummedMap) -> Truth:
    """Return the labels as 1 where the event of a probability layer holds, and otherwise as 0."""
    tags = summed.mean.dataset.tags(summed.mean.bands[0])
    if "CLASS" in tags:
        return Subset(truth, [0], convert=lambda values: values == float(tags["CLASS"]))
    position = min(summed.target, len(truth.targets) - 1)
    if "THRESHOLD" in tags:
        return Subset(
            truth, [position], convert=lambda values: happens(values, float(tags["THRESHOLD"]))
        )
    if "LEAST_LOSS" in tags:
        return Subset(
            truth, [position], convert=lambda values: happens(-values, float(tags["LEAST_LOSS"]))
        )
    return Subset(truth, [position], convert=lambda values: values != 0)


def _columns(rows: Sequence[Row], summed: SummedMap, z: float) -> dict[str, Any]:
    """Return the fields that are added for these rows."""
    columns: dict[str, Any] = {
        field.name: np.array([getattr(row, field.name) for row in rows], float)
        for field in fields(Row)
        if field.name not in ("note", "outside", "is_doubtful")
    }
    columns["note"] = pa.array([row.note for row in rows], pa.string())
    for name in ("mean", "total"):
        margins = z * columns[f"{name}_sd"]
        columns |= {f"{name}_low": columns[name] - margins, f"{name}_high": columns[name] + margins}
    has_area = summed.ground.unit == "metre"
    columns["area_ha"] = np.array([row.area_ha if has_area else np.nan for row in rows], float)
    for name, units in (("mean_units", summed.units), ("total_units", summed.total_units)):
        columns[name] = pa.array([units or None] * len(rows), pa.string())
    if summed.applicability:
        columns["outside"] = np.array([row.outside for row in rows], float)
    return columns


def _groups(job: Zonal, zones: Table, shapes: Geometries) -> dict[str, Geometries]:
    """Return the union of each group's zones by the group's name, and last that of all zones."""
    groups = {}
    if job.group_field:
        names = np.array(texts_of(zones.columns[zones.field(job.group_field)]), object)
        groups = {name: dissolved(shapes[names == name]) for name in dict.fromkeys(names)}
    everything = dissolved(np.array([*groups.values()], object) if groups else shapes)
    [name] = distinct([ALL_ZONES], groups)
    return groups | {name: everything}


def _log_notes(rows: Sequence[Row], summed: SummedMap, feedback: Feedback) -> None:
    if summed.per is None:
        feedback.info(
            "The zones get means. For totals too, say in PER which area the map's values are per."
        )
    if noted := sum(row.note is not None for row in rows):
        is_serious = any(row.is_doubtful for row in rows)
        say = feedback.warning if is_serious else feedback.info
        say(f'{noted} of {len(rows)} zones have a remark in the field "note".')


def run(job: Zonal, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        summed = SummedMap(job.mean, job.variance, job.applicability, job.band, job.per, stack)
        zones = read_features(job.zones)
        files = [zones.source, *(file for raster in summed.rasters for file in raster.files)]
        errors = _error_model(job, summed, files, feedback)
        shapes, mask, mask_polygons = in_pixels(zones, summed.grid), None, None
        if job.mask:
            mask_raster = stack.enter_context(Raster(job.mask, Content.CODES))
            mask = RasterMask(mask_raster, job.mask_values, summed.grid)
            files += mask_raster.files
        if job.mask_polygons:
            features = read_features(job.mask_polygons)
            mask_polygons = MaskPolygons(in_pixels(features, summed.grid), features.name)
            files.append(features.source)
        aggregator = ZonalAggregator(summed, errors, job.min_covered, mask, mask_polygons)
        groups = _groups(job, zones, shapes) if job.summary or job.report else {}

        outputs = stack.enter_context(Outputs(files, feedback))
        output = TableOutput(job.output, outputs, feedback)
        summary = TableOutput(job.summary, outputs, feedback) if job.summary else None
        report_path = outputs.stage(job.report) if job.report else None
        done = _ZONES_DONE if groups else 1
        rows = aggregator.rows(shapes, Stage(feedback, 0, done))
        group_rows = aggregator.rows(np.array([*groups.values()], object), Stage(feedback, done, 1))
        z = NormalDist().inv_cdf((1 + job.level) / 2)
        tags = {
            UNITS_TAG: summed.units,
            TOTAL_UNITS_TAG: summed.total_units,
            IS_CHANGE_TAG: summed.tags.before and "yes",
        }
        output.write(zones, _columns(rows, summed, z), tags)
        _log_notes(rows, summed, feedback)
        results: Results = {"OUTPUT": output.source}
        if groups:
            verdict = (
                f"All zones together have {reports.headline(group_rows[-1], summed, z)}, where ± is the "
                f"margin of the {100 * job.level:g} % interval. {group_rows[-1].note or ''}"
            ).strip()
            feedback.info(verdict)
        if summary:
            field = zones.field(job.group_field) if job.group_field else "group"
            names = Table(zones.name, "", pa.table({field: pa.array([*groups], pa.string())}))
            summary.write(names, _columns(group_rows, summed, z), tags)
            results["SUMMARY"] = summary.source
        if report_path:
            tables = [
                reports.table("Summary", [*groups], group_rows, summed, z, job.level),
                reports.table("Zones", feature_names(zones), rows, summed, z, job.level),
            ]
            mask_name = " and ".join(
                layer_name(own) for own in (job.mask, job.mask_polygons) if own
            )
            sections = [
                Section("", tables, reports.maps(shapes, rows, summed, z)),
                reports.methods(summed, errors, zones.name, mask_name, job.level),
            ]
            write_page(report_path, f"{summed.mean.name} in {zones.name}", [verdict], sections)
            results["REPORT"] = job.report
    return results
