"""The verdict, the tables and the paragraph of methods for the estimates from a sample."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from ..statistics.estimates import Row
from ..support.version import version
from .page import ReportTable, Section, number, with_margin

_MOST_ZONES = 50

_ESTIMATORS = {
    "plots": "The plots alone",
    "map": "The map alone",
    "assisted": "The plots, assisted by the map",
}

_OLOFSSON = (
    "Olofsson, Foody, Herold, Stehman, Woodcock and Wulder (2014). Good practices for estimating area "
    "and assessing accuracy of land change. Remote Sensing of Environment 148, 42–57."
)
_STEHMAN = (
    "Stehman (2014). Estimating area and map accuracy for stratified random sampling when the strata "
    "are different from the map classes. International Journal of Remote Sensing 35, 4923–4939."
)
_SARNDAL = "Särndal, Swensson and Wretman (1992). Model Assisted Survey Sampling. Springer."


def _interval(row: Row, name: str) -> str:
    return with_margin(row[name], row[f"{name}_high"] - row[name])


def _percent(row: Row, name: str, z: float) -> str:
    text = with_margin(100 * row[name], 100 * z * row[f"{name}_se"])
    return text if math.isnan(row[name]) else f"{text} %"


def _titled(zones: Mapping[str, Sequence[Row]]) -> list[tuple[str, Sequence[Row]]]:
    return list(zones.items())[: 1 + _MOST_ZONES]


def on_classes(
    zones: Mapping[str, Sequence[Row]], z: float, level: float
) -> tuple[str, list[ReportTable]]:
    """Return the verdict and the tables. The first of the `zones` is the whole map."""
    header = [
        "",
        "Area (ha)",
        "Mapped (ha)",
        "Share",
        "User's accuracy",
        "Producer's accuracy",
        "Points",
        "Note",
    ]
    notes = [
        f"Each ± is the margin of the {100 * level:g} % interval. Quote the area, not what is mapped."
    ]
    tables = [
        ReportTable(
            title,
            header,
            [
                [
                    row["name"],
                    _interval(row, "area_ha"),
                    number(row["mapped_ha"]),
                    *(
                        _percent(row, name, z)
                        for name in ("share", "users_accuracy", "producers_accuracy")
                    ),
                    str(row["points"]),
                    row["note"] or "",
                ]
                for row in rows
            ],
            notes,
        )
        for title, rows in _titled(zones)
    ]
    rows = next(iter(zones.values()))
    verdict = f"The map is right on {_percent(rows[0], 'overall_accuracy', z)} of the area."
    if biased := [
        row
        for row in rows
        if row["points"]
        and not row["area_ha_low"] <= row["mapped_ha"] <= row["area_ha_high"]
        and not math.isnan(row["area_ha"])
    ]:
        row = max(biased, key=lambda own: abs(own["mapped_ha"] / own["area_ha"] - 1))
        verdict += (
            f" It shows {number(row['mapped_ha'])} ha of {row['name']}, but the sample gives "
            f"{_interval(row, 'area_ha')} ha."
        )
    return verdict, tables


def on_numbers(
    zones: Mapping[str, Sequence[Row]], units: str | None, total_units: str | None, level: float
) -> tuple[str, list[ReportTable]]:
    """Return the verdict and the tables. The first of the `zones` is the whole map."""
    header = [
        "",
        f"Mean ({units})" if units else "Mean",
        f"Total ({total_units})" if total_units else "Total",
        "Note",
    ]
    notes = [f"Each ± is the margin of the {100 * level:g} % interval."]
    tables = [
        ReportTable(
            f"{title}, from {rows[0]['points']} plots",
            header,
            [
                [
                    _ESTIMATORS[row["estimator"]],
                    _interval(row, "mean"),
                    _interval(row, "total"),
                    row["note"] or "",
                ]
                for row in rows
            ],
            notes,
        )
        for title, rows in _titled(zones)
    ]
    _, mapped, best = next(iter(zones.values()))
    name, own_units = ("mean", units) if math.isnan(best["total"]) else ("total", total_units)
    ending = f" {own_units}" if own_units else ""
    verdict = (
        f"The {name} is {_interval(best, name)}{ending}. "
        f"The map alone gives {number(mapped[name])}{ending}"
    )
    is_biased = abs(mapped["mean"] - best["mean"]) > best["mean_high"] - best["mean"]
    verdict += ", so it is biased." if is_biased else "."
    if best["plots_saved"] >= 1:
        verdict += (
            f" Without the map, this precision would take {best['plots_saved']:,.0f} more plots."
        )
    else:
        verdict += " The map does not make the estimate more precise."
    return verdict, tables


def methods(
    map_name: str,
    sample_name: str,
    units: int,
    strata: int,
    source: str,
    has_classes: bool,
    level: float,
) -> Section:
    """Return a paragraph of methods that can be pasted into a report. The strata come from `source`."""
    design = (
        "a simple random sample"
        if strata == 1
        else f"a stratified random sample, with {strata} strata from {source}"
    )
    how = "the regression estimator, with the map as its auxiliary variable (Särndal et al. 1992)"
    if has_classes:
        how = "the estimators of Olofsson et al. (2014) and Stehman (2014)"
    text = (
        f"The estimates rest on {units:,} units of {sample_name}, taken as {design}. "
        "They were made with "
        f"TerraSigma {version()} and the map {map_name}, by {how}. Pixels counted by their areas on the "
        f"ground. The {100 * level:g} % intervals hold the error of sampling, "
        "and not that of the references."
    )
    return Section(
        "Methods", paragraphs=[text, *([_OLOFSSON, _STEHMAN] if has_classes else [_SARNDAL])]
    )
