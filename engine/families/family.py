"""What a family must provide. A family is a kind of result, such as regression.

Reading, folds, the training loop, tiling, precision and clusters are the same for all families.
A family adds two files. Its `mapping.py` turns a network's outputs into layers, and must not import
PyTorch. Its `learning.py` gives members their heads, their loss and their calibration.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, runtime_checkable

from ...jobs.errors import Refusal
from ...jobs.roles import EPISTEMIC
from ...models.format.card import Card, Scores, Target
from ...models.format.model import Model
from ..backends.tolerance import Tolerance
from ..data.held_out import HeldOut
from ..io.tags import Layer
from ..support.arrays import Floats
from ..support.feedback import Feedback

if TYPE_CHECKING:
    from torch import Tensor

    from ...models.networks.architectures import Architecture
    from ...models.networks.member import Member
    from ...models.networks.recovery import Recovered

AnyMember = TypeVar("AnyMember", bound="Member")
Member_contra = TypeVar("Member_contra", bound="Member", contravariant=True)
Validation_co = TypeVar("Validation_co", covariant=True)

UNLIKENESS = "unlikeness"
"""The name of one more output, from 0 on ground like the labels to 1 on ground unlike any."""


@runtime_checkable
class DoubtsUnlikeGround(Protocol):
    """A `LayerMaker` that may be less sure on ground which is unlike any label."""

    @property
    def needs_unlikeness(self) -> bool:
        """Whether its outputs should include `UNLIKENESS`, where the models can give that."""


class LayerMaker(Protocol):
    """Turns the outputs of one ensemble's members into the layers that a job has asked for."""

    @property
    def outputs(self) -> dict[str, int]:
        """The number of channels in each of the members' tensors that the layers need."""

    @property
    def layers(self) -> dict[str, Layer]:
        """What each layer holds, by the key that `merge` gives it."""

    @property
    def tolerance(self) -> Tolerance:
        """How far a faster precision may move the results."""

    def check(self, outputs: Mapping[str, Floats]) -> None:
        """Refuse a tile's outputs if they are impossible."""

    def merge(self, outputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Return the layers of some pixels. Outputs and layers are (channel, row, column)."""


@runtime_checkable
class Condenses(Protocol):
    """A `LayerMaker` that needs fewer channels blended than the members give.

    Its `check` and `merge` get those channels, and not the members' outputs.
    """

    @property
    def condensed(self) -> dict[str, int]:
        """The number of channels in each of the arrays that `condense` returns."""

    def condense(self, outputs: Mapping[str, Floats]) -> list[Floats]:
        """Return what is blended of one tile's outputs."""


def check_members(wanted: Collection[str], members: int) -> None:
    """Refuse the epistemic layer, if it is among the `wanted` and there is only one member."""
    if members == 1 and EPISTEMIC.name in wanted:
        raise Refusal(
            "EPISTEMIC cannot be made from one member, because it shows how far members disagree. "
            "Give two or more members, or leave that output out."
        )


class Bands(NamedTuple):
    """The values of some neighbouring bands of a layer."""

    layer: str
    """The layer's key."""
    first: int
    """The number of the first band, counted from 0."""
    values: Floats
    """The values, as (band, row, column)."""


BandGroup = Callable[[Mapping[str, Floats]], list[Bands]]
"""A function that takes the members' outputs at some pixels, and makes some bands of the layers."""


@runtime_checkable
class HasBandGroups(Protocol):
    """A `LayerMaker` with layers that may have too many bands to be in memory all at once.

    Its `merge` leaves those layers out.
    """

    @property
    def band_groups(self) -> Sequence[BandGroup]:
        """The functions that make those layers. Each makes other bands."""


class LayerRequest(Protocol):
    """The layers that a job wants of a family. It is pickled and sent to a cluster's workers."""

    def maker(self, models: Sequence[Model], name: str) -> LayerMaker:
        """Return the maker of these layers, or refuse models that cannot give them.

        Messages call the ensemble `name`.
        """


class Objective(Protocol[Member_contra]):
    """What training minimises."""

    @property
    def is_logarithmic(self) -> bool:
        """Whether the loss is a log-likelihood, whose gains are differences and not ratios."""

    def losses(
        self, member: Member_contra, outputs: Tensor, labels: Tensor, shift: Tensor | float = 0.5
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the loss and the number of known labels, for each target.

        `outputs` is (1, output, label) and `labels` is (label, target), with NaN where unknown.
        `shift` is a number from 0 to 1 that training draws at random, for a loss that sums an
        integral at a few nodes. So that a GPU can record this function, it must mask labels rather
        than select them, and must neither make tensors from arrays nor read values from them.
        """


@runtime_checkable
class DrawsUnevenly(Protocol[Member_contra]):
    """An `Objective` that wants some labels in its crops more often than others.

    Labels are arrays of (label, target) here.
    """

    def drawing_weights(self, labels: Floats) -> Floats:
        """Return for each label how likely a crop is to be cut around it."""

    def allow_for_drawing(
        self, member: Member_contra, labels: Floats, drawn: Floats, side: int
    ) -> None:
        """Prepare an untrained member, given an even sample of its labels and those of some crops.

        `side` is the side of those crops.
        """


@runtime_checkable
class ComparesDates(Protocol[Member_contra]):
    """A `Learning` that learns how its errors persist, where scenes show one place on several dates."""

    def with_dates(self, card: Card, members: Sequence[Member_contra], dated: HeldOut) -> Card:
        """Return the completed card, given held-out labels of the same places in several scenes."""


class Learning(Objective[AnyMember], Protocol[AnyMember, Validation_co]):
    """How a family's members are made and calibrated, for one set of training data."""

    @property
    def targets(self) -> Sequence[Target]:
        """The variables that are predicted. Calibration may still change their description."""

    @property
    def loss(self) -> str:
        """The name of the loss, for the card."""

    def new_member(self, architecture: Architecture) -> AnyMember:
        """Return an untrained member."""

    def inherit(self, member: AnyMember, card: Card, earlier: Recovered) -> None:
        """Give a member the last layer of an `earlier` one, which is from a model with this card."""

    def calibrate(
        self, members: Sequence[AnyMember], held_out: HeldOut, feedback: Feedback
    ) -> tuple[list[Scores], Validation_co]:
        """Calibrate the members in place, and say how well they then do on held-out labels.

        Return the scores for the card, and whatever else the family's report needs.
        """

    def complete(self, card: Card, members: Sequence[AnyMember], shared: HeldOut) -> Card:
        """Return the card with the fields that only this family has.

        `shared` holds the held-out labels that every member has predicted.
        """
