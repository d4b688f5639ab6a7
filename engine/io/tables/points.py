"""Read points or plots from a vector layer, or from a table with fields of coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from rasterio.crs import CRS
from rasterio.errors import CRSError

from ....jobs.errors import Refusal
from ...support.arrays import Floats, Mask
from ...support.names import listed
from ..assumptions import current_assumptions
from .coordinates import USUAL_NAMES, degree_pairs, map_pairs
from .table import Table, read_table

DEGREES = CRS.from_epsg(4326)


def can_be_degrees(x: Floats, y: Floats) -> Mask:
    """Return which coordinates are a possible longitude and latitude."""
    return (np.abs(x) <= 360) & (np.abs(y) <= 90)


def are_degrees(x: Floats, y: Floats) -> bool:
    """Return whether most coordinates can be degrees. The others may be mistakes or fill values."""
    return bool(2 * can_be_degrees(x, y).sum() >= max(1, (~np.isnan(x + y)).sum()))


def read_points(source: str, fields: Sequence[str], crs_name: str | None) -> Table:
    """Read a layer or a table that has these fields, and return it with its geometries.

    `crs_name` is the user's POINTS_CRS. The result has no CRS if nothing says which it is in.
    """
    crs = _named_crs(crs_name) if crs_name else None
    table = read_table(source, [*fields, *USUAL_NAMES])
    if table.geometries is None:
        return _with_points(table, crs)
    if crs and table.crs and crs != table.crs:
        current_assumptions().say(
            f"{table.name} states another CRS than POINTS_CRS. POINTS_CRS is used.", as_warning=True
        )
    return replace(table, crs=crs or table.crs)


def _named_crs(name: str) -> CRS:
    try:
        return CRS.from_user_input(f"EPSG:{name}" if name.isdecimal() else name)
    except (CRSError, ValueError) as error:
        raise Refusal(
            f"POINTS_CRS is {name}, which is not a known CRS; give a code such as EPSG:32633."
        ) from error


def _with_points(table: Table, crs: CRS | None) -> Table:
    """Return the table with a point for each row, made from its fields of coordinates."""
    fields = table.columns.column_names
    in_degrees, on_map = degree_pairs(fields), map_pairs(fields)
    is_projected = crs is not None and not crs.is_geographic
    pairs = (on_map or in_degrees) if is_projected else (in_degrees or on_map)
    if not pairs:
        raise Refusal(
            f"{table.name} has no geometries and no fields of coordinates; it has "
            f"{listed(fields)}. Name the coordinates lon and lat, or x and y."
        )
    if len(pairs) > 1:
        raise Refusal(
            f"{table.name} has several pairs of coordinates, such as {' and '.join(pairs[0])}, and "
            f"{' and '.join(pairs[1])}. Name the right ones lon and lat, or x and y."
        )
    x, y = map(table.numbers, pairs[0])
    is_known = ~np.isnan(x + y)
    if pairs == in_degrees and are_degrees(x, y) and (crs is None or is_projected):
        if is_projected:
            current_assumptions().say(
                f"POINTS_CRS is not used, because {' and '.join(pairs[0])} in {table.name} are in "
                "degrees.",
                as_warning=True,
            )
        crs = DEGREES
    if crs and crs.is_geographic:
        is_known = can_be_degrees(x, y)
    return replace(table, geometries=np.where(is_known, shapely.points(x, y), None), crs=crs)
