"""Choosing where, and in what precision, a network runs."""

import torch

from roaddata.core.errors import RoadDataError
from roaddata.core.memory import keep_freed_memory


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU, whichever exists first."""
    if name is None:
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError) as error:
        raise RoadDataError(f"device {name!r} cannot be used: {error}".splitlines()[0]) from error
    if name == "cpu":
        keep_freed_memory()
    return torch.device(name)


def choose_precision(device: torch.device, precision: str = "auto") -> torch.dtype:
    """16 bits where the hardware computes in them, since emulating them is slower than 32."""
    if precision != "auto":
        return getattr(torch, precision)
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)
