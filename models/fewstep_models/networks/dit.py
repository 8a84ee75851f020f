"""A diffusion transformer with adaptive layer norm (Peebles and Xie, 2023), for images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, linear, silu

from fewstep_models.networks.attention import attend
from fewstep_models.networks.base import Network
from fewstep_models.networks.context import Context, ContextSettings
from fewstep_models.program import Float32Linear
from fewstep_models.spec import Spec, require


@dataclass(frozen=True, kw_only=True)
class DiTSettings(ContextSettings):
    width: int
    depth: int
    heads: int
    patch: int
    mlp_width: int | None = None  # four times the width, unless given


class DiT(Network):
    """The input, output and modulation layers stay float32, which is cheap and halves the rounding error."""

    Settings = DiTSettings

    def __init__(self, spec: Spec, settings: DiTSettings) -> None:
        super().__init__(spec, settings)
        width, depth, heads, patch = settings.width, settings.depth, settings.heads, settings.patch
        require(len(spec.shape) == 3, f"a DiT needs a state of (channels, height, width), not {spec.shape}")
        channels, *sides = spec.shape
        require(width > 0 and width % 4 == 0, f"a DiT's width must be a multiple of 4, not {width}")
        require(0 < depth <= 1000, f"a DiT cannot have depth {depth}")
        require(heads > 0 and width % heads == 0, f"{heads} heads do not divide the width, {width}")
        require(patch > 0 and not any(s % patch for s in sides), f"patches of {patch} do not tile {sides}")

        self.reads_r = settings.jump != "none"
        self.patch = patch
        self.context = Context(spec, settings, width)
        self.input = Float32Linear(patch * patch * channels, width)
        self.position = nn.Parameter(torch.empty(sides[0] // patch * sides[1] // patch, width))
        if not self.position.is_meta:  # arithmetic there would import all of the compiler
            self.position.data = positions(sides[0] // patch, sides[1] // patch, width)
        self.blocks = nn.ModuleList(
            Block(width, heads, settings.mlp_width or 4 * width) for _ in range(depth)
        )
        self.modulation = Float32Linear(width, 2 * width)
        self.output = Float32Linear(width, patch * patch * channels)

    def silent_layers(self) -> list[nn.Module]:
        return [self.output, *(layer for name, layer in self.named_modules() if name.endswith("modulation"))]

    def forward(
        self, x: Tensor, t: Tensor, r: Tensor, label: Tensor, condition: Mapping[str, Tensor]
    ) -> Tensor:
        context = silu(self.context(t, r, label, condition))[:, None]  # (B, 1, width)
        patches = x.unflatten(3, (-1, self.patch)).unflatten(2, (-1, self.patch))  # (B, C, rows, P, cols, P)
        patches = patches.permute(0, 2, 4, 3, 5, 1)  # (B, rows, cols, P, P, C)
        tokens = self.input(patches.flatten(3).flatten(1, 2)) + self.position  # (B, rows·cols, width)
        *modulations, last = self._modulations(context)
        for block, modulation in zip(self.blocks, modulations, strict=True):
            tokens = block(tokens, modulation)
        shift, scale = last.chunk(2, dim=-1)
        patches = self.output(modulate(tokens, shift, scale)).reshape(patches.shape)
        return patches.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)

    def _modulations(self, context: Tensor) -> Sequence[Tensor]:
        layers = [module.get_submodule("modulation") for module in (*self.blocks, self)]
        if not torch.compiler.is_exporting():
            return [layer(context) for layer in layers]
        # Frozen weights are joined once, and one product takes the place of many small ones.
        weights, biases = zip(*(layer.parameters() for layer in layers), strict=True)
        with torch.autocast(context.device.type, enabled=False):
            modulations = linear(context, torch.cat(weights), torch.cat(biases))
        return modulations.split([len(bias) for bias in biases], dim=-1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = Float32Linear(width, 6 * width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.expand = nn.Linear(width, mlp_width)
        self.contract = nn.Linear(mlp_width, width)

    def forward(self, tokens: Tensor, modulation: Tensor) -> Tensor:
        """`modulation` (B, 1, 6·width) is the output of its own layer of that name."""
        shift1, scale1, gate1, shift2, scale2, gate2 = modulation.chunk(6, dim=-1)
        tokens = tokens + gate1 * self.mix(attend(self.qkv(modulate(tokens, shift1, scale1)), self.heads))
        hidden = gelu(self.expand(modulate(tokens, shift2, scale2)), approximate="tanh")
        return tokens + gate2 * self.contract(hidden)


def modulate(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return layer_norm(tokens, tokens.shape[-1:], eps=1e-6) * (1 + scale) + shift


def positions(rows: int, columns: int, width: int) -> Tensor:
    """Sines and cosines of each patch's column, then of its row: (rows·columns, width)."""
    frequencies = 10000 ** -(torch.arange(width // 4, dtype=torch.float64) / (width // 4))
    row, column = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
    across, down = column.reshape(-1, 1) * frequencies, row.reshape(-1, 1) * frequencies
    return torch.cat([across.sin(), across.cos(), down.sin(), down.cos()], dim=1).float()
