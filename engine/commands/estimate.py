"""The `estimate` job: areas of classes, or a mean and a total, from a probability sample and a map."""

from __future__ import annotations

import math
from contextlib import ExitStack
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import shapely

from ...jobs.errors import Refusal
from ...jobs.estimate import Estimate
from ...jobs.job import Results
from ..data.densities import M2_PER_HECTARE, area_per_value, total_units
from ..data.labels.classes import check_codes, class_codes, matched_to_map, read_legend, recoded
from ..data.labels.features import hash_of
from ..data.population import STRATUM, STRATUM_AREA, Population
from ..data.reference_sample import Census, carried_design, census, check_strata, values_at
from ..io.legends import Legend
from ..io.outputs import Outputs
from ..io.rasters.legends import legend_of
from ..io.rasters.reading import BandSource, Raster
from ..io.rasters.resampling import aligned
from ..io.tables.fields import holds_words
from ..io.tables.missing import measurements
from ..io.tables.points import read_points
from ..io.tables.table import Table
from ..io.tables.writing import TableOutput
from ..io.tags import Tags
from ..io.vectors import feature_names, in_pixels, read_features, with_crs
from ..reports import estimates as reports
from ..reports.cards import as_text
from ..reports.page import Section, write_page
from ..statistics.estimates import Row, Sample
from ..statistics.estimators import Design
from ..statistics.zones.shapes import dissolved
from ..support.arrays import Floats, Geometries, Mask
from ..support.feedback import Feedback
from ..support.names import counted, distinct, listed

WHOLE_MAP = "whole map"


def _references(
    job: Estimate, features: Table, population: Population, legend: Legend | None
) -> Floats:
    """Return what was found at each unit: a number or, given the map's `legend`, a class's code."""
    if legend is None:
        values = measurements(features, job.field)
    else:
        own = read_legend(job.legend)
        if not legend.names:
            legend.extend(own)
        values = class_codes(features, job.field, own)
        values = recoded(values, matched_to_map(own, legend, features.name, population.name))
        check_codes(np.unique(values), f"{job.field} in {features.name}")
    own_hash = hash_of(values, None if legend is None else features.geometries)
    if own_hash in (Tags.of(population.raster).label_hashes or "").split():
        raise Refusal(
            f"{population.name} was trained on {features.name}, so these points cannot test it. Draw "
            "new ones with “Draw a sample” (sample)."
        )
    return values


def _usable(observed: Floats, mapped: Floats, name: str, warnings: list[str]) -> Mask:
    """Return which units have both values, and add a warning about each kind that has not."""
    if unmapped := int((np.isnan(mapped) & ~np.isnan(observed)).sum()):
        warnings.append(
            f"{unmapped} of the {len(mapped)} points of {name} lie where the map has no value, "
            "or outside the mask. They are left out, and the estimates hold only for the ground that "
            "has values."
        )
    if unknown := int(np.isnan(observed).sum()):
        warnings.append(
            f"{unknown} of the {len(mapped)} points of {name} have no reference, and are left out. That "
            "biases the estimates if such places differ from the others, as steep or cloudy ones may."
        )
    is_usable: Mask = ~np.isnan(observed + mapped)
    if is_usable.sum() < 2:
        raise Refusal(
            f"{name} has {counted(int(is_usable.sum()), 'point')} with both a reference and a value of "
            "the map; fill in FIELD, and check the CRS of both layers."
        )
    return is_usable


def _strata(
    job: Estimate, features: Table, at_units: Floats | None, total: Census, default_source: str
) -> tuple[Floats, dict[int, float], str]:
    """Return each unit's stratum, each stratum's area, and in words where the strata come from.

    `at_units` holds the stratum that STRATA or the map's class gives each unit, if there is any.
    """
    carried = carried_design(features)
    if carried and job.design == "simple" and len(carried[1]) > 1:
        raise Refusal(f"{features.name} is a stratified sample; leave DESIGN empty.")
    if carried and not job.strata:
        return *carried, features.name
    if job.design == "stratified" and at_units is None:
        raise Refusal(
            "A stratified sample of numbers needs its strata: give them as a raster in STRATA, or as "
            f"the fields {STRATUM} and {STRATUM_AREA} of the points."
        )
    if job.design == "simple" or at_units is None:
        return np.zeros(len(features)), {0: total.areas[0]}, features.name
    return at_units, dict(total.by_stratum), default_source


def _rows(
    sample: Sample,
    inside: list[Mask],
    total: Census,
    legend: Legend | None,
    per: str | None,
    has_area: bool,
) -> list[list[Row]]:
    """Return the rows of the whole map, and then those of each zone."""
    rows = []
    for index, is_inside in enumerate(inside):
        area = total.areas[index] or math.nan
        hectares = area / M2_PER_HECTARE if has_area else math.nan
        if legend is None:
            size = {"hectare": hectares, "m2": area, "pixel": total.pixels[index]}.get(
                per or "", math.nan
            )
            rows.append(sample.number_rows(is_inside, total.sums[index] / area, size))
        else:
            classes = legend.classes(
                sorted({*total.by_class[0], *sample.observed.astype(int).tolist()})
            )
            shares = {code: own / area for code, own in total.by_class[index].items()}
            rows.append(sample.class_rows(classes, is_inside, hectares, shares))
    return rows


def run(job: Estimate, feedback: Feedback) -> Results:
    with ExitStack() as stack:
        population = Population(job.map, job.band, job.mask, job.mask_values, stack)
        grid = population.grid
        features = read_points(job.points, [job.field], job.points_crs)
        features = with_crs(features, [grid], "give their CRS as POINTS_CRS")
        are_names = job.kind == "auto" and holds_words(features.columns[features.field(job.field)])
        has_classes = are_names or population.has_classes(job.kind)
        legend = legend_of(population.raster.dataset) if has_classes else None
        per = None if has_classes else area_per_value(job.per, population.raster)
        observed, shapes = _references(job, features, population, legend), in_pixels(features, grid)
        mapped = values_at(population.read, grid, shapes, averages=not has_classes)
        warnings: list[str] = []
        is_usable = _usable(observed, mapped, features.name, warnings)

        files = [*population.files, features.source, job.legend or ""]
        strata: tuple[BandSource, str] | None = None
        at_units = mapped if has_classes else None
        if job.strata:
            raster = stack.enter_context(Raster(job.strata))
            source = aligned(raster, grid, raster.name, coded=[0])
            strata, files = (source, raster.name), files + raster.files
            at_units = values_at(
                lambda window: source.read(window)[0], grid, shapes, averages=False
            )
            if np.isnan(at_units[is_usable]).any():
                raise Refusal(
                    f"Some points lie where {raster.name} has no stratum; give it as MASK too."
                )
        zone_names: list[str] = []
        zones: list[Geometries] = []
        if job.zones:
            layer = read_features(job.zones)
            zone_names, files = feature_names(layer), [*files, layer.source]
            zones = [dissolved([shape]) for shape in in_pixels(layer, grid)]
        outputs = stack.enter_context(Outputs(files, feedback))
        output = TableOutput(job.output, outputs, feedback)
        report_path = outputs.stage(job.report) if job.report else None

        total = census(population, has_classes, strata, zones, feedback)
        default_source = strata[1] if strata else f"the classes of {population.name}"
        of_units, areas, source_name = _strata(job, features, at_units, total, default_source)
        names = legend.names if legend and not strata else {}
        indexes, shares, more = check_strata(
            of_units[is_usable], areas, total.areas[0], names, source_name
        )
        sample = Sample(Design(indexes, shares), observed[is_usable], mapped[is_usable], job.level)
        centres = (
            np.floor(shapely.bounds(shapely.point_on_surface(shapes[is_usable]))[:, :2]).T + 0.5
        )
        inside = [
            np.ones(len(indexes), bool),
            *(shapely.contains_xy(zone, *centres) for zone in zones),
        ]
        rows = _rows(sample, inside, total, legend, per, population.ground.unit == "metre")
        by_zone = dict(zip(distinct([WHOLE_MAP, *zone_names]), rows, strict=True))

        if legend and (unmapped := {*sample.observed.astype(int).tolist()} - {*total.by_class[0]}):
            unknown = listed([own.name for own in legend.classes(sorted(unmapped))])
            warnings.append(
                f"The map has no pixel of {unknown}. Check how the references are spelt."
            )
        units = population.raster.units[0]
        if has_classes:
            verdict, tables = reports.on_classes(
                by_zone, NormalDist().inv_cdf((1 + job.level) / 2), job.level
            )
        else:
            verdict, tables = reports.on_numbers(by_zone, units, total_units(units, per), job.level)
        for warning in (*warnings, *more):
            feedback.warning(warning)
        text = f"{verdict}\n\n{as_text(tables)}"
        feedback.info(text)
        flat = [
            ({"zone": name} if zones else {}) | row for name, own in by_zone.items() for row in own
        ]
        columns = {
            key: pa.array(
                [row[key] for row in flat], pa.string() if key == "note" else None, from_pandas=True
            )
            if isinstance(flat[0][key], str | int | None)
            else np.array([row[key] for row in flat], float)
            for key in flat[0]
        }
        first = next(iter(columns))
        output.write(Table(features.name, "", pa.table({first: columns.pop(first)})), columns, {})
        results: Results = {"OUTPUT": output.source, "TEXT": text}
        if report_path:
            methods = reports.methods(
                population.name,
                features.name,
                len(indexes),
                len(shares),
                source_name,
                has_classes,
                job.level,
            )
            title = f"Estimates for {population.name}"
            write_page(
                report_path, title, [verdict, *warnings, *more], [Section("", tables), methods]
            )
            results["REPORT"] = job.report
    return results
