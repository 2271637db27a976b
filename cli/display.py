"""Progress on standard error: bars on a terminal, and occasional lines elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from gpkernels.runtime import Advance, log

_BAR_DELAY_SECONDS = 0.5
_LINE_EVERY_SECONDS = 20


class Display:
    def __init__(self, bars: bool) -> None:
        self._use_bars = bars and sys.stderr.isatty()
        self._bars: Any = None
        self._lock = threading.Lock()
        self._last_line = time.monotonic()

    def _start_bars(self) -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        if self._bars is None:
            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            console = Console(stderr=True)
            self._bars = Progress(
                *columns, TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
            )
        self._bars.start()
        return self._bars

    @contextmanager
    def __call__(self, label: str, total: float | None) -> Iterator[Advance]:
        done, bar = 0.0, None
        first: tuple[float, float] | None = None  # when the first step ended, and how far it got

        def show_bar() -> None:
            nonlocal bar
            with self._lock:
                # A single step has no share to show, so its bar only pulses.
                bar = self._start_bars().add_task(label, total=total if total and total > 1 else None, completed=done)

        def advance(amount: float) -> None:
            nonlocal done, first
            done, now = done + amount, time.monotonic()
            if bar is not None:
                self._bars.update(bar, completed=done)
            # The first step also compiles and prepares, so it says little about the rest.
            first = first or (now, done)
            if now - self._last_line > _LINE_EVERY_SECONDS and now - first[0] > _LINE_EVERY_SECONDS / 10:
                self._last_line, line = now, f"{label}: step {done:,.0f}"
                if total and done > first[1]:
                    left = timedelta(seconds=round((now - first[0]) * max(total - done, 0) / (done - first[1])))
                    line = f"{label}: {done / total:.0%}, about {left} left"
                (log.debug if self._use_bars else log.info)(line)

        # A timer, since one step, such as an eigendecomposition, can take minutes without advancing.
        timer = threading.Timer(_BAR_DELAY_SECONDS, show_bar)
        timer.daemon = True
        if self._use_bars:
            timer.start()
        try:
            yield advance
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            if bar is not None:
                with self._lock:
                    self._bars.remove_task(bar)
                    if not self._bars.tasks:
                        self._bars.stop()
