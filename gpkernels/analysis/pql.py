"""The logistic mixed model without a SNP, by penalised quasi-likelihood (Breslow and Clayton 1993)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ..kernels.algebra import Array, fetch
from ..runtime import progress
from .logistic import fit_logistic
from .precision_matrix import Precision, times

_MAX_STEPS = 100
_MAX_LOGIT = 25.0  # covariates that separate some samples would send theirs to infinity


@dataclass
class PqlFit[P]:
    tau: float  # variance of the random effect on the logit scale, per unit of K
    logit: np.ndarray
    precision: P  # what the last step knew of P
    converged: bool


def dense_step(
    relationships: Array, fixed: np.ndarray, tau: float, weights: np.ndarray, working: np.ndarray
) -> tuple[float, np.ndarray, Precision]:
    """Solve the linear mixed model of the working response, and take an average-information step in tau."""
    precision = Precision.of(relationships, tau, weights, fixed)
    pz = precision @ working
    kpz = fetch(times(relationships, pz))
    trace = precision.trace_with(relationships, tau, weights)
    proposal = tau + (pz @ kpz - trace) / max(kpz @ (precision @ kpz), 1e-12)
    tau = min(proposal, 2 * tau + 1) if proposal > 1e-6 else 0.0
    return tau, pz, precision


def _extrapolate(history: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Anderson's mixing: the combination of recent states whose changes come nearest to cancelling."""
    states, changes = (np.array(column) for column in zip(*history))
    mixing = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-8)[0]
    mixed = states[-1] - mixing @ np.diff(states, axis=0)
    return mixed if mixed[0] > 0 and np.abs(mixed - states[-1]).max() < 1 else states[-1]


def fit_pql[P](
    step: Callable[[float, np.ndarray, np.ndarray], tuple[float, np.ndarray, P]],
    fixed: np.ndarray,
    y: np.ndarray,
    tolerance: float = 1e-5,
    start: np.ndarray | None = None,
) -> PqlFit[P]:
    """`step(tau, weights, working response z)` gives a better tau, and Pz. A state is tau followed by the logits."""
    state = np.append(0.5, (fixed @ fit_logistic(fixed, y)).clip(-_MAX_LOGIT, _MAX_LOGIT)) if start is None else start
    history: list[tuple[np.ndarray, np.ndarray]] = []
    with progress("Logistic mixed model", None) as advance:
        for _ in range(_MAX_STEPS):
            weights = expit(state[1:]) * expit(-state[1:])
            working = state[1:] + (y - expit(state[1:])) / weights
            tau, pz, precision = step(state[0], weights, working)
            new = np.append(tau, np.clip(working - pz / weights, -_MAX_LOGIT, _MAX_LOGIT))
            change = np.append((new[0] - state[0]) / (1 + state[0]), expit(new[1:]) - expit(state[1:]))
            size = np.abs(change).max()
            fit = PqlFit(float(state[0]), new[1:], precision, bool(size < tolerance))
            if fit.converged:
                break
            # Each step costs a factorisation, and plain ones converge only linearly.
            history = [*history[-3:], (new, change)] if size < 0.1 else []
            state = _extrapolate(history) if len(history) > 1 else new
            advance(1)
    return fit
