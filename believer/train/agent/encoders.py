"""Networks that read an observation or a state."""

import itertools
import math
import warnings
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from believer.envs.discovery.spaces import label
from believer.spec import Field
from believer.train.agent.features import Features, shift
from believer.train.agent.readings import IMAGES, channel_ranges, has_faint_lines, picture_axis
from believer.train.config.schema import Convolution, InputConfig

POSITION_GAIN = 0.1
MANY_OUTPUTS = 64
CACHED_VALUES = 2**19  # Of images. So many are shrunk at once, within a processor's cache.
LOOKUP_ROWS = 2**16  # A value with more choices is looked up digit by digit.
LOOKUP_SIZE, LOOKUP_WIDTHS = 512, (4, 32)  # For a field, about, and for one of its values.
LOOKUP_GAIN = 4.0  # A row is seldom updated, so it has to move further each time.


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
    def forward(self, inputs: Tensor) -> Tensor:
        return last_layer(inputs, self.weight, self.bias)


def last_layer(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """It gives float32 where other layers run in bfloat16, and is exact unless that is costly."""
    if not torch.is_autocast_enabled(inputs.device.type):
        return functional.linear(inputs, weight, bias)
    if len(weight) >= MANY_OUTPUTS:
        return functional.linear(inputs, weight, bias).float()
    with torch.autocast(inputs.device.type, enabled=False):
        return functional.linear(inputs.float(), weight, bias)


def _linear(inputs: int, outputs: int, gain: float, kind: type[nn.Linear] = nn.Linear) -> nn.Linear:
    with warnings.catch_warnings(action="ignore"):  # A part that is switched off has no units.
        layer = kind(inputs, outputs)
    nn.init.normal_(layer.weight, std=gain / max(inputs, 1) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def _image_plan(field: Field, config: InputConfig) -> tuple[int, list[Convolution], list[int]]:
    """How often an image is halved, the convolutions that then fit, and their map's sides."""
    axis, halvings, fitting = picture_axis(field), 0, []
    sides = list(field.shape[axis : axis + 2])
    while min(sides) > config.image_side:
        halvings, sides = halvings + 1, [side // 2 for side in sides]
    for channels, kernel, stride in config.convolutions:
        if kernel > min(sides):
            break
        fitting.append((channels, kernel, stride))
        sides = [(side - kernel) // stride + 1 for side in sides]
    return halvings, fitting, sides


class ImageEncoder(nn.Module):
    """A CNN over one field, whichever of its axes hold the channels."""

    magnitude: Tensor  # Set from data: images come as 0..255, as 0..1, or as depths.

    def __init__(self, field: Field, levelled: bool, config: InputConfig, size: int) -> None:
        super().__init__()
        self.field, self.levelled, axis = field, levelled, picture_axis(field)
        self.sides = field.shape[axis : axis + 2]
        self.channels = field.size // (self.sides[0] * self.sides[1])
        others = [at + 1 for at in range(len(field.shape)) if at not in (axis, axis + 1)]
        self.order = (0, axis + 1, axis + 2, *others)
        self.pool = config.pool
        self.register_buffer("magnitude", torch.ones(()))
        self.origin = nn.Buffer(torch.zeros(self.channels).double(), persistent=levelled)
        self.unit = nn.Buffer(torch.ones(self.channels).double(), persistent=levelled)
        layers: list[nn.Module] = []
        channels = self.channels
        self.halvings, fitting, (height, width) = _image_plan(field, config)
        for after, kernel, stride in fitting:
            convolution = nn.Conv2d(channels, after, kernel, stride)
            nn.init.kaiming_normal_(convolution.weight)
            nn.init.zeros_(cast(Tensor, convolution.bias))
            layers += [convolution, Rectifier(inplace=True)]
            channels = after
        self.convolutions = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.map_size = (height, width)
        self.output = MLP(channels * (height * width + self.pool), [size])

    def forward(self, image: Tensor) -> Tensor:
        is_traced = torch.jit.is_tracing() or torch.compiler.is_exporting()
        if image.is_cpu and not is_traced and (self.halvings or self.levelled):
            pieces = image.split(max(CACHED_VALUES // self.field.size, 1))
            image = torch.cat([self._shrink(piece) for piece in pieces])
        else:
            image = self._shrink(image)
        maps = self.convolutions(image.permute(0, 3, 1, 2))
        flat = maps.permute(0, 2, 3, 1).flatten(1)
        if self.pool:
            # Quieter positions let the network learn what a shape is before where it is.
            strongest = functional.max_pool2d(maps, self.map_size).flatten(1)
            flat = torch.cat([POSITION_GAIN * flat, strongest], 1)
        return self.output(flat)

    def _shrink(self, image: Tensor) -> Tensor:
        image = image.permute(self.order).reshape(-1, *self.sides, self.channels)
        if self.levelled:
            image = (shift(image, self.origin) / self.unit).float()
        for _ in range(self.halvings):  # Faster than avg_pool2d.
            image = image[:, :-1:2].float() + image[:, 1::2].float()
            image = image[:, :, :-1:2] + image[:, :, 1::2]
        return image.float() / (self.magnitude * 4**self.halvings)

    def fit(self, images: Tensor) -> None:
        if not self.levelled:
            sample = images[:: max(1, len(images) // 256)]
            self.magnitude.fill_(sample.float().abs().max().item() or 1.0)
            return
        low, high = map(torch.from_numpy, channel_ranges(self.field, images.cpu().numpy()))
        origin = low.amin((0, 1))
        ranges = high.amax((0, 1)) - origin
        self.origin[:], self.unit[:] = origin, ranges.where(ranges > 0, 1)


class Lookup(nn.Module):
    """A learned vector for each of more values than indicators could cover. Elements share them."""

    def __init__(self, field: Field) -> None:
        super().__init__()
        low, high = field.bounds()
        choices = int(high.max() - low.min() + 1)
        digits = min(math.ceil(math.log(choices, LOOKUP_ROWS)), 4)
        self.base = min(math.ceil(choices ** (1 / digits)) + 1, LOOKUP_ROWS)
        self.low, self.elements = int(low.min()), field.size
        least, most = LOOKUP_WIDTHS
        width = min(max(LOOKUP_SIZE // (field.size * digits), least), most)
        self.size = field.size * digits * width
        # With its first axis short, the optimiser leaves it to Adam, which suits rare updates.
        self.vectors = nn.Parameter(0.1 / LOOKUP_GAIN * torch.randn(digits, self.base, width))

    def forward(self, values: Tensor) -> Tensor:
        rest, parts = values.reshape(-1, self.elements).long() - self.low, []
        for vectors in self.vectors:
            digit = rest % self.base
            parts.append(functional.embedding(digit, vectors).flatten(1))
            rest = torch.div(rest - digit, self.base, rounding_mode="trunc")
        return LOOKUP_GAIN * torch.cat(parts, 1)


class Encoder(nn.Module):
    """Maps one [B, *shape] tensor for each field to [B, size]: flat features, images, look-ups."""

    def __init__(self, features: Features, config: InputConfig, image_size: int) -> None:
        super().__init__()
        self.features = features
        self.images, self.lookups = nn.ModuleDict(), nn.ModuleDict()
        self.size = features.size
        for at, (field, reading) in enumerate(zip(features.fields, features.readings, strict=True)):
            if reading in IMAGES:
                self.images[str(at)] = ImageEncoder(field, reading != "image", config, image_size)
                self.size += image_size
            elif reading == "lookup":
                self.lookups[str(at)] = lookup = Lookup(field)
                self.size += lookup.size

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        if not self.features.leaves_some:
            return self.features(arrays)
        parts = [
            read(arrays[int(at)]) for at, read in (*self.images.items(), *self.lookups.items())
        ]
        return torch.cat([self.features(arrays), *parts] if self.features.size else parts, 1)

    def fit(self, arrays: Sequence[Tensor]) -> None:
        for at, encoder in self.images.items():
            cast(ImageEncoder, encoder).fit(arrays[int(at)])


def tell_readings(
    role: str, features: Features, sample: Sequence[Tensor], config: InputConfig
) -> list[str]:
    """For the user: how each field is read, with whatever that leaves out."""
    words = {"both": "categories and numbers", "lookup": "categories, each with a learned vector"}
    return [
        f"{label(role, field.path)} as "
        + (_tell_image(field, values, config) if how in IMAGES else words.get(how, how))
        for field, how, values in zip(features.fields, features.readings, sample, strict=True)
    ]


def _tell_image(field: Field, sample: Tensor, config: InputConfig) -> str:
    (halvings, fitting, covered), axis = _image_plan(field, config), picture_axis(field)
    for _, kernel, stride in reversed(fitting):
        covered = [(side - 1) * stride + kernel for side in covered]
    rows, columns = (field.shape[axis + at] - (covered[at] << halvings) for at in (0, 1))
    losses = [f"shrunk {2**halvings} times"] * bool(halvings)
    losses += [f"but for its last {rows} row(s) and {columns} column(s)"] * bool(rows or columns)
    losses += ["with some rows or columns too faint to see"] * has_faint_lines(
        field, sample.cpu().numpy()
    )
    return f"an image ({', '.join(losses)})" if losses else "an image"
