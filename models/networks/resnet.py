"""A UNet whose way down is the first half of ResNet-18, which has learnt from ImageNet's photographs.

The second half is left out. It sees far more ground than a crop holds.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ModelError
from .unets import AddSkip, UNet

_FILE = "model.safetensors"

_PARTS = {"conv1": "1.0", "bn1": "1.1", "layer1": "2.1", "layer2": "3"}
"""Where each of timm's modules lies in `UNet.down`."""


class _Block(nn.Module):
    """ResNet's basic block. Its layers have the names that timm's weights give them."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        changes = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(changes + self.downsample(x))


class _AddPixels(AddSkip):
    """The last level on the way up. Its skip is the input itself, which has other channels."""

    def __init__(self, bands: int, inputs: int, outputs: int) -> None:
        level = nn.Sequential(nn.ReLU(), nn.Conv2d(outputs, outputs, 1), nn.ReLU())
        super().__init__(inputs, outputs, level)
        self.widen = nn.Conv2d(bands, outputs, 1)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        return super().forward(x, self.widen(skip))


def resnet18(inputs: int, outputs: int) -> UNet:
    """Return the network with random weights. `Pretrained` gives it those of ImageNet."""
    stem = nn.Conv2d(inputs, 64, 7, 2, 3, bias=False)
    down = [
        nn.Identity(),
        nn.Sequential(stem, nn.BatchNorm2d(64), nn.ReLU()),
        nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Sequential(_Block(64, 64), _Block(64, 64))),
        nn.Sequential(_Block(64, 128, 2), _Block(128, 128)),
    ]
    up = [
        AddSkip(128, 64, nn.Sequential(nn.Conv2d(64, 64, 3, 1, 1), nn.ReLU())),
        AddSkip(64, 64, nn.Sequential(nn.Conv2d(64, 64, 1), nn.ReLU())),
        _AddPixels(inputs, 64, 24),
    ]
    return UNet(down, up, nn.Conv2d(24, outputs, 1))


@dataclass(frozen=True)
class Pretrained:
    """Gives a member the weights of a ResNet-18. This is an `Architecture.start`."""

    source: str
    """A folder, or the name of a model on Hugging Face. That is downloaded when it is first needed."""

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        try:
            is_folder = Path(self.source).is_dir()
            path = Path(self.source, _FILE) if is_folder else hf_hub_download(self.source, _FILE)
            stored = load_file(path)
        except Exception as error:  # The two libraries' exceptions share no other base class.
            raise ModelError(
                f"The weights {self.source} cannot be loaded ({type(error).__name__}). Check the "
                f"network, or give a folder with their file {_FILE} as PRETRAINED."
            ) from error
        parts = ((*name.partition("."), values) for name, values in stored.items())
        return {
            f"{_PARTS[part]}.{rest}": values for part, _, rest, values in parts if part in _PARTS
        }

    def __call__(self, member: Any) -> None:
        down, weights = member.network.down, dict(self._weights)
        bands = down[1][0].in_channels
        try:
            # The three colours' kernels are dealt out to the bands in turn.
            weights["1.0.weight"] = weights["1.0.weight"][:, torch.arange(bands) % 3] * 3 / bands
            down.load_state_dict(weights)
        except (LookupError, RuntimeError) as error:
            raise ModelError(
                f"{self.source} is not a ResNet-18 in timm's form; leave PRETRAINED as it was."
            ) from error
