"""What a job may use and how it reports: the memory budget, the log and progress."""

import ctypes
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, copy_context
from importlib import import_module

from . import machine
from .errors import InputError

Advance = Callable[[float], None]
ProgressDisplay = Callable[[str, float | None], AbstractContextManager[Advance]]

log = logging.getLogger("gpkernels")

# What Python, the libraries and the compiler occupy before any array does, and what CUDA's libraries add.
PROGRAM_MEGABYTES, GPU_MEGABYTES = 450, 650

_memory_limit: ContextVar[int | None] = ContextVar("memory_limit", default=None)
_display: ContextVar[ProgressDisplay | None] = ContextVar("progress_display", default=None)


@contextmanager
def scoped[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def memory_limit(megabytes: int | None) -> AbstractContextManager[None]:
    """Plan the enclosed jobs' arrays for this much memory, beside what the process already holds."""
    return scoped(_memory_limit, megabytes and megabytes * 2**20)


def memory_budget() -> int:
    """Bytes a job may plan for. It ignores other processes, so a rerun takes the same route."""
    return _memory_limit.get() or max(int(0.8 * machine.memory_bytes()) - PROGRAM_MEGABYTES * 2**20, 2**24)


def require_memory(needed: float, job: str, advice: str) -> None:
    if needed > memory_budget():
        raise InputError(
            f"{job} needs about {needed / 2**20:,.0f} MB of memory, "
            f"but the budget is {memory_budget() / 2**20:,.0f} MB (see --memory). {advice}"
        )


def release_freed_memory() -> None:
    """glibc keeps small freed blocks for itself, and cannot use them for the large matrix that comes next."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def cores() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or machine.usable_cores())


def in_threads[T](function: Callable[..., T], jobs: Iterable[tuple], most: int = 8) -> Iterator[T]:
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


def import_meanwhile(module: str) -> None:
    """Start loading a slow library on another thread, for use after a computation that leaves a core idle."""

    def load() -> None:
        with suppress(ImportError):  # the import that needs it will say so
            import_module(module)

    if module not in sys.modules:
        threading.Thread(target=load).start()


def show_progress(display: ProgressDisplay | None) -> AbstractContextManager[None]:
    return scoped(_display, display)


@contextmanager
def progress(label: str, total: float | None) -> Iterator[Advance]:
    """Yield a function to call with each amount of `total` that is finished. None is for an unknown total."""
    display = _display.get()
    if display is None:
        yield lambda amount: None
    else:
        with display(label, total) as advance:
            yield advance
