"""From a table's text cells to numbers and labels."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .lookalikes import one_spelling
from .missing_codes import MissingCodes
from .tables import MISSING_WORDS, SampleTable

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LIKE_A_NUMBER = r"^[<>]?[+-]?\d+([.,]\d|[\pZ']\d{3}\b|\pZ?%$)"
_FORMULA_ERROR = r"^#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|##+)$"


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _absent(text: pa.Array, further: list[str]) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(text), pa.array([*MISSING_WORDS, *further])).to_numpy(zero_copy_only=False)


def _refuse(table: SampleTable, name: str, rows: np.ndarray, problem: str) -> None:
    if rows.any():
        line, cell = table.lines[rows][0], table.column(name)[rows][0]
        raise InputError(f"{table.path}, line {line}, column {name!r}: {cell!r} {problem}")


def as_labels(table: SampleTable, name: str, codes: MissingCodes) -> pd.Series:
    text = pa.array(table.column(name), pa.string())
    _refuse(table, name, _matches(text, _FORMULA_ERROR), "is a spreadsheet's error. Correct it, or write NA.")
    labels = pd.Series(table.column(name), dtype="str").str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
    # Programs write a column of codes as 3.0 once it has a missing value.
    labels = labels.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    labels = labels.mask(_absent(pa.array(labels, pa.string()), codes.labels))
    return one_spelling(labels, f"{table.path}, column {name!r}")


def as_values(table: SampleTable, name: str, codes: MissingCodes) -> np.ndarray | pd.Series:
    """Numbers if most cells are numbers, otherwise labels."""
    cells = table.column(name)
    text = pc.replace_substring(pa.array(cells, pa.string()), "\N{MINUS SIGN}", "-")
    numeric, telling = _matches(text, _NUMBER), ~_absent(text, codes.labels)
    if 2 * ((_matches(text, _LIKE_A_NUMBER) | numeric) & telling).sum() < telling.sum():
        return as_labels(table, name, codes)

    refuse = partial(_refuse, table, name)
    refuse(
        telling & ~numeric,
        "is not a number. Correct it, or write NA. Name a word for missing in --missing-value, "
        "and a column of codes in --factor.",
    )
    commas, points = telling & _matches(text, ","), telling & _matches(text, r"\.")
    if commas.any():
        if points.any():
            refuse(commas, "has a comma, but other values have a point. Use one decimal mark and no separators.")
        if table.delimiter != ";" and _matches(text, _THOUSANDS_OR_DECIMAL)[commas].all():
            refuse(commas, "may have a decimal comma or a thousands separator. Write it with neither.")
    # Where semicolons separate cells, 7.850 beside 950 or beside a decimal comma is likely to be in thousands.
    grouped = table.delimiter == ";" and points.any() and _matches(text, _THOUSANDS_OR_DECIMAL)[points].all()
    if grouped and (_matches(text, r"^\d{3}$").any() or table.has_decimal_commas):
        refuse(points, "may have a decimal point or a thousands separator. Use a decimal comma and no separators.")
    values = np.full(len(cells), np.nan)
    values[numeric] = pc.replace_substring(text.filter(numeric), ",", ".").cast(pa.float64()).to_numpy()
    refuse(np.abs(values) > 1e30, "is too large to be a measurement. Correct it, or write NA.")
    return codes.blank(values, f"{table.path}, column {name!r}")
