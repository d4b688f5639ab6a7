"""The `zonal` job."""

from __future__ import annotations

import re
from dataclasses import fields

import numpy as np
import pyarrow as pa
import shapely

from ...jobs.errors import Refusal
from ...jobs.job import Results
from ...jobs.roles import MEAN, VARIANCE
from ...jobs.tags import TOTAL_UNITS_TAG, UNITS_TAG
from ...jobs.zonal import Zonal
from ...models.format.card import Correlation
from ..data.labels.settings import LabelSettings
from ..data.labels.truth import Truth, open_truth
from ..data.pairing import Located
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
from ..support.feedback import Feedback
from ..support.reservoir import Reservoir
from .settings import settings_of

_LEAST_LABELS = 30
_PER = {
    "hectare": r"/ ?(ha|hectare)\b|\bha ?\^?[-⁻][1¹]|per (ha|hectare)\b",
    "m2": r"/ ?m\^?[2²]|\bm ?\^?[-⁻][2²]|per m\^?[2²]",
    "pixel": r"(/|per) ?pixel",
}


def _per(job: Zonal, mean: Raster, feedback: Feedback) -> str | None:
    units = mean.units[0] or ""
    stated = next(
        (per for per, sign in _PER.items() if re.search(sign, units, re.IGNORECASE)), None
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
    return re.sub(rf"[\s·*.]*(?:{_PER[per]})", "", units, count=1, flags=re.IGNORECASE).strip()


def _fitted(truth: Truth, mean: Raster, variance: Raster, ground: Ground, band: int) -> Correlation:
    """From the map's standardised errors at reference labels."""
    sample, (across, down) = Reservoir(200_000), ground.steps(mean.grid.window)
    with truth.on(0, mean.grid) as labels:
        for window in split(mean.grid.window, 1024, 512):
            if found := labels(window):
                at, own = (
                    (0, found.rows, found.columns),
                    found.values[min(band, len(found.values)) - 1],
                )
                with np.errstate(divide="ignore", invalid="ignore"):
                    errors = (own - mean.read(window)[at]) / np.sqrt(variance.read(window)[at])
                x, y = (
                    (found.columns + window.col_off) * across,
                    (found.rows + window.row_off) * down,
                )
                sample.add(np.c_[x, y, errors][np.isfinite(errors)])
    if sample.count < _LEAST_LABELS:
        raise Refusal(
            f"{truth.name} has {sample.count} labels on {mean.name}; at least {_LEAST_LABELS} are "
            "needed to fit the correlation. Give more, or give RANGE."
        )
    rows = sample.rows()
    # Only the correlation is wanted here, so errors that are smaller than stated are scaled up.
    errors = rows[:, 2] / min(1, max(1e-9, float(np.sqrt(np.square(rows[:, 2]).mean()))))
    return Pairs(rows[:, :2], np.zeros(len(rows), int), min(across, down)).fit(errors)


def _tagged(variance: Raster, band: int, ground: Ground) -> tuple[Correlation, str]:
    errors = decode_errors(variance)
    if (
        not errors
        or len(errors) < band
        or (errors[band - 1].unit, ground.unit) == ("metre", "pixel")
    ):
        raise Refusal(
            f"{variance.name} does not say how its errors are correlated, and independent pixels "
            "would make the errors far too small. Give reference LABELS or POINTS to fit that "
            "from, or a RANGE."
        )
    own = errors[band - 1]
    return own.member if Tags.of(variance).members == "1" else own.ensemble, own.unit


def run(job: Zonal, feedback: Feedback) -> Results:
    with Raster(job.mean) as mean, Raster(job.variance) as variance:
        check_alike({"MEAN": ([mean], [MEAN.name]), "VARIANCE": ([variance], [VARIANCE.name])})
        if job.band > min(mean.count, variance.count):
            raise Refusal(
                f"{variance.name} has {variance.count} bands, so BAND cannot be {job.band}."
            )
        for raster in (mean, variance):
            raster.select([raster.bands[job.band - 1]])
        zones, ground = read_features(job.zones), Ground(mean.grid)
        reads, unit = [*mean.files, *variance.files, zones.source], ground.unit
        if job.range:
            correlation = Correlation(0.0, [(1.0, job.range)])
        elif job.labels or job.points:
            truth = open_truth(settings_of(job, LabelSettings), [Located.of(job.mean)], feedback)
            correlation = _fitted(truth, mean, variance, ground, job.band)
            reads += truth.files
        else:
            correlation, unit = _tagged(variance, job.band, ground)
        feedback.info(correlation_in_words(correlation, unit))
        per = _per(job, mean, feedback)
        aggregator = ZonalAggregator(
            mean, variance, ground, correlation, unit == "pixel", per, job.min_covered
        )
        with Outputs(reads, feedback) as outputs:
            output = TableOutput(job.output, outputs, feedback)
            shapes = in_pixels(zones, mean.grid)
            left, top = np.nan_to_num(shapely.bounds(shapes)[:, :2]).T
            rows = [Row()] * len(shapes)
            for done, index in enumerate(
                np.lexsort((left, top // 256))
            ):  # so that chunks are read once
                rows[index] = aggregator.row(shapes[index])
                feedback.progress(done / len(shapes))
            added = {
                f.name: np.array([getattr(row, f.name) for row in rows], float)
                for f in fields(Row)[:-1]
            }
            notes = pa.array([row.note for row in rows], pa.string())
            units = mean.units[0]
            tags = {UNITS_TAG: units, TOTAL_UNITS_TAG: per and _total_units(units or "", per)}
            output.write(zones, {**added, "note": notes}, tags)
    if noted := len(notes) - notes.null_count:
        feedback.info(f"{noted} of {len(rows)} zones have a remark in the field note.")
    return {"OUTPUT": output.source}
