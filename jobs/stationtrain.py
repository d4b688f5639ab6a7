"""The parameters of `stationtrain`, which learns to correct ensemble forecasts at stations."""

from __future__ import annotations

from dataclasses import dataclass

from .bounds import bound_parameter, check_bounds
from .errors import Refusal
from .job import parameter
from .kinds import HTML, Choice, Fields, FileDestination, Number, Numbers, Text, VectorInput
from .nodata import TakesNodata
from .train import DISTRIBUTIONS

METHODS = ("emos", "local_emos", "linear", "network")
TABLE = VectorInput(geometries=("table",))
_FIELD = Fields(of="INPUT")
_FIELDS = Fields(of="INPUT", many=True)


@dataclass(frozen=True)
class StationTrain(TakesNodata):
    id = "stationtrain"
    title = "Learn to correct station forecasts"
    help = (
        "This algorithm uses past ensemble forecasts and observations to learn how to remove the "
        "forecasts' bias and give them the right spread (Rasp and Lerch 2018). The methods are "
        "compared on later dates than they are trained on."
    )
    example = (
        "Give a table with one row for each station and day, which holds the temperatures of eight "
        "members and the observed temperature. The model can then correct tomorrow's forecast."
    )

    input: str = parameter(
        TABLE,
        "Table",
        "Give a table or a point layer with one row for each forecast, such as a CSV, GeoPackage "
        "or XLSX file.",
        required=True,
    )
    observation_field: str = parameter(
        _FIELD, "Observation", "Choose the field that holds the observed value.", required=True
    )
    date_field: str = parameter(
        _FIELD,
        "Date",
        "Choose the field that holds the date, or the date and time, that the forecast is for. It "
        "can be written as 2004-01-31, 31.01.2004 or 2004013100, for example.",
        required=True,
    )
    member_fields: tuple[str, ...] = parameter(
        _FIELDS,
        "Members",
        "Choose the fields that hold the forecasts of the ensemble's members.",
        default=(),
    )
    mean_field: str | None = parameter(
        _FIELD,
        "Or: ensemble mean",
        "Instead of the members, you can choose the field that holds their mean.",
    )
    sd_field: str | None = parameter(
        _FIELD,
        "Ensemble standard deviation",
        "If you give the ensemble mean, choose the field that holds the members' standard "
        "deviation.",
    )
    variance_field: str | None = parameter(
        _FIELD,
        "Ensemble variance",
        "If you give the ensemble mean, you can choose the field that holds the members' variance "
        "instead of their standard deviation.",
        advanced=True,
    )
    station_field: str | None = parameter(
        _FIELD,
        "Station",
        "Choose the field that names the station, so that each station gets its own correction.",
    )
    predictor_fields: tuple[str, ...] = parameter(
        _FIELDS,
        "Further predictors",
        "Choose other fields that are known at the time of the forecast, such as wind or cloud. "
        "The position and the height are taken from the points, or from fields with names like "
        "latitude, longitude and elevation.",
        default=(),
    )
    lead_field: str | None = parameter(
        _FIELD,
        "Lead time",
        "If the table has several lead times, choose the field that holds the lead time.",
        advanced=True,
    )
    method: str = parameter(
        Choice(("auto", *METHODS)),
        "Method",
        "Choose how the forecasts are corrected. With emos (ensemble model output statistics), "
        "there is one fit for all stations. With local_emos, there is one fit for each station. "
        "The methods linear and network use the further predictors, and learn values that describe "
        "each station (embeddings). With auto, the best method or a blend of methods is used.",
        default="auto",
        advanced=True,
    )
    distribution: str = parameter(
        DISTRIBUTIONS,
        "Distribution",
        "Choose the shape of the corrected forecast: normal or quantile. The quantile distribution "
        "can be skewed, and keeps rain or wind at zero or above. With auto, quantile is used for "
        "values that have a bound, and normal for all others.",
        default="auto",
        advanced=True,
    )
    lower_bound: float | None = bound_parameter(Number(), "Lower", "lowest value that is possible")
    upper_bound: float | None = bound_parameter(Number(), "Upper", "highest value that is possible")
    nodata: tuple[float, ...] | None = parameter(
        Numbers(),
        "Missing values",
        "These values mean missing in the table, and in the tables that the model corrects later. "
        "If this is empty, -9999 is missing, and so are codes such as -999 and -99 where they lie "
        "far outside the other values.",
        advanced=True,
    )
    units: str | None = parameter(
        Text(), "Units", "Give the units of the observations, such as °C.", advanced=True
    )
    model: str = parameter(
        FileDestination(), "Model", "The correction is saved to this ONNX file.", required=True
    )
    report: str | None = parameter(
        HTML,
        "Report",
        "The report is a web page that compares the methods with the raw ensemble.",
        suggested=True,
    )

    def check(self) -> None:
        lows, highs = (
            (own,) if own is not None else None for own in (self.lower_bound, self.upper_bound)
        )
        check_bounds(lows, highs, self.distribution == "normal")
        spread_fields = [field for field in (self.sd_field, self.variance_field) if field]
        if self.member_fields:
            is_valid = not self.mean_field and not spread_fields
        else:
            is_valid = bool(self.mean_field) and len(spread_fields) == 1
        if not is_valid:
            raise Refusal(
                "Give the forecast either as MEMBER_FIELDS, or as MEAN_FIELD with one of SD_FIELD "
                "and VARIANCE_FIELD."
            )
        if self.method == "local_emos" and not self.station_field:
            raise Refusal("METHOD local_emos fits each station, so it needs STATION_FIELD.")
