"""Covariates alone: the yardstick for genetic models, and the model when a selection comes out empty."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.logistic import fit_logistic
from .base import Fit, Model, Need
from .score import LinearScore


@dataclass(frozen=True)
class CovariatesOnly(Model):
    name: ClassVar[str] = "covariates"

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        return True

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        score, design = fixed_effects_alone(cohort, task), cohort.design(task.train)
        return Fit(score, score.from_score(np.zeros(len(task.y)), cohort), {"fixed_effects": score.describe(design)})


def fixed_effects_alone(cohort: Cohort, task: Task) -> LinearScore:
    design, train = cohort.design(task.train), task.train
    x, y, weights = design.matrix[train], task.y[train], cohort.weights[train]
    if task.binary:
        coefficients = fit_logistic(x, y, 1e-3, weights)
    else:
        coefficients = np.linalg.solve((x.T * weights) @ x, (weights * y) @ x)
    nothing = task.using(np.empty(0, int))
    return LinearScore.of(nothing, design, np.empty(0), coefficients, "logit" if task.binary else None)
