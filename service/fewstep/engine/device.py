"""What an engine asks of its device: to finish, its memory, and whether it still works."""

import ctypes

import torch


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def gpu_memory(device: torch.device) -> int | None:
    """Bytes that torch holds on the GPU, if `device` is one."""
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else None


def is_out_of_memory(error: Exception) -> bool:
    said = str(error)
    return isinstance(error, MemoryError) or "allocate memory" in said or "out of memory" in said


def is_broken(device: torch.device, error: Exception) -> bool:
    """Whether `error` has left the device of no use to this process, as most of CUDA's do."""
    try:
        torch.zeros(1, device=device).item()
    except Exception as second:
        return not is_out_of_memory(second)
    return isinstance(error, torch.AcceleratorError) and not is_out_of_memory(error)


def release_memory() -> None:
    """Gives what has been freed back to the system."""
    torch.cuda.empty_cache()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # only glibc has it, and needs it
