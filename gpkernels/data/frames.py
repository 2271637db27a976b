"""A Python caller's arrays, Series and DataFrames, joined to the genotyped samples."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .joining import REPEAT_ADVICE, HasSamples, locate, no_overlap, samples_and_left_out
from .lookalikes import KnownIds, one_spelling


def _is_unnamed_integers(index: pd.Index) -> bool:
    return index.name is None and pd.api.types.is_integer_dtype(index)


def _id_column(frame: pd.DataFrame, samples: pd.DataFrame) -> str | None:
    """Where `pd.read_csv` leaves the IDs: in a column of text, beside an index of row numbers."""
    if not _is_unnamed_integers(frame.index) or frame.shape[1] < 2:
        return None
    if frame.index.astype(str).isin(samples["IID"]).all():
        return None
    known = KnownIds(samples["IID"])
    for name, column in frame.select_dtypes(exclude="number").items():
        # Sires and dams are genotyped too, but repeat.
        if 2 * known.count(column.dropna().astype(str)) > min(len(frame), len(samples)):
            return name
    return None


def _holds_row_numbers(index: pd.Index, cohort: HasSamples | pd.DataFrame) -> bool:
    """Whether an index may only count rows, also after sorting or filtering, and so cannot be trusted as IDs."""
    if not _is_unnamed_integers(index):
        return False
    ids = pd.concat([table["IID"] for table in samples_and_left_out(cohort) if table is not None])
    all_known = index.astype(str).isin(ids).all()
    if ids.tolist() == list(map(str, range(len(ids)))):
        # A bare matrix is numbered too, but may have been taken from these rows after they were moved.
        shorter = isinstance(index, pd.RangeIndex) and len(index) != len(ids)
        return shorter or not (all_known and index.is_monotonic_increasing)
    return not all_known and len(index) > 0 and index.min() < len(index)


def _by_id(frame: pd.DataFrame, cohort: HasSamples | pd.DataFrame, what: str) -> pd.DataFrame:
    samples = samples_and_left_out(cohort)[0]
    if "IID" in frame:
        frame = frame.set_index([name for name in ("FID", "IID") if name in frame])
    elif column := _id_column(frame, samples):
        frame = frame.set_index(column)
    elif _holds_row_numbers(frame.index, cohort):
        raise InputError(
            f"The index of {what} holds row numbers ({some(frame.index, 3)}), which cannot be trusted to name the "
            f"genotyped samples ({some(samples['IID'], 3)}). Put the IDs there with `set_index`, name it if it "
            "holds them, or pass `.to_numpy()` if the rows are in the order of the genotypes."
        )
    levels = [frame.index.get_level_values(k).astype(str).fillna("") for k in range(frame.index.nlevels)]
    fid = levels[0] if len(levels) > 1 else None
    positions = locate(cohort, levels[-1], fid, what, check_families=frame.index.names[0] in ("FID", None))
    joined = positions >= 0
    if not joined.any():
        raise no_overlap(what, levels[-1], samples)
    if (repeats := pd.Index(positions).duplicated() & joined).any():
        raise InputError(f"{what}: sample {levels[-1][repeats][0]!r} appears twice. {REPEAT_ADVICE}")
    return frame[joined].set_axis(positions[joined]).reindex(range(len(samples))).infer_objects()


def align(values: Any, cohort: HasSamples | pd.DataFrame, what: str) -> pd.DataFrame:
    """Values with a row per sample. A Series or DataFrame is joined by ID, and an array must be in sample order."""
    plain = not isinstance(values, pd.Series | pd.DataFrame)
    if plain:
        array, count = np.asarray(values), len(samples_and_left_out(cohort)[0])
        if array.ndim not in (1, 2):
            raise InputError(f"{what} must have one or two dimensions; got shape {array.shape}.")
        if len(array) != count:
            raise InputError(f"{what} has {len(array):,} rows and no IDs, but there are {count:,} samples.")
        values = pd.Series(array) if array.ndim == 1 else pd.DataFrame(array).rename(columns=lambda k: f"{what}{k + 1}")
    frame = values.to_frame(values.name or what) if isinstance(values, pd.Series) else values
    frame = frame.rename(columns=str).infer_objects()
    if frame.columns.has_duplicates:
        raise InputError(f"{what} has two columns named {some(frame.columns[frame.columns.duplicated()], 1)}.")
    frame = frame if plain else _by_id(frame, cohort, what)
    for name, column in frame.select_dtypes(exclude="number").items():
        frame[name] = one_spelling(column, f"{what} {name!r}")
    return frame
