"""Telling when two labels mean one chromosome."""

from collections.abc import Iterable

import pandas as pd

from ..errors import InputError

PLINK_NUMBERS = {"X": "23", "Y": "24", "XY": "25", "MT": "26"}
_LAST_HUMAN_AUTOSOME, _LAST_PLINK_NUMBER = 22, 26
_LOW_NUMBERS_OF_X = (19, 20, 21)  # in pigs, mice and rats


def chromosome_names(labels: Iterable[object]) -> pd.Series:
    """Labels as they are compared: `chr1` and `1` are the same chromosome, and so are `M` and `MT`."""
    codes, distinct = pd.Series(labels, dtype="str").factorize(use_na_sentinel=False)
    names = pd.Series(distinct).str.upper().str.replace(r"^CHR(?=.)", "", regex=True).replace("M", "MT")
    return names.iloc[codes].reset_index(drop=True)


def _highest_number(names: Iterable[str]) -> int:
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _uses_letters(present: set[str]) -> bool:
    """Whether a file names its sex chromosomes and has no 23rd autosome."""
    return bool(present & set(PLINK_NUMBERS)) and _highest_number(present) <= _LAST_HUMAN_AUTOSOME


def _may_use_plink_numbers(present: set[str]) -> bool:
    return "X" not in present and _LAST_HUMAN_AUTOSOME < _highest_number(present) <= _LAST_PLINK_NUMBER


def common_names(first: pd.Series, second: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Two files' labels, with 23 to 26 as X, Y, XY and MT where the other file shows that they are no autosomes."""
    first, second = chromosome_names(first), chromosome_names(second)
    one, other = set(first.unique()), set(second.unique())
    if any(_uses_letters(a) and _may_use_plink_numbers(b) for a, b in ((one, other), (other, one))):
        return first.replace(PLINK_NUMBERS), second.replace(PLINK_NUMBERS)
    return first, second


def own_label(wanted: str, sizes: pd.Series) -> str:
    """What a file, with `sizes` SNPs per chromosome, calls the chromosome that a user named."""
    present = set(sizes.index)
    if wanted in present:
        return wanted
    if _uses_letters(present):
        return {number: letter for letter, number in PLINK_NUMBERS.items()}.get(wanted, wanted)
    highest = _highest_number(present)
    may_be_numbered = highest > _LAST_HUMAN_AUTOSOME or highest in _LOW_NUMBERS_OF_X
    if wanted not in PLINK_NUMBERS or "X" in present or not may_be_numbered:
        return wanted
    # Y, XY and MT are never all as large as X, but a sheep's last autosomes are about equal.
    smallest = min(sizes.get(number, 0) for number in ("24", "25", "26"))
    if _may_use_plink_numbers(present) and 2 * smallest <= max(sizes.get("23", 0), 2):
        return PLINK_NUMBERS[wanted]
    raise InputError(
        f"No SNP is on chromosome {wanted}, but the chromosomes are numbered up to {highest}, and "
        f"one of them may be {wanted}. Give its number, such as 30 for X in cattle, or leave it out if there is none."
    )
