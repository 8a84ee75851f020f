"""What a model is, apart from its weights."""

import math
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_models.errors import CheckpointError

FM_STEPS = 128  # the default of a velocity model whose paths are not straight

Shape = tuple[int, ...]
Precision = Literal["float32", "float16", "bfloat16"]
Solver = Literal["euler", "midpoint", "heun"]

# To the server, a method is only a rule for which steps are allowed:
#   velocity     any grid, by an ODE solver; the network ignores r
#   grid         steps of 1/N from a multiple of 1/N, for N in `step_counts`
#   flow-map     any jump from t to r
#   consistency  jumps to 1, with fresh noise between them
Rule = Literal["velocity", "grid", "flow-map", "consistency"]
RULES: dict[str, Rule] = {
    "fm": "velocity",
    "reflow": "velocity",
    "shortcut": "grid",
    "progressive": "grid",
    "meanflow": "flow-map",
    "ctm": "flow-map",
    "ayf": "flow-map",
    "ayf-emd": "flow-map",
    "ayf-lmd": "flow-map",
    "consistency": "consistency",
}


class PrecisionSelection(NamedTuple):
    precision: Precision
    reason: str | None = None  # why the precisions that were probed before it were rejected


@dataclass(frozen=True)
class Decoder:
    """Turns a final state into a sample: an image in [-1, 1], or numbers in their own units."""

    kind: Literal["clamp", "vae", "units"]
    vae: str | None = None  # a name on the Hugging Face Hub, or a folder
    latent_scale: float | None = None  # the VAE takes the state divided by this
    mean: tuple[float, ...] | None = None  # in units, a sample is mean + deviation·state, number by number
    deviation: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        needed = {"clamp": set(), "vae": {"vae", "latent_scale"}, "units": {"mean", "deviation"}}[self.kind]
        given = {name for name, value in vars(self).items() if value and name != "kind"}
        require(given == needed, f"a {self.kind} decoder needs {sorted(needed)}, and has {sorted(given)}")

    def in_units(self, states: NDArray[np.float32]) -> NDArray[np.float32]:
        mean, deviation = self._statistics
        return (mean + deviation * states.reshape(len(states), -1)).astype(np.float32).reshape(states.shape)

    def standardised(self, samples: NDArray[np.floating]) -> NDArray[np.float32]:
        """The inverse of `in_units`. A number that never varies becomes 0."""
        mean, deviation = self._statistics
        states = (samples.reshape(len(samples), -1) - mean) / np.where(deviation > 0, deviation, np.inf)
        return states.astype(np.float32).reshape(samples.shape)

    @cached_property
    def _statistics(self) -> NDArray[np.float64]:
        return np.array([self.mean, self.deviation])


@dataclass(frozen=True, eq=False)
class Spec:
    method: str
    network: str
    shape: Shape  # of one sample's state, channels first
    settings: dict[str, Any] = field(default_factory=dict)  # the network's own
    labels: tuple[str, ...] = ()  # class names, by index
    null_label: int | None = None  # the index that means "no class"; it follows the classes
    guided_channels: int | None = None  # guidance acts on this many leading channels; None is all
    conditions: dict[str, Shape] = field(default_factory=dict)
    step_counts: tuple[int, ...] = ()  # the rungs of a "grid" rule
    default_steps: int = 1
    default_solver: Solver = "euler"
    decoder: Decoder | None = None
    source: dict[str, Any] = field(default_factory=dict)  # where the weights came from

    def __post_init__(self) -> None:
        require(self.method in RULES, f"the method {self.method!r} is not one of {', '.join(RULES)}")
        for name, shape in [("the state", self.shape), *self.conditions.items()]:
            require(all(side > 0 for side in shape), f"the shape of {name} must be positive, not {shape}")
        require(len(self.shape) > 0, "the state needs at least one dimension")
        require(
            self.null_label is None or self.null_label == len(self.labels) > 0,
            f"the null label must follow the {len(self.labels)} classes, not be {self.null_label}",
        )
        require(
            self.guided_channels is None or 0 < self.guided_channels <= self.shape[0],
            f"guided_channels must lie in 1 … {self.shape[0]}, not {self.guided_channels}",
        )
        self._check_steps()
        if self.decoder and self.decoder.mean and self.decoder.deviation:
            require(
                len(self.decoder.mean) == len(self.decoder.deviation) in (1, self.size),
                f"the decoder needs one mean and deviation, or one for each of {self.size} numbers",
            )
        elif self.decoder:
            require(
                len(self.shape) == 3, f"an image needs a state of (channels, height, width), not {self.shape}"
            )

    def _check_steps(self) -> None:
        require(self.default_steps > 0, f"default_steps must be positive, not {self.default_steps}")
        if self.rule == "grid":
            require(
                self.default_steps in self.step_counts and min(self.step_counts) > 0,
                f"a {self.method} model needs positive step_counts that hold its default, "
                f"{self.default_steps}, not {self.step_counts}",
            )
        else:
            require(not self.step_counts, f"a {self.method} model takes any step count, not step_counts")
        require(
            self.default_solver == "euler" or self.rule == "velocity",
            f"a {self.method} model makes its own jumps, and cannot use the {self.default_solver} solver",
        )

    @cached_property
    def rule(self) -> Rule:
        return RULES[self.method]

    @cached_property
    def size(self) -> int:
        """Numbers in one sample's state."""
        return math.prod(self.shape)

    @property
    def label_rows(self) -> int:
        """Rows of the network's label table: the classes, then the null label."""
        return len(self.labels) + (self.null_label is not None)


def class_key(name: str) -> str:
    """What spellings of one class name share, whatever their case, and however their accents are stored."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def require(holds: bool, message: str) -> None:
    if not holds:
        raise CheckpointError(message)
