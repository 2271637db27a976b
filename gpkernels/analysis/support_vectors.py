"""Support vector machines on a ready SNP kernel, solved by LIBSVM through scikit-learn.

Covariates and PCs get a linear kernel of their own, added to that of the SNPs. As columns among
thousands of SNPs they would count for nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import require_between
from .cohort import Cohort, Task
from .groups import inner_folds
from .logistic import calibrate

_TUBE = 0.1  # half-width of the regression tube, in standard deviations of the trait


def require_cost(cost: float) -> None:
    require_between("--svm-cost", cost, 1e-6, 1e6)


class Solution(NamedTuple):
    dual: np.ndarray  # per training sample; zero except for support vectors
    fixed: np.ndarray  # per column of the design


@dataclass
class SvmProblem:
    """A classifier for a binary trait, and an epsilon-insensitive regression otherwise."""

    task: Task
    kernel: np.ndarray  # among the training samples
    columns: np.ndarray  # their covariates and PCs
    costs: np.ndarray

    @classmethod
    def of(cls, cohort: Cohort, task: Task, snp_kernel: np.ndarray, cost: float) -> "SvmProblem":
        """`snp_kernel` covers the training samples. Weights scale each sample's cost."""
        columns, weights = cohort.design(task.train).matrix[task.train, 1:], cohort.weights[task.train]
        return cls(task, snp_kernel + columns @ columns.T, columns, cost * weights / weights.mean())

    def _solve(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Dual coefficients and the intercept, from the training samples marked in `rows`."""
        from sklearn.svm import SVC, SVR

        y = self.task.y[self.task.train][rows]
        mean, spread = (0.0, 1.0) if self.task.binary else (y.mean(), y.std() or 1.0)
        machine = SVC(kernel="precomputed") if self.task.binary else SVR(kernel="precomputed", epsilon=_TUBE)
        kernel = self.kernel if rows.all() else self.kernel[np.ix_(rows, rows)]
        machine.fit(kernel, (y - mean) / spread, self.costs[rows])
        dual = np.zeros(len(rows))
        dual[np.flatnonzero(rows)[machine.support_]] = spread * machine.dual_coef_[0]
        return dual, mean + spread * machine.intercept_[0]

    def solve(self) -> Solution:
        dual, intercept = self._solve(np.ones(len(self.kernel), bool))
        return Solution(dual, np.r_[intercept, dual @ self.columns])

    def calibration(self, groups: np.ndarray | None) -> list[float]:
        """Platt's intercept and slope, from the margins of samples left out of inner folds."""
        y = self.task.y[self.task.train]
        margins = np.zeros(len(y))
        # With a single case or control there is nothing to leave out, and the prevalence is all we know.
        if min(y.sum(), (1 - y).sum()) > 1:
            folds = inner_folds(self.task, groups)[self.task.train]
            for fold in np.unique(folds):
                dual, intercept = self._solve(folds != fold)
                margins[folds == fold] = self.kernel[folds == fold] @ dual + intercept
        return calibrate(margins, y)
