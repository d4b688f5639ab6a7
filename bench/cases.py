"""The real cases, which are read from TERRASIGMA_CASES and are not part of the project."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("TERRASIGMA_CASES") or Path(__file__).parents[2] / "shared" / "data")


@dataclass(frozen=True)
class Case:
    name: str
    forest: float
    boosting: float
    """The baselines' CRPS on the test part; docs/accuracy.md says how they were made."""

    @property
    def scenes(self) -> list[Path]:
        return sorted((FOLDER / self.name / "predictors").glob("*.tif"))

    def truth(self, part: str) -> dict[str, Any]:
        """The `train` or `test` labels, as parameters."""
        folder = FOLDER / self.name
        if (folder / part).is_dir():
            return {"labels": sorted((folder / part).glob("*.tif"))}
        return {"points": folder / f"{part}.gpkg", "field": self.name}


CASES = [
    Case("tree_cover", 3.503, 3.419),
    Case("biomass", 30.01, 28.75),
    Case("canopy", 3.887, 3.401),
    Case("forest_height", 3.441, 3.532),
    Case("rain", 1.421, 0.945),
    Case("depth", 0.262, 0.253),
    Case("sand", 9.737, 9.519),
]


@dataclass(frozen=True)
class ClassCase:
    name: str
    brier: float
    f1: float
    gap: float
    """A random forest's scores on the test part; docs/accuracy.md says how they were made."""
    categorical: tuple[int, ...] = ()

    @property
    def scenes(self) -> list[Path]:
        return Case(self.name, 0, 0).scenes

    def truth(self, part: str) -> dict[str, Any]:
        truth = Case(self.name, 0, 0).truth(part)
        return truth | {"field": "class"} if "field" in truth else truth


CLASS_CASES = [
    ClassCase("amazon", 0.011, 0.994, 0.008),
    ClassCase("indian_pines", 0.721, 0.475, 0.179),
    ClassCase("raleigh", 0.514, 0.342, 0.031),
    ClassCase("gewata", 0.292, 0.413, 0.019),
    ClassCase("atlanta", 0.088, 0.489, 0.009),
    ClassCase("soil_type", 0.779, 0.246, 0.119, categorical=(4, 5)),
]


@dataclass(frozen=True)
class StationCase:
    name: str
    best: float
    """The best baseline's CRPS on the test part."""
    fields: dict[str, Any]

    def table(self, part: str) -> Path:
        return FOLDER / self.name / f"{part}.csv"


_WEATHER = ("pres", "u", "v", "wspd", "wgust", "tcc", "sh")
STATION_CASES = [
    StationCase(
        "temperature_northwest",
        1.688,
        {
            "observation_field": "observation",
            "member_fields": ["CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO"],
            "station_field": "station",
            "predictor_fields": ["latitude", "longitude", "elevation"],
        },
    ),
    StationCase(
        "temperature_dillingen",
        0.751,
        {
            "observation_field": "obs",
            "mean_field": "temp_mean",
            "sd_field": "temp_sd",
            "predictor_fields": [f"{name}_{part}" for name in _WEATHER for part in ("mean", "sd")],
        },
    ),
    StationCase(
        "rain_frankfurt",
        0.660,
        {
            "observation_field": "obs",
            "member_fields": ["HRES", "CTR", *(f"P{n}" for n in range(1, 51))],
        },
    ),
]
