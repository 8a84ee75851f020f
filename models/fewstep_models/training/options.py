"""What a user asks of `fewstep train`."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from fewstep_models import preview
from fewstep_models.checkpoint import Checkpoint
from fewstep_models.errors import FewstepError
from fewstep_models.spec import Spec

TrainingPrecision = Literal["float32", "bfloat16"]  # float16 would need loss scaling

VECTORS = {"iterations": 10_000, "batch": 1024, "pairs": 500_000, "teacher_steps": 32}
IMAGES = {"iterations": 5_000, "batch": 64, "pairs": 10_000, "teacher_steps": 12}
PAIR_NUMBERS = 2**27  # the most that the default number of pairs holds
LEARNING_RATE = 4e-3
SMALL_NETWORK = 2_500_000  # parameters; past this, trained weights get a lower rate
UNRECORDED = {"method", "output", "device", "compile", "half", "force"}


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the method and the data. `fewstep train --help` explains each."""

    method: str
    output: Path
    data: str | None = None
    size: int | None = None

    teacher: Checkpoint | None = None
    guide: Checkpoint | None = None
    guide_weight: float | None = None
    init: Checkpoint | None = None
    width: int | None = None
    depth: int | None = None

    coupling: str | None = None
    discrete: bool | None = None
    rounds: int | None = None
    pairs: int | None = None
    teacher_steps: int | None = None
    jump_share: float | None = None
    label_dropout: float = 0.1

    iterations: int | None = None
    minutes: float | None = None
    batch: int | None = None
    learning_rate: float | None = None
    ema: float = 0.999
    seed: int = 0

    device: str | None = None
    precision: TrainingPrecision | None = None
    compile: bool = False
    half: bool = False
    force: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise FewstepError(f"--{name.replace('_', '-')} must be a finite number, not {value}")

    @property
    def parent(self) -> Checkpoint | None:
        """The model whose network and weights the student starts with."""
        return self.init or self.teacher

    @property
    def picture(self) -> Path:
        return self.output.with_name(self.output.stem + preview.SUFFIX)

    def filled(self, spec: Spec) -> Self:
        """With the defaults for this model. A time budget takes the place of the default iterations."""
        defaults: dict[str, Any] = dict(IMAGES if len(spec.shape) == 3 else VECTORS)
        defaults["pairs"] = min(defaults["pairs"], PAIR_NUMBERS // spec.size)
        excess = max(1, self.parent.parameters / SMALL_NETWORK) if self.parent else 1
        defaults["learning_rate"] = LEARNING_RATE / excess**0.7
        if self.minutes:
            del defaults["iterations"]
        if not self.teacher or (self.data and self.method != "reflow"):
            del defaults["pairs"], defaults["teacher_steps"]
        return replace(self, **{name: getattr(self, name) or value for name, value in defaults.items()})

    def record(self) -> dict[str, Any]:
        """What a checkpoint keeps of these. It may be shared, so it names no path."""
        kept = {
            name: value for name, value in vars(self).items() if value is not None and name not in UNRECORDED
        }
        kept |= {name: value.revision for name, value in kept.items() if isinstance(value, Checkpoint)}
        return kept | ({"data": Path(self.data).resolve().name} if self.data else {})
