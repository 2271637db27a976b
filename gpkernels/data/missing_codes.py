"""Numbers such as -9, -999 and 9999, which may stand for a missing value."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..errors import InputError, require_choice
from ..runtime import log

NO_CODES = "NA"  # as a missing value, it says that every number not listed beside it is real
_MINUS_NINES = [1 - 10**digits for digits in range(2, 8)]
_OTHER_CODES = [
    *(-code for code in _MINUS_NINES),
    *(sign * code for sign in (1, -1) for code in (99.9, 99.99, 999.9, 999.99, 9999.9, 777, 7777, 888, 8888, 9998)),
    *(-9.99, -77, -88),
]
_FAR = 5  # standard deviations from the nearest other value
_FEWEST_TO_JUDGE = 5
_HEAP = 5  # times as frequent as any other value


def _as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _is_below_all(code: float, others: np.ndarray) -> bool:
    return bool(not others.size or others.min() >= 0 or others.min() - code >= 2 * others.std())


def _stands_out(code: float, count: int, others: np.ndarray) -> bool:
    if others.size < _FEWEST_TO_JUDGE or not np.ptp(others):
        return False
    if max(others.min() - code, code - others.max()) > _FAR * others.std():
        return True
    # Percentages and ages pile up at 99 honestly.
    return not 0 < code < 100 and count >= _HEAP * int(np.unique_counts(others).counts.max())


@dataclass(frozen=True)
class MissingCodes:
    """What the user has said about them."""

    given: tuple[str, ...] = ()
    minus_nine: str = "auto"

    @classmethod
    def of(cls, missing_value: Any = None, minus_nine: str = "auto") -> Self:
        require_choice("meaning of -9", minus_nine, ("auto", "missing", "value"))
        several = isinstance(missing_value, Iterable) and not isinstance(missing_value, str)
        given = missing_value if several else [] if missing_value is None else [missing_value]
        return cls(tuple(map(str, given)), minus_nine)

    @property
    def words(self) -> list[str]:
        return [code.lower() for code in self.given]

    @property
    def numbers(self) -> list[float]:
        return [number for code in self.given if (number := _as_number(code)) is not None]

    @property
    def settled(self) -> bool:
        return NO_CODES.lower() in self.words

    @property
    def labels(self) -> list[str]:
        """What is missing in a column of labels, in lower case."""
        return self.words + ([] if self.settled else ["-9", *map(str, _MINUS_NINES)])

    def blank(self, values: np.ndarray, place: str, from_file: bool = True) -> np.ndarray:
        """The values with NaN for each code. Files have no NaN, so there a clear code needs no declaring."""
        missing = self.numbers + [-9] * (self.minus_nine == "missing")
        suspects = [] if self.settled else [*_MINUS_NINES, *_OTHER_CODES, *[-9] * (self.minus_nine == "auto")]
        if not (coded := np.isin(values, [*missing, *suspects, 9])).any():
            return values
        others = values[~coded & np.isfinite(values)]
        if not self.settled and set(np.unique(others)) in ({0, 1}, {1, 2}):
            suspects.append(9)
        elif 9 not in missing:
            others = np.append(others, values[values == 9])
        for code, count in zip(*np.unique_counts(values[coded])):
            clear = code in suspects and code in (-9, *_MINUS_NINES) and _is_below_all(code, others)
            if code in missing or (clear and from_file):
                log.info(f"{place}: {code:.8g} read as missing in {count:,} rows")
                values = np.where(values == code, np.nan, values)
            elif code == -9 and code in suspects and from_file:
                raise InputError(
                    f"{place} has -9 in {count:,} rows, among other values down to {others.min():g}, so it may be "
                    "real or a code for missing. Say which with --minus-nine value or --minus-nine missing."
                )
            elif code in suspects and others.size and (clear or _stands_out(code, int(count), others)):
                option = "--missing-value {}" if from_file else "missing_value='{}'"
                raise InputError(
                    f"{place} has {code:.8g} in {count:,} rows, unlike its other values, from {others.min():g} to "
                    f"{others.max():g}. If that is a code for missing, give {option.format(f'{code:.8g}')}; if it is "
                    f"real, give {option.format(NO_CODES)}."
                )
        return values
