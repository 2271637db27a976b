"""95% intervals that respect how little independence folds have."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

BOOTSTRAP_RESAMPLES = 500


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def corrected_interval(values: np.ndarray, test_share: float, hidden: float = 0.0) -> Interval:
    """Nadeau and Bengio's (2003) interval for a mean over folds. `test_share` is test over training size.

    Training sets overlap, so the variance of the mean is s^2 (1/folds + test_share), not s^2 / folds. `hidden` is any
    variance of the mean that the folds' spread cannot show.
    """
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return Interval(values.mean() if len(values) else np.nan, np.nan, np.nan)
    half = stdtrit(len(values) - 1, 0.975) * np.sqrt(values.var(ddof=1) * (1 / len(values) + test_share) + hidden)
    return Interval(values.mean(), values.mean() - half, values.mean() + half)


def bootstrap_counts(groups: np.ndarray, seed: int) -> np.ndarray:
    """How often each sample is drawn when whole groups are resampled. The first row is the sample itself."""
    _, group = np.unique(groups, return_inverse=True)
    size = group.max() + 1
    draws = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), BOOTSTRAP_RESAMPLES)
    return np.vstack([np.ones(size), draws])[:, group]


def bootstrap_interval(values: np.ndarray) -> Interval:
    """From a metric's values on the rows of `bootstrap_counts`."""
    resampled = values[1:][~np.isnan(values[1:])]
    return Interval(values[0], *(np.quantile(resampled, [0.025, 0.975]) if len(resampled) else (np.nan, np.nan)))
