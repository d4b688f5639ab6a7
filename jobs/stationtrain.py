"""The `stationtrain` job."""

from __future__ import annotations

from dataclasses import dataclass

from .errors import Refusal
from .job import Job, parameter
from .kinds import HTML, Choice, Fields, FileDestination, Number, Text, VectorInput
from .train import DISTRIBUTIONS

METHODS = ("emos", "local_emos", "linear", "network")
TABLE = VectorInput(geometries=())
_FIELD, _FIELDS = Fields(of="INPUT"), Fields(of="INPUT", many=True)


@dataclass(frozen=True)
class StationTrain(Job):
    id = "stationtrain"
    title = "Learn to correct station forecasts"
    help = (
        "Learns from past ensemble forecasts and observations how to remove the forecasts' bias "
        "and give them the right spread (Rasp and Lerch 2018). Methods are compared on later "
        "dates than they are trained on."
    )
    example = (
        "Give a table with a row per station and day, with eight members' temperatures and the "
        "observed one. The model can then correct tomorrow's forecast."
    )

    input: str = parameter(
        TABLE,
        "Table",
        "A row per forecast: a table or a point layer, such as CSV, GeoPackage or XLSX.",
        required=True,
    )
    observation_field: str = parameter(
        _FIELD, "Observation", "The field with what was observed.", required=True
    )
    date_field: str = parameter(
        _FIELD,
        "Date",
        "The field with the date, or date and time, that the forecast is for: 2004-01-31, "
        "31.01.2004 or 2004013100, for example.",
        required=True,
    )
    member_fields: tuple[str, ...] = parameter(
        _FIELDS, "Members", "The fields with the ensemble's members.", default=()
    )
    mean_field: str | None = parameter(
        _FIELD, "Or: ensemble mean", "Instead of the members: the field with their mean."
    )
    sd_field: str | None = parameter(
        _FIELD, "Ensemble standard deviation", "With the mean: the members' standard deviation."
    )
    variance_field: str | None = parameter(
        _FIELD, "Ensemble variance", "With the mean: the members' variance.", advanced=True
    )
    station_field: str | None = parameter(
        _FIELD, "Station", "The field that names the station, so that each gets its own correction."
    )
    predictor_fields: tuple[str, ...] = parameter(
        _FIELDS,
        "Further predictors",
        "Other fields that are known when forecasting, such as wind or cloud. Position and height "
        "are taken from the points, or from fields named like latitude, longitude and elevation.",
        default=(),
    )
    lead_field: str | None = parameter(
        _FIELD, "Lead time", "The field with the lead time, if there are several.", advanced=True
    )
    method: str = parameter(
        Choice(("auto", *METHODS)),
        "Method",
        "emos (one fit for all stations), local_emos (one per station), linear or network (both "
        "with station embeddings and the further predictors). auto takes the best, or a blend.",
        default="auto",
        advanced=True,
    )
    distribution: str = parameter(
        DISTRIBUTIONS,
        "Distribution",
        "normal; quantile, which can be skewed and keeps rain or wind at zero or above; or auto, "
        "which takes quantile for those and normal otherwise.",
        default="auto",
        advanced=True,
    )
    nodata: float = parameter(
        Number(), "Missing value", "The number that means missing.", default=-9999, advanced=True
    )
    units: str | None = parameter(
        Text(), "Units", "Of the observations, such as °C.", advanced=True
    )
    model: str = parameter(
        FileDestination(), "Model", "The correction, as an ONNX file.", required=True
    )
    report: str | None = parameter(
        HTML, "Report", "A page that compares the methods with the raw ensemble.", suggested=True
    )

    def check(self) -> None:
        spreads = bool(self.sd_field) + bool(self.variance_field)
        if (bool(self.mean_field), spreads) != ((False, 0) if self.member_fields else (True, 1)):
            raise Refusal(
                "Give the forecast either as MEMBER_FIELDS, or as MEAN_FIELD with one of SD_FIELD "
                "and VARIANCE_FIELD."
            )
        if self.method == "local_emos" and not self.station_field:
            raise Refusal("METHOD local_emos fits each station, so it needs STATION_FIELD.")
