"""The device that torch computes on."""

import re

import torch

from fewstep_models.errors import FewstepError


def find_device(name: str | None) -> torch.device:
    """`name`, or CUDA when there is one. Raises if it is not there."""
    if name and not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise FewstepError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    kind, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind == "cpu":
        return torch.device(kind)
    device = torch.device(kind, int(index or 0))
    if device.index >= (found := torch.cuda.device_count()):
        raise FewstepError(f"there is no {device}: torch {torch.__version__} finds {found} GPUs here")
    return device


def choose_device(name: str | None) -> torch.device:
    """Finds the device, and sets this process up to compute on it."""
    if (device := find_device(name)).type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for bfloat16, without which it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.version.hip) or torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
