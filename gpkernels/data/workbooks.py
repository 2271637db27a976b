"""A spreadsheet's workbook as tab-separated text, so that every reader of tables and lists takes one."""

import csv
import io
from collections.abc import Set
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..runtime import log
from .lookalikes import KnownIds
from .outputs import PathLike

_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def is_workbook(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def _text(cell: Any) -> str:
    """Whole numbers are stored as floats, and a formula's error has its text in `value`."""
    # Past 15 digits a spreadsheet has rounded them, which their exponent then shows.
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.15g}"
    return " ".join(str(getattr(cell, "value", cell)).splitlines())


def _sheets(path: PathLike) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Cannot read the workbook {path}: {error}. If it is text, end its name in .txt.") from None
    # Empty rows above the table stay, so that a message's line is the sheet's row.
    return {
        name: [[]] * sheet.start[0] + [list(map(_text, row)) for row in sheet.to_python(preserve_errors=True)]
        for name, sheet in sheets.items()
        if sheet.start is not None
    }


def sheet_text(path: PathLike, sample_ids: Set[str]) -> str:
    """The only sheet with cells or, among several, the only one that lists some of these samples."""
    sheets = _sheets(path)
    if len(sheets) > 1:
        known = KnownIds(sample_ids)
        listing = [name for name, rows in sheets.items() if known.count(cell for row in rows for cell in row) > 1]
        if len(listing) != 1:
            raise InputError(
                f"{path} has several sheets ({some(listing or sheets)}). Save the one to use as a file of its own."
            )
        log.info(f"{path}: the samples are on sheet {listing[0]!r}")
        sheets = {listing[0]: sheets[listing[0]]}
    csv.writer(text := io.StringIO(), "excel-tab", lineterminator="\n").writerows(next(iter(sheets.values()), []))
    return text.getvalue()
