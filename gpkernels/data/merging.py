"""Several tables as one. Each may bring further columns, or further samples of the same column."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .covariates import is_factor
from .lookalikes import loose_label, one_spelling
from .traits import code_trait, label

Parts = dict[str, pd.Series]  # one column, by the file that gave it


def _levels(column: pd.Series) -> set[str]:
    return {loose_label(label(level)) for level in column.dropna().unique()}


def _described(parts: Parts) -> str:
    return " and ".join(f"{some(sorted(_levels(column)), 3)} in {path}" for path, column in parts.items())


def cases_coded_alike(parts: Parts, trait_type: str, case: str | None) -> Parts:
    """A binary trait in the first table's coding, where each table has its own."""
    levels = list(map(_levels, parts.values()))
    everything = set().union(*levels)
    two_classes = all(len(own) <= 2 or (own == {"0", "1", "2"} and trait_type == "binary") for own in levels)
    measured = not any(map(is_factor, parts.values())) and not everything <= {"0", "1", "2"}
    if trait_type == "quantitative" or len(everything) <= 2 or not two_classes or (measured and trait_type == "auto"):
        return parts
    first, *_ = parts.values()
    if min(map(len, levels)) < 2:
        raise InputError(f"Trait {first.name!r} has {_described(parts)}. Write cases and controls the same way in all.")
    trait, ids = code_trait(first, "binary", case), first.index.to_series()
    written = {1.0: trait.case, 0.0: trait.control}
    written = written if is_factor(first) else {code: float(str(text)) for code, text in written.items()}  # type: ignore[misc]
    coded = [trait, *(trait.code_alike(column, ids) for column in list(parts.values())[1:])]
    return {path: pd.Series(own.values, first.index).map(written) for path, own in zip(parts, coded)}


def _one_column(name: str, parts: Parts) -> pd.Series:
    levels = list(map(_levels, parts.values()))
    if len(set(map(is_factor, parts.values()))) > 1 or ({"0", "1"} in levels and {"1", "2"} in levels):
        raise InputError(f"Column {name!r} has {_described(parts)}. Write it the same way in all, or rename one.")
    stacked = pd.concat({path: column.reset_index(drop=True) for path, column in parts.items()}).dropna()
    by_sample = (one_spelling(stacked, f"Column {name!r}") if is_factor(stacked) else stacked).groupby(level=1)
    index = next(iter(parts.values())).index
    if len(disputed := (counts := by_sample.nunique()).index[counts > 1]):
        found = by_sample.get_group(disputed[0])
        raise InputError(
            f"Column {name!r} has {' and '.join(f'{label(value)} in {path}' for (path, _), value in found.items())} "
            f"for sample {index[disputed[0]]!r}. Keep one value, or give the columns different names in a header."
        )
    return by_sample.first().reindex(np.arange(len(index))).set_axis(index)


def merge_tables(frames: dict[str, pd.DataFrame], recode: Callable[[Parts], Parts] = dict) -> pd.DataFrame:
    """Tables by file, each with a row per genotyped sample. `recode` sees each column that several have."""
    first, *others = frames.values()
    if not others:
        return first
    columns = {}
    for name in dict.fromkeys(name for frame in frames.values() for name in frame):
        parts = {path: frame[name] for path, frame in frames.items() if name in frame}
        filled = {path: column for path, column in parts.items() if column.notna().any()}
        columns[name] = _one_column(name, recode(filled)) if len(filled) > 1 else next(iter((filled or parts).values()))
    return pd.DataFrame(columns, first.index)
