"""Joint least squares on known loci or selected SNPs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import FEWER_SNPS, Components, Features, require_square_memory, snp_count
from ..analysis.inner_splits import can_leave_out_singly
from ..analysis.logistic import calibrate
from ..errors import InputError
from .additive import additive_fit
from .base import Fit, Model, Need


@dataclass(frozen=True)
class Linear(Model):
    """Weighted least squares on all the SNPs, covariates and PCs at once.

    Where several solutions fit equally well, the one with the smallest standardised SNP effects is taken.
    A binary trait is fitted on its 0/1 scale, and calibrated on leave-one-out predictions unless there are groups.
    """

    name: ClassVar[str] = "linear"

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        snps, samples = snp_count(cohort, task), int(task.train.sum())
        if snps > (most := samples - cohort.design(task.train).matrix.shape[1] - 1):
            raise InputError(
                f"Model linear can fit at most {most:,} SNPs to the {samples:,} training samples of {task.trait!r}, "
                f"not {snps:,}. {FEWER_SNPS} Model gblup takes any number."
            )
        require_square_memory(cohort, snps, "Model linear")

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        return can_leave_out_singly(cohort, task) is not None

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        train, y = task.train, task.y[task.train]
        features = Features(cohort, task.snps)
        parts = Components.of(features, train, cohort.design(train).matrix[train], cohort.weights[train])
        span, weighted = np.hstack([parts.basis, parts.u]), y * parts.roots
        residuals = weighted - span @ (weighted @ span)
        effects = parts.expand(weighted @ parts.u / parts.s)
        if task.binary and (alone := can_leave_out_singly(cohort, task)) is not None:
            # A sample with leverage 1 fits itself alone, so it says nothing about new samples.
            room = 1 - np.sum(span**2, axis=1)
            left_out = np.where(room > 1e-6, y - residuals / parts.roots / np.maximum(room, 1e-6), y.mean())
            fit = additive_fit(features, task, effects, y, "platt", calibrate(left_out[alone], y[alone]))
        else:
            fit = additive_fit(features, task, effects, y, "platt" if task.binary else None)
        freedom = len(y) - span.shape[1]
        ve = residuals @ residuals / freedom if freedom > 0 else np.nan
        fit.summary.update(snp_rank=len(parts.s), ve=ve)
        # Once PCs are folded into the effects, these errors no longer describe them.
        if need == Need.EVERYTHING and features.few and not cohort.n_pcs:
            sensitivity = features.matrix[train].T @ (parts.u * parts.roots[:, None] / parts.s**2)
            fit.snp_columns["SE"] = np.sqrt(ve * np.sum(sensitivity**2, axis=1)) * features.scales
        return fit
