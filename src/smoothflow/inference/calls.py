"""Evaluate a problem, here or in a pool, and keep count of the calls and the time."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from smoothflow.inference.problem import Outcome, Problem

# A task should outlast its trip to a worker, and yet leave every worker several.
_TASK_SECONDS, _FEWEST_TASKS = 0.1, 32
# The tasks of the first batch, before the speed of a call is known.
_FIRST_TASKS = 128
# A batched likelihood may broadcast a large table against every point.
_MOST_ROWS = 1024


class BudgetSpent(Exception):
    """The budget ended within a step that cannot do with fewer calls."""


@dataclass
class Evaluations:
    """Points, and what is known of them so far."""

    points: np.ndarray
    values: np.ndarray
    done: np.ndarray
    gradients: np.ndarray | None = None

    @classmethod
    def of(cls, points: np.ndarray, *, gradient: bool = False) -> "Evaluations":
        gradients = np.zeros_like(points) if gradient else None
        return cls(points, np.full(len(points), -np.inf), np.zeros(len(points), bool), gradients)


@dataclass
class Calls:
    """The user's budget and pool. `on_progress` is called after each task."""

    problem: Problem
    pool: Executor | None
    max_calls: float
    max_seconds: float
    began: float
    count: int = 0
    on_progress: Callable[[], None] = lambda: None
    _recent_count: int = field(default=0, init=False)
    _busy_seconds: float = field(default=0.0, init=False)

    def seconds_left(self) -> float:
        return self.began + self.max_seconds - time.perf_counter()

    def used(self) -> float:
        """The share of the budget that is spent: zero without a budget."""
        return max(
            self.count / self.max_calls, (time.perf_counter() - self.began) / self.max_seconds
        )

    def affordable(self) -> float:
        """The calls that the budget still allows, at their speed so far."""
        by_time = math.inf
        if self._busy_seconds:
            by_time = self.seconds_left() * self._recent_count / self._busy_seconds
        return max(0.0, min(self.max_calls - self.count, by_time))

    def complete(self, batch: Evaluations) -> None:
        """Evaluate the points that are not yet done, for as long as the budget lasts.

        An exception of the user's code is raised with a note of its point, once all work that was
        under way has been written into `batch`.
        """
        rows = np.flatnonzero(~batch.done)
        rows = rows[: int(min(len(rows), max(0, self.max_calls - self.count)))]
        failures: list[BaseException] = []
        tasks = self._here if self.pool is None else self._in_pool
        last = time.perf_counter()
        with closing(tasks(batch, rows, failures)) as outcomes:  # type: ignore[type-var]
            for own, outcome in outcomes:
                self._record(batch, own, outcome, failures)
                self._busy_seconds += time.perf_counter() - last
                last = time.perf_counter()
                self.on_progress()
        if failures:
            raise failures[0]

    def _here(
        self, batch: Evaluations, rows: np.ndarray, failures: list[BaseException]
    ) -> Iterator[tuple[np.ndarray, Outcome]]:
        while len(rows) and not failures and self.seconds_left() > 0:
            own, rows = np.split(rows, [self._task_size()])
            yield own, self.problem.attempt(batch.points[own], batch.gradients is not None)

    def _in_pool(
        self, batch: Evaluations, rows: np.ndarray, failures: list[BaseException]
    ) -> Iterator[tuple[np.ndarray, Outcome]]:
        assert self.pool is not None
        size = min(self._task_size(), max(1, len(rows) // _FEWEST_TASKS))
        if not self._busy_seconds:
            size = 1 + len(rows) // _FIRST_TASKS
        gradient, seconds = batch.gradients is not None, self.seconds_left()
        futures = {
            self.pool.submit(self.problem.attempt, batch.points[own], gradient): own
            for own in (rows[start : start + size] for start in range(0, len(rows), size))
            if seconds > 0
        }
        try:
            for future in as_completed(list(futures), seconds if seconds < math.inf else None):
                yield futures.pop(future), future.result()
                if failures:
                    break
            # After a failure, the tasks that have begun are still worth their wait.
            for future in [each for each in futures if not each.cancel()]:
                yield futures.pop(future), future.result()
        except TimeoutError:
            if self.seconds_left() > 0:
                raise
            self.count += sum(len(own) for each, own in futures.items() if not each.cancel())
        finally:
            for future in futures:
                future.cancel()

    def _task_size(self) -> int:
        if self.problem.is_batched:
            return _MOST_ROWS
        speed = self._recent_count / self._busy_seconds if self._busy_seconds else 0.0
        return int(min(max(1, _TASK_SECONDS * speed), _MOST_ROWS))

    def _record(
        self, batch: Evaluations, rows: np.ndarray, outcome: Outcome, failures: list[BaseException]
    ) -> None:
        finished = sum(len(values) for values, _ in outcome.pieces)
        if finished:
            values, gradients = zip(*outcome.pieces, strict=True)
            batch.values[rows[:finished]] = np.concatenate(values)
            if batch.gradients is not None:
                batch.gradients[rows[:finished]] = np.concatenate(gradients)
            batch.done[rows[:finished]] = True
        spent = finished
        if (error := outcome.error) is not None:
            spent = len(rows) if self.problem.is_batched else finished + 1
            if error.__traceback__ is None:
                error.add_note(f"In the pool's worker:\n{outcome.trace.rstrip()}")
            if isinstance(error, Exception):
                error.add_note(self._place(batch.points[rows[finished]]))
            failures.append(error)
        self.count += spent
        self._recent_count += spent

    def _place(self, point: np.ndarray) -> str:
        try:
            where = self.problem.describe(point)
        except Exception:
            # The failure lies in the prior's own code, and has just been recorded.
            return "This happened while the parameters were computed from the prior."
        batch = " in a batch that began" if self.problem.is_batched else ""
        return f"This happened{batch} at {where}."
