"""What a job may use and how it reports: the memory budget, the log and progress."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

import psutil

from .errors import InputError

T = TypeVar("T")
Advance = Callable[[float], None]
ProgressDisplay = Callable[[str, float], AbstractContextManager[Advance]]

log = logging.getLogger("gpkernels")

_MACHINE_BYTES = psutil.virtual_memory().total
_memory_limit: ContextVar[int | None] = ContextVar("memory_limit", default=None)
_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)


@contextmanager
def scoped(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def memory_limit(megabytes: int | None) -> AbstractContextManager[None]:
    """Plan the enclosed jobs for this much memory instead of the machine's."""
    return scoped(_memory_limit, megabytes and megabytes * 2**20)


def memory_budget() -> int:
    """Bytes a job may plan for. It ignores other processes, so a rerun takes the same route."""
    return _memory_limit.get() or int(0.8 * _MACHINE_BYTES)


def require_memory(needed: float, job: str, advice: str) -> None:
    if needed > memory_budget():
        raise InputError(
            f"{job} needs about {needed / 2**20:,.0f} MB of memory, "
            f"but the budget is {memory_budget() / 2**20:,.0f} MB (see --memory). {advice}"
        )


def cores() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or psutil.cpu_count() or 1)


def in_threads(function: Callable[..., T], jobs: Iterable[tuple], most: int = 8) -> Iterator[T]:
    """`function(*job)` in order, a few ahead at once. For kernels whose steps are too small for XLA to spread."""
    workers = min(cores(), most) + 1
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for job in jobs:
            pending.append(pool.submit(copy_context().run, function, *job))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def show_progress(display: ProgressDisplay | None) -> AbstractContextManager[None]:
    return scoped(_display, display)


@contextmanager
def progress(label: str, total: float) -> Iterator[Advance]:
    """Yield a function to call with each amount of `total` that is finished."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
    else:
        with display(label, total) as advance:
            yield advance
