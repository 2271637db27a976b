"""Reading text files."""

import fileinput
import os
import zlib
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from typing import TypeGuard

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..runtime import log
from .outputs import PathLike
from .workbooks import is_workbook, sheet_text

# What Windows saves. Left to itself, the library also tries rare code pages, and may prefer one.
_ENCODINGS = [
    *("utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "cp949", "cp950", "gb18030"),
    *(f"cp{page}" for page in (874, *range(1250, 1259))),
]
_SAVE_AS_TEXT = (
    'Save it as UTF-8 ("CSV UTF-8" in a spreadsheet). The name of a compressed file must end in .gz or .bz2, and '
    "that of a workbook in .xlsx, .xls or .ods."
)


@contextmanager
def reading(path: PathLike) -> Iterator[None]:
    """Turn a failure to read `path` into a message that names it."""
    try:
        yield
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 12, 0) : error.end + 4]
        raise InputError(f"{path} is not UTF-8 text (at {near!r}). {_SAVE_AS_TEXT}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _decode(content: bytes, path: PathLike) -> str:
    # UTF-8 needs no guess, and the library's can be wrong for a table with few words and a sign such as ± in it.
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:
            return content.decode()
    from charset_normalizer import from_bytes

    if (best := from_bytes(content, cp_isolation=_ENCODINGS).best()) is None or "\0" in str(best):
        raise InputError(f"{path} is not text in any known encoding. {_SAVE_AS_TEXT}")
    log.info(f"{path} is read as {best.encoding} text")
    return str(best)


def read_text(path: PathLike, sample_ids: Set[str] = frozenset()) -> str:
    """A file, compressed or a workbook if its name says so, with every kind of line end as a newline.

    Of a workbook's sheets, the one that holds `sample_ids` is read.
    """
    with reading(path):
        if is_workbook(path):
            return sheet_text(path, sample_ids)
        with fileinput.hook_compressed(os.fspath(path), "rb") as file:
            text = _decode(file.read(), path)
    # Files joined end to end keep each one's byte-order mark.
    return text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").replace("\r\n", "\n").replace("\r", "\n")


def are_files(given: object) -> TypeGuard[Sequence[PathLike]]:
    """Whether this is a list of `Path`s, where a list of strings would be IDs."""
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(item, os.PathLike) for item in given)


def read_fields(path: PathLike, at_least: int, spaced: bool = False) -> tuple[list[pa.Array], np.ndarray]:
    """The columns that every line of a whitespace-separated file has, and the lines' numbers.

    With `spaced`, fields may hold spaces if tabs alone divide every line into `at_least`.
    """
    lines = pc.split_pattern(pa.array([read_text(path)], pa.large_string()), "\n").flatten()
    lines = pc.ascii_trim_whitespace(lines)
    numbers = np.flatnonzero(pc.binary_length(lines).to_numpy())
    if not len(numbers):
        raise InputError(f"{path} is empty.")
    lines = lines.take(numbers)
    tabbed = spaced and (pc.count_substring(lines, "\t").to_numpy() == at_least - 1).all()
    rows = pc.split_pattern_regex(lines, " *\t *") if tabbed else pc.ascii_split_whitespace(lines)
    widths = pc.list_value_length(rows).to_numpy()
    # One optional column may be absent, but then from every line, or the rest would shift.
    needed = max(at_least, min(widths.max(), at_least + 1))
    if (short := np.flatnonzero(widths < needed)).size:
        raise InputError(f"{path}, line {numbers[short[0]] + 1}: found {widths[short[0]]} fields, expected {needed}.")
    return [pc.list_element(rows, column) for column in range(needed)], numbers + 1
