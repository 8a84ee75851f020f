"""A network that goes wrong when a request's condition, or its own settings, tell it to."""

import ctypes
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import torch

FAULTS = {"segfault": 100, "kill": 200, "hang": 300, "break": 400}


def commit(fault):
    if fault == "segfault":
        ctypes.string_at(0)
    elif fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "hang":
        time.sleep(3600)
    elif fault == "break":
        raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")


class Faulty(torch.nn.Module):
    def __init__(self, on_call=None, unless=None):
        """`unless` names a file without which it cannot be built."""
        super().__init__()
        self.on_call = on_call
        if unless:
            os.stat(unless)  # noqa: PTH116
        self.scale = torch.nn.Parameter(torch.ones(1))

    def forward(self, x, t, r, label, condition):
        commit(self.on_call)
        for fault, code in FAULTS.items():
            if (condition["fault"] == code).any():
                commit(fault)
        return self.scale * x


class OverflowingOnce(torch.nn.Module):
    """Only the instance that deletes the file `trigger` overflows float16, so two probes of it disagree."""

    def __init__(self, trigger):
        super().__init__()
        self.scale, self.gain = torch.nn.Parameter(torch.ones(1)), 1
        with suppress(FileNotFoundError):
            Path(trigger).unlink()
            self.gain = 2**20

    def forward(self, x, t, r, label, condition):
        return (self.gain * x) @ (self.scale * torch.eye(2)) / self.gain
