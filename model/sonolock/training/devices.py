"""Where training runs: one process, or one of several under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from sonolock.core.errors import DeviceError, InvalidInputError


@contextmanager
def training_device(name: str) -> Iterator[torch.device]:
    """Yield this process's device, having joined the others if torchrun started it."""
    if name not in ("cpu", "cuda", "auto"):
        raise InvalidInputError(f"unknown device {name!r}; choose cpu, cuda or auto")
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no CUDA device: check the driver, or choose the CPU")
    device = torch.device("cpu")
    if name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


def rank() -> int:
    """Return 0 in the process that reports and writes."""
    return dist.get_rank() if dist.is_initialized() else 0
