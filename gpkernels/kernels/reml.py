"""Exact REML for y = C b + u + e, with u ~ N(0, vg K) and e ~ N(0, ve I), in float64.

K enters as F F', where the columns of F are orthogonal with squared lengths d. With ratio = vg / ve,
H = I + ratio K and s = 1 / (1 + ratio d),

    A' H^-1 B = A'B - ratio (F'A)' diag(s) (F'B),

so once F'C and F'y are known, nothing depends on the number of samples. The same formula serves a
full-rank GRM and SNP space. Profiling out b and ve leaves a search over the ratio alone.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import numpy as np

from .algebra import Array, algebra, fetch, inverse_factor, on_host

MAX_RATIO = 1e6  # times the scale of K, this stands for the upper boundary, where H would be singular
_GRID = np.array([0.0, 0.05, 0.3, 1.0, 4.0, 40.0, MAX_RATIO])
_MAX_STEPS = 60
_TOLERANCE = 1e-9  # on h2, as it would be if K had a unit diagonal


class Rotated(NamedTuple):
    """Sufficient statistics of one fit. Unused columns of C are zero, with 1 on the diagonal of `cc`."""

    d: Array  # (rank,)
    cf: Array  # (columns, rank) C'F
    yf: Array  # (rank,) y'F
    cc: Array  # (columns, columns) C'C
    cy: Array  # (columns,) C'y
    yy: Array  # y'y
    dof: Array  # samples less fixed effects
    copies: Array | float = 1.0  # (rank,) how many eigenvalues each d stands for, in a quadrature


class Solution(NamedTuple):
    ratio: Array
    loglik: Array  # -(log|V| + log|C'V^-1 C| + y'Py) / 2, without the constant in 2 pi
    ve: Array
    fixed: Array  # (columns,) b
    whitening: Array  # (columns, columns) the inverse of the lower Cholesky factor of C'H^-1 C
    projected: Array  # (rank,) F'Py, so that u = ratio F projected


class Reml(NamedTuple):
    best: Solution
    null_loglik: float
    information: np.ndarray  # (2, 2) average information for (vg, ve)
    converged: bool
    boundary: bool


@algebra
def solve_at(xp: ModuleType, data: Rotated, ratio: float) -> Solution:
    s = 1 / (1 + ratio * data.d)
    weighted = data.cf * xp.sqrt(ratio * s)
    whitening = inverse_factor(data.cc - weighted @ weighted.T)
    whitened = whitening @ (data.cy - data.cf @ (ratio * s * data.yf))
    fixed = whitened @ whitening
    ve = xp.maximum(data.yy - ratio * xp.sum(s * data.yf**2) - whitened @ whitened, 1e-14 * data.yy) / data.dof
    logdet = -2 * xp.sum(xp.log(xp.diag(whitening))) - xp.sum(data.copies * xp.log(s))
    loglik = -0.5 * (logdet + data.dof * (xp.log(ve) + 1))
    return Solution(ratio, loglik, ve, fixed, whitening, s * (data.yf - fixed @ data.cf))


@algebra
def _derivatives(xp: ModuleType, data: Rotated, at: Solution) -> Array:
    """The slope of the profile likelihood in the ratio, y'PKPy, y'PKPKPy and ve. F'PF is diag(d s) - E'E."""
    s = 1 / (1 + at.ratio * data.d)
    shrunk, diagonal = data.cf * s, data.d * s  # E is `whitening` times this, and only its square is needed
    first = xp.sum(at.projected**2)
    second = xp.sum(diagonal * at.projected**2) - xp.sum((at.whitening @ (shrunk @ at.projected)) ** 2)
    explained = xp.sum(at.whitening @ (shrunk @ shrunk.T) * at.whitening)
    slope = 0.5 * (first / at.ve - xp.sum(data.copies * diagonal) + explained)
    return xp.stack([slope, first, second, at.ve])


def kernel_scale(data: Rotated) -> float:
    """Roughly the mean diagonal of K, which weights or a ready GRM can put far from 1."""
    return mean if (mean := np.sum(data.copies * fetch(data.d)) / data.dof) > 1e-20 else 1.0


def where_data_are[F: Callable](function: F, data: Rotated) -> F:
    """Data that the host holds itself, such as a quadrature, stay there."""
    return on_host(function) if isinstance(data.cf, np.ndarray) else function


@np.errstate(all="ignore")
def reml(data: Rotated) -> Reml:
    """Bracket the highest point of a coarse grid, then find the root of the slope by secant steps.

    The host steers, and sees only scalars.
    """
    solve, derivatives = where_data_are(solve_at, data), where_data_are(_derivatives, data)
    scale = kernel_scale(data)
    coarse = np.array(fetch([solve(data, ratio).loglik for ratio in _GRID / scale]))
    peak, grid = int(np.argmax(np.nan_to_num(coarse, nan=-np.inf))), _GRID / (1 + _GRID)
    h2, low, high = grid[peak], grid[max(peak - 1, 0)], grid[min(peak + 1, len(grid) - 1)]
    last_h2 = last_slope = -1.0
    steps = 0
    while abs(h2 - last_h2) > _TOLERANCE and steps < _MAX_STEPS:
        at = solve(data, ratio := h2 / (1 - h2) / scale)
        slope, first, kk, ve = fetch(derivatives(data, at))
        stretch = 1 / (scale * (1 - h2) ** 2)  # d ratio / d h2
        slope *= stretch
        low, high = (h2, high) if slope > 0 else (low, h2)
        average_information = 0.5 * (kk / ve - (first / ve) ** 2 / data.dof) * stretch**2
        proposal = h2 + slope / ((last_slope - slope) / (h2 - last_h2) if steps else average_information)
        trusted = low <= proposal <= high and steps < _MAX_STEPS // 3
        last_h2, last_slope, h2, steps = h2, slope, proposal if trusted else (low + high) / 2, steps + 1

    # P H P = P turns the forms with I in place of K into combinations of those with K.
    ki = first - ratio * kk
    ii = ve * data.dof - ratio * (first + ki)
    at = at._replace(ratio=ratio, loglik=float(at.loglik), ve=ve)
    converged = steps < _MAX_STEPS and bool(np.isfinite(at.loglik))
    boundary = not 10 * _TOLERANCE <= ratio * scale <= MAX_RATIO / 2
    return Reml(at, coarse[0], np.array([[kk, ki], [ki, ii]]) / (2 * ve**3), converged, boundary)


@algebra
def explained_variance(xp: ModuleType, data: Rotated, at: Solution, features: Array) -> Array:
    """Var(predicted u_i) / vg for each row of `features` (samples, rank), the rows of F or their like."""
    through_fixed = features @ (at.whitening @ data.cf / (1 + at.ratio * data.d)).T
    direct = xp.einsum("ij,ij,j->i", features, features, data.d / (1 + at.ratio * data.d))
    return at.ratio * (direct - xp.sum(through_fixed**2, axis=1))


@algebra
def residual_precision(xp: ModuleType, data: Rotated, at: Solution, features: Array, root: Array, c: Array) -> Array:
    """The diagonal of P, where F is `features` times `root`. Sample i's leave-one-out residual is (Py)_i / P_ii.

    `c` (samples, p) is the first columns of C; the rest are zero for the samples whose diagonal means anything.
    """
    shares = at.ratio / (1 + at.ratio * data.d)
    whitened = c @ at.whitening[:, : c.shape[1]].T - root[:, None] * (features @ (at.whitening @ data.cf * shares).T)
    return 1 - root**2 * xp.einsum("ij,ij,j->i", features, features, shares) - xp.sum(whitened**2, axis=1)
