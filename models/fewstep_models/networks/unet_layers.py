"""The layers of a U-Net. Feature maps are (B, channels, height, width)."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import silu

from fewstep_models.networks.attention import attend
from fewstep_models.networks.context import ContextSettings
from fewstep_models.spec import require

FIR = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
Direction = Literal["down", "up"]


@dataclass(frozen=True, kw_only=True)
class UNetSettings(ContextSettings):
    # Song et al. (2021) or Dhariwal and Nichol (2021). They differ in their norms, in whether a residual
    # sum is scaled by 1/√2, and in whether the last or every block on the way up has attention.
    family: Literal["song", "adm"]
    stem: int  # channels after the first convolution
    widths: tuple[int, ...]  # of each level, from the finest
    blocks: int  # on each level
    context_width: int
    attention: tuple[int, ...] = ()  # the levels that have it; the middle always has
    heads: int = 1
    head_width: int | None = None  # if given, it sets the heads of each level
    resample: Literal["block", "convolution", "plain"] = "block"  # what leads from level to level
    fir: bool = False  # resample with a smooth filter, not by means and repeats
    scale_shift: bool = False  # the context scales and shifts features, rather than adding to them
    pyramids: bool = False  # every level sees the image, and adds to the output, which is divided by the time

    @property
    def gain(self) -> float:
        return math.sqrt(0.5) if self.family == "song" else 1.0


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        # Under autocast, mixed types would give the forward derivative another type than the value's.
        return super().forward(input.to(self.weight.dtype))


def norm(settings: UNetSettings, channels: int) -> nn.GroupNorm:
    groups, eps = (min(32, channels // 4), 1e-6) if settings.family == "song" else (32, 1e-5)
    require(groups > 0 and channels % groups == 0, f"{channels} channels do not make {groups} groups")
    return GroupNorm(groups, channels, eps)


class Resample(nn.Module):
    """Halves or doubles the sides, with no weights."""

    def __init__(self, direction: Direction, fir: bool = False) -> None:
        super().__init__()
        self.direction = direction
        taps = torch.tensor(FIR, device="cpu")  # real even when built on the meta device
        self.kernel = nn.Buffer(taps.outer(taps), persistent=False) if fir else None

    def forward(self, h: Tensor) -> Tensor:
        if self.kernel is None:
            down = self.direction == "down"
            return functional.avg_pool2d(h, 2) if down else functional.interpolate(h, scale_factor=2)
        channels = h.shape[1]
        kernel = self.kernel.repeat(channels, 1, 1, 1)
        if self.direction == "down":
            return functional.conv2d(h, kernel, stride=2, padding=1, groups=channels)
        return functional.conv_transpose2d(h, 4 * kernel, stride=2, padding=1, groups=channels)


class Residual(nn.Module):
    def __init__(
        self, settings: UNetSettings, inputs: int, outputs: int, direction: Direction | None = None
    ) -> None:
        super().__init__()
        self.gain, self.scale_shift = settings.gain, settings.scale_shift
        self.resample = Resample(direction, settings.fir) if direction else nn.Identity()
        self.norm1 = norm(settings, inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1)
        self.modulation = nn.Linear(settings.context_width, outputs * (2 if settings.scale_shift else 1))
        self.norm2 = norm(settings, outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)
        projects = inputs != outputs or (direction and settings.family == "song")
        self.skip = nn.Conv2d(inputs, outputs, 1) if projects else nn.Identity()

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        h = self.conv1(self.resample(silu(self.norm1(x))))
        modulation = self.modulation(context)[:, :, None, None]
        if self.scale_shift:
            scale, shift = modulation.chunk(2, dim=1)
            h = self.norm2(h) * (1 + scale) + shift
        else:
            h = self.norm2(h + modulation)
        return (self.skip(self.resample(x)) + self.conv2(silu(h))) * self.gain


class Attention(nn.Module):
    def __init__(self, settings: UNetSettings, channels: int) -> None:
        super().__init__()
        parts = settings.head_width or settings.heads
        require(parts > 0 and channels % parts == 0, f"heads of {parts} do not divide {channels} channels")
        self.heads = channels // settings.head_width if settings.head_width else settings.heads
        self.gain = settings.gain
        self.norm = norm(settings, channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.mix = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)  # (B, pixels, channels)
        mixed = self.mix(attend(self.qkv(tokens), self.heads))
        return (x + mixed.transpose(1, 2).reshape(x.shape)) * self.gain
