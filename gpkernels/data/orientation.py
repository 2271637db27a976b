"""Telling a marker table from one with a row per marker, where no other file's IDs show which it is."""

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .outputs import PathLike

_MARKER_HEADING = r"(marker|snp|variant|locus|probe(set)?|rs)s?[ _.]?(id|name|#)?"
_MARKER_NAME = r"(rs|ss|ax-|affx-|mk?r?|(chr|s)\d+[_:])\d+\D*|.*(snp|marker).*|\w+:\d+(:.*)?"
_SAMPLED, _LEAST_SAMPLED = 500, 20
_LEAST_SHARE, _RATIO = 0.03, 3.0  # of the variance lies between rows; and against that between columns
_LINKED = 0.6  # neighbouring markers of a cross correlate more than this, and siblings less


def _look_like_markers(names: pd.Series) -> bool:
    return names.head(_SAMPLED).str.fullmatch(_MARKER_NAME, case=False).mean() > 0.5


def _rows_vary_as_markers_do(values: np.ndarray) -> bool:
    """Markers differ in frequency far more than samples differ in their mean, except in a cross of two lines."""
    rows, columns = (np.unique(np.linspace(0, size - 2, _SAMPLED).astype(int)) for size in values.shape)
    if min(len(rows), len(columns)) < _LEAST_SAMPLED:
        return False
    block, neighbours = (pd.DataFrame(values[np.ix_(rows, columns + shift)]) for shift in (0, 1))
    within = block.var(axis=1).mean()
    between_rows = block.mean(axis=1).var() - (within / block.count(axis=1).clip(1)).mean()
    between_columns = block.mean(axis=0).var() - (block.var(axis=0).mean() / block.count(axis=0).clip(1)).mean()
    linked = ((block - neighbours) ** 2).mean(axis=None) < 2 * (1 - _LINKED) * within
    return not linked and between_rows > max(_LEAST_SHARE * within, _RATIO * between_columns)


def refuse_transposed(path: PathLike, heading: str, rows: pd.Series, columns: pd.Series, values: np.ndarray) -> None:
    """`heading` stands above the names of the `rows`."""
    if pd.Series([heading]).str.fullmatch(_MARKER_HEADING, case=False).all():
        sign = f"its first column is headed {heading!r}"
    elif _look_like_markers(columns):
        return
    elif _rows_vary_as_markers_do(values):
        sign = f"its rows ({some(rows, 2)}) differ in mean as markers do, and its columns ({some(columns, 2)}) do not"
    elif rows.head(_SAMPLED).str.fullmatch(r"rs\d+|.*(snp|marker).*", case=False).mean() > 0.5:
        sign = f"its rows are named {some(rows, 2)}"
    else:
        return
    raise InputError(
        f"{path} seems to have a row per marker: {sign}. Transpose it, so that each row is a sample. "
        "If the rows are samples already, give --samples-in-rows."
    )
