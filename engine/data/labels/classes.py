"""Labels that are classes: their codes, and where their names and colours come from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ....jobs.errors import Refusal
from ....jobs.limits import MAX_CLASSES, MAX_CODE
from ...io.legends import USUAL_FIELDS, Legend, legend_in_columns, name_key
from ...io.rasters.legends import legend_of
from ...io.rasters.reading import Raster
from ...io.tables.fields import MISSING, holds_words, texts_of
from ...io.tables.missing import measurements
from ...io.tables.table import Table, read_table
from ...support.arrays import Floats
from ...support.feedback import Feedback
from ...support.names import listed
from ..pairing import Located
from .features import FeatureLabels, read_features
from .rasters import RasterLabels
from .settings import LabelSettings
from .truth import Truth

_NO_CLASS = MISSING - {"none"}
"""The texts that stand for a missing class. "None" is a real one, as in a survey of damage."""


def read_legend(source: str | None) -> Legend:
    """Return the legend in the user's table of classes, or an empty one without such a table."""
    if not source:
        return Legend()
    table = read_table(source, USUAL_FIELDS)
    legend = legend_in_columns(table.columns.to_pydict())
    if not (legend.names or legend.colours):
        raise Refusal(
            f"{table.name} names no classes; it has the fields {listed(table.columns.column_names)}. "
            "Give a table with the fields code and name, and perhaps colour."
        )
    return legend


def class_names_in(features: Table, field: str) -> list[str] | None:
    """Return each feature's class name, with "" for none, or None if the field holds numbers.

    Names that differ only in letter case or spacing all get their commonest spelling.
    """
    column = features.columns[features.field(field)]
    if not holds_words(column):
        return None
    texts = [
        "" if text.casefold() in _NO_CLASS else " ".join(text.split()) for text in texts_of(column)
    ]
    spellings: dict[str, str] = {}
    for text, _ in Counter(texts).most_common():
        spellings.setdefault(name_key(text), text)
    return [spellings[name_key(text)] for text in texts]


def class_codes(features: Table, field: str, legend: Legend) -> Floats:
    """Return each feature's class code, or NaN. Names that `legend` lacks are added to it.

    They are coded in alphabetical order, from 1 or after the legend's highest code.
    """
    if (names := class_names_in(features, field)) is None:
        return measurements(features, field)
    codes = {name_key(name): code for code, name in legend.names.items()}
    new_names = sorted(
        (name for name in set(names) if name and name_key(name) not in codes), key=name_key
    )
    for code, name in enumerate(new_names, max(legend.names, default=0) + 1):
        legend.add(code, name, None)
        legend.are_codes_made_up = True
        codes[name_key(name)] = code
    return np.array([codes[name_key(name)] if name else np.nan for name in names], float)


def open_class_truth(
    settings: LabelSettings, scenes: Sequence[Located], legend: Legend, feedback: Feedback
) -> Truth:
    """Return labels whose one target is the class code. What they say of it is added to `legend`."""
    if settings.points:
        features = read_features(settings, [scene.grid for scene in scenes])
        codes = class_codes(features, settings.field[0], legend)
        check_codes(np.unique(codes), f"{settings.field[0]} in {features.name}")
        return FeatureLabels(features, settings.field, codes[None], are_classes=True)
    truth = RasterLabels(settings, scenes, feedback, are_classes=True)
    if len(truth.targets) > 1:
        raise Refusal(
            f"{truth.name} has {len(truth.targets)} bands; give a raster with one band of class "
            "codes, and not a picture in colours."
        )
    for path in dict.fromkeys(path for paths in truth.paths_of_scene for path in paths):
        with Raster(path) as raster:
            legend.extend(legend_of(raster.dataset))
    return truth


def check_codes(distinct: Floats, name: str) -> list[int]:
    """Return the different values of some classes as their codes. Refuse what cannot be codes."""
    values = distinct[~np.isnan(distinct)]
    if len(fractions := values[values % 1 != 0]):
        raise Refusal(
            f"{name} holds values such as {fractions[0]:.6g}, which are no class codes. For a "
            "quantity, use “Train an ensemble” (train) and “Score a map” (evaluate). If they are "
            "classes that were resampled, do that again by nearest neighbour."
        )
    if len(outside := values[(values < 0) | (values > MAX_CODE)]):
        raise Refusal(
            f"{name} holds the value {outside[0]:.0f}, and class codes run from 0 to {MAX_CODE:,}. "
            "If it means missing, give it as NODATA. Otherwise renumber the classes."
        )
    if len(values) > MAX_CLASSES:
        raise Refusal(
            f"{name} has more than {MAX_CLASSES} different values, which is the limit for classes. "
            "Check that it holds classes, and not a quantity or the features' ids."
        )
    return [int(value) for value in values]


def recoding(own: Legend, wanted: Legend) -> dict[int, int]:
    """Return the wanted code of each of a raster's codes whose class has another code there.

    Classes are matched by name if all the raster's named classes are among the wanted ones, or the
    other way round, or if its codes are made up. A class of another name then gets a code of its
    own, which `wanted` learns.
    """
    codes = {name_key(name): code for code, name in wanted.names.items()}
    keys = {code: name_key(name) for code, name in own.names.items() if name != f"class {code}"}
    are_nested = set(keys.values()) <= set(codes) or set(codes) <= set(keys.values())
    if not codes or not (are_nested or own.are_codes_made_up):
        return {}
    for code, key in keys.items():
        if key not in codes:
            codes[key] = code if code not in wanted.names else max(*wanted.names, *keys) + 1
            wanted.add(codes[key], own.names[code], own.colours.get(code))
    return {code: codes[key] for code, key in keys.items() if codes[key] != code}


def recoded(values: Floats, new_codes: dict[int, int]) -> Floats:
    result = values.copy()
    for old, new in new_codes.items():
        result[values == old] = new
    return result


def matched_to_map(own: Legend, legend: Legend, name: str, map_name: str) -> dict[int, int]:
    """Return the `recoding` of some labels for a map's `legend`, which learns what else they know."""
    own_names, map_names = (set(map(name_key, each.names.values())) for each in (own, legend))
    if own.are_codes_made_up and own_names.isdisjoint(map_names):
        raise Refusal(
            f"The classes of {name} are names, and {map_name} has none of them. Give a table with "
            "the code and the name of each of the map's classes as LEGEND."
        )
    if not (new_codes := recoding(own, legend)):
        legend.extend(own)
    return new_codes
