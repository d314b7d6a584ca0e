"""Run a compiled job on PyTorch's own threads, and keep those from spinning on a busy machine.

Joining PyTorch's OpenMP pool means that the kernels follow `torch.set_num_threads`, and start no
threads to compete with it. Where PyTorch exposes no such pool, as on Windows, they run on the
calling thread.
"""

import ctypes
import os
import threading
import time
from array import array
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

_Job = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SECONDS_PER_LOOK = 0.2
# The machine is busy while our threads together wait for a core for this share of the time.
_BUSY_SHARE = 0.25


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
        share_the_machine()
        start(address, job.buffer_info()[0], threads, 0)
    else:
        _as_function(address)(job.buffer_info()[0])


def _seconds_queued() -> float:
    """How long this process's threads have waited for a core, where Linux says so."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            total += int(path.read_bytes().split()[1])
    return total / 1e9


class _Lookout:
    """Makes PyTorch's threads sleep, not spin, for as long as other work competes for the cores.

    A thread that has done its part spins until the others have. If one of those has lost its core,
    every operation takes a whole time slice, and a fit many times as long. GNU OpenMP has no switch
    for this in a running process, but it stops spinning while it manages more threads than there
    are cores. So we hold a team that does nothing. Fewer threads would also help, but would change
    the order of sums, and with it what a seed gives.
    """

    def __init__(self) -> None:
        self.looked, self.queued = time.monotonic(), _seconds_queued()
        self.holder = threading.Thread()

    def look(self) -> None:
        if time.monotonic() - self.looked < _SECONDS_PER_LOOK or self.holder.is_alive():
            return
        if self._was_busy():
            self.holder = holder = threading.Thread(
                target=self._hold_idle_team, args=[torch.get_num_threads()], daemon=True
            )
            with suppress(RuntimeError):  # No thread can be started.
                holder.start()

    def _was_busy(self) -> bool:
        looked, queued = self.looked, self.queued
        self.looked, self.queued = time.monotonic(), _seconds_queued()
        return self.queued - queued > _BUSY_SHARE * min(1.0, self.looked - looked)

    def _hold_idle_team(self, working: int) -> None:
        """The team lasts as long as the thread that started it."""
        size = max(2, len(os.sched_getaffinity(0)) - working + 2)
        _start_team()(ctypes.CDLL(None).getpid, None, size, 0)
        time.sleep(1)
        while self._was_busy():
            time.sleep(1)


_lookout = cache(_Lookout)


@cache
def _guard_forks() -> None:
    """A forked child has none of the pool's threads, and OpenMP would wait for them for ever."""
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def share_the_machine() -> None:
    """Call this often in long work, so that it stays efficient beside other processes."""
    if torch.get_num_threads() > 1 and _start_team() is not None:
        _guard_forks()
        _lookout().look()
