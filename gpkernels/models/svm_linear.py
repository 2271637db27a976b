"""The linear support vector machine."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import Features
from ..analysis.support_vectors import linear_problem, require_cost, require_linear_memory
from .base import Fit, Model, Need, describe_fixed
from .score import LinearScore


@dataclass(frozen=True)
class LinearSVM(Model):
    """The kernel is the mean product of standardised SNPs, so `svm_cost` suits any number of them."""

    name: ClassVar[str] = "svm-linear"
    svm_cost: float = 1.0

    def __post_init__(self) -> None:
        require_cost(self.svm_cost)

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        require_linear_memory(cohort, task, "Model svm-linear")

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        """Its inner folds share the kernel."""
        return True

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        train, features = task.train, Features(cohort, task.snps)
        problem = linear_problem(features, task, self.svm_cost)
        dual, fixed = problem.solve()
        design, effects = cohort.design(train), features.t_dot(dual, train) / features.count
        score = LinearScore.of(task, design, effects * features.scales, fixed)
        if task.binary:
            score.link, score.calibration = "logit", problem.calibration(cohort)
        summary = {"support_vectors": np.count_nonzero(dual), "fixed_effects": describe_fixed(design, fixed)}
        return Fit(score, score.from_score(features.dot(effects), cohort), summary)
