"""The Song and ADM U-Nets, for images. Layers are declared in their order of use, which importers follow."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from fewstep_models.networks.base import Network
from fewstep_models.networks.context import Context
from fewstep_models.networks.unet_layers import Attention, Direction, Resample, Residual, UNetSettings, norm
from fewstep_models.spec import Spec, require


class UNet(Network):
    Settings = UNetSettings

    def __init__(self, spec: Spec, settings: UNetSettings) -> None:
        super().__init__(spec, settings)
        require(len(spec.shape) == 3, f"a U-Net needs a state of (channels, height, width), not {spec.shape}")
        colours, *sides = spec.shape
        widths, levels = settings.widths, range(len(settings.widths))
        require(0 < len(widths) <= 16 and 0 < settings.blocks <= 100, "a U-Net needs levels, with blocks")
        factor = 2 ** levels[-1]
        require(
            not any(s % factor for s in sides), f"this U-Net needs sides that {factor} divides, not {sides}"
        )

        self.reads_r = settings.jump != "none"
        self.pyramids = settings.pyramids
        self.context = Context(spec, settings, settings.context_width)
        self.input = nn.Conv2d(colours, settings.stem, 3, padding=1)
        skips = [settings.stem]  # the channels of each feature map that waits for the way up
        self.down = nn.ModuleList(Down(settings, level, colours, skips) for level in levels)
        self.middle = nn.ModuleList(Stage(settings, widths[-1], widths[-1], first) for first in (True, False))
        self.up = nn.ModuleList(Up(settings, level, colours, skips) for level in reversed(levels))
        self.shrink, self.grow = Resample("down", settings.fir), Resample("up", settings.fir)

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        context = silu(self.context(t, r, label, condition))  # (B, context width)
        skips = [self.input(x)]
        for level in self.down:
            x = x if level.glimpse is None else self.shrink(x)
            level(x, context, skips)
        h = skips[-1]
        for stage in self.middle:
            h = stage(h, context)
        u = None
        for level in self.up:
            h, part = level(h, context, skips)
            u = part if u is None else self.grow(u) + part
        assert u is not None
        return u / self.context.clock(t)[:, None, None, None] if self.pyramids else u


class Stage(nn.Module):
    def __init__(self, settings: UNetSettings, inputs: int, outputs: int, attends: bool) -> None:
        super().__init__()
        self.residual = Residual(settings, inputs, outputs)
        self.attention = Attention(settings, outputs) if attends else nn.Identity()

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        return self.attention(self.residual(h, context))


class Transition(nn.Module):
    """From one level to the next."""

    def __init__(self, settings: UNetSettings, width: int, direction: Direction) -> None:
        super().__init__()
        self.layer: nn.Module = Resample(direction, settings.fir)
        if settings.resample == "block":
            self.layer = Residual(settings, width, width, direction)
        elif settings.resample == "convolution" and direction == "down":
            self.layer = nn.Conv2d(width, width, 3, stride=2, padding=1)
        elif settings.resample == "convolution":
            self.layer = nn.Sequential(self.layer, nn.Conv2d(width, width, 3, padding=1))

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        return self.layer(h, context) if isinstance(self.layer, Residual) else self.layer(h)


class Down(nn.Module):
    """One level on the way down. It takes the last of `skips`, and adds its feature maps to them."""

    def __init__(self, settings: UNetSettings, level: int, colours: int, skips: list[int]) -> None:
        super().__init__()
        width, is_last = settings.widths[level], level == len(settings.widths) - 1
        self.stages = nn.ModuleList()
        for _ in range(settings.blocks):
            self.stages.append(Stage(settings, skips[-1], width, level in settings.attention))
            skips.append(width)
        self.transition = None if is_last else Transition(settings, width, "down")
        self.glimpse = nn.Conv2d(colours, width, 1) if settings.pyramids and not is_last else None
        skips += [] if is_last else [width]

    def forward(self, image: Tensor, context: Tensor, skips: list[Tensor]) -> None:
        """`image` is at the next level's size."""
        for stage in self.stages:
            skips.append(stage(skips[-1], context))
        if self.transition is not None:
            h = self.transition(skips[-1], context)
            skips.append(h if self.glimpse is None else h + self.glimpse(image))


class Up(nn.Module):
    """One level on the way up. It takes its feature maps off `skips`."""

    def __init__(self, settings: UNetSettings, level: int, colours: int, skips: list[int]) -> None:
        super().__init__()
        width, inputs = settings.widths[level], settings.widths[min(level + 1, len(settings.widths) - 1)]
        self.stages = nn.ModuleList()
        for block in range(settings.blocks + 1):
            attends = level in settings.attention and (settings.family == "adm" or block == settings.blocks)
            self.stages.append(Stage(settings, (width if block else inputs) + skips.pop(), width, attends))
        self.output = None
        if level == 0 or settings.pyramids:
            self.output = nn.Sequential(
                norm(settings, width), nn.SiLU(), nn.Conv2d(width, colours, 3, padding=1)
            )
        self.transition = Transition(settings, width, "up") if level else None

    def forward(self, h: Tensor, context: Tensor, skips: list[Tensor]) -> tuple[Tensor, Tensor | None]:
        """The next level's features, and this level's part of the output, if it has one."""
        for stage in self.stages:
            h = stage(torch.cat([h, skips.pop()], dim=1), context)
        part = None if self.output is None else self.output(h).float()
        return h if self.transition is None else self.transition(h, context), part
