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
"""The key of the card in the ONNX metadata."""

FORMAT = 1
"""The version of the format. A file with a higher one is refused."""

LEAST_UNLIKE = 1.4
"""No ground of a lower dissimilarity counts as unlike any label."""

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
    """The mean of the absolute values."""


class Band(Struct, frozen=True):
    """One band of the predictors."""

    name: str | None = None
    range: Range | None = None
    optional: bool = False
    """Whether the model has learnt to do without this band."""
    categories: list[Real] | None = None
    """The codes that the labels have on them, if the band holds categories and not a quantity."""


class MapClass(Struct, frozen=True):
    """One class of a class map."""

    code: Annotated[int, Meta(ge=0, lt=65_535)]
    name: str
    colour: Annotated[str, Meta(pattern="^#[0-9a-f]{6}$")] | None = None


class Target(Struct, frozen=True):
    """One variable that the model predicts."""

    name: str | None = None
    units: str | None = None
    has_variance: bool = True
    low: Real | None = None
    """The lower bound of the distribution, if it has one."""
    high: Real | None = None
    """The upper bound of the distribution, if it has one."""
    label_sd: Real | None = None
    """The standard deviation of the labels. On ground unlike any label, the map's is at least this."""
    label_range: tuple[Real, Real] | None = None
    """The lowest and the highest label. A mean beyond them is uncertain by its distance from them."""


class Applicability(Struct, frozen=True):
    """The area of applicability: the pixels that lie within `threshold` of one of the `samples`.

    The samples stand for the predictors at labels, standardised as (value − centre) / scale. A
    pixel's dissimilarity is its distance to the nearest of them, divided by `threshold`.
    """

    centre: list[Real]
    scale: list[Positive]
    samples: Annotated[list[list[Real]], Meta(min_length=1)]
    threshold: Positive
    unlike_from: Positive | None = None
    """The dissimilarity at which ground begins to count as unlike any label."""
    categories: dict[int, list[Real]] = {}
    """The known codes of each band of categories, by its index. Any other code is outside."""

    @property
    def of_new_category(self) -> float:
        """The least dissimilarity of a pixel whose category no label has."""
        return max(2, *(self.unlike_ramp or [0]))

    @property
    def unlike_ramp(self) -> tuple[float, float] | None:
        """The dissimilarities between which ground goes from like the labels to wholly unlike."""
        return (self.unlike_from, 1.25 * self.unlike_from) if self.unlike_from else None


class Correlation(Struct, frozen=True):
    """The correlation of the errors at two pixels, by their distance d > 0.

    It is constant + Σ share × exp(−d / range). The shares and the constant may add up to less
    than 1. The rest is the nugget: the share of the variance that is independent between pixels.
    """

    constant: Share
    parts: list[tuple[Share, Positive]]
    """The share and the range of each term of the sum."""

    def __post_init__(self) -> None:
        if self.constant + sum(share for share, _ in self.parts) > 1.001:
            raise ValueError("a correlation cannot exceed 1")


class Errors(Struct, frozen=True):
    """How a target's errors are correlated, for the ensemble and for one member alone.

    The two differ, because a member's own smooth error averages out in an ensemble.
    """

    unit: Literal["metre", "pixel"]
    ensemble: Correlation
    member: Correlation
    persistence: Annotated[float, Meta(ge=-1, le=1)] | None = None
    """The correlation of the errors at one place on two dates, where labels have shown it."""
    change: Correlation | None = None
    """The spatial correlation of the errors of a change, likewise."""


class Provenance(Struct, frozen=True):
    """When, from which files and with which software a model was made."""

    date: str
    version: str
    scenes: list[str]
    labels: list[str]
    """These are file names without their folders. Of a long list, only the first are kept."""
    scene_count: int
    folds: int
    blocks: int


class Start(Struct, frozen=True):
    """The earlier model that a training went on from."""

    model: str
    kept: str
    """Which ensemble this is: "unchanged", "updated" or "fresh"."""
    scores: dict[str, list[Scores]]
    """The held-out scores of each of those three."""


class Training(Struct, frozen=True):
    """How a model came about. Nothing here changes a prediction."""

    architecture: str
    loss: str
    labels: int
    steps: int
    scores: list[Scores]
    """The scores on held-out labels, for each target."""
    ran_out_of_time: bool = False
    label_hashes: list[str] = []
    """A hash of each label raster or field, by which scoring knows the training labels."""
    provenance: Provenance | None = None
    start: Start | None = None


class Distilled(Struct, frozen=True):
    """How a distilled model compares with the ensemble that it stands for."""

    members: Count
    """The number of members in that ensemble."""
    deviation: list[Scores]
    """For each target, how far the model deviates from the ensemble.

    The mean and the aleatoric and epistemic standard deviations are compared. Each deviation is a
    share of the ensemble's total standard deviation.
    """


class Card(Struct, frozen=True, kw_only=True):
    """The card of a model for rasters."""

    format: int = FORMAT
    kind: Literal["raster"] = "raster"
    bands: Annotated[list[Band], Meta(min_length=1)]
    targets: Annotated[list[Target], Meta(min_length=1)]
    """The targets that have a variance come first."""
    classes: list[MapClass] = []
    """If the model tells classes apart, each target is the probability of one of these."""
    members: Count = 1
    distribution: Literal["normal", "quantile"] = "normal"
    pixel_size: tuple[Positive, Positive] | None = None
    """The width and the height of the pixels that the model takes, in metres."""
    pixel_size_is_true: bool = False
    """Whether a trained model's `pixel_size` is that on the ground.

    If not, it is in the nominal metres of the scenes' CRS, where a degree counts as at the equator.
    """
    cell: Annotated[int, Meta(ge=1, le=64)] = 1
    """Each output describes the square of this many pixels around it, and the map has such pixels."""
    tile_size: Count | None = None
    """The default side of a tile in prediction, in pixels."""
    overlap: Annotated[int, Meta(ge=0, le=100_000)] | None = None
    """The default overlap of neighbouring tiles in prediction, in pixels."""
    applicability: Applicability | None = None
    errors: list[Errors] | None = None
    """The correlation of the errors, for each class, or each target that has a variance."""
    training: Training | None = None
    distilled: Distilled | None = None
    origin: str | None = None
    """What an imported model was made from."""

    def __post_init__(self) -> None:
        if not all(target.has_variance for target in self.targets[: self.variances]):
            raise ValueError("targets with a variance must come first")
        if self.distribution == "quantile" and self.variances < len(self.targets):
            raise ValueError("a target with quantiles must have a variance")
        if self.errors is not None and len(self.errors) != (len(self.classes) or self.variances):
            raise ValueError("errors needs one entry per target with a variance")
        if area := self.applicability:
            lengths = {len(row) for row in (area.centre, area.scale, *area.samples)}
            if lengths != {len(self.bands)}:
                raise ValueError("applicability needs one number per band")
            if not set(area.categories) <= set(range(len(self.bands))):
                raise ValueError("applicability has categories of a band that does not exist")
        if self.classes and (len(self.classes) != len(self.targets) or self.variances):
            raise ValueError("classes needs one target without a variance for each")

    @property
    def variances(self) -> int:
        """How many targets have a variance."""
        return sum(target.has_variance for target in self.targets)


class _Header(Struct):
    """The fields that every card has, which say how to read the rest."""

    format: Annotated[int, Meta(ge=1)]
    kind: str = "raster"


AnyCard = TypeVar("AnyCard", bound=Struct)


def encode(card: object) -> str:
    return msgspec.json.encode(card).decode()


def decode(text: str, name: str, kind: type[AnyCard]) -> AnyCard:
    """Read a card of this `kind` from its JSON text. Messages call the model file `name`."""
    try:
        header = msgspec.json.decode(text, type=_Header)
        if header.format > FORMAT:
            raise ModelError(
                f"{name} has format {header.format}, from a newer TerraSigma; "
                "update TerraSigma to open it."
            )
        if header.kind == "station" and kind is Card:
            raise StationModel(
                f"{name} is a model for station tables; "
                "run it with “Correct station forecasts” (stationpredict)."
            )
        if header.kind == "raster" and kind is not Card:
            raise ModelError(f"{name} is a model for rasters; run it with “Predict”.")
        return msgspec.json.decode(text, type=kind)
    except (msgspec.MsgspecError, RecursionError, UnicodeError, TypeError) as error:
        raise ModelError(
            f"The card in {name} is damaged ({error}); copy, train or import the model again."
        ) from error
