"""Support vector machines: a classifier for a binary trait, and an epsilon-insensitive regression otherwise.

Covariates and PCs get a linear kernel of their own, added to that of the SNPs. As columns among
thousands of SNPs they would count for nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

import numpy as np

from ..errors import require_between
from ..runtime import in_threads
from .cohort import Cohort, Task
from .features import Features, require_square_memory, snp_count
from .groups import inner_folds
from .logistic import calibrate
from .margin_newton import solve_margins

_TUBE = 0.1  # half-width of the regression tube, in standard deviations of the trait
_QUICK_KERNEL = 3000  # samples, below which LIBSVM is quicker than solving for the weights
_STRIP = 256  # rows of a kernel at a time, since a temporary copy of the whole costs more than the arithmetic


def require_cost(cost: float) -> None:
    require_between("--svm-cost", cost, 1e-6, 1e6)


class Solution(NamedTuple):
    dual: np.ndarray  # per training sample; zero except for support vectors
    fixed: np.ndarray  # per column of the design


class SvmProblem(ABC):
    """Everything here covers the training samples alone. Weights scale each sample's cost."""

    def __init__(self, cohort: Cohort, task: Task, cost: float) -> None:
        self.task, self.y, weights = task, task.y[task.train], cohort.weights[task.train]
        self.columns, self.costs = cohort.design(task.train).matrix[task.train, 1:], cost * weights / weights.mean()

    @abstractmethod
    def _solve(self, rows: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
        """Dual coefficients and the intercept, from the samples marked in `rows`."""

    @abstractmethod
    def kernel_dot(self, dual: np.ndarray) -> np.ndarray: ...

    def _solve_each(self, jobs: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, float]]:
        return starmap(self._solve, jobs)

    def solve(self) -> Solution:
        mean, spread = (0.0, 1.0) if self.task.binary else (self.y.mean(), self.y.std() or 1.0)
        target = 2 * self.y - 1 if self.task.binary else (self.y - mean) / spread
        dual, intercept = self._solve(np.ones(len(target), bool), target)
        return Solution(spread * dual, np.r_[mean + spread * intercept, spread * dual @ self.columns])

    def calibration(self, cohort: Cohort) -> list[float]:
        """Platt's intercept and slope, from the margins of samples left out of inner folds."""
        y, margins = self.y, np.zeros(len(self.y))
        # With a single case or control there is nothing to leave out, and the prevalence is all we know.
        if self.task.calibrate and min(y.sum(), (1 - y).sum()) > 1:
            folds = inner_folds(cohort, self.task)[self.task.train]
            jobs = [(folds != fold, 2 * y - 1) for fold in np.unique(folds)]
            for (rows, _), (dual, intercept) in zip(jobs, self._solve_each(jobs)):
                margins[~rows] = self.kernel_dot(dual)[~rows] + intercept
        return calibrate(margins, y)


class KernelProblem(SvmProblem):
    """Solved by LIBSVM. It takes over `snp_kernel`, and adds the covariates' term to it."""

    def __init__(self, cohort: Cohort, task: Task, cost: float, snp_kernel: np.ndarray) -> None:
        super().__init__(cohort, task, cost)
        self.kernel = snp_kernel
        for rows in kernel_strips(len(snp_kernel)):
            self.kernel[rows] += self.columns[rows] @ self.columns.T

    def _solve(self, rows: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
        from sklearn.svm import SVC, SVR

        machine = SVC(kernel="precomputed") if self.task.binary else SVR(kernel="precomputed", epsilon=_TUBE)
        machine.fit(self.kernel if rows.all() else self.kernel[np.ix_(rows, rows)], target[rows], self.costs[rows])
        dual = np.zeros(len(rows))
        dual[np.flatnonzero(rows)[machine.support_]] = machine.dual_coef_[0]
        return dual, machine.intercept_[0]

    def _solve_each(self, jobs: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, float]]:
        """LIBSVM uses one core. Each job copies most of the kernel, so only a few run at once."""
        return in_threads(self._solve, jobs, most=2)

    def kernel_dot(self, dual: np.ndarray) -> np.ndarray:
        return self.kernel @ dual


class FewSnpsProblem(SvmProblem):
    """A linear machine that never forms its kernel."""

    def __init__(self, features: Features, task: Task, cost: float) -> None:
        super().__init__(features.cohort, task, cost)
        fixed, train = 1 + self.columns.shape[1], np.flatnonzero(task.train)
        self.x = np.ones((len(self.y), fixed + features.geno.n_snps))
        self.x[:, 1:fixed] = self.columns
        for rows in kernel_strips(len(self.y)):
            self.x[rows, fixed:] = features.matrix[train[rows]] / np.sqrt(features.count)

    def _solve(self, rows: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
        costs = self.costs * rows
        if self.task.binary:
            return solve_margins(self.x, target, -costs * (target < 0), costs * (target > 0), 0.0)
        return solve_margins(self.x, target, -costs, costs, _TUBE)

    def kernel_dot(self, dual: np.ndarray) -> np.ndarray:
        return self.x[:, 1:] @ (dual @ self.x[:, 1:])


def kernel_strips(rows: int) -> list[slice]:
    return [slice(start, start + _STRIP) for start in range(0, rows, _STRIP)]


def _has_few_snps(snps: int, samples: int) -> bool:
    return samples >= max(2 * snps, _QUICK_KERNEL)


def require_linear_memory(cohort: Cohort, task: Task, method: str) -> None:
    snps, samples = snp_count(cohort, task), len(task.y)
    require_square_memory(cohort, snps if _has_few_snps(snps, samples) else samples, method)


def linear_problem(features: Features, task: Task, cost: float) -> SvmProblem:
    """The kernel is the mean product of the features."""
    if _has_few_snps(features.geno.n_snps, len(task.y)):
        return FewSnpsProblem(features, task, cost)
    kernel = features.products(np.flatnonzero(task.train), np.flatnonzero(task.train))
    kernel /= features.count
    return KernelProblem(features.cohort, task, cost, kernel)
