"""One round of training: from a teacher or the data to one checkpoint."""

import math
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fewstep_models.checkpoint import Checkpoint, save
from fewstep_models.preview import save_preview
from fewstep_models.spec import Spec
from fewstep_models.training import methods, pairs, student, watch
from fewstep_models.training.fields import Model, as_model, compiled, solve
from fewstep_models.training.loop import DivergedError, Schedule, Trainer, reseed
from fewstep_models.training.options import Options, TrainingPrecision
from fewstep_models.training.pairs import Pairs, Source
from fewstep_models.training.teacher import load_teacher
from fewstep_models.training.workspace import Workspace

SAVE_SECONDS = 20.0
PAIRING_SHARE = 1 / 3  # the most of a time budget that goes into making pairs
CHUNK_NUMBERS = {"cpu": 2**16, "cuda": 2**20}  # of the pairs that the teacher solves at once
PAIRING, FITTING = 1, 0  # streams of random numbers


class Progress(NamedTuple):
    stage: str
    done: float  # from 0 to 1
    loss: float | None = None


class Setting(NamedTuple):
    """What all the rounds of a run share."""

    options: Options
    material: Pairs | None  # all of the data
    rounds: int
    workspace: Workspace
    device: torch.device
    precision: TrainingPrecision


class Round:
    def __init__(self, setting: Setting, number: int, spec: Spec, last: Checkpoint | None) -> None:
        """`last` is the previous round's result, which both teaches and starts this one."""
        self.setting = setting
        self.number = number
        self.spec = spec
        self.options = options = setting.options.filled(spec)
        self.name = options.method + (f", round {number} of {setting.rounds}" if setting.rounds > 1 else "")
        self.parent, self.taught_by = last or options.parent, last or options.teacher
        self.teacher = self._load(self.taught_by) if self.taught_by else None
        self.seconds = 60 * options.minutes / setting.rounds if options.minutes else math.inf
        self.pairing_seconds = 0.0
        self.truth: Pairs | None = (
            None  # what reflow is measured against: the data, or the first round's pairs
        )

    def run(self, path: Path) -> Generator[Progress]:
        source = yield from self._source()
        trainer = yield from self._fit(source)
        figures = self._figures(trainer, source, pairs.independent(self.truth)) if self.truth else {}
        self._write(path, trainer, figures, self.options.force)

    def _load(self, teacher: Checkpoint) -> Model:
        return load_teacher(teacher, self.options, self.setting.device, self.setting.precision)

    def _source(self) -> Generator[Progress, None, Source]:
        options, material = self.options, self.setting.material
        source = pairs.independent(material) if material else pairs.prompts(self.spec)
        source = pairs.dropping_labels(source, self.spec, options.label_dropout)
        if options.method == "reflow":
            made = yield from self._make_pairs(source, self.number)
            self.truth = material or (made if self.number == 1 else (yield from self._make_pairs(source, 1)))
            return pairs.stored(made)
        if not material:  # the user's teacher makes the data, once for all rounds
            return pairs.independent((yield from self._make_pairs(source, 1)))
        return pairs.transported(source) if options.coupling == "ot" else source

    def _make_pairs(self, prompts: Source, number: int) -> Generator[Progress, None, Pairs]:
        """Noise, with the teacher's samples from it. `prompts` gives the noise, labels and conditions."""
        options, workspace, device = self.options, self.setting.workspace, self.setting.device
        assert self.teacher and options.pairs and options.teacher_steps
        rows, budget = max(4, CHUNK_NUMBERS[device.type] // self.spec.size), PAIRING_SHARE * self.seconds
        chunks, seconds = [], 0.0
        for start in range(0, options.pairs, rows):
            if not (saved := workspace.load(name := f"{number}-pairs-{start}")):
                began = time.monotonic()
                reseed(options.seed, number, PAIRING, start)
                asked = prompts(min(rows, options.pairs - start)).map(lambda values: values.to(device))
                t = asked.noise.new_zeros(asked.count)
                with torch.no_grad():
                    v = compiled(self.teacher(asked)) if options.compile else self.teacher(asked)
                    data = asked.noise + solve(v, asked.noise, t, t + 1, options.teacher_steps)
                saved = [*asked._replace(data=data).map(torch.Tensor.cpu), time.monotonic() - began]
                workspace.save(name, saved)
            chunks.append(Pairs(*saved[:-1]))
            seconds += saved[-1]
            if number == self.number:
                self.pairing_seconds = seconds
                yield Progress(
                    f"{self.name}: pairs", min(1, max((start + rows) / options.pairs, seconds / budget))
                )
            if seconds > budget:
                break
        return Pairs.join(chunks)

    def _fit(self, source: Source) -> Generator[Progress, None, Trainer]:
        """Trains. If the caller closes this early, the state is saved."""
        trainer = self._trainer(source)
        saved_at = -math.inf
        try:
            while trainer.progress < 1:
                if time.monotonic() > saved_at + SAVE_SECONDS:
                    self._keep(trainer, source)
                    saved_at = time.monotonic()
                trainer.step()
                yield Progress(self.name, trainer.progress, trainer.counters.loss)
            if not trainer.healthy:
                raise DivergedError(
                    f"training diverged, and ended with a loss of {trainer.counters.loss:.3g}"
                )
        except GeneratorExit:
            self._keep(trainer, source)
            raise
        except DivergedError as error:
            raise DivergedError(
                f"{error}. Its last good state is {self.setting.workspace.latest_path}; to go on from there, "
                f"run the command again with a --learning-rate below {trainer.schedule.learning_rate:g}"
            ) from None
        self._draw(trainer, source)
        return trainer

    def _trainer(self, source: Source) -> Trainer:
        options, setting = self.options, self.setting
        assert options.batch and options.learning_rate
        seconds = max(self.seconds - self.pairing_seconds, PAIRING_SHARE * self.seconds)
        seed = (options.seed, self.number, FITTING)
        schedule = Schedule(
            options.iterations or math.inf,
            seconds,
            options.batch,
            options.learning_rate,
            options.ema,
            seed,
            methods.sound_loss(options),
        )
        curriculum = methods.curriculum(options, self.number - 1, setting.rounds - self.number)
        reseed(options.seed)
        network = student.begin(self.spec, self.parent).to(setting.device)
        trainer = Trainer(network, curriculum, source, schedule, setting.precision, self.teacher)
        if options.compile:
            trainer.compile()
        if state := setting.workspace.load(f"{self.number}-state"):
            trainer.load_state_dict(state)
        return trainer

    def _figures(self, trainer: Trainer, source: Source, data: Source) -> dict[str, Any]:
        """How straight this round's model is, and before the first round, the teacher."""
        device = self.setting.device
        after = watch.measure(self.spec, as_model(trainer.average, self.setting.precision), data, device)
        figures = {"figures": {**after, "transport_cost": watch.transport_cost(self.spec, source)}}
        if self.number == 1 and self.teacher:
            before = watch.measure(self.spec, self.teacher, data, device)
            figures["teacher_figures"] = {
                **before,
                "transport_cost": watch.transport_cost(self.spec, data),
            }
        return figures

    def _keep(self, trainer: Trainer, source: Source) -> None:
        if trainer.healthy:
            self.setting.workspace.save(f"{self.number}-state", trainer.state_dict())
            self._write(self.setting.workspace.latest_path, trainer, {}, overwrite=True)
            self._draw(trainer, source)

    def _draw(self, trainer: Trainer, source: Source) -> None:
        model = as_model(trainer.average, self.setting.precision)
        image = watch.draw_preview(self.spec, model, source, self.setting.device)
        save_preview(self.options.picture, image, self.options.force)

    def _write(self, path: Path, trainer: Trainer, figures: dict[str, Any], overwrite: bool) -> None:
        origin = self.options.record() | {"iterations": trainer.counters.iteration}
        origin |= {"teacher": self.taught_by.revision} if self.taught_by else {}
        origin |= {"round": self.number} if self.setting.rounds > 1 else {}
        weights = trainer.average.state_dict()
        if self.options.half:
            weights = {name: one.half() if one.is_floating_point() else one for name, one in weights.items()}
        save(path, replace(self.spec, source={"training": origin, **figures}), weights, overwrite=overwrite)
