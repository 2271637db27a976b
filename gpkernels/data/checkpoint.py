"""Saving unfinished work, so that an interrupted job can go on where it stopped."""

import hashlib
import re
import time
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from ..kernels.mesh import is_writer
from ..runtime import scoped
from .archive import Migrations, read_archive, write_archive
from .outputs import PathLike, clear_abandoned_scratch

SUFFIX = ".state"
_OWN_FILE = re.compile(rf"[0-9a-f]{{24}}-(all|[0-9a-f]{{24}}){re.escape(SUFFIX)}")
_settings: ContextVar[tuple[Path, bool, float] | None] = ContextVar("checkpoints", default=None)


def checkpoints(directory: PathLike, resume: bool = True, every: float = 10.0) -> AbstractContextManager[None]:
    """Save the enclosed jobs' state in `directory` every so many seconds, and with `resume` start from it."""
    return scoped(_settings, (Path(directory), resume, every))


def discard_checkpoints(directory: Path) -> None:
    """Delete the state files, and then the folder unless it holds anything else."""
    with suppress(OSError):
        for path in directory.iterdir():
            if _OWN_FILE.fullmatch(path.name):
                path.unlink()
        clear_abandoned_scratch(directory)
        directory.rmdir()


def fingerprint(*inputs: Any) -> str:
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(np.ascontiguousarray(item).data if isinstance(item, np.ndarray) else repr(item).encode())
    return digest.hexdigest()[:24]


class Checkpoint:
    """The state of one job. Its name is a fingerprint of the inputs, so no other job's state can be taken."""

    def __init__(self, name: str) -> None:
        self._name, self._saved_at = name, time.monotonic()
        self._directory: Path | None
        self._directory, self._resume, self._every = _settings.get() or (None, False, np.inf)

    def load(self, migrations: Migrations | None = None) -> list[Any]:
        """Every part saved so far."""
        if self._directory is None or not self._resume:
            return []
        paths = sorted(self._directory.glob(f"{self._name}-*{SUFFIX}"))
        return [read_archive(path, "checkpoint", migrations=migrations) for path in paths]

    @property
    def due(self) -> bool:
        return is_writer() and time.monotonic() - self._saved_at >= self._every

    def save(self, state: dict[str, Any], part: str = "all") -> None:
        assert self._directory is not None
        write_archive(self._directory / f"{self._name}-{part}{SUFFIX}", "checkpoint", state)
        self._saved_at = time.monotonic()
