"""Describe a model to the user, in tables and sentences.

The facts come from the model's card, which is the description that is stored in its file.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...models.format.card import Band, Card, Scores, Target
from ...models.format.station_card import StationCard
from ..data.description import titles
from ..support.names import listed
from .classes import class_table, overall_table
from .page import ReportTable, number

METHOD_NAMES = {
    "raw": "raw ensemble",
    "emos": "global EMOS",
    "local_emos": "local EMOS",
    "linear": "linear network",
    "network": "hidden-layer network",
    "blend": "this model, calibrated",
}
"""What the user reads for each method of correcting station forecasts."""

_SCORE_TITLES = {
    "count": "Held-out labels",
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "Bias",
    "r2": "R²",
    "crps": "CRPS",
    "coverage_90": "In the 90 % interval",
}
_SCORE_NOTES = (
    "RMSE is the root mean squared error, and MAE is the mean absolute error.",
    "R² is the share of the variation that is explained.",
    "CRPS is the error of the whole predicted distribution; lower is better.",
)


def _distribution_name(distribution: str, target: Target) -> str:
    """Return a target's distribution with its bounds, such as "quantile, at least 0"."""
    if not target.has_variance:
        return "no variance"
    words = [distribution]
    if target.low is not None:
        words.append(f"at least {target.low:g}")
    if target.high is not None:
        words.append(f"at most {target.high:g}")
    return ", ".join(words)


def distributions(card: Card) -> list[str]:
    """Return a sentence on each target's distribution, for the log."""
    if card.distribution == "normal":
        meaning = "Its error bars are equally long on both sides."
    else:
        meaning = "Its error bars can be longer on one side than on the other."
    return [
        f"The distribution of {title} is {_distribution_name(card.distribution, target)}. {meaning}"
        for title, target in zip(titles(card.targets), card.targets, strict=True)
    ]


def score_table(names: Sequence[str], scores: Sequence[Scores]) -> ReportTable:
    """Return a table with a row of held-out scores for each name."""
    rows = [
        [name, *(number(row.get(key), percent=key.startswith("coverage")) for key in _SCORE_TITLES)]
        for name, row in zip(names, scores, strict=False)
    ]
    header = ["", *_SCORE_TITLES.values()]
    return ReportTable("Scores on held-out labels", header, rows, _SCORE_NOTES)


def _facts_table(facts: Mapping[str, str | None]) -> ReportTable:
    """Return a table with a row for each fact that is not empty."""
    return ReportTable("Model", [], [[key, value] for key, value in facts.items() if value])


def deviation_table(card: Card) -> list[ReportTable]:
    """Return a list with one table, of how far a distilled model deviates from its ensemble.

    The list is empty if the model is not distilled.
    """
    if not card.distilled:
        return []
    keys = ("mean", "aleatoric", "epistemic")
    rows = [
        [title, *(number(deviation.get(key), percent=True) for key in keys)]
        for title, deviation in zip(titles(card.targets), card.distilled.deviation, strict=False)
    ]
    header = ["", "Mean", "Aleatoric standard deviation", "Epistemic standard deviation"]
    notes = [
        "Each number is the root mean squared difference from the ensemble on held-out ground.",
        "It is given as a share of the ensemble's standard deviation. Lower is better.",
    ]
    return [ReportTable("Deviation from the ensemble", header, rows, notes)]


def _model_facts(card: Card) -> dict[str, str | None]:
    facts: dict[str, str | None] = {"Members": str(card.members), "Pixel size": "any"}
    if card.distilled:
        facts["Members"] = f"{card.distilled.members}, distilled into one"
    if size := card.pixel_size:
        facts["Pixel size"] = f"{size[0]:.4g} × {size[1]:.4g} m"
    if card.cell > 1:
        facts["The map's pixels"] = f"{card.cell} × {card.cell} of those, like the labels"
    if card.tile_size:
        facts["Tile size"] = str(card.tile_size)
    if card.overlap is not None:
        facts["Overlap"] = str(card.overlap)
    facts["Made from"] = card.origin
    if training := card.training:
        facts["Architecture"] = training.architecture
        facts["Training"] = (
            f"{training.steps:,} steps on {training.labels:,} labelled pixels, "
            f"with the {training.loss} loss"
        )
        if made := training.provenance:
            facts["Trained"] = f"on {made.date}, with TerraSigma {made.version}"
            facts["Scenes"], facts["Labels"] = listed(made.scenes), listed(made.labels)
    return facts


def _band_row(band_number: int, band: Band) -> list[str]:
    low, high = (number(band.range.low), number(band.range.high)) if band.range else ("", "")
    remarks = [f"{len(band.categories)} categories"] if band.categories else []
    if band.optional:
        remarks.append("may be missing")
    return [str(band_number), band.name or "", low, high, ", ".join(remarks)]


def _class_tables(card: Card) -> list[ReportTable]:
    tables = [
        ReportTable("Classes", ["Code", "Name"], [[str(c.code), c.name] for c in card.classes])
    ]
    if card.training and len(card.training.scores) == 1 + len(card.classes):
        overall, *by_class = card.training.scores
        tables.append(overall_table("Scores on held-out labels", ["One member"], [overall]))
        tables.append(class_table("By class", [own.name for own in card.classes], by_class))
    return tables


def describe(card: Card) -> list[ReportTable]:
    """Return the tables that describe a raster model. Its held-out scores, if any, come last."""
    band_header = ["Band", "Name", "Range in training: from", "to", ""]
    bands = [_band_row(band_number, band) for band_number, band in enumerate(card.bands, 1)]
    targets = [
        [title, target.units or "", _distribution_name(card.distribution, target)]
        for title, target in zip(titles(card.targets), card.targets, strict=True)
    ]
    tables = [_facts_table(_model_facts(card)), ReportTable("Predictors", band_header, bands)]
    if card.classes:
        return [*tables, *_class_tables(card)]
    tables += [
        ReportTable("Targets", ["Name", "Units", "Distribution"], targets),
        *deviation_table(card),
    ]
    if card.training:
        tables.append(score_table(titles(card.targets), card.training.scores))
    return tables


def describe_stations(card: StationCard) -> list[ReportTable]:
    """Return two tables for a station model: its facts, and the held-out scores of each method."""
    columns = card.columns
    forecast_fields = columns.members or filter(None, (columns.mean, columns.sd, columns.variance))
    station = None
    if columns.station:
        station = f"{columns.station} ({len(card.stations):,} seen in training)"
    blend = (f"{weight:.0%} {METHOD_NAMES.get(name, name)}" for name, weight in card.blend.items())
    facts = {
        "Observation": f"{columns.observation} {card.target.units or ''}".strip(),
        "Forecast": ", ".join(forecast_fields),
        "Date": columns.date,
        "Station": station,
        "Lead time": columns.lead,
        "Further predictors": ", ".join([*columns.predictors, *card.features.place]),
        "Distribution": _distribution_name(card.distribution, card.target),
        "Method": ", ".join(blend),
        "Trained on": f"{card.rows:,} rows",
    }
    names = [METHOD_NAMES.get(name, name) for name in card.scores]
    return [_facts_table(facts), score_table(names, list(card.scores.values()))]


def as_text(tables: Sequence[ReportTable]) -> str:
    """Return tables as plain text for the log, with an empty line between them."""
    return "\n\n".join(table.as_text() for table in tables)
