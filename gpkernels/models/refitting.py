"""Fixed effects for a score that is shrunk after fitting.

Fitted beside an overconfident score, covariates cancel its differences between their levels. Left so, they would
carry the score into the phenotypes that they adjust, and noise would predict itself.
"""

from dataclasses import replace

import numpy as np

from ..analysis.cohort import Cohort, Task
from .base import Prediction
from .baseline import fixed_effects_alone
from .rescaled import shifted, snp_part
from .score import LinearScore


def _regression(cohort: Cohort, task: Task, column: np.ndarray) -> LinearScore:
    return fixed_effects_alone(cohort, replace(task, y=np.where(task.train, column, np.nan), binary=False))


def refitted_offset(cohort: Cohort, task: Task, values: Prediction, slope: float) -> LinearScore:
    """How the fixed effects change once the SNPs' part is multiplied by `slope`."""
    return _regression(cohort, task, task.y - values.prediction + (1 - slope) * snp_part(values))


def untangled(cohort: Cohort, task: Task, values: Prediction) -> Prediction:
    """Nearly the same prediction, divided so that its SNPs' part can take any slope without a refit."""
    along = _regression(cohort, task, snp_part(values)).from_score(np.zeros(len(task.y)), cohort).prediction
    moved = shifted(values, refitted_offset(cohort, task, values, 0.0), cohort)
    return moved._replace(genetic_value=moved.genetic_value - along, prediction=moved.prediction - along)
