"""How a machine is used: which devices, by how many engines and threads, and at what precision."""

import math
import os
import sys
from pathlib import Path

import torch

from fewstep.engine.messages import Layout, Setup
from fewstep_models.device import find_device, has_bfloat16
from fewstep_models.spec import Precision, Spec

HEAVY_PARAMETERS = 20_000_000
MAX_ENGINES = 4  # by default, since each holds torch and all of the models
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # in a container, "max 100000" or such as "150000 100000"


def usable_cores() -> int:
    """Call it before the thread count is first set: torch's own choice heeds OMP_NUM_THREADS."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if CPU_QUOTA.exists():
        quota, period = CPU_QUOTA.read_text().split()
        if quota != "max":
            allowed = min(allowed, math.ceil(int(quota) / int(period)))
    return min(torch.get_num_threads(), allowed)


def lay_out(setup: Setup, cores: int) -> Layout:
    """Raises if one of the devices is not there."""
    devices = [find_device(name) for name in _device_names(setup.device)]
    names = tuple(map(str, devices)) * (setup.engines or 1)
    all_have_bfloat16 = setup.has_bfloat16 and all(map(has_bfloat16, devices))
    if devices[0].type == "cuda":
        return Layout(names, max(1, (setup.threads or 1) // len(names)), all_have_bfloat16)
    engines, threads = _divide_cores(setup, len(names) if setup.engines or len(names) > 1 else None, cores)
    return Layout(("cpu",) * engines, threads, all_have_bfloat16)


def get_default_precision(spec: Spec, device: torch.device) -> Precision:
    return "float16" if len(spec.shape) == 3 and device.type == "cuda" else "float32"


def _device_names(given: str | None) -> list[str | None]:
    if given == "all":
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())] or ["cpu"]
    return [*given.split(",")] if given else [None]


def _divide_cores(setup: Setup, engines: int | None, cores: int) -> tuple[int, int]:
    """How many engines to run on a CPU, and the threads of each.

    A small network's products are too short to share among threads, so it gets several engines instead.
    """
    is_heavy = [
        model.parameters >= HEAVY_PARAMETERS or bool(model.spec.decoder and model.spec.decoder.vae)
        for model in setup.models.values()
    ]
    if engines != 1 and (engines or not any(is_heavy)):
        threads = setup.threads or cores
        engines = engines or threads // math.ceil(threads / MAX_ENGINES)
        return engines, max(1, threads // engines)
    # Threads that spin against the front's event loop slow both. Heavy models leave the front little to do.
    return 1, setup.threads or max(1, cores - (not all(is_heavy)))
