"""The `zonal` job: give each polygon the mean and the total of a map, with their uncertainty.

The standard deviations depend on how the errors of nearby pixels are correlated. That correlation
comes from RANGE, or is fitted to reference labels, or is read from the variance layer's tags.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import fields
from itertools import chain

import numpy as np
import pyarrow as pa
import shapely

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.roles import MEAN, VARIANCE
from ...jobs.tags import TOTAL_UNITS_TAG, UNITS_TAG
from ...jobs.zonal import Zonal
from ...models.format.card import Correlation, Target
from ..data.description import titles
from ..data.labels.settings import LabelSettings
from ..data.labels.subsets import Subset
from ..data.labels.truth import Truth, open_truth
from ..data.pairing import Located
from ..data.targets import (
    band_targets,
    check_units,
    described,
    find_targets,
    recognise,
    select_like_mean,
)
from ..io.outputs import Outputs
from ..io.rasters.grid import split
from ..io.rasters.ground import Ground
from ..io.rasters.reading import Raster
from ..io.tables.writing import TableOutput
from ..io.tags import Tags, check_alike
from ..io.vectors import in_pixels, read_features
from ..reports.correlation import correlation_in_words
from ..statistics.correlation.fitting import Pairs
from ..statistics.correlation.function import decode_errors
from ..statistics.zones.aggregation import Row, ZonalAggregator
from ..support.arrays import Geometries
from ..support.feedback import Feedback
from ..support.names import counted
from ..support.reservoir import Reservoir
from ..support.threads import Pipeline, cores
from .settings import settings_of

_LEAST_LABELS = 30
"""The correlation of the errors is not fitted to fewer labels than this."""

_MOST_LABELS = 200_000
"""The correlation is fitted to a random sample of at most this many labels."""

_STRIP_HEIGHT = 256
"""Zones are summed from left to right, in strips that are this many pixels high."""

_SMALL_ZONE_PIXELS = 5000

_PER_PATTERNS = {
    "hectare": r"/ ?(ha|hectare)\b|\bha ?\^?[-⁻][1¹]|per (ha|hectare)\b",
    "m2": r"/ ?m\^?[2²]|\bm ?\^?[-⁻][2²]|per m\^?[2²]",
    "pixel": r"(/|per) ?pixel",
}
"""For each choice of PER, a pattern for the ways in which a map's units can say it."""


def _area_per_value(job: Zonal, mean: Raster, feedback: Feedback) -> str | None:
    """Return the area that each value is for: "hectare", "m2", "pixel", or None if unknown.

    It comes from PER, or else from the map's units. Without it, there are no totals.
    """
    units = mean.units[0] or ""
    stated = next(
        (per for per, pattern in _PER_PATTERNS.items() if re.search(pattern, units, re.IGNORECASE)),
        None,
    )
    if job.per and stated and job.per != stated:
        raise Refusal(f"PER is {job.per}, but {mean.name} is in {units}; leave PER empty.")
    per = job.per or stated
    if per in ("hectare", "m2") and mean.grid.pixel_size is None:
        if job.per:
            raise Refusal(f"{mean.name} has no CRS, so its pixels have no area; assign it one.")
        per = None
    if per is None:
        feedback.warning(
            "There are no totals, because the map's units do not say per what area its values "
            "are. To get totals, set PER."
        )
    return per


def _total_units(units: str, per: str) -> str:
    """Return the map's units without their area: Mg for Mg/ha, and kg/yr for kg/m²/yr."""
    return re.sub(
        rf"[\s·*.]*(?:{_PER_PATTERNS[per]})", "", units, count=1, flags=re.IGNORECASE
    ).strip()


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


def _fitted_correlation(
    truth: Truth, mean: Raster, variance: Raster, ground: Ground
) -> Correlation:
    """Fit the correlation to the map's standardised errors at the reference labels."""
    sample = Reservoir(_MOST_LABELS)  # Each row holds x, y, the standardised error and the SD.
    pixel_width, pixel_height = ground.steps(mean.grid.window)
    with truth.on(0, mean.grid) as read_labels:
        for window in split(mean.grid.window, 1024, 512):
            if labels := read_labels(window):
                at_labels = 0, labels.rows, labels.columns
                observed = labels.values[0]
                with np.errstate(divide="ignore", invalid="ignore"):
                    residuals = observed - mean.read(window)[at_labels]
                    sds = np.sqrt(variance.read(window)[at_labels])
                    errors = residuals / sds
                x = (labels.columns + window.col_off) * pixel_width
                y = (labels.rows + window.row_off) * pixel_height
                sample.add(np.c_[x, y, errors, sds][np.isfinite(errors)])
    if sample.count < _LEAST_LABELS:
        raise Refusal(
            f"{truth.name} has {sample.count} labels on {mean.name}; at least {_LEAST_LABELS} are "
            "needed to estimate how the errors are correlated. Give more labels, or give RANGE."
        )
    rows = sample.rows()
    places, errors, sds = rows[:, :2], rows[:, 2], rows[:, 3]
    # Only the correlation is wanted here, so errors that are smaller than stated are scaled up.
    root_mean_square = float(np.sqrt(np.square(errors).mean()))
    errors = errors / min(1, max(1e-9, root_mean_square))
    pairs = Pairs(places, np.zeros(len(rows), int), min(pixel_width, pixel_height))
    return pairs.fit(errors * sds, sds)


def _tagged_correlation(variance: Raster, band: int, ground: Ground) -> tuple[Correlation, str]:
    """Return the correlation that the variance layer's tags hold, and the unit of its ranges.

    Ranges in metres cannot be used on a raster that has no CRS.
    """
    errors = decode_errors(variance)
    if (
        not errors
        or len(errors) < band
        or (errors[band - 1].unit, ground.unit) == ("metre", "pixel")
    ):
        raise Refusal(
            f"{variance.name} does not say how its errors are correlated, and treating its pixels "
            "as independent would make the error bars far too small. Give reference LABELS or "
            "POINTS from which to estimate the correlation, or give a RANGE."
        )
    band_errors = errors[band - 1]
    is_one_member = Tags.of(variance).members == "1"
    correlation = band_errors.member if is_one_member else band_errors.ensemble
    return correlation, band_errors.unit


def _sum_zones(aggregator: ZonalAggregator, shapes: Geometries, feedback: Feedback) -> list[Row]:
    """Return the row of each zone, in the order of `shapes`, which are in pixel coordinates."""
    # Neighbouring zones are summed one after another, so that each chunk is read only once.
    left, top = np.nan_to_num(shapely.bounds(shapes)[:, :2]).T
    order = np.lexsort((left, top // _STRIP_HEIGHT))
    rows = [Row()] * len(shapes)
    with Pipeline() as pipeline:
        # Threads only slow down small zones, whose time goes into Python's own work.
        is_small = ~(shapely.area(shapely.envelope(shapes[order])) > _SMALL_ZONE_PIXELS)
        summed = chain(
            map(aggregator.row, shapes[order[is_small]]),
            pipeline.map(aggregator.row, shapes[order[~is_small]], cores()),
        )
        for done, (index, row) in enumerate(
            zip([*order[is_small], *order[~is_small]], summed, strict=True)
        ):
            rows[index] = row
            feedback.progress(done / len(shapes))
    return rows


def run(job: Zonal, feedback: Feedback) -> Results:
    with Raster(job.mean) as mean, Raster(job.variance) as variance:
        check_alike({"MEAN": ([mean], [MEAN.name]), "VARIANCE": ([variance], [VARIANCE.name])})
        if job.band > mean.count:
            raise Refusal(
                f"{mean.name} has {counted(mean.count, 'band')}, so BAND cannot be {job.band}."
            )
        targets = band_targets(mean)
        [variance_position] = select_like_mean(variance, mean, [job.band - 1])
        mean.select([mean.bands[job.band - 1]])
        for raster in mean, variance:
            raster.hold_rows(_STRIP_HEIGHT)
        zones = read_features(job.zones)
        ground = Ground(mean.grid)
        input_files = [*mean.files, *variance.files, zones.source]
        length_unit = ground.unit
        if job.range:
            correlation = Correlation(0.0, [(1.0, job.range)])
        elif job.labels or job.points:
            truth = open_truth(settings_of(job, LabelSettings), [Located.of(job.mean)], feedback)
            truth = _labels_of_band(truth, mean.name, targets, job.band - 1)
            correlation = _fitted_correlation(truth, mean, variance, ground)
            input_files += truth.files
        else:
            correlation, length_unit = _tagged_correlation(variance, variance_position + 1, ground)
        feedback.info(correlation_in_words(correlation, length_unit))
        per = _area_per_value(job, mean, feedback)
        aggregator = ZonalAggregator(
            mean, variance, ground, correlation, length_unit == "pixel", per, job.min_covered
        )
        with Outputs(input_files, feedback) as outputs:
            output = TableOutput(job.output, outputs, feedback)
            rows = _sum_zones(aggregator, in_pixels(zones, mean.grid), feedback)
            numbers = {
                field.name: np.array([getattr(row, field.name) for row in rows], float)
                for field in fields(Row)
                if field.name != "note"
            }
            notes = pa.array([row.note for row in rows], pa.string())
            units = mean.units[0]
            total_units = _total_units(units or "", per) if per else None
            tags = {UNITS_TAG: units, TOTAL_UNITS_TAG: total_units}
            output.write(zones, {**numbers, "note": notes}, tags)
    if noted := len(notes) - notes.null_count:
        feedback.info(f'{noted} of {len(rows)} zones have a remark in the field "note".')
    return {"OUTPUT": output.source}
