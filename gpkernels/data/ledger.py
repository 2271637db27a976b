"""Which command wrote each file under a prefix, so that a run replaces its own outputs and nothing else."""

import json
import os
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path

from ..errors import InputError, some
from .outputs import PathLike, refuse_overwriting, with_suffix

RECORD_SUFFIXES = (".json", ".log")  # every command writes these, and users reuse prefixes
KEY = "outputs"  # of the ledger in PREFIX.json, which each run carries forward
_STAMPED_BYTES = 2**22


def _stamp(path: Path) -> str:
    """Changes when a file is replaced or edited, but not when it is copied. Of a large file only the ends are read."""
    with open(path, "rb") as file:
        size, head = os.fstat(file.fileno()).st_size, zlib.crc32(file.read(_STAMPED_BYTES))
        file.seek(max(size - _STAMPED_BYTES, file.tell()))
        return f"{size}-{zlib.crc32(file.read(), head):08x}"


class Ledger:
    def __init__(self, prefix: PathLike, command: str, inputs: list[Path], overwrite: bool = False) -> None:
        self.prefix, self.command, self.inputs, self.overwrite = prefix, command, inputs, overwrite

    def _entries(self) -> dict[str, dict[str, str]]:
        """By suffix, for the files that are still there. Read afresh, as another command may have run meanwhile."""
        try:
            entries = json.loads(with_suffix(self.prefix, ".json").read_bytes())[KEY]
            return {
                suffix: {"command": entry["command"], "stamp": entry["stamp"]}
                for suffix, entry in entries.items()
                if suffix.startswith(".") and Path(suffix).name == suffix and with_suffix(self.prefix, suffix).is_file()
            }
        except (OSError, ValueError, LookupError, TypeError, AttributeError):  # absent, or another program's
            return {}

    def _entry(self, path: Path) -> dict[str, str]:
        return {"command": self.command, "stamp": _stamp(path)}

    def refuse_inputs(self, suffixes: Iterable[str]) -> None:
        refuse_overwriting([with_suffix(self.prefix, s) for s in (*suffixes, *RECORD_SUFFIXES)], self.inputs)

    def require_free(self, suffixes: Collection[str]) -> None:
        """Stop unless each of these outputs is absent, or as this command left it."""
        self.refuse_inputs(suffixes)
        paths = {suffix: with_suffix(self.prefix, suffix) for suffix in suffixes}
        present = [suffix for suffix, path in paths.items() if path.exists() and not self.overwrite]
        entries = self._entries() if present else {}
        foreign = [s for s in present if entries.get(s) != self._entry(paths[s])]
        if foreign:
            author = entries.get(foreign[0], {}).get("command")
            why = f"was written by `gpk {author}`" if author else f"is not on record as written by `gpk {self.command}`"
            why = f"has changed since `gpk {author}` wrote it" if author == self.command else why
            also = f" Also in the way: {some(paths[suffix] for suffix in foreign[1:])}." * (len(foreign) > 1)
            raise InputError(f"{paths[foreign[0]]} {why}.{also} Choose another --out, or replace with --overwrite.")

    def settle(self, written: dict[str, Path]) -> tuple[dict[str, dict[str, str]], list[Path]]:
        """Given the new files by suffix: the next ledger, and this command's earlier outputs that are now stale."""
        self.require_free(written)
        sources, entries, stale = [path for path in self.inputs if path.exists()], {}, []
        for suffix, entry in self._entries().items():
            path = with_suffix(self.prefix, suffix)
            own = suffix not in written and entry["command"] == self.command and entry == self._entry(path)
            if own and not any(map(path.samefile, sources)):
                stale.append(path)
            else:
                entries[suffix] = entry
        return entries | {suffix: self._entry(path) for suffix, path in written.items()}, stale
