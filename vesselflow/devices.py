"""Where the work runs: the device, and the processes that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from vesselflow.errors import InputError
from vesselflow.options import optional

PATIENCE = timedelta(days=7)  # one rank's share of a cohort can take far longer than another's


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device named, which has to exist; otherwise this process's GPU if there is one, or the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    name = optional(name)
    try:
        device = torch.device(("cuda" if gpus else "cpu") if name is None else name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device {name!r} is not known; use cpu, cuda or cuda:N")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= gpus:
        raise InputError(f"device {device} does not exist, since torch finds {gpus or 'no'} GPUs; use --device cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpus) if device.index is None else device


def backend_for(device: str | torch.device | None) -> str:
    """The fastest way for processes on such devices to share gradients."""
    device = choose_device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)  # NCCL works on the current one
    return dist.get_default_backend_for_device(device)


@contextmanager
def process_group(backend: str = "gloo") -> Iterator[tuple[int, int]]:
    """This process's rank and the number of ranks. Under torchrun it joins them, unless the caller already has."""
    joining = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) > 1
    if joining:
        dist.init_process_group(backend, timeout=PATIENCE)
    try:
        yield (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    finally:
        if joining:
            dist.destroy_process_group()


def wait_for_all() -> None:
    if dist.is_initialized():
        dist.barrier()
