"""Import a PyTorch checkpoint of the biomass UNet (Reangsang et al., M2GARSS 2024).

That network takes a stack of 12 optical bands from Sentinel-2 and 2 radar bands from Sentinel-1.
"""

from __future__ import annotations

import os
import re

import torch
from torch import Tensor, nn

from ..errors import ModelError
from ..format.card import Band, Card, Range, Target
from ..format.files import check_file
from ..format.model import Model
from ..graphs.tensors import MEANS, VARIANCES
from ..networks import unets
from ..networks.export import export

OPTICAL = ("B1", "B2", "B3", "B4", "B5", "B6", "B7", "B8", "B8A", "B9", "B11", "B12")
RADAR = ("VV", "VH")

_SCALING = [(1e-4, 0.0)] * len(OPTICAL) + [(1 / 30, 1.0)] * len(RADAR)
"""The scale and the offset of each band. The network takes raw value × scale + offset."""

_NO_SCALING = [(1.0, 0.0)] * len(_SCALING)

_RANGES = [(2.0, 12_000.0, 1_500.0)] * len(OPTICAL) + [(-40.0, 0.0, -12.0)] * len(RADAR)
"""The lowest, the highest and a typical raw value of each band.

These are nominal, and only need to tell raw values from scaled ones. For that reason the optical
range starts above 1.
"""


class _Biomass(nn.Module):
    """The biomass UNet with the scaling of its input. With `raw`, it takes unscaled values."""

    scale: Tensor
    offset: Tensor

    def __init__(self, raw: bool) -> None:
        super().__init__()
        self.network = unets.biomass(len(_SCALING), 2)
        scale, offset = torch.tensor(_SCALING if raw else _NO_SCALING).T
        self.register_buffer("scale", scale.reshape(1, -1, 1, 1))
        self.register_buffer("offset", offset.reshape(1, -1, 1, 1))

    def forward(self, predictors: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the variance.

        For the network's second output z, the variance is exp(softplus(z)), which is 1 + exp(z).
        """
        scaled = predictors * self.scale + self.offset
        raw = self.network(torch.where(torch.isnan(scaled), 0.0, scaled))
        return raw[:, :1], 1 + raw[:, 1:].exp()


def _renamed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the checkpoint's weights under the names that `unets.biomass` gives them.

    The checkpoint has one output layer for the mean and one for the spread. They are joined.
    """
    renamed = {}
    for key, tensor in state.items():
        key = re.sub(r"^inc\.double_conv", "down.0", key.removeprefix("module."))
        key = re.sub(r"^down(\d)\.maxpool_conv\.1\.double_conv", r"down.\1.1", key)
        key = re.sub(r"^up(\d)\.conv\.double_conv", lambda m: f"up.{int(m[1]) - 1}.level", key)
        renamed[key] = tensor
    for part in ("weight", "bias"):
        both = [renamed.pop(f"{layer}.{part}") for layer in ("meanlayer.conv", "stdlayer.out.0")]
        renamed[f"last.{part}"] = torch.cat(both)
    return renamed


def _band(name: str, nominal: tuple[float, ...], scaling: tuple[float, float]) -> Band:
    """Describe a band for the card, with its nominal range after this scaling."""
    scale, offset = scaling
    low, high, typical = (value * scale + offset for value in nominal)
    return Band(name, Range(low, high, abs(typical)))


def from_checkpoint(path: str, raw: bool) -> Model:
    """Return the model in a checkpoint file.

    `raw` says that the user's stacks are not scaled yet, so the model must scale them itself.
    """
    check_file(path)
    name = os.path.basename(path)
    module = _Biomass(raw)
    try:
        saved = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # Unpickling a damaged file can raise any kind of error.
        raise ModelError(
            f"{path} is damaged, or holds more than weights and so could run code; "
            "save only the state_dict, or export the model to ONNX."
        ) from error
    try:
        module.network.load_state_dict(_renamed(saved.get("model", saved)))
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise ModelError(
            f"{path} does not hold the weights of the 14-band biomass UNet; "
            "export other networks to ONNX, and import that."
        ) from error
    # The card gives the ranges in the units of the user's stacks.
    scalings = _NO_SCALING if raw else _SCALING
    bands = list(map(_band, OPTICAL + RADAR, _RANGES, scalings))
    # The export is checked on random values of about the size that each band has.
    sizes = torch.tensor([band.range.size for band in bands if band.range]).view(1, -1, 1, 1)
    sample = sizes * torch.rand(1, len(bands), 72, 56, generator=torch.Generator().manual_seed(0))
    card = Card(
        bands=bands,
        targets=[Target("biomass", "Mg/ha")],
        origin=f"the biomass UNet's {name}, for {'raw' if raw else 'scaled'} stacks",
    )
    return Model(name, card, export(module, (MEANS, VARIANCES), sample), [path])
