"""The training loop. It knows nothing of a method's insides."""

import copy
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from fewstep_models.errors import FewstepError
from fewstep_models.networks import Network
from fewstep_models.training.fields import Model, as_model, compiled
from fewstep_models.training.loss import Curriculum, Models, loss
from fewstep_models.training.options import TrainingPrecision
from fewstep_models.training.pairs import Source

WARM_UP, WARM_UP_SHARE = 100, 0.1  # iterations, or this share of a shorter run
DIVERGED = 100  # times the first loss, or the sound one if that is more


class DivergedError(FewstepError):
    pass


@dataclass(frozen=True)
class Schedule:
    """Training ends with its iterations or its seconds, whichever run out first."""

    iterations: float
    seconds: float
    batch: int
    learning_rate: float  # at its peak; it then falls to zero in a straight line
    ema: float = 0.999
    seed: tuple[int, ...] = (0,)
    sound_loss: float = 1.0  # one that a run may always have


@dataclass
class Counters:
    iteration: int = 0
    seconds: float = 0.0
    first_loss: float = 0.0
    loss: float = 0.0  # smoothed


class Trainer:
    """Each iteration depends only on the state before it and on its number, so a run can be resumed."""

    def __init__(
        self,
        network: Network,
        curriculum: Curriculum,
        source: Source,
        schedule: Schedule,
        precision: TrainingPrecision = "float32",
        teacher: Model | None = None,
    ) -> None:
        self.network = network.requires_grad_()
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.schedule = schedule
        self.counters = Counters()
        self._curriculum = curriculum
        self._source = source
        self._loss = loss
        self._device = next(network.parameters()).device
        self._optimizers = _optimizers(network)
        self._parts: list[nn.Module | torch.optim.Optimizer] = [network, self.average, *self._optimizers]
        average = as_model(self.average, precision)
        self._models = Models(as_model(network, precision), average, teacher or average)

    @property
    def progress(self) -> float:
        by_count = self.counters.iteration / self.schedule.iterations
        return min(1.0, max(by_count, self.counters.seconds / self.schedule.seconds))

    @property
    def healthy(self) -> bool:
        """Whether this state is one to go back to."""
        return self.counters.loss <= 2 * self._usual_loss

    def compile(self) -> None:
        self._loss = compiled(loss)

    def step(self) -> None:
        began, counters, schedule = time.monotonic(), self.counters, self.schedule
        reseed(*schedule.seed, counters.iteration)
        pairs = self._source(schedule.batch).map(lambda values: values.to(self._device))
        value = self._loss(self._curriculum, self._models, pairs, torch.tensor(self.progress))
        self.network.zero_grad()
        value.backward()
        norm = nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self._record(value.item() if norm.isfinite() else np.nan)

        warmth = min(1, max((counters.iteration + 1) / WARM_UP, self.progress / WARM_UP_SHARE))
        rate = schedule.learning_rate * warmth * (1 - self.progress)
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = rate
            optimizer.step()
        decay = min(schedule.ema, counters.iteration / (counters.iteration + 50))  # it forgets its start
        with torch.no_grad():
            torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), 1 - decay)
        counters.iteration += 1
        counters.seconds += time.monotonic() - began

    def state_dict(self) -> dict[str, Any]:
        return {"counters": vars(self.counters), "parts": [part.state_dict() for part in self._parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counters = Counters(**state["counters"])
        for part, saved in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(saved)

    @property
    def _usual_loss(self) -> float:
        return max(self.schedule.sound_loss, self.counters.first_loss)

    def _record(self, value: float) -> None:
        counters = self.counters
        if not counters.iteration:
            counters.first_loss = counters.loss = value
        counters.loss += (value - counters.loss) / min(50, counters.iteration + 1)
        if not counters.loss < DIVERGED * self._usual_loss:
            raise DivergedError(
                f"training diverged at iteration {counters.iteration}, with a loss of {value:.3g}"
            )


def reseed(*keys: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0]))


def _optimizers(network: Network) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, and Adam for the rest."""
    matrices = (layer.weight for layer in network.modules() if isinstance(layer, nn.Linear))
    hidden = {weight: None for weight in matrices if min(weight.shape) > 32}
    rest = [weight for weight in network.parameters() if weight not in hidden]
    adam = torch.optim.Adam(rest, betas=(0.9, 0.99), fused=True)
    if not hidden:
        return [adam]
    return [adam, torch.optim.Muon(list(hidden), weight_decay=0.02, adjust_lr_fn="match_rms_adamw")]
