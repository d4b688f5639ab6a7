"""How classification learns: the members' loss, the drawing of their crops, and their calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from msgspec import structs
from scipy.optimize import brentq
from scipy.special import softmax
from torch import Tensor

from ....models.format.card import Card, Errors, MapClass, Scores, Target
from ....models.networks.architectures import Architecture
from ....models.networks.member import ClassMember
from ....models.networks.recovery import Recovered
from ...data.chips import Chips
from ...data.held_out import HeldOut
from ...io.legends import name_key
from ...statistics.class_calibration import LogitCalibration, calibrated_out_of_fold
from ...statistics.correlation.held_out import pairs_of
from ...statistics.scores.classes import ClassScorer
from ...support.arrays import Floats, Integers
from ...support.feedback import Feedback

_SMOOTHING = 0.005
"""This share of each label is spread over all classes. It keeps the logits from growing for ever."""

_PART_OF_BIAS_IN_CROPS = 0.5
_TRIED_SHARPNESS = (1, 0.7, 0.5, 0.35, 0.25)
_MOST_SHARPENING = 1.5

_LEAST_SD = 0.05
"""In the correlation of the errors, no probability counts as surer than this standard deviation."""


class ClassLearning:
    """Makes, scores and calibrates the members of a classifier, as `family.Learning` asks."""

    loss = "cross-entropy"
    is_logarithmic = False

    def __init__(self, chips: Chips, classes: Sequence[MapClass]) -> None:
        self._chips = chips
        self.classes = classes
        self._codes = [own.code for own in classes]
        self.targets = [Target(own.name, has_variance=False) for own in classes]
        self._calibration = LogitCalibration.none(len(classes))

    def __repr__(self) -> str:
        """Return the text by which a checkpoint recognises the same classes."""
        return f"ClassLearning({self._codes})"

    def indexes(self, labels: Floats) -> Integers:
        """Return the index of each label's class, for labels of (label, 1)."""
        return np.searchsorted(self._codes, labels[:, 0])

    def new_member(self, architecture: Architecture) -> ClassMember:
        optional = np.flatnonzero(self._chips.optional).tolist()
        return ClassMember(architecture.build, self._chips.scaling, optional, self._codes)

    def inherit(self, member: ClassMember, card: Card, earlier: Recovered) -> None:
        """Give each class the logit of the earlier class with its name. A new class gets zero."""
        names = [name_key(own.name) for own in card.classes]
        for new, own in enumerate(self.classes):
            if name_key(own.name) in names:
                earlier.give_output(member, names.index(name_key(own.name)), new)

    def drawing_weights(self, labels: Floats) -> Floats:
        """Return weights with which crops are drawn around all classes equally often."""
        indexes = self.indexes(labels)
        weights: Floats = 1 / np.bincount(indexes)[indexes]
        return weights

    def allow_for_drawing(
        self, member: ClassMember, labels: Floats, drawn: Floats, side: int
    ) -> None:
        """Make the member learn the classes' shares among the `labels`, and not among those `drawn`.

        Training adds the log of the ratio to the logits (Menon et al. 2021), so they need not hold it.
        That is exact for single pixels. A larger crop also brings the other classes around a rare
        one, so only a part of the ratio applies there. Calibration finds the rest.
        """
        counts = [
            np.bincount(self.indexes(own), minlength=len(self._codes)) + 1
            for own in (labels, drawn)
        ]
        shares, drawn_shares = (own / own.sum() for own in counts)
        part = 1 if side == 1 else _PART_OF_BIAS_IN_CROPS
        member.drawing_bias.copy_(torch.from_numpy(part * np.log(drawn_shares / shares)))
        if member.has_learnt:
            return
        with torch.no_grad():  # The member begins by giving those shares everywhere.
            cast(Tensor, member.network.last.bias).copy_(
                torch.from_numpy(np.log(shares) - np.log(shares).mean())
            )

    def losses(
        self, member: ClassMember, outputs: Tensor, labels: Tensor, shift: Tensor | float = 0.5
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the loss and the number of known labels.

        A member learns by the cross-entropy. It is validated by the Brier score, at the sharpness
        that suits these labels best. Otherwise it would be stopped as soon as it became too sure,
        which calibration mends, although it still learns to tell the classes apart.
        """
        truth = (member.class_codes[:, None] == labels.T).float()
        is_known = truth.sum(0)
        if member.training:
            smoothed = (1 - _SMOOTHING) * truth + _SMOOTHING / len(truth)
            logs = (outputs[0] + member.drawing_bias[:, None]).log_softmax(0)
            total = -((smoothed * logs).sum(0) * is_known).sum()
        else:
            errors = ((own * outputs[0]).softmax(0) - truth for own in _TRIED_SHARPNESS)
            total = torch.stack([(own.square().sum(0) * is_known).sum() for own in errors]).min()
        return total[None], is_known.sum()[None]

    def calibrate(
        self, members: Sequence[ClassMember], held_out: HeldOut, feedback: Feedback
    ) -> tuple[list[Scores], ClassScorer]:
        """Fit the probabilities to the held-out labels. They are scored on folds left out of that."""
        truth = self.indexes(held_out.labels)
        self._calibration, tested = calibrated_out_of_fold(held_out.outputs, truth, held_out)
        self._set(members, self._calibration)
        scorer = ClassScorer(self._codes)
        scorer.add(truth, tested.argmax(axis=1), tested.T)
        units = len(np.unique(held_out.unit))
        overall = scorer.summary() | {"units": units, "blocks": len(np.unique(held_out.block))}
        return [overall, *scorer.by_class()], scorer

    def complete(self, card: Card, members: Sequence[ClassMember], shared: HeldOut) -> Card:
        """Return the card with the classes and errors. Make the ensemble as confident as its members.

        Each member is calibrated by itself. Their average is at least as accurate, but would be less
        confident wherever they disagree.
        """
        logits = self._calibration(cast(Floats, shared.outputs_of_all))
        wanted = softmax(logits, axis=2).max(axis=2).mean()

        def shortfall(factor: float) -> float:
            return float(wanted - softmax(factor * logits, axis=2).mean(axis=1).max(axis=1).mean())

        factor = 1.0
        if shortfall(1) > 0:
            is_reached = shortfall(_MOST_SHARPENING) < 0
            factor = (
                brentq(shortfall, 1, _MOST_SHARPENING, xtol=1e-3)
                if is_reached
                else _MOST_SHARPENING
            )
        self._set(members, self._calibration.times(factor))
        own = softmax(self._calibration(shared.outputs), axis=1).T
        is_true = self.indexes(shared.labels) == np.arange(len(own))[:, None]
        sds = np.sqrt(own * (1 - own)).clip(_LEAST_SD)
        pairs, unit = pairs_of(self._chips, shared)
        fitted = [pairs.fit(*of_class) for of_class in zip(own - is_true, sds, strict=True)]
        errors = [Errors(unit, correlation, correlation) for correlation in fitted]
        return structs.replace(card, classes=list(self.classes), errors=errors)

    @staticmethod
    def _set(members: Sequence[ClassMember], calibration: LogitCalibration) -> None:
        for member in members:
            member.sharpness.fill_(calibration.sharpness)
            member.offsets.copy_(torch.from_numpy(calibration.offsets))
