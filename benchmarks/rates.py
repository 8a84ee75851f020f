"""How much arithmetic a step holds, and how quickly a device can do it at best."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from fewstep.engine.device import synchronize
from fewstep_models.checkpoint import Checkpoint
from fewstep_models.step import Step


def seconds(work: Callable[[], object], device: torch.device, budget: float = 2.0) -> float:
    """The median time of `work`, once it is warm."""
    for _ in range(3):
        work()
    synchronize(device)
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        began = time.perf_counter()
        work()
        synchronize(device)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def operations(checkpoint: Checkpoint) -> int:
    """In the matrix products of one row's evaluation."""
    step = Step(checkpoint)
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step(*step.example(1))
    return counter.get_total_flops()


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in a large matrix product, by the quicker of torch's libraries."""
    side = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    products = [lambda: matrix @ matrix]
    if device.type == "cpu":
        packed = torch.ops.mkldnn._reorder_linear_weight(matrix, side)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(matrix, packed, None, "none", [], ""))
    return 2 * side**3 / min(seconds(product, device, 0.5) for product in products)
