"""Decide which bands a model may do without.

A model predicts pixels that lack an optional band. That is sound only if enough labels lack the
band too, so that some members learn to do without it, and others are tested there.
"""

from __future__ import annotations

import numpy as np

from ..support.feedback import Feedback
from ..support.names import counted, listed
from .chips import Chips
from .folds import LEAST_LABELS, effective_count, units_and_blocks

_LEAST_SHARE, _PLENTY_OF_UNITS = 0.01, 1000
"""At least this share of the label units must lack an optional band, or else this many of them."""

_LEAST_BLOCKS = 5
"""Those units must be spread over about this many blocks, which one small cloud is not."""

_LARGE_SHARE = 0.08
"""If this share of the label units lacks a band, they may all lie in one place."""


def choose_optional_bands(chips: Chips, feedback: Feedback) -> None:
    """Keep a band optional only if enough labels lack it, and say in the log which bands are.

    The other bands are required. Labels that lack one are left out, as prediction leaves out those
    pixels.
    """
    if not chips.optional.any():
        return
    units, blocks = units_and_blocks(chips)
    unit_count = len(np.unique(units))
    least_units = max(LEAST_LABELS, min(_LEAST_SHARE * unit_count, _PLENTY_OF_UNITS))
    is_missing = chips.sampled_gaps()
    rarely_missing = []
    for band in np.flatnonzero(chips.optional).tolist():
        lacking, firsts = np.unique(units[is_missing[:, band]], return_index=True)
        is_testable = len(lacking) >= least_units and (
            len(lacking) >= _LARGE_SHARE * unit_count
            or effective_count(blocks[is_missing[:, band]][firsts]) >= _LEAST_BLOCKS
        )
        if not is_testable:
            rarely_missing.append(band)

    if rarely_missing:
        left_out = chips.require(rarely_missing)
        feedback.info(
            "Too few labels lack these bands to learn and test how to do without them: "
            f"{_band_names(chips, rarely_missing)}. So the model gives nodata where one of them is "
            f"missing, and training leaves out {counted(left_out, 'labelled pixel')}."
        )
    if optional := np.flatnonzero(chips.optional).tolist():
        feedback.info(
            "The model learns to do without these bands, because many labels lack them: "
            f"{_band_names(chips, optional)}."
        )


def _band_names(chips: Chips, bands: list[int]) -> str:
    return listed([chips.band_names[band] or f"band {band + 1}" for band in bands])
