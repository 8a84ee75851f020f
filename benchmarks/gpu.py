"""The engine on a GPU, beside eager PyTorch and `torch.compile`: DiT-B/2 and its VAE, in float16.

Without a GPU it runs a small model on the CPU, which shows only that it works. The VAE's rows need diffusers.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

import rates
import untrained
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Failed, Job, Setup, Status, decoder_lane
from fewstep_models.checkpoint import Checkpoint
from fewstep_models.device import choose_device
from fewstep_models.plan import ONE_PASS, make_plan
from fewstep_models.step import Step
from tables import figure, print_table

DEVICE = choose_device(None)
ON_GPU = DEVICE.type == "cuda"
SMALL_DIT = untrained.DIT_B2 | {"width": 64, "depth": 1, "heads": 2}
DIT = untrained.DIT_B2 if ON_GPU else SMALL_DIT
SHAPE, VAE = ((4, 32, 32), untrained.SD_VAE) if ON_GPU else ((4, 8, 8), (32, 32))


def tuned(checkpoint: Checkpoint, cache: Path) -> Engine:
    engine = Engine(Setup({"dit": checkpoint}, cache, str(DEVICE), "float16", engines=1))
    while (patience := engine.patience) is not None:
        time.sleep(patience)
        for report in engine.turn():
            if isinstance(report, Status) and report.fallback:
                print(f"{report.lane} was {report.fallback}.\n")
    return engine


def run(engine: Engine, job: Job) -> None:
    """From the job to its samples on the host: noise, upload and download are all counted."""
    reports = engine.turn([job])
    if engine.patience is not None or any(isinstance(report, Failed) for report in reports):
        raise RuntimeError("the job did not end in one sound pass")


def compare(title: str, contestants: dict[str, Callable[[], object]], share: float | None = None) -> None:
    """The first is ours. `share` is the time that the work would take at the matrix-product rate."""
    with torch.inference_mode():
        times = [rates.seconds(work, DEVICE) for work in contestants.values()]
    print_table(
        [title, "ms", "Our advantage", "Share of the matrix-product rate"],
        [
            [name, figure(1e3 * spent), f"{spent / times[0]:.2f}×", f"{share / spent:.0%}" if share else ""]
            for name, spent in zip(contestants, times, strict=True)
        ],
    )


def steps(engine: Engine, checkpoint: Checkpoint) -> None:
    rate, executor = rates.product_rate(DEVICE, torch.float16), engine.runners["dit"].executor
    print(f"Matrix products run at {rate / 1e12:.3g} TFLOP/s.\n")
    eager, plan = Step(checkpoint, "float16").to(DEVICE), make_plan(checkpoint.spec, (0, 1))
    compiled = torch.compile(eager, mode="reduce-overhead", dynamic=False)
    for rows in (1, executor.max_batch):
        inputs = [tensor.to(DEVICE) for tensor in eager.example(rows)]
        job = Job(0, "dit", plan, rows, seed=0, labels=np.zeros(rows, np.int64))
        contestants = {
            f"fewstep ({executor.execution})": partial(run, engine, job),
            "fewstep, given the noise": partial(run, engine, job._replace(x=inputs[0][:, 0].cpu().numpy())),
            "eager": partial(eager, *inputs),
            'torch.compile(mode="reduce-overhead")': partial(compiled, *inputs),
        }
        compare(f"One step, {rows} rows", dict(contestants), rows * rates.operations(checkpoint) / rate)


def pictures(engine: Engine, checkpoint: Checkpoint, folder: Path) -> None:
    from diffusers import AutoencoderKL

    lane = decoder_lane(checkpoint.spec)
    executor = engine.runners[lane].executor
    vae = AutoencoderKL.from_pretrained(folder, torch_dtype=torch.float16, low_cpu_mem_usage=False).to(DEVICE)
    for rows in (1, executor.max_batch):
        latents = torch.randn(rows, *SHAPE)
        job = Job(0, lane, ONE_PASS, rows, seed=0, x=latents.numpy())
        contestants = {
            f"fewstep ({executor.execution})": partial(run, engine, job),
            "diffusers, eager": partial(vae.decode, latents.to(DEVICE, torch.float16)),
        }
        compare(f"Latent to picture, {rows} rows", dict(contestants))


def main(folder: Path) -> None:
    print(f"{torch.cuda.get_device_name(DEVICE) if ON_GPU else 'No GPU'}, torch {torch.__version__}.\n")
    checkpoint = untrained.model(folder / "dit.safetensors", "meanflow", "dit", SHAPE, DIT)
    steps(tuned(checkpoint, folder / "cache"), checkpoint)
    if not find_spec("diffusers"):
        print("diffusers is not installed, so the VAE was not measured.")
        return
    vae = untrained.vae(folder / "vae", VAE)
    checkpoint = untrained.model(folder / "latent.safetensors", "meanflow", "dit", SHAPE, SMALL_DIT, vae)
    pictures(tuned(checkpoint, folder / "cache"), checkpoint, vae)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
