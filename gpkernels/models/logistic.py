"""Multiple logistic regression."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import Components, Features, require_square_memory, snp_count
from ..analysis.logistic import fit_logistic
from .additive import additive_fit
from .base import Fit, Model, Need

_CERTAIN = np.log(1e6)  # fitted log-odds beyond this mean that the likelihood has no maximum
_PRIOR_SD = 2.5  # of the SNPs' summed log-odds, when it has none
_FIXED_PENALTY = 1e-3
_EVENTS_PER_EFFECT = 20  # with this many, maximum likelihood overfits less than a calibration would err


@dataclass(frozen=True)
class Logistic(Model):
    """Maximum likelihood on all the SNPs, covariates and PCs at once. Duplicated SNPs share their effect.

    If the classes are separated, as they are when SNPs outnumber samples, the estimate would be infinite.
    Each of k standardised SNPs then gets a normal prior with variance 2.5^2 / k.
    """

    name: ClassVar[str] = "logistic"
    binary_only: ClassVar[bool] = True

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        require_square_memory(cohort, snp_count(cohort, task), "Model logistic")

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        y = task.y[task.train]
        effects = snp_count(cohort, task) + cohort.design(task.train).matrix.shape[1]
        return min(y.sum(), len(y) - y.sum()) >= _EVENTS_PER_EFFECT * effects

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        train = task.train
        fixed, y, weights = cohort.design(train).matrix[train], task.y[train], cohort.weights[train]
        features = Features(cohort, task.snps)
        parts = Components.of(features, train, fixed)
        x, is_snp = np.hstack([fixed, parts.u * parts.s]), np.arange(fixed.shape[1] + len(parts.s)) >= fixed.shape[1]

        separated = x.shape[1] >= len(y)
        if not separated:
            coefficients = fit_logistic(x, y, weights=weights)
            separated = bool(np.abs(x @ coefficients).max() > _CERTAIN)
        if separated:
            coefficients = fit_logistic(x, y, np.where(is_snp, features.count / _PRIOR_SD**2, _FIXED_PENALTY), weights)
        fit = additive_fit(features, task, parts.expand(coefficients[is_snp]), x @ coefficients, "logit")
        fit.summary.update(snp_rank=len(parts.s), separated=separated)
        return fit
