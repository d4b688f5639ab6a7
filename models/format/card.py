"""The card: what a model file says about itself, as JSON in its ONNX metadata.

docs/model-format.md describes it. A card that has been released must decode in every later
release: add fields with defaults, and never change what a field means.
"""

from __future__ import annotations

from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..errors import ModelError, StationModel

KEY = "terrasigma"
FORMAT = 1

Real = Annotated[float, Meta(ge=-3e38, le=3e38)]
Positive = Annotated[float, Meta(ge=1e-30, le=3e38)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
Scores = dict[str, float | None]


class Range(Struct, frozen=True):
    """What a predictor's values were in training."""

    low: Real
    high: Real
    size: Real
    """Their mean absolute value."""


class Band(Struct, frozen=True):
    name: str | None = None
    range: Range | None = None
    optional: bool = False
    """Whether the model has learnt to do without this band."""


class Target(Struct, frozen=True):
    name: str | None = None
    units: str | None = None
    has_variance: bool = True
    low: Real | None = None
    high: Real | None = None
    """The bounds of the distribution, where it has any."""


class Applicability(Struct, frozen=True):
    """Samples of the labelled predictors, standardised as (value − centre) / scale."""

    centre: list[Real]
    scale: list[Positive]
    samples: Annotated[list[list[Real]], Meta(min_length=1)]
    threshold: Positive


class Correlation(Struct, frozen=True):
    """Of the errors at two pixels a distance d > 0 apart: constant + Σ share × exp(−d / range)."""

    constant: Share
    parts: list[tuple[Share, Positive]]
    """Pairs of share and range. What the shares and the constant leave of 1 is the nugget."""

    def __post_init__(self) -> None:
        if self.constant + sum(share for share, _ in self.parts) > 1.001:
            raise ValueError("a correlation cannot exceed 1")


class Errors(Struct, frozen=True):
    """How a target's errors are correlated. A member's own smooth error averages out in an ensemble."""

    unit: Literal["metre", "pixel"]
    ensemble: Correlation
    member: Correlation


class Training(Struct, frozen=True):
    """How a model came about. Nothing here changes a prediction."""

    architecture: str
    loss: str
    labels: int
    steps: int
    scores: list[Scores]
    """On held-out labels, per target."""


class Distilled(Struct, frozen=True):
    members: Count
    """Of the ensemble that it stands for."""
    deviation: list[Scores]
    """Per target: of the mean and the two standard deviations, as shares of the total one."""


class Card(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    kind: Literal["raster"] = "raster"
    bands: Annotated[list[Band], Meta(min_length=1)]
    targets: Annotated[list[Target], Meta(min_length=1)]
    """Those with a variance come first."""
    members: Count = 1
    distribution: Literal["normal", "quantile"] = "normal"
    pixel_size: tuple[Positive, Positive] | None = None
    """In metres."""
    tile_size: Count | None = None
    overlap: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    applicability: Applicability | None = None
    errors: list[Errors] | None = None
    """Per target."""
    training: Training | None = None
    distilled: Distilled | None = None
    origin: str | None = None
    """What an imported model was made from."""

    def __post_init__(self) -> None:
        if not all(target.has_variance for target in self.targets[: self.variances]):
            raise ValueError("targets with a variance must come first")
        if self.distribution == "quantile" and self.variances < len(self.targets):
            raise ValueError("a target with quantiles has a variance")
        if self.errors is not None and len(self.errors) != self.variances:
            raise ValueError("errors needs one entry per target with a variance")
        if known := self.applicability:
            lengths = {len(row) for row in (known.centre, known.scale, *known.samples)}
            if lengths != {len(self.bands)}:
                raise ValueError("applicability needs one number per band")

    @property
    def variances(self) -> int:
        """How many targets have a variance."""
        return sum(target.has_variance for target in self.targets)


class _Header(Struct):
    format: Annotated[int, Meta(ge=1)]
    kind: str = "raster"


AnyCard = TypeVar("AnyCard", bound=Struct)


def encode(card: object) -> str:
    return msgspec.json.encode(card).decode()


def decode(text: str, name: str, kind: type[AnyCard]) -> AnyCard:
    """The card of the model file called `name`."""
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format > FORMAT:
            raise ModelError(
                f"{name} has format {header.format}, from a newer TerraSigma; "
                "update this one to open it."
            )
        if header.kind == "station" and kind is Card:
            raise StationModel(f"{name} is a model for station tables; run it with stationpredict.")
        if header.kind == "raster" and kind is not Card:
            raise ModelError(f"{name} is a model for rasters; run it with predict.")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError, TypeError) as error:
        raise ModelError(
            f"The card in {name} is damaged ({error}); copy, train or import the model again."
        ) from error
