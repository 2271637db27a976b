"""IDs and labels that differ only as a spreadsheet or a typist changes them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..runtime import log

_NOT_A_NAME = r"-\d+|-?\d*[.,]\d*[1-9]\d*"  # a measurement, though 1.5 and -3 resemble the IDs 1_5 and 3
_ID_STEPS = (
    (r"^(\d+)\.0$", r"\1"),
    (r"[^\pL\pM\pN]+", " "),
    (r"(^|\D)0+(\d)", r"\1\2"),
    # A gap stays between two numbers, since 1-12 is not 11-2.
    (r" (\D)", r"\1"),
    (r"(\D) ", r"\1"),
)


def loose_ids(ids: Iterable[str]) -> pd.Index:
    """What is left of each ID without its case, leading zeros and punctuation."""
    keys = pd.Index(list(ids), dtype="str").str.normalize("NFKC").str.lower()
    array = pa.array(keys, pa.string())
    for pattern, replacement in _ID_STEPS:
        array = pc.replace_substring_regex(array, pattern, replacement)
    return pd.Index(pc.utf8_trim_whitespace(array), dtype="str")


class KnownIds:
    """The genotyped IDs, for telling which row, column or sheet of a table holds them."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.exact = set(ids)

    @cached_property
    def _loose(self) -> set[str]:
        return set(loose_ids(self.exact).tolist()) - {""}

    def count(self, cells: Iterable[str]) -> int:
        """How many different cells are IDs, or look like one."""
        distinct = set(cells)
        others = pd.Index(list(distinct - self.exact), dtype="str")
        names = loose_ids(others[~others.str.fullmatch(_NOT_A_NAME)]).tolist()
        return len(distinct) - len(others) + (len(self._loose.intersection(names)) if names else 0)


def loose_label(label: str) -> str:
    """What is left of a label without its case, spacing and final full stop."""
    text = unicodedata.normalize("NFKC", label).strip()
    # AA, Aa and aa are three genotypes.
    if re.fullmatch(r"([A-Za-z])\1", text, re.IGNORECASE):
        return text
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(text.casefold().split())).rstrip(".")


def one_spelling(labels: pd.Series, place: str) -> pd.Series:
    """Each label as it is most often written."""
    counts = labels.value_counts(sort=False)
    spellings = sorted((-count, label) for label, count in counts.items() if count and isinstance(label, str))
    usual: dict[str, str] = {}
    changes = {
        label: first for _, label in spellings if (first := usual.setdefault(loose_label(label), label)) != label
    }
    if not changes:
        return labels
    other, first = next(iter(changes.items()))
    log.info(f"{place}: {len(changes):,} labels are other spellings of a level, such as {other!r} of {first!r}")
    return labels.astype(object).map(lambda label: changes.get(label, label)).infer_objects()
