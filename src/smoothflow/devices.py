"""Devices by name."""

import os

import torch

Device = str | torch.device | None


def open_device(name: Device) -> torch.device:
    """The device, if this computer can use it. Under torchrun, "cuda" is each process's own."""
    try:
        device = torch.device("cpu" if name is None else name)
        if device.type == "cuda" and "LOCAL_RANK" in os.environ:
            card = int(os.environ["LOCAL_RANK"]) if device.index is None else device.index
            device = torch.device("cuda", card)
            # NCCL and Triton work on the current card, which would be the first for every process.
            torch.cuda.set_device(device)
        probe = torch.zeros(1, device=device)
        probe.item()
    except (AssertionError, AttributeError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0][:120]
        raise ValueError(f"The device {name!r} cannot be used: {reason}") from None
    return probe.device
