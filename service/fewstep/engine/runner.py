"""Turns the scheduler's pieces into one forward pass, and keeps states on the device between passes."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from fewstep.engine.executor import Executor
from fewstep.engine.messages import Failed, Floats, States
from fewstep.engine.scheduler import Piece
from fewstep_models import noise
from fewstep_models.spec import Spec

Placed = list[tuple[Piece, int]]  # each with its first row; a guided piece's null rows follow its own


class Runner:
    def __init__(self, spec: Spec, executor: Executor) -> None:
        self.spec = spec
        self.executor = executor
        self._states: dict[int, Tensor] = {}  # by job: (n, 2, *shape), as `Step` takes them

    def run(self, batch: list[Piece]) -> list[States | Failed]:
        """If it raises, no state has changed, and the pieces can be run again."""
        placed, rows = place(batch)
        self._stage_controls(placed)
        reports = self._stage_starts([(piece, row) for piece, row in placed if piece.evaluation == 0])
        self.executor.upload(rows)
        for piece, row in placed:
            if piece.evaluation > 0:
                state = self._states[piece.job.id][piece.start : piece.stop]
                for branch in _branches(piece, row):
                    self.executor.inputs[0][branch] = state

        output = self.executor.execute(rows)  # (rows, 2, *shape)

        for piece, row in placed:
            self._renoise(piece, row, output)
            if len(piece.job.plan.evaluations) > 1 and piece.job.id not in self._states:
                self._states[piece.job.id] = output.new_empty(piece.job.n, *output.shape[1:])
        results = [*reports, *report(placed, self.executor.download(output[:, 0]).numpy())]
        for piece, row in placed:
            self._keep(piece, row, output)
        return results

    def forget(self, job: int) -> None:
        self._states.pop(job, None)

    def _stage_controls(self, placed: Placed) -> None:
        _, controls, indices, *conditions = self.executor.staging
        for (job, evaluation, start, stop), row in placed:
            middle, end = row + stop - start, row + (stop - start) * job.branches
            controls[row:end, :5] = job.plan.evaluations[evaluation]
            controls[row:end, 5] = job.guidance - 1
            indices[row:middle] = 0, end - middle
            if job.labels is not None:
                indices[row:middle, 0] = job.labels[start:stop]
            if end > middle:
                indices[middle:end] = self.spec.null_label, 0
            for buffer, values in zip(conditions, job.conditions, strict=True):
                given = values if len(values) == 1 else values[start:stop]
                buffer[row:end].reshape(job.branches, stop - start, *buffer.shape[1:])[:] = given

    def _stage_starts(self, fresh: Placed) -> list[States]:
        state = self.executor.staging[0]
        drawn = self._draw([piece for piece, _ in fresh if piece.job.x is None])
        reports = []
        for piece, row in fresh:
            x = next(drawn) if piece.job.x is None else piece.job.x[piece.start : piece.stop]
            for branch in _branches(piece, row):
                state[branch] = x[:, None]
            if piece.job.every_step:
                reports.append(States(piece.job.id, 0, piece.start, x.tobytes()))
        return reports

    def _draw(self, pieces: list[Piece], stream: int = 0) -> Iterator[Floats]:
        """Each piece's noise, drawn in one call."""
        counts = [piece.samples for piece in pieces]
        *rows, total = accumulate(counts, initial=0)
        keys = [
            (p.job.seed, (p.job.offset + p.start - row) % 2**64) for p, row in zip(pieces, rows, strict=True)
        ]
        seeds, index_less_row = np.array(keys, np.uint64).repeat(counts, axis=0).T
        values = noise.normal(
            seeds, index_less_row + np.arange(total, dtype=np.uint64), stream, self.spec.size
        )
        values = values.reshape(total, *self.spec.shape)
        for row, count in zip(rows, counts, strict=True):
            yield values[row : row + count]

    def _renoise(self, piece: Piece, row: int, output: Tensor) -> None:
        step = piece.job.plan.step_ended_by(piece.evaluation)
        if step and (deviation := piece.job.plan.fresh_noise(step)):
            fresh = torch.from_numpy(deviation * next(self._draw([piece], stream=step)))
            output[row : row + piece.samples, 0] += fresh.to(output.device)

    def _keep(self, piece: Piece, row: int, output: Tensor) -> None:
        job = piece.job
        if piece.ends_job:
            self.forget(job.id)
        elif piece.evaluation < len(job.plan.evaluations) - 1:
            self._states[job.id][piece.start : piece.stop] = output[row : row + piece.samples]


def place(batch: list[Piece]) -> tuple[Placed, int]:
    """The pieces, one after another, and the rows that they fill."""
    *starts, rows = accumulate((piece.rows for piece in batch), initial=0)
    return list(zip(batch, starts, strict=True)), rows


def report(placed: Placed, x: Floats) -> Iterator[States | Failed]:
    finite = np.isfinite(x).reshape(len(x), -1)  # (rows, numbers)
    all_finite = finite.all()
    for (job, evaluation, start, stop), row in placed:
        own = slice(row, row + stop - start)
        step = job.plan.step_ended_by(evaluation)
        if not all_finite and not finite[own].all():
            sample = job.offset + start + int(np.argwhere(~finite[own])[0, 0])
            message = f"sample {sample} overflowed or became NaN; try a smaller x, condition or guidance"
            yield Failed(job.id, "not_finite", message)
        elif step == job.plan.steps or (step and job.every_step):
            yield States(job.id, step, start, x[own].tobytes())


def _branches(piece: Piece, row: int) -> list[slice]:
    return [slice(start, start + piece.samples) for start in range(row, row + piece.rows, piece.samples)]
