"""Simulated figures as table cells: with their standard errors, and in bold where they miss their nominal values."""

from typing import Any

import numpy as np
from scipy.stats import binom, norm, poisson, t

_MISS = 3.0  # standard errors
_MISS_CHANCE = norm.sf(_MISS)


def _cell(value: float, error: float, missed: bool, digits: int) -> str:
    text = f"{value:z.{digits}f} ± {error:.{digits}f}"
    return f"**{text}**" if missed else text


def against(nominal: float, value: float, error: float, replicates: int, digits: int) -> str:
    """An error that comes from few replicates is uncertain itself."""
    return _cell(value, error, not abs(value - nominal) <= t.isf(_MISS_CHANCE, replicates - 1) * error, digits)


def bias(errors: Any) -> str:
    """Of independent errors."""
    return against(0, np.mean(errors), np.std(errors, ddof=1) / np.sqrt(len(errors)), len(errors), 3)


def coverage(intervals: Any, truth: Any) -> str:
    """In per cent, with the error that 95% would have. An interval that is missing has not covered."""
    low, high = np.array(list(intervals), float).T
    hits, n = np.sum((low <= truth) & (truth <= high)), len(low)
    missed = min(binom.cdf(hits, n, 0.95), binom.sf(hits - 1, n, 0.95)) < _MISS_CHANCE
    return _cell(100 * hits / n, 100 * np.sqrt(0.95 * 0.05 / n), missed, 1)


def false_positives(counts: np.ndarray, expected: float) -> str:
    """Over their nominal number, from each trait's count. Traits differ, which can add to Poisson's error."""
    total, due = counts.sum(), expected * len(counts)
    error = np.sqrt(max(due, len(counts) * counts.var(ddof=1)))
    unlikely = min(poisson.cdf(total, due), poisson.sf(total - 1, due)) < _MISS_CHANCE
    return _cell(total / due, error / due, unlikely and abs(total - due) > _MISS * error, 2)
