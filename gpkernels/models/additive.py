"""The last step of the models that add a score of the SNPs to the fixed effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import Features
from .base import Fit, describe_fixed
from .score import LinearScore


def additive_fit(
    features: Features,
    task: Task,
    effects: np.ndarray,
    target: np.ndarray,
    link: str | None = None,
    calibration: Sequence[float] = (0.0, 1.0),
) -> Fit:
    """`effects` are per unit of the features. Fixed effects take what they leave of the training `target`."""
    cohort, train = features.cohort, task.train
    design, genetic, roots = cohort.design(train), features.dot(effects), np.sqrt(cohort.weights[train])
    fixed = np.linalg.lstsq(design.matrix[train] * roots[:, None], (target - genetic[train]) * roots)[0]
    score = LinearScore.of(task, design, effects * features.scales, fixed, link, calibration)
    return Fit(score, score.from_score(genetic, cohort), {"fixed_effects": describe_fixed(design, fixed)})


def centred_fit(cohort: Cohort, task: Task, prior: LinearScore, score: np.ndarray) -> tuple[LinearScore, Fit]:
    """Add any score to `prior`, which has no SNPs. Its mean moves from the genetic value to the intercept."""
    centre = float(score.mean())
    prior = replace(prior, fixed=np.r_[prior.fixed[0] + centre, prior.fixed[1:]], centre=centre)
    summary = {"fixed_effects": prior.describe(cohort.design(task.train))}
    return prior, Fit(None, prior.from_score(score, cohort), summary)
