"""Writing files so that they appear whole, together, or not at all."""

import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError

PathLike = str | os.PathLike[str]
_SCRATCH = f".gpk-partial-{zlib.crc32(platform.node().encode()):x}-"


def with_suffix(prefix: PathLike, suffix: str) -> Path:
    """Append, since a prefix such as `run.1` has no extension to replace."""
    return Path(f"{prefix}{suffix}")


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[PathLike]) -> None:
    sources = [path for path in inputs if os.path.exists(path)]
    for output in outputs:
        if output.is_dir():
            raise InputError(f"Cannot write {output}, which is a folder. Choose another --out.")
        if output.exists() and any(output.samefile(source) for source in sources):
            raise InputError(f"Writing {output} would overwrite an input. Choose another --out.")


def clear_abandoned_scratch(folder: Path) -> None:
    """What a process on this host left when it was killed outright."""
    for left in folder.glob(f"{_SCRATCH}[0-9]*-*"):
        if not psutil.pid_exists(int(left.name.removeprefix(_SCRATCH).partition("-")[0])):
            shutil.rmtree(left, ignore_errors=True)


@contextmanager
def staged(prefix: PathLike) -> Iterator[Path]:
    """Yield a scratch prefix; on success, every file written under it moves to the real one."""
    final = Path(prefix)
    final.parent.mkdir(parents=True, exist_ok=True)
    clear_abandoned_scratch(final.parent)
    scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH}{os.getpid()}-", dir=final.parent))
    try:
        yield scratch / final.name
        moves = {path: final.parent / path.name for path in scratch.iterdir()}
        refuse_overwriting(moves.values(), ())
        for path, destination in moves.items():
            path.replace(destination)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _joined(cells: list[pa.Array]) -> bytes:
    lines = pc.binary_join_element_wise(*cells, "\t")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _quoted(cells: pa.Array) -> pa.Array:
    enclosed = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, r'["\t\r\n]'), enclosed, cells)


def _lines(cells: list[pa.Array], quote: bool) -> bytes:
    text = _joined(cells)
    broken = b"\r" in text or text.count(b"\t") + text.count(b"\n") > len(cells) * len(cells[0])
    if broken and not quote:
        name = next(cell for column in cells for cell in column.to_pylist() if set(cell) & set("\t\r\n"))
        raise InputError(f"{name!r} has a tab or line break, which a file without quotes cannot hold. Rename it.")
    return _joined(list(map(_quoted, cells))) if quote and (broken or b'"' in text) else text


def write_rows(file: IO[bytes], table: pd.DataFrame, header: bool = True, quote: bool = True) -> None:
    """Append tab-separated rows with NA for missing. Only a cell with a quote, tab or line break is quoted."""
    if header:
        file.write(_lines([pa.array([name]) for name in table.columns], quote))
    for batch in pa.Table.from_pandas(table, preserve_index=False).to_batches(2**16):
        if batch.num_rows:
            file.write(_lines([pc.fill_null(column.cast(pa.string()), "NA") for column in batch.columns], quote))


def write_table(path: PathLike, table: pd.DataFrame, header: bool = True) -> None:
    """Files without a header are lists and the sidecars of PLINK and GCTA, which know no quotes."""
    with open(path, "wb") as file:
        write_rows(file, table, header, quote=header)
