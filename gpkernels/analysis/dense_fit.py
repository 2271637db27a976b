"""The mixed model from a factor of V alone, where a ratio near the best is known and a decomposition would be dear."""

from dataclasses import dataclass

import numpy as np

from ..kernels.algebra import Array, fetch
from .precision_matrix import Precision, rounded_if_safe, times

# y'PKPy over its expectation is how inflated a typical SNP's test would be, and REML makes it 1.
_INFLATION_ALLOWED = 0.005
_MOST_FACTORS = 4


@dataclass
class DenseFit:
    """Among the training samples, with ve = 1 in P."""

    matrix: Array
    ratio: float
    precision: Precision
    dof: int
    py: np.ndarray
    k_py: np.ndarray
    rss: float  # y'Py
    trace: float  # of PK
    information: float  # about the ratio


def fit_nearby(matrix: Array, ratio: float, weights: np.ndarray, fixed: np.ndarray, y: np.ndarray) -> DenseFit | None:
    """Average-information steps from `ratio` until a scan would not notice more, or None if they do not get there."""
    y, dof = y - y.mean(), len(fixed) - fixed.shape[1]
    matrix = rounded_if_safe(matrix, ratio * weights.max())
    for _ in range(_MOST_FACTORS):
        precision = Precision.of(matrix, ratio, weights, fixed)
        py, trace = precision @ y, precision.trace_with(matrix, ratio, weights)
        k_py, rss = fetch(times(matrix, py)), y @ py
        information = max(dof / rss * (k_py @ (precision @ k_py) - (py @ k_py) ** 2 / rss) / 2, 1e-300)
        excess = dof * (py @ k_py) / rss - trace
        if abs(excess) <= _INFLATION_ALLOWED * trace or (ratio == 0 and excess < 0):
            return DenseFit(matrix, ratio, precision, dof, py, k_py, rss, trace, information)
        ratio = float(np.clip(ratio + excess / 2 / information, 0, 3 * ratio + 1))
    return None
