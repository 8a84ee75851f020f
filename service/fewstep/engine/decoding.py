"""Runs a VAE as a lane of the engine, beside the models that share it."""

import numpy as np
import torch

from fewstep.engine.executor import Executor
from fewstep.engine.messages import Failed, States
from fewstep.engine.runner import place, report
from fewstep.engine.scheduler import Piece
from fewstep_models.spec import Shape

# Latent pixels in one pass. A trial pass takes seconds on a CPU, so this is not measured at the start.
PASS_PIXELS = {"cpu": 16 * 16, "cuda": 8 * 32 * 32}


def decoding_batch(shape: Shape, device: torch.device) -> int:
    return max(1, PASS_PIXELS[device.type] // (shape[1] * shape[2]))


class DecodeRunner:
    """Its jobs have one evaluation, so it keeps nothing between passes."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor

    def run(self, batch: list[Piece]) -> list[States | Failed]:
        placed, rows = place(batch)
        latents = [piece.job.x[piece.start : piece.stop] for piece in batch if piece.job.x is not None]
        np.concatenate(latents, out=self.executor.staging[0][:rows])
        self.executor.upload(rows)
        return list(report(placed, self.executor.download(self.executor.execute(rows)).numpy()))

    def forget(self, job: int) -> None:
        pass
