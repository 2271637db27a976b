"""Small logistic regressions, for calibration and null models."""

import numpy as np
from scipy.special import expit

ROUNDING = 1e-9  # log-odds or 0/1 values with less spread than this are all the same


def fit_logistic(
    x: np.ndarray, y: np.ndarray, penalty: np.ndarray | float = 1e-8, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Coefficients that maximise the log-likelihood less penalty * b^2 / 2, by damped Newton steps."""
    ridge = np.broadcast_to(penalty, x.shape[1])

    def loss(b: np.ndarray) -> float:
        eta = x @ b
        return float(np.sum(weights * (np.logaddexp(0, eta) - y * eta)) + ridge @ b**2 / 2)

    b = np.zeros(x.shape[1])
    for _ in range(100):
        p = expit(x @ b)
        gradient = x.T @ (weights * (y - p)) - ridge * b
        step = np.linalg.solve((x.T * (weights * p * (1 - p))) @ x + np.diag(ridge), gradient)
        if step @ gradient < 1e-14:
            break
        before = loss(b)
        b = b + next((step / 2**k for k in range(30) if loss(b + step / 2**k) <= before + 1e-10), 0)
    return b


def calibrate(scores: np.ndarray, y: np.ndarray) -> list[float]:
    """Platt's intercept and a slope per column, from scores that the samples' own labels did not influence.

    Labels are softened so that separated classes give a finite slope. A negative slope would turn the
    model upside down on the strength of noise, so it becomes zero.
    """
    cases, controls, scores = y.sum(), (1 - y).sum(), scores.reshape(len(y), -1).astype(float)
    soft = np.where(y == 1, (cases + 1) / (cases + 2), 1 / (controls + 2))
    mean, spread = scores.mean(axis=0), scores.std(axis=0)
    used = np.flatnonzero(spread > ROUNDING)
    while len(used):
        intercept, *found = fit_logistic(
            np.column_stack([np.ones(len(y)), (scores - mean)[:, used] / spread[used]]), soft
        )
        if min(found) > 0:
            slopes = np.zeros(len(spread))
            slopes[used] = found / spread[used]
            return [float(intercept - slopes @ mean), *slopes.tolist()]
        used = np.delete(used, np.argmin(found))
    return [float(np.log(max(cases, 0.5) / max(controls, 0.5))), *[0.0] * len(spread)]
