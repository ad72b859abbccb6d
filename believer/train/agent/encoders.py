"""Networks that read an observation or a state."""

import itertools
import warnings
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.spec import Field
from believer.train.agent.features import Features, image_axis
from believer.train.config.schema import InputConfig

POSITION_GAIN = 0.1


class Rectifier(nn.LeakyReLU):
    """Our networks' activation. Networks sets its slope, and leaves a user's modules alone."""


class MLP(nn.Sequential):
    """Rectified hidden layers, then a linear layer if `outputs` is given."""

    def __init__(
        self, inputs: int, layers: Sequence[int], outputs: int | None = None, gain: float = 1.0
    ) -> None:
        modules: list[nn.Module] = []
        for before, after in itertools.pairwise([inputs, *layers]):
            modules += [_linear(before, after, 1.0), Rectifier(inplace=True)]
        self.size = layers[-1] if layers else inputs
        if outputs is not None:
            modules.append(_linear(self.size, outputs, gain, Output))
            self.size = outputs
        super().__init__(*modules)


class Output(nn.Linear):
    """A last layer. It stays in float32 when the layers before it run in bfloat16."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(inputs.device.type):
            return super().forward(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            return super().forward(inputs.float())


def _linear(inputs: int, outputs: int, gain: float, kind: type[nn.Linear] = nn.Linear) -> nn.Linear:
    with warnings.catch_warnings(action="ignore"):  # A part that is switched off has no units.
        layer = kind(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / max(inputs, 1) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


class ImageEncoder(nn.Module):
    """A CNN over one field, whichever of its axes hold the channels."""

    magnitude: Tensor  # Set from data: images come as 0..255, as 0..1, or as depths.

    def __init__(self, field: Field, axis: int, config: InputConfig, size: int) -> None:
        super().__init__()
        self.sides = field.shape[axis : axis + 2]
        self.channels = field.size // (self.sides[0] * self.sides[1])
        others = [at + 1 for at in range(len(field.shape)) if at not in (axis, axis + 1)]
        self.order = (0, axis + 1, axis + 2, *others)
        self.pool = config.pool
        self.register_buffer("magnitude", torch.ones(()))
        layers: list[nn.Module] = []
        channels, (height, width) = self.channels, self.sides
        self.halvings = 0
        while min(height, width) > config.image_side:
            self.halvings, height, width = self.halvings + 1, height // 2, width // 2
        for after, kernel, stride in config.convolutions:
            if kernel > min(height, width):
                break
            convolution = nn.Conv2d(channels, after, kernel, stride)
            nn.init.kaiming_normal_(convolution.weight)
            nn.init.zeros_(cast(Tensor, convolution.bias))
            layers += [convolution, Rectifier(inplace=True)]
            channels = after
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.map_size = (height, width)
        self.output = MLP(channels * (height * width + self.pool), [size])

    def forward(self, image: Tensor) -> Tensor:
        image = image.permute(self.order).reshape(-1, *self.sides, self.channels)
        # Several times faster than avg_pool2d, and a whole batch is never held in floats.
        for _ in range(self.halvings):
            image = image[:, :-1:2].float() + image[:, 1::2].float()
            image = image[:, :, :-1:2] + image[:, :, 1::2]
        image = image.float() / (self.magnitude * 4**self.halvings)
        maps = self.convolutions(image.permute(0, 3, 1, 2))
        flat = maps.permute(0, 2, 3, 1).flatten(1)
        if self.pool:
            # Quieter positions let the network learn what a shape is before where it is.
            strongest = functional.max_pool2d(maps, self.map_size).flatten(1)
            flat = torch.cat([POSITION_GAIN * flat, strongest], 1)
        return self.output(flat)


class Encoder(nn.Module):
    """Maps one [B, *shape] tensor for each field to [B, size]: flat features, then images."""

    def __init__(self, features: Features, config: InputConfig, image_size: int) -> None:
        super().__init__()
        self.features = features
        axes = {at: image_axis(field) for at, field in enumerate(features.fields)}
        self.images = nn.ModuleDict(
            {
                str(at): ImageEncoder(features.fields[at], axis, config, image_size)
                for at, axis in axes.items()
                if axis is not None
            }
        )
        self.size = features.size + image_size * len(self.images)

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        if not self.images:
            return self.features(arrays)
        parts = [encoder(arrays[int(at)]) for at, encoder in self.images.items()]
        return torch.cat([self.features(arrays), *parts] if self.features.size else parts, 1)

    def fit(self, arrays: Sequence[Tensor]) -> None:
        for at, encoder in self.images.items():
            sample = arrays[int(at)][:: max(1, len(arrays[0]) // 256)]
            encoder.get_buffer("magnitude").fill_(sample.float().abs().max().item() or 1.0)
