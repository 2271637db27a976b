"""Deciding whether a trait is quantitative or binary, and which value is the case."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import InputError, require_choice, some
from ..runtime import log

_CASE_WORDS = {
    "case",
    "cases",
    "affected",
    "yes",
    "y",
    "true",
    "positive",
    "pos",
    "present",
    "diseased",
    "sick",
}
_CONTROL_WORDS = {"control", "controls", "ctrl", "unaffected", "healthy", "normal", "no", "negative", "neg", "absent"}


@dataclass(frozen=True, eq=False)
class Trait:
    name: str
    values: np.ndarray  # per sample; NaN for missing, and 1 for a case
    case: str | None = None  # the label of the cases of a binary trait

    @property
    def binary(self) -> bool:
        return self.case is not None


def label(value: object) -> str:
    """A level as text, so that 3, 3.0 and "3" are the same level."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _negates(word: str, other: str) -> bool:
    return bool(re.match(rf"(no|non|not|never|un)([\W_]|{re.escape(other)})", word, re.IGNORECASE))


def code_trait(column: pd.Series, trait_type: str = "auto", case: str | None = None) -> Trait:
    require_choice("trait type", trait_type, ("auto", "quantitative", "binary"))
    name, numeric = str(column.name), pd.api.types.is_numeric_dtype(column)
    if numeric:
        column = column.astype(float)
        if np.isinf(column).any():
            raise InputError(f"Trait {name!r} has an infinite value. Use NaN for missing.")
    levels = sorted(column.dropna().unique(), key=None if numeric else str)
    if levels == [0, 1, 2] and trait_type == "auto":
        raise InputError(
            f"Trait {name!r} has the values 0, 1 and 2. Give --trait-type quantitative for a score, "
            "or --trait-type binary for PLINK's coding: 0 missing, 1 control, 2 case."
        )
    if levels == [0, 1, 2] and trait_type == "binary":
        column, levels = column.mask(column == 0), levels[1:]
    if len(levels) < 2:
        found = f"only the value {label(levels[0])!r}" if levels else "no values"
        raise InputError(f"Trait {name!r} has {found} among the genotyped samples, so there is nothing to predict.")
    if numeric and (trait_type == "quantitative" or (trait_type == "auto" and levels not in ([0, 1], [1, 2]))):
        return Trait(name, column.to_numpy())

    labels = [label(level) for level in levels]
    if len(levels) > 2 or trait_type == "quantitative":
        raise InputError(
            f"Trait {name!r} has {len(levels):,} different values ({some(labels)}), which is not "
            f"{'two classes' if numeric else 'numbers or two classes'}. Correct it, or choose with --pheno-name."
        )
    if case is None:
        case = labels[0] if labels[0].lower() in _CASE_WORDS or labels[1].lower() in _CONTROL_WORDS else labels[1]
        if case == labels[1] and _negates(case, labels[0]):
            log.warning(f"{name}: {case!r} is taken for the case. If it is the control, give --case {labels[0]!r}.")
    elif case not in labels:
        raise InputError(f"Trait {name!r} has the values {some(labels)}; --case {case} is neither.")
    values = np.where(column.isna(), np.nan, (column == levels[labels.index(case)]).fillna(False).astype(float))
    control = labels[1 - labels.index(case)]
    log.info(f"{name} is binary: {np.sum(values == 1):,} cases ({case}), {np.sum(values == 0):,} controls ({control})")
    return Trait(name, values, case)
