"""Deciding whether a trait is quantitative or binary, and which value is the case."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..errors import InputError, require_choice, some
from ..runtime import log
from .lookalikes import loose_label
from .transforms import refuse_dominant_records, transformed

_CASE_WORDS = {
    *("case", "cases", "affected", "diseased", "sick"),
    *("yes", "y", "true", "positive", "pos", "present"),
}
_CONTROL_WORDS = {
    *("control", "controls", "ctrl", "unaffected", "healthy", "normal"),
    *("no", "false", "negative", "neg", "absent"),
}
_CODINGS = (["0", "1"], ["1", "2"], ["F", "T"])


@dataclass(frozen=True, eq=False)
class Trait:
    name: str
    values: np.ndarray  # per sample; NaN for missing, and 1 for a case
    case: str | None = None  # the label of the cases of a binary trait
    control: str | None = None
    transform: str | None = None

    @property
    def binary(self) -> bool:
        return self.case is not None

    def on_scale(self, transform: str | None, ids: pd.Series) -> "Trait":
        """Naming any transform vouches for extreme records. A binary trait has no scale to change."""
        if self.binary:
            return self
        if transform is None:
            refuse_dominant_records(self.values, self.name, ids)
        return replace(self, values=transformed(self.values, transform, self.name, ids), transform=transform)

    def code_alike(self, column: pd.Series, ids: pd.Series) -> "Trait":
        """Another cohort's records of this trait, read by themselves and then put on this one's scale."""
        if self.case is None or self.control is None:
            return code_trait(column, "quantitative").on_scale(self.transform, ids)
        own = {loose_label(label(level)) for level in column.dropna().unique()}
        case, control = loose_label(self.case), loose_label(self.control)
        # A word keeps its meaning from table to table, but 1 does not.
        if own == {case, control} or (case in own and not case.isdecimal()):
            return code_trait(column, "binary", self.case)
        reversed_here = _usual_case(sorted([self.case, self.control])) == self.control
        if reversed_here or (len(own) == 2 and _usual_case(sorted(own)) is None):
            raise InputError(
                f"Trait {self.name!r} has the values {some(sorted(own))} in one table, and in another {self.case!r} "
                f"for cases and {self.control!r} for controls. Write cases and controls the same way in both."
            )
        return code_trait(column, "binary")


def label(value: object) -> str:
    """A level as text, so that 3, 3.0 and "3" are the same level."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _negates(word: str, other: str) -> bool:
    return bool(re.match(rf"(no|non|not|never|un|without)([\W_]|{re.escape(other)}$)", word))


def _usual_case(labels: list[str]) -> str | None:
    """Of two labels in sort order, the one that convention makes the case."""
    if labels in _CODINGS:
        return labels[1]
    first, second = (word.casefold() for word in labels)
    leaning = [(word in _CASE_WORDS) - (word in _CONTROL_WORDS) for word in (first, second)]
    if not any(leaning):
        leaning = [_negates(second, first), _negates(first, second)]
    return None if leaning[0] == leaning[1] else labels[leaning[1] > leaning[0]]


def _choose_case(name: str, labels: list[str], numeric: bool, asked: str | None) -> str:
    if asked is not None:
        if matches := [level for level in labels if loose_label(level) == loose_label(label(asked))]:
            return matches[0]
        raise InputError(f"Trait {name!r} has the values {some(labels)}; --case {asked} is neither.")
    if (case := labels[1] if numeric else _usual_case(labels)) is None:
        raise InputError(
            f"Trait {name!r} has the values {some(labels)}, and neither is known to mean a case. "
            f"Say which does, as in --case {labels[0]!r}."
        )
    return case


def code_trait(column: pd.Series, trait_type: str = "auto", case: str | None = None) -> Trait:
    require_choice("trait type", trait_type, ("auto", "quantitative", "binary"))
    name, numeric = str(column.name), pd.api.types.is_numeric_dtype(column)
    if numeric:
        column = column.astype(float)
        if np.isinf(column).any():
            raise InputError(f"Trait {name!r} has an infinite value. Use NaN for missing.")
        # Finding every level takes long over thousands of traits, and the first few records nearly always settle it.
        if trait_type != "binary" and len(np.unique(column.to_numpy()[:64])) > 4:
            return Trait(name, column.to_numpy())
    levels = np.unique(column.dropna()).tolist() if numeric else sorted(column.dropna().unique(), key=str)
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
    case = _choose_case(name, labels, numeric, case)
    values = np.where(column.isna(), np.nan, (column == levels[labels.index(case)]).fillna(False).astype(float))
    control = labels[1 - labels.index(case)]
    log.info(f"{name} is binary: {np.sum(values == 1):,} cases ({case}), {np.sum(values == 0):,} controls ({control})")
    return Trait(name, values, case, control)
