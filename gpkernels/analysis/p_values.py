"""Two-sided p-values of squared t and z statistics, on a log scale that never underflows."""

from functools import lru_cache

import numpy as np
from scipy.special import betaln, log_ndtr, ndtri_exp, stdtr, stdtrit

_KNOTS = 2048
_LARGEST_RATIO = 1e12  # of t^2 to the degrees of freedom


def _log_p_of_t(squared: np.ndarray, dof: float) -> np.ndarray:
    """Exact but slow. Far out, the incomplete beta function is a series in 1 / t^2."""
    p = 2 * stdtr(dof, -np.sqrt(squared))
    result, far = np.log(np.maximum(p, 1e-300)), p < 1e-280
    a, odds = dof / 2, dof / squared[far]
    series = 1 + np.cumprod([-(k - 0.5) / (a + k) * odds for k in range(1, 8)], axis=0).sum(axis=0)
    result[far] = np.log1p(odds) / 2 - a * np.log1p(1 / odds) - np.log(a) - betaln(a, 0.5) + np.log(series)
    return result


@lru_cache(1024)
def _remainders(dof: float) -> tuple[float, np.ndarray]:
    """With u^2 = dof log(1 + t^2 / dof), log p + u^2 / 2 is nearly linear in log(1 + u). This tabulates it."""
    knots = np.linspace(0, np.log1p(np.sqrt(dof * np.log1p(_LARGEST_RATIO))), _KNOTS)
    u2 = np.expm1(knots) ** 2
    return knots[1], _log_p_of_t(dof * np.expm1(u2 / dof), dof) + u2 / 2


def neg_log10_p(squared: np.ndarray | float, dof: float = np.inf) -> np.ndarray:
    """-log10 p from t^2, or from z^2 with infinite `dof`. NaN stays NaN."""
    squared = np.asarray(squared, float)
    if dof == np.inf:
        return np.abs(log_ndtr(-np.sqrt(squared)) + np.log(2)) / np.log(10)
    spacing, table = _remainders(dof)
    u2 = dof * np.log1p(np.minimum(squared / dof, _LARGEST_RATIO))
    place = np.log1p(np.sqrt(u2)) / spacing
    knot = np.fmin(place, _KNOTS - 2).astype(np.intp)
    return np.abs(table[knot] + (place - knot) * np.diff(table)[knot] - u2 / 2) / np.log(10)


def statistic_of(score: np.ndarray, dof: float) -> np.ndarray:
    """The t^2 whose -log10 p is `score`, or z^2 with infinite `dof`."""
    if dof == np.inf:
        return chi_square_of(-np.log(10) * score)
    spacing, table = _remainders(dof)
    knots = spacing * np.arange(_KNOTS)
    place = np.interp(np.log1p(score * np.log(10)), np.log1p(np.expm1(knots) ** 2 / 2 - table), knots)
    return dof * np.expm1(np.expm1(place) ** 2 / dof)


def chi_square_of(log_p: np.ndarray | float) -> np.ndarray:
    """The z^2 with this natural logarithm of p."""
    return ndtri_exp(log_p - np.log(2)) ** 2


def least_statistic(p: float, dof: float) -> float:
    """A little less than the squared statistic that gives `p`, to discard rows before finding their p-values."""
    exact_enough = dof < np.inf and p > 1e-30
    return 0.999 * float(stdtrit(dof, p / 2) ** 2 if exact_enough else chi_square_of(np.log(p)))
