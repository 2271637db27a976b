"""A linear support vector machine solved for its weights, which suits fewer features than samples.

Both kinds of machine minimise |w|^2 / 2 + sum over samples of max(a (y - f) - tube |a|), where f = x w + b and
the maximum is over a dual coefficient a within bounds. The augmented Lagrangian method smooths that maximum around
the last a, and Newton steps solve each smooth problem. Only samples near the margin enter their Hessian.
"""

from dataclasses import dataclass

import numpy as np

from ..runtime import log

_TOLERANCE = 1e-4  # on the margins; LIBSVM's is 1e-3
_FIRST_STIFFNESS, _STIFFENING = 2.0, 3.0
_LOOSENESS = 10  # a smooth problem is solved only to this multiple of the change that it brings
_FACTORISE_UP_TO = 1200  # features; beyond this, conjugate gradients are quicker
_MAX_STEPS, _MAX_GRADIENT_STEPS = 1000, 200


@dataclass
class _SmoothLoss:
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray
    tube: float
    centre: np.ndarray
    stiffness: float

    def dual(self, fitted: np.ndarray) -> np.ndarray:
        """Minus the slope of each sample's loss."""
        free, reach = self.centre + self.stiffness * (self.y - fitted), self.stiffness * self.tube
        return np.clip(free - np.clip(free, -reach, reach), self.low, self.high)

    def step_length(self, fitted: np.ndarray, change: np.ndarray, w: np.ndarray, direction: np.ndarray) -> float:
        """Where the objective's slope along the direction, which only rises, is about zero."""

        def slope(length: float) -> float:
            return (w + length * direction) @ direction - self.dual(fitted + length * change) @ change

        short, long = 0.0, 1.0
        while slope(long) < 0 and long < 2**40:
            short, long = long, 2 * long
        while long - short > 1e-3 * long > 1e-15:
            middle = (short + long) / 2
            short, long = (middle, long) if slope(middle) < 0 else (short, middle)
        return long


def _newton_direction(near: np.ndarray, stiffness: float, gradient: np.ndarray) -> np.ndarray:
    # The intercept has no penalty, but a unit curvature keeps the matrix definite when no sample is near.
    if len(gradient) <= _FACTORISE_UP_TO:
        return np.linalg.solve(np.eye(len(gradient)) + stiffness * (near.T @ near), -gradient)
    from scipy.sparse.linalg import LinearOperator, cg

    shape, diagonal = (len(gradient),) * 2, 1 + stiffness * np.einsum("ij,ij->j", near, near)
    hessian = LinearOperator(shape, lambda v: v + stiffness * (near @ v @ near), dtype=float)
    # A covariate weighs as much as all the SNPs together, which the scaling evens out.
    scaling = LinearOperator(shape, lambda v: v / diagonal, dtype=float)
    return cg(hessian, -gradient, rtol=0.03, maxiter=_MAX_GRADIENT_STEPS, M=scaling)[0]


def solve_margins(
    x: np.ndarray, y: np.ndarray, low: np.ndarray, high: np.ndarray, tube: float
) -> tuple[np.ndarray, float]:
    """Dual coefficients and the intercept. The first column of `x` is ones. Bounds of zero leave a sample out."""
    loss = _SmoothLoss(y, low, high, tube, np.zeros(len(y)), _FIRST_STIFFNESS * min(np.mean(high - low), 1))
    w, fitted = np.zeros(x.shape[1]), np.zeros(len(y))
    for _ in range(_MAX_STEPS):
        dual = loss.dual(fitted)
        gradient = np.r_[0, w[1:]] - dual @ x
        # Small costs make every gradient small, the intercept's included.
        error = np.linalg.norm(gradient) / min(high.max(), 1)
        moved = np.abs(dual - loss.centre).max() / loss.stiffness
        if max(error, moved) <= _TOLERANCE:
            break
        if error <= max(_LOOSENESS * moved, _TOLERANCE):
            loss.centre, loss.stiffness = dual, loss.stiffness * _STIFFENING
            continue
        direction = _newton_direction(x[(dual > low) & (dual < high) & (dual != 0)], loss.stiffness, gradient)
        change = x @ direction
        length = loss.step_length(fitted, change, w[1:], direction[1:])
        w, fitted = w + length * direction, fitted + length * change
    else:
        log.warning("A linear SVM did not converge. Try a smaller --svm-cost.")
    return dual, float(w[0])
