"""A solution of the mixed model y = X b + u + e, whichever solver found it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc

from ..kernels import reml
from ..runtime import log
from .cohort import Design, Task
from .heritability import Scales, variance_statistics
from .profile_likelihood import Profile


@dataclass
class MixedFit(ABC):
    """A solution, with vectors that cover the whole cohort."""

    task: Task
    design: Design
    ratio: float  # vg / ve
    ve: float
    fixed: np.ndarray  # per column of the design
    fixed_covariance: np.ndarray | None
    genetic: np.ndarray  # u
    py: np.ndarray  # ve P y, zero outside training, so that u = ratio K py
    statistics: dict[str, Any]
    data: reml.Rotated

    @abstractmethod
    def reliability(self) -> np.ndarray:
        """1 - PEV / (vg K_ii)."""

    @abstractmethod
    def residual_precision(self) -> np.ndarray:
        """ve P_ii of the training samples."""

    def intervals(self) -> dict[str, list[float]]:
        """Of h2, and on the boundary, where standard errors mean little, of the variances too."""
        found = self.statistics
        profile = Profile(self.data, self.ratio, found.get("probes", np.inf))
        scales = Scales(found["vg_scale"], found["ve_scale"])
        result = {"h2_interval": [scales.h2(ratio) for ratio in profile.ratios()]}
        if found["boundary"]:
            result["vg_interval"], result["ve_interval"] = profile.variances()
        return result

    def leave_one_out(self) -> np.ndarray:
        """Each training sample's prediction from the others, at the fitted variances."""
        train, precision = self.task.train, self.residual_precision()
        # A sample alone in a factor level has no such prediction.
        alone = precision < 1e-8 * precision.max()
        residual = self.py[train] / np.where(alone, 1, precision)
        return np.where(alone, self.task.y[train].mean(), self.task.y[train] - residual)


def _likelihood_ratio_test(loglik: float, null_loglik: float) -> dict[str, float]:
    """vg = 0 lies on the boundary, so the statistic is half the time 0 and otherwise chi-square."""
    statistic = max(2 * (loglik - null_loglik), 0.0)
    return {"loglik": loglik, "null_loglik": null_loglik, "lrt": statistic, "lrt_p": chdtrc(1, statistic) / 2}


def loglik_constant(fixed: np.ndarray, weights: np.ndarray) -> float:
    """With these terms, the likelihood does not depend on how the fixed effects are coded."""
    n, p = fixed.shape
    return (np.linalg.slogdet(fixed.T @ fixed)[1] + np.log(weights).sum() - (n - p) * np.log(2 * np.pi)) / 2


def summarise_reml(
    task: Task, result: reml.Reml, constant: float, diagonal: np.ndarray, scales: Scales
) -> dict[str, Any]:
    """`constant` completes the log-likelihoods, and `diagonal` is the GRM's."""
    if not result.converged:
        log.warning(f"REML did not converge for {task.trait}; its estimates are the last ones tried")
    ratio, ve = float(result.best.ratio), float(result.best.ve)
    return {
        "n": int(task.train.sum()),
        **variance_statistics(ratio * ve, ve, np.asarray(result.information), scales),
        "boundary": bool(result.boundary),
        "mean_grm_diagonal": float(diagonal[task.train].mean()),
        **_likelihood_ratio_test(float(result.best.loglik) + constant, float(result.null_loglik) + constant),
        "converged": bool(result.converged),
    }
