"""The roles that an output layer can have, such as the mean or the variance.

A role's name is the output's parameter in lower case, and it is stored in the layer's tags. The
dialogs, the engine and the styles in QGIS all look up a role's properties in `ROLES`.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Role:
    name: str
    shows: str
    """What the layer's colours stand for: values, classes, uncertainty, probability, confidence or
    applicability."""
    needs_variance: bool = False
    """Whether the layer can be made only from members that give a variance."""
    has_squared_units: bool = False
    band_tag: str | None = None
    """The tag that holds a band's quantile level, threshold or class, if each has a band."""


MEAN = Role("mean", "values")
VARIANCE = Role("variance", "uncertainty", needs_variance=True, has_squared_units=True)
SD = Role("sd", "uncertainty", needs_variance=True)
ALEATORIC = Role("aleatoric", "uncertainty", needs_variance=True, has_squared_units=True)
EPISTEMIC = Role("epistemic", "uncertainty", has_squared_units=True)
QUANTILES = Role("quantiles", "values", needs_variance=True, band_tag="QUANTILE_LEVEL")
EXCEEDANCE = Role("exceedance", "probability", needs_variance=True, band_tag="THRESHOLD")
APPLICABILITY = Role("applicability", "applicability")
CLASSES = Role("classes", "classes")
PROBABILITIES = Role("probabilities", "probability", band_tag="CLASS")
LOSS_PROBABILITY = Role("loss_probability", "probability", needs_variance=True)
CONFIDENCE = Role("confidence", "confidence")

REGRESSION = (MEAN, VARIANCE, SD, ALEATORIC, EPISTEMIC, QUANTILES, EXCEEDANCE)
CLASSIFICATION = (CLASSES, PROBABILITIES, CONFIDENCE, EPISTEMIC)
ROLES = {
    role.name: role for role in (*REGRESSION, APPLICABILITY, *CLASSIFICATION, LOSS_PROBABILITY)
}
