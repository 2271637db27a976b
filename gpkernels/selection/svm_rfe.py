"""Recursive feature elimination with a linear support vector machine (Guyon et al. 2002)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import Features
from ..analysis.support_vectors import linear_problem, require_cost, require_linear_memory
from ..errors import require_between
from .base import Ranking
from .separate import SeparateSelector


@dataclass(frozen=True)
class SvmRfe(SeparateSelector):
    """Fits `svm-linear`, drops the `rfe_fraction` of SNPs with the smallest standardised effects, and repeats.

    Effects from different rounds cannot be compared, so the score is -log10(rank / candidates).
    """

    name: ClassVar[str] = "svm-rfe"
    svm_cost: float = 1.0
    rfe_fraction: float = 0.5

    def __post_init__(self) -> None:
        require_cost(self.svm_cost)
        require_between("--rfe-fraction", self.rfe_fraction, 0.001, 1)

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        require_linear_memory(cohort, task, "Selector svm-rfe")

    def rank_task(self, cohort: Cohort, task: Task, snps: np.ndarray) -> Ranking:
        order, left, train = snps.copy(), len(snps), task.train
        while left > 1:
            # On all SNPs, the first and largest kernel is the same in every fold.
            survivors = None if task.snps is None and left == len(snps) else np.sort(order[:left])
            features = Features(cohort, survivors)
            effects = features.t_dot(linear_problem(features, task, self.svm_cost).solve().dual, train)
            survivors, effects = (snps, effects[snps]) if survivors is None else (survivors, effects)
            # Rounded, so that duplicated SNPs tie and stay in file order.
            order[:left] = Ranking.by_score(survivors, np.abs(effects).astype(np.float32)).order
            left -= max(1, int(left * self.rfe_fraction))
        return Ranking(order, np.log10(len(order) / np.arange(1, len(order) + 1)))
