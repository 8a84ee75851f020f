"""Selects a program's precision, by probing each candidate against float32."""

import logging
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fewstep_models.program import Program
from fewstep_models.spec import Precision, PrecisionSelection

log = logging.getLogger("fewstep")

MAX_FLOAT16_ACTIVATION = 2**13  # an eighth of its range, as headroom for inputs that the probe lacks
MATRIX_PRODUCTS = re.compile(r"linear|conv(_transpose)?\dd|matmul|b?mm|einsum")
ELEMENTWISE_OPERATIONS = re.compile(r"[ir]?(add|sub|mul|div|truediv|pow)|exp|square")


def select_precision(
    program: Program,
    device: torch.device,
    candidates: Sequence[Precision],
    requested: Precision | None = None,
) -> PrecisionSelection:
    """Converts a float32 `program` to the first of `candidates` that passes the probe, or else leaves it.

    The `requested` precision may have any error, but must not overflow.
    """
    program.to(device)
    expected = program.run_probe(device)
    # Conversion replaces the data of each parameter, and each buffer.
    parameters = [(parameter, parameter.data) for parameter in program.parameters()]
    buffers = [(module, dict(module.named_buffers(recurse=False))) for module in program.modules()]
    reasons = []
    for precision in candidates:
        program.set_precision(precision)
        max_error = math.inf if precision == requested else program.max_probe_error
        if not (reason := _find_rejection_reason(program, device, expected, max_error)):
            break
        reasons.append(f"in {precision}, {reason}")
        program.precision = "float32"
        for parameter, data in parameters:
            parameter.data = data
        for module, named_buffers in buffers:
            module._buffers.update(named_buffers)
    return PrecisionSelection(program.precision, "; ".join(reasons) or None)


def _find_rejection_reason(
    program: Program, device: torch.device, expected: Tensor, max_error: float
) -> str | None:
    try:
        with _MagnitudeRecorder() as recorder:
            actual = program.run_probe(device)
    except (MemoryError, torch.OutOfMemoryError, torch.AcceleratorError):
        raise  # these say nothing about the precision
    except Exception as error:
        # A user's network may mix dtypes. Clients see the reason, so the message goes to the log alone.
        log.warning("the probe failed in %s", program.precision, exc_info=error)
        return f"the forward pass raises {type(error).__name__}"
    if recorder.max_magnitude > MAX_FLOAT16_ACTIVATION:
        return f"activations reach {recorder.max_magnitude:.5g}, above the limit of {MAX_FLOAT16_ACTIVATION}"
    # Absolute for values up to 1, and relative above.
    rms_error = float((actual - expected).square().mean() / expected.square().mean().clamp(min=1)) ** 0.5
    if not math.isfinite(rms_error):
        return "the probe's samples are not finite"
    if rms_error > max_error:
        return f"the RMS error is {rms_error:.2g}, above the limit of {max_error:g}"
    return None


class _MagnitudeRecorder(TorchFunctionMode):
    """Records the largest magnitude in float16 arithmetic, inside a module or not."""

    max_magnitude = 0.0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.dtype == torch.float16:
            name = func.__name__.strip("_")
            if MATRIX_PRODUCTS.fullmatch(name):
                for tensor in (result, *args):  # autocast converts the operands too
                    if isinstance(tensor, Tensor):
                        self._record(tensor.abs())
            elif ELEMENTWISE_OPERATIONS.fullmatch(name):
                self._record(result)  # a large negative value here is an attention mask
        return result

    def _record(self, values: Tensor) -> None:
        if values.numel():
            self.max_magnitude = max(self.max_magnitude, values.max().item())  # NaN is never the larger
