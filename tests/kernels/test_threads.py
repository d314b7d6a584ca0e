"""An idle team, which stops OpenMP's spinning, is held just while the machine is busy."""

import itertools
import types

import psutil
import pytest

from smoothflow.kernels.cpu import threads


@pytest.mark.skipif(threads._start_team() is None, reason="needs GNU OpenMP")
def test_a_team_is_held_while_threads_wait_for_cores(monkeypatch):
    clock, queued = itertools.count(), iter([0, 0.01, 1, 2, 3, 3.01])
    counts = []
    sleep = lambda _: counts.append(psutil.Process().num_threads())  # noqa: E731
    monkeypatch.setattr(
        threads, "time", types.SimpleNamespace(monotonic=clock.__next__, sleep=sleep)
    )
    monkeypatch.setattr(threads, "_seconds_queued", queued.__next__)
    lookout, before = threads._Lookout(), psutil.Process().num_threads()
    lookout.look()
    assert lookout.holder.ident is None
    lookout.look()
    lookout.holder.join(60)
    assert len(counts) == 3
    assert min(counts) >= before + 2
