"""Full Newton fits, plain and with Firth's penalty, for the few SNPs that a quick logistic scan cannot settle."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

_MAX_STEPS = 200
_MAX_MOVE = 5.0  # of any sample's logit in one step
_RIDGE = 1e-10  # keeps a Hessian invertible when missing calls or separation empty a factor level


class Fits(NamedTuple):
    coefficients: np.ndarray  # (SNPs, fixed effects + 1), the SNP's last
    variance: np.ndarray  # of the SNP's effect
    loglik: np.ndarray
    converged: np.ndarray


@dataclass
class SnpRegressions:
    """Logistic regressions of `y` on `fixed` and each row of `x`, over the samples that are `called`."""

    fixed: np.ndarray
    y: np.ndarray
    x: np.ndarray
    called: np.ndarray
    offset: np.ndarray | float = 0.0

    def _logit(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        return b[:, :-1] @ self.fixed.T + b[:, -1:] * x

    def _evaluate(self, b: np.ndarray, rows: np.ndarray, firth: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The objective, its gradient and the information matrix."""
        x, called, p = self.x[rows], self.called[rows], self.fixed.shape[1]
        logit = self._logit(b, x) + self.offset
        mu = expit(logit)
        weights, residual = mu * (1 - mu) * called, (self.y - mu) * called
        hessian = np.empty((len(b), p + 1, p + 1))
        hessian[:, :p, :p] = self.fixed.T @ (weights[:, :, None] * self.fixed)
        hessian[:, p, :p] = hessian[:, :p, p] = (weights * x) @ self.fixed
        hessian[:, p, p] = np.sum(weights * x * x, axis=1)
        hessian += _RIDGE * np.eye(p + 1)
        loglik = np.sum(called * (self.y * logit - np.maximum(logit, 0) - np.log1p(np.exp(-np.abs(logit)))), axis=1)
        if firth:
            inverse = np.linalg.inv(hessian)
            leverage = np.einsum("sip,ip->si", self.fixed @ inverse[:, :p, :p], self.fixed)
            leverage += x * (2 * inverse[:, p, :p] @ self.fixed.T + inverse[:, p, p:] * x)
            residual += weights * leverage * (0.5 - mu)
            loglik += np.linalg.slogdet(hessian)[1] / 2
        return loglik, np.column_stack([residual @ self.fixed, np.sum(residual * x, axis=1)]), hessian

    def variance_at(self, fixed: np.ndarray) -> np.ndarray:
        """Of each SNP's effect, where that is 0."""
        rows = np.arange(len(self.x))
        return np.linalg.inv(self._evaluate(np.tile(np.append(fixed, 0), (len(rows), 1)), rows, False)[2])[:, -1, -1]

    def fit(self, start: np.ndarray, rows: np.ndarray, firth: bool = False, with_snp: bool = True) -> Fits:
        """Maximise from the fixed effects `start`. Without the SNP its effect is 0, but it stays in the penalty."""
        b = np.tile(np.append(start, 0), (len(rows), 1))
        loglik, gradient, hessian = self._evaluate(b, rows, firth)
        free, damping, converged = slice(None if with_snp else -1), np.ones(len(b)), np.zeros(len(b), bool)
        for _ in range(_MAX_STEPS):
            step = np.zeros_like(b)
            step[:, free] = np.linalg.solve(hessian[:, free, free], gradient[:, free, None])[:, :, 0]
            converged = np.sum(step * gradient, axis=1) < 1e-9
            if not len(active := np.flatnonzero(~converged)):
                break
            move = np.abs(self._logit(step[active], self.x[rows[active]])).max(axis=1)
            step = step[active] * (damping[active] * _MAX_MOVE / np.maximum(move, _MAX_MOVE))[:, None]
            trial = self._evaluate(b[active] + step, rows[active], firth)
            better = trial[0] > loglik[active] - 1e-11
            # The information understates the curvature of Firth's objective, so full steps can overshoot for ever.
            before, after = np.sum(step * gradient[active], axis=1), np.sum(step * trial[1], axis=1)
            secant = before / np.maximum(before - after, before / 2)
            damping[active] = np.minimum(damping[active] * np.where(better, secant, np.minimum(secant, 0.5)), 1)
            b[active[better]] += step[better]
            for current, new in zip((loglik, gradient, hessian), trial):
                current[active[better]] = new[better]
        return Fits(b, np.linalg.inv(hessian)[:, -1, -1], loglik, converged)
