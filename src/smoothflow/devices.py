"""Devices by name."""

import os

import torch

Device = str | torch.device | None


def open_device(name: Device) -> torch.device:
    """The device, if this computer can use it. Under torchrun, "cuda" is each process's own."""
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        probe = torch.zeros(1, device="cpu" if name is None else name)
        probe.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0][:120]
        raise ValueError(f"The device {name!r} cannot be used: {reason}") from None
    return probe.device
