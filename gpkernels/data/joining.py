"""Finding the genotyped sample that an ID stands for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..runtime import log
from .lookalikes import altered_ids

REPEAT_ADVICE = "Keep one row per sample; for repeated records, give their mean, and their number as --weights."


def sample_index(samples: pd.DataFrame) -> pd.Index:
    """IID where that identifies a sample, else FID and IID."""
    return pd.Index(samples["IID"]) if samples["IID"].is_unique else pd.MultiIndex.from_frame(samples[["FID", "IID"]])


def no_overlap(source: object, ids: Sequence, samples: pd.DataFrame) -> InputError:
    advice = altered_ids(ids, samples["IID"]) or (
        "Use the IDs of the genotypes: the second column of a .fam file, or the first of a marker table, which needs "
        "a row per sample and not per marker."
    )
    return InputError(
        f"{source}: none of its sample IDs ({some(ids, 3)}) is among the genotyped ones "
        f"({some(samples['IID'], 3)}). {advice}"
    )


def warn_of_altered_ids(source: object, ids: Sequence[str], positions: np.ndarray, samples: pd.DataFrame) -> None:
    if (positions < 0).any():
        strangers, unlisted = np.array(ids, object)[positions < 0], ~np.isin(np.arange(len(samples)), positions)
        # Those whose IID is known were left out for their FID.
        if altered := altered_ids(strangers[~_keys(strangers).isin(samples["IID"])], samples["IID"][unlisted]):
            log.warning(f"{source}: {altered}")


def _keys(ids: Sequence[str] | np.ndarray) -> pd.Index:
    """IDs as they are compared: an accent is the same whether or not it is a character of its own."""
    return pd.Index(ids, dtype="str").str.normalize("NFC")


def locate(samples: pd.DataFrame, iid: Sequence[str], fid: Sequence[str] | None, source: object) -> np.ndarray:
    """Each row's position among `samples`, or -1. FID counts only where IID alone is not enough."""
    known, given = _keys(samples["IID"]), _keys(iid)
    if known.is_unique and (fid is None or given.is_unique):
        return known.get_indexer(given)
    if fid is None:
        raise InputError(
            f"{source} has one ID column, but the IID {known[known.duplicated()][0]!r} occurs in several "
            "families of the genotypes. Give both FID and IID."
        )
    known_pairs = pd.MultiIndex.from_arrays([_keys(samples["FID"]), known])
    if not known_pairs.is_unique:
        raise InputError(f"Sample {known[known_pairs.duplicated()][0]!r} is twice among the genotypes.")
    by_pair = known_pairs.get_indexer(pd.MultiIndex.from_arrays([_keys(fid), given]))
    if not known.is_unique:
        return by_pair
    by_iid = known.get_indexer(given)
    return np.where(np.isin(by_iid, by_pair), by_pair, by_iid)


def _id_column(frame: pd.DataFrame, samples: pd.DataFrame) -> str | None:
    """Where `pd.read_csv` leaves the IDs: in a column of text, beside an index of row numbers."""
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    if not numbered or frame.shape[1] < 2 or frame.index.astype(str).isin(samples["IID"]).all():
        return None
    for name, column in frame.select_dtypes(exclude="number").items():
        # Sires and dams are genotyped too, but repeat.
        if 2 * column[column.isin(samples["IID"])].nunique() > min(len(frame), len(samples)):
            return name
    return None


def align(values: Any, samples: pd.DataFrame, what: str) -> pd.DataFrame:
    """A Python caller's values with a row per sample: joined by ID if they have an index, else by position."""
    plain = not isinstance(values, pd.Series | pd.DataFrame)
    if plain:
        array = np.asarray(values)
        if array.ndim not in (1, 2):
            raise InputError(f"{what} must have one or two dimensions; got shape {array.shape}.")
        values = pd.Series(array) if array.ndim == 1 else pd.DataFrame(array).rename(columns=lambda k: f"{what}{k + 1}")
    frame = values.to_frame(values.name or what) if isinstance(values, pd.Series) else values
    frame = frame.rename(columns=str).infer_objects()
    if frame.columns.has_duplicates:
        raise InputError(f"{what} has two columns named {some(frame.columns[frame.columns.duplicated()], 1)}.")
    if "IID" in frame:
        frame = frame.set_index([name for name in ("FID", "IID") if name in frame])
    elif not plain and (column := _id_column(frame, samples)):
        frame = frame.set_index(column)
    levels = [frame.index.get_level_values(k).astype(str) for k in range(frame.index.nlevels)]
    unlabelled = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    if plain or (unlabelled and set(levels[0]) != set(samples["IID"])):
        if len(frame) != len(samples):
            raise InputError(f"{what} has {len(frame):,} rows and no IDs, but there are {len(samples):,} samples.")
        return frame
    positions = locate(samples, levels[-1], levels[0] if len(levels) > 1 else None, what)
    joined = positions >= 0
    if not joined.any():
        raise no_overlap(what, levels[-1], samples)
    if (repeats := pd.Index(positions).duplicated() & joined).any():
        raise InputError(f"{what}: sample {levels[-1][repeats][0]!r} appears twice. {REPEAT_ADVICE}")
    warn_of_altered_ids(what, levels[-1], positions, samples)
    return frame[joined].set_axis(positions[joined]).reindex(range(len(samples))).infer_objects()
