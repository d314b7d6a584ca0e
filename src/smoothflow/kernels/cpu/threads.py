"""Run a compiled job on PyTorch's own threads.

Joining PyTorch's OpenMP pool means that the kernels follow `torch.set_num_threads`, start no
threads to compete with it, and are as safe under fork and Python threads as PyTorch is. Where
PyTorch exposes no such pool, as on Windows, they run on the calling thread.
"""

import ctypes
from array import array
from functools import cache
from typing import Any

import torch

_Job = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def _start_team() -> Any:
    start = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if start is not None:
        start.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
        start.restype = None
    return start


@cache
def _as_function(address: int) -> Any:
    return _Job(address)


def run(address: int, fields: list[int], most_threads: int) -> None:
    """Call the C function at `address` with an int64 array, once on each thread of a team."""
    job = array("q", fields)
    threads = torch.get_num_threads()
    # Always the whole pool: OpenMP ends and restarts threads when a team's size changes.
    if min(threads, most_threads) > 1 and (start := _start_team()) is not None:
        start(address, job.buffer_info()[0], threads, 0)
    else:
        _as_function(address)(job.buffer_info()[0])
