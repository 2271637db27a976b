"""One run of a command: its log, its outputs and its exit status."""

import io
import json
import logging
import math
import os
import re
import shlex
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import typer

from gpkernels import __version__
from gpkernels.errors import InputError
from gpkernels.runtime import GPU_MEGABYTES, PROGRAM_MEGABYTES, log, memory_budget, memory_limit, show_progress

from .backend import compile_ahead, start_backend
from .display import Display
from .flags import RunFlags

if TYPE_CHECKING:
    from gpkernels.data.ledger import Ledger


@dataclass
class Run:
    flags: RunFlags
    scratch: Path  # the prefix that outputs are written under until the run has succeeded
    ledger: "Ledger"
    record: dict[str, Any]  # becomes PREFIX.json
    failures: dict[str, str] = field(default_factory=dict)
    afterwards: list[Callable[[], object]] = field(default_factory=list)  # once the outputs are in place
    _declared: list[str] = field(default_factory=list)
    _names: dict[str, str] = field(default_factory=dict)
    _lap_started: float = field(default_factory=time.perf_counter)

    def reads(self, *paths: str | Path) -> None:
        self.ledger.inputs.extend(map(Path, paths))
        self.ledger.refuse_inputs(self._declared)

    def will_write(self, *suffixes: str) -> None:
        """Refuse now, rather than after the work, to replace an input or a file that this command did not write."""
        self._declared += suffixes
        self.ledger.require_free(suffixes)

    def path(self, suffix: str) -> Path:
        return Path(f"{self.scratch}{suffix}")

    def file_name(self, text: str) -> str:
        """A user's text as part of a file name, distinct from every other even where case is ignored."""
        if text not in self._names:
            name = re.sub(r"[^\w+-]", "_", text)[:60]
            while name.lower() in map(str.lower, self._names.values()):
                name += "_"
            self._names[text] = name
        return self._names[text]

    def per_trait(self, traits: Iterable[str], *suffixes: str) -> list[str]:
        return [f".{self.file_name(trait)}{suffix}" for trait in traits for suffix in suffixes]

    def write_table(self, suffix: str, table: Any, header: bool = True) -> None:
        from gpkernels.data.outputs import write_table

        write_table(self.path(suffix), table, header)

    def say(self, line: str = "") -> None:
        """A line of the summary."""
        log.debug(line)
        if not self.flags.quiet:
            print(line)

    def say_some(self, lines: list[str], rest_in: str, limit: int = 20) -> None:
        for line in lines[:limit]:
            self.say(line)
        if len(lines) > limit:
            self.say(f"... and {len(lines) - limit:,} more in {self.flags.out}{rest_in}")

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.record["timings"][stage], self._lap_started = round(now - self._lap_started, 3), now


def _plain(value: Any) -> Any:
    """Strict JSON, which has no NaN."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


class _Terminal(logging.Handler):
    """Says each thing once, though several folds or columns may run into it."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() in self._said:
            return
        self._said.add(record.getMessage())
        # Looked up each time, since progress bars redirect it.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


@contextmanager
def _logging(quiet: bool) -> Iterator[io.StringIO]:
    text = io.StringIO()
    handlers = logging.StreamHandler(text), _Terminal(logging.WARNING if quiet else logging.INFO)
    log.setLevel(logging.DEBUG)
    log.handlers.extend(handlers)
    try:
        yield text
    finally:
        for handler in handlers:
            log.removeHandler(handler)


def _explain(error: Exception, distributed: bool) -> str | None:
    """Failures of the machine, which XLA tells apart only by their text."""
    first = str(error).partition("\n")[0]
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in first or "Out of memory" in first:
        return f"The device or host ran out of memory ({first}). Give a lower --memory, or use --device cpu."
    if distributed and re.search("gloo|nccl|heartbeat", first, re.IGNORECASE):
        return f"Another process of this run was lost ({first})."
    return None


@contextmanager
def _exit_status(distributed: bool) -> Iterator[None]:
    def stop(message: str, status: int) -> typer.Exit:
        print(f"Error: {message}", file=sys.stderr)
        return typer.Exit(status)

    # A scheduler's polite kill gets the same clean-up as Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except InputError as error:
        raise stop(str(error), 2) from None
    except OSError as error:
        raise stop(f"{error}. No output was changed.", 1) from None
    except (MemoryError, RuntimeError, ValueError) as error:
        if (message := _explain(error, distributed)) is None:
            raise
        raise stop(f"{message} No output was changed.", 1) from None
    except KeyboardInterrupt:
        raise stop("Interrupted. No output was changed.", 1) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def _megabytes_for_arrays(memory: int | None) -> int:
    from gpkernels.kernels.instructions import on_cpu

    if memory is None:
        return memory_budget() // 2**20
    if memory <= (own := PROGRAM_MEGABYTES + GPU_MEGABYTES * (not on_cpu())):
        raise InputError(f"gpk needs about {own:,} MB of memory before any data, so --memory {memory} is too little.")
    return memory - own


def _files_among(arguments: dict[str, Any]) -> list[Path]:
    """The inputs that are named outright. Commands add those behind a prefix as they open them."""
    given = (value if isinstance(value, list) else [value] for name, value in arguments.items() if name != "out")
    return [Path(item) for items in given for item in items if isinstance(item, str | Path) and os.path.isfile(item)]


@contextmanager
def running(name: str, flags: RunFlags, arguments: dict[str, Any]) -> Iterator[Run]:
    started = time.perf_counter()
    with _exit_status(flags.distributed), ExitStack() as stack:
        if not Path(flags.out).name or flags.out.endswith(("/", "\\", "..")):
            raise InputError(f"--out {flags.out!r} is a folder. Add a name for the files, as in results/run1.")
        device = start_backend(flags)
        compile_ahead(name, arguments)
        from gpkernels.data.ledger import KEY, Ledger
        from gpkernels.data.outputs import staged
        from gpkernels.kernels import mesh

        out, writer = Path(flags.out), mesh.is_writer()
        if not writer:
            flags, out = replace(flags, quiet=True), Path(stack.enter_context(TemporaryDirectory()), out.name)
        text = stack.enter_context(_logging(flags.quiet))
        # Processes that planned differently would fall out of step.
        stack.enter_context(memory_limit(mesh.least(_megabytes_for_arrays(flags.memory))))
        stack.enter_context(show_progress(Display(bars=not flags.quiet)))
        scratch = stack.enter_context(staged(out))
        ledger = Ledger(flags.out, name, _files_among(arguments), flags.overwrite)
        record = {"version": __version__, "command": name, "arguments": arguments, "seed": flags.seed}
        run = Run(flags, scratch, ledger, {**record, "device": device, "counts": {}, "timings": {}})
        run.record["timings"]["start"] = round(time.perf_counter() - started, 3)
        log.debug(f"gpkernels {__version__} on {device}: {shlex.join(['gpk', *sys.argv[1:]])}")
        yield run

        run.lap("write")
        run.record["timings"]["total"] = round(time.perf_counter() - started, 3)
        for trait, problem in run.failures.items():
            log.warning(f"{trait} failed: {problem}")
            run.record.setdefault("failed_traits", {})[trait] = problem
        suffixes = sorted(path.name.removeprefix(scratch.name) for path in scratch.parent.iterdir())
        run.record[KEY], stale = ledger.settle({suffix: run.path(suffix) for suffix in suffixes})
        for path in stale:
            log.info(f"Removing {path}, which an earlier `gpk {name}` wrote and this one does not")
            run.afterwards.append(partial(path.unlink, missing_ok=True))
        wrote = f"Wrote {flags.out}{', '.join([*suffixes, '.json', '.log'])} in {run.record['timings']['total']:.1f} s"
        log.debug(wrote)
        run.path(".json").write_text(json.dumps(_plain(run.record), indent=2) + "\n", encoding="utf-8")
        run.path(".log").write_text(text.getvalue(), encoding="utf-8")
        mesh.finish_together()
    for action in run.afterwards if writer else ():
        action()
    if not flags.quiet:
        print(wrote)  # only now are the files under their names
    if run.failures:
        raise typer.Exit(2)
