"""Elastic-net regression on all SNPs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.elastic_net_tuning import ElasticNetSettings
from ..analysis.logistic import calibrate
from .base import Fit, Model, Need, describe_fixed
from .score import LinearScore


@dataclass(frozen=True)
class ElasticNet(ElasticNetSettings, Model):
    """Linear or logistic elastic net, with covariates and PCs unpenalised.

    `penalty` and `l1_ratio` are glmnet's lambda and alpha. Unless given, inner cross-validation chooses them.
    """

    name: ClassVar[str] = "enet"

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        return self.penalty is None

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        (path, held_out), design = self.tuned_path(cohort, task), cohort.design(task.train)
        effects = np.zeros(cohort.geno.n_snps)
        effects[path.snps] = path.effects[:, -1]
        in_use = effects if task.snps is None else effects[task.snps]
        score = LinearScore.of(task, design, in_use, path.fixed[:, -1], "logit" if task.binary else None)
        if task.binary and held_out is not None:
            score.calibration = calibrate(held_out, task.y[task.train])
        summary = {
            "penalty": float(path.penalties[-1]),
            "l1_ratio": path.l1_ratio,
            "nonzero_snps": int(np.count_nonzero(effects)),
            "converged": path.converged,
            "fixed_effects": describe_fixed(design, path.fixed[:, -1]),
        }
        return Fit(score, summary=summary)
