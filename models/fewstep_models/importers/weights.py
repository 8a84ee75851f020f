"""Chooses one set of weights among a file's, and hands its tensors out, each once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from torch import Tensor

from fewstep_models.errors import CheckpointError
from fewstep_models.importers.containers import Stored
from fewstep_models.spec import Shape, require

BARE = "the file's only set"
SHADOWS = "shadow_params"
# The order in which PyTorch lists the parameters of the U-Nets whose EMA is a list without names.
DECLARED = (
    *("time_embed", "label_emb", "input_blocks", "middle_block", "output_blocks", "out"),
    *("in_layers", "emb_layers", "out_layers", "skip_connection", "norm", "qkv", "proj_out"),
    *(
        "GroupNorm_0",
        "Conv_0",
        "Dense_0",
        "GroupNorm_1",
        "Conv_1",
        "Conv_2",
        "NIN_0",
        "NIN_1",
        "NIN_2",
        "NIN_3",
    ),
    *("weight", "bias", "W", "b"),
)


class Layer(NamedTuple):
    weight: Tensor  # outputs first
    bias: Tensor

    def times(self, factor: float) -> "Layer":
        return Layer(factor * self.weight.float(), factor * self.bias.float())

    def rows(self, reorder: Callable[[Tensor], Tensor]) -> "Layer":
        return Layer(reorder(self.weight), reorder(self.bias))


class Weights:
    def __init__(self, tensors: dict[str, Stored], on_progress: Callable[[float], None]) -> None:
        self._left = tensors
        self._total = len(tensors)
        self._on_progress = on_progress

    def __contains__(self, name: str) -> bool:
        """Whether there is a tensor of this name, or within a layer of this name."""
        return any(key == name or key.startswith(f"{name}.") for key in self._left)

    def find(self, pattern: str) -> list[str]:
        """The distinct beginnings of names that match, in the order of their declaration."""
        return in_order({found[0] for name in self._left if (found := re.match(pattern, name))})

    def peek(self, name: str) -> Tensor:
        require(name in self._left, f"missing tensor {name}")
        stored = self._left[name]
        tensor = self._left[name] = stored() if callable(stored) else stored
        return tensor

    def shape(self, name: str) -> Shape:
        return tuple(self.peek(name).shape)

    def take(self, name: str) -> Tensor:
        tensor = self.peek(name).detach()
        require(tensor.is_floating_point(), f"tensor {name} is {tensor.dtype}, not floating-point numbers")
        require(bool(tensor.isfinite().all()), f"tensor {name} is not finite: it holds NaN or infinity")
        self.ignore(name)
        return tensor

    def layer(self, name: str) -> Layer:
        """A layer of PyTorch's, or one that multiplies on the other side, as Flax's and NIN layers do."""
        for weight, bias in [("kernel", "bias"), ("W", "b")]:
            if f"{name}.{weight}" in self._left:
                matrix = self.take(f"{name}.{weight}").flatten(0, -2)
                return Layer(matrix.T.contiguous(), self.take(f"{name}.{bias}"))
        require(f"{name}.weight" in self._left, f"missing tensor: the weight of {name}")
        return Layer(self.take(f"{name}.weight"), self.take(f"{name}.bias"))

    def ignore(self, name: str) -> None:
        self._left.pop(name, None)
        self._on_progress(1 - len(self._left) / self._total)

    def apply(self, change: Callable[[Tensor], Tensor]) -> None:
        self._left = {name: change(self.peek(name)) for name in self._left}

    def require_all_taken(self) -> None:
        more = f", and {len(self._left) - 1} more" if len(self._left) > 1 else ""
        require(not self._left, f"extra tensor {min(self._left, default='')}{more}")


def sets_of(tensors: dict[str, Stored], roots: str) -> dict[str, dict[str, Stored]]:
    """The networks in a file, by name. `roots` matches the names of a network's outermost layers."""
    starts = (re.match(rf"(|.*?\.)(?:{roots})(?:\.|$)", name) for name in tensors)
    prefixes = sorted({found[1] for found in starts if found}, key=len, reverse=True)
    by_prefix: dict[str, dict[str, Stored]] = defaultdict(dict)
    shadows = {}
    for name, stored in tensors.items():
        if found := re.search(rf"\b{SHADOWS}\.(\d+)$", name):
            shadows[int(found[1])] = stored
        elif not name.endswith("num_updates"):
            for prefix in [prefix for prefix in prefixes if name.startswith(prefix)][:1]:
                by_prefix[prefix][name.removeprefix(prefix)] = stored
    names = {prefix: prefix.rstrip(".").rpartition(".")[2] or BARE for prefix in by_prefix}
    unique = len(set(names.values())) == len(names)
    sets = {names[prefix] if unique else prefix.rstrip("."): found for prefix, found in by_prefix.items()}
    if shadows:
        sets[SHADOWS] = {str(index): shadows[index] for index in sorted(shadows)}
    return sets


def choose(sets: Iterable[str], wanted: str | None, preferred: tuple[str, ...]) -> str:
    """The name of the set that `--weights` means. `preferred` orders the averages that a format keeps."""
    names = list(sets)
    averages = [name for name in names if is_average(name)]
    raw = [name for name in names if name not in averages]
    averages = [name for name in preferred if name in averages][:1] or averages
    if wanted is None:
        candidates = averages or raw
    elif wanted in ("ema", "raw"):
        candidates = [BARE] if names == [BARE] and wanted == "ema" else averages if wanted == "ema" else raw
    else:
        candidates = [name for name in names if name in (wanted, wanted.rstrip(".").rpartition(".")[2])]
    if len(candidates) != 1:
        fault = "several sets of weights" if candidates else f"no weights that --weights {wanted} can mean"
        remedy = "leave --weights out" if names == [BARE] else f"--weights takes {', '.join(names)}"
        raise CheckpointError(f"it holds {fault}; {remedy}")
    return candidates[0]


def is_average(name: str) -> bool:
    return bool(re.search(rf"(?<![a-z])ema|{SHADOWS}", name.lower()))


def named_shadows(sets: dict[str, dict[str, Stored]]) -> dict[str, Stored]:
    """Names an EMA that is a bare list, after the raw weights that it follows."""
    raw = next(tensors for name, tensors in sets.items() if name != SHADOWS)
    trained = [name for name in in_order(raw) if name not in ("sigmas", "all_modules.0.W")]
    shadows = list(sets[SHADOWS].values())
    if len(trained) != len(shadows):
        raise CheckpointError(
            f"it has {len(shadows)} EMA tensors for {len(trained)} raw ones, so one is missing or extra; "
            "--weights raw takes the raw ones, and names any such tensor"
        )
    return raw | dict(zip(trained, shadows, strict=True))


def in_order(names: Iterable[str]) -> list[str]:
    """A safetensors file forgets its order, so the order is worked out from the names."""

    def place(part: str) -> tuple[int, str]:
        return int(part) if part.isdecimal() else DECLARED.index(part) if part in DECLARED else -1, part

    return sorted(names, key=lambda name: [place(part) for part in name.split(".")])
