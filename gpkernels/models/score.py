"""The predictor of every additive model: a weighted sum of centred allele counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit, ndtr

from ..analysis.cohort import Cohort, Design, Task, group_by
from .base import Prediction, Predictor, describe_fixed

# With `platt`, the prediction is on the trait's 0/1 scale.
_LINKS = {"logit": expit, "platt": expit, "probit": ndtr}


def calibrated(calibration: Sequence[float], prediction: np.ndarray, genetic: np.ndarray) -> np.ndarray:
    """From an intercept, a slope on the prediction, and perhaps a further slope on its genetic value."""
    intercept, slope, *further = calibration
    return intercept + slope * prediction + sum(further) * genetic


@dataclass
class LinearScore(Predictor):
    stored_as: ClassVar[str] = "linear-score"
    effects: np.ndarray  # per copy of A1
    fixed: np.ndarray  # per column of the encoding
    pc_effects: np.ndarray
    link: str | None = None  # turns the `calibrated` prediction into a probability
    calibration: Sequence[float] = (0.0, 1.0)
    centre: float = 0.0  # the training cohort's mean of a score that is no sum of centred counts

    @classmethod
    def of(
        cls,
        task: Task,
        design: Design,
        effects: np.ndarray,
        coefficients: np.ndarray,
        link: str | None = None,
        calibration: Sequence[float] = (0.0, 1.0),
    ) -> Self:
        """`coefficients` has one value per column of the design."""
        pc_effects = np.zeros(len(design.pcs))
        pc_effects[design.pcs] = coefficients[design.n_covariates :]
        fixed = coefficients[: design.n_covariates]
        return cls(task.snps, design.encoding, effects, fixed, pc_effects, link, calibration)

    def describe(self, design: Design) -> dict:
        return describe_fixed(design, np.r_[self.fixed, self.pc_effects[design.pcs]])

    def from_score(self, score: np.ndarray, cohort: Cohort) -> Prediction:
        """Complete the sum over SNPs into a prediction."""
        structure = cohort.pc_scores @ self.pc_effects if self.uses_pcs else None
        genetic = score - self.centre + (0 if structure is None else structure)
        prediction = genetic + self.encoding.matrix(cohort.covariates) @ self.fixed
        chance = None if self.link is None else _LINKS[self.link](calibrated(self.calibration, prediction, genetic))
        return Prediction(genetic, prediction, chance, structure, None, self.observed_scale)

    @property
    def observed_scale(self) -> bool:
        return self.link in (None, "platt")

    def predict(self, cohort: Cohort) -> Prediction:
        return self.predict_many([self], cohort)[0]

    @classmethod
    def predict_many(cls, predictors: Sequence[Self], cohort: Cohort) -> list[Prediction]:
        predictions = {}
        for same in group_by(predictor.snps for predictor in predictors):
            geno, table = cohort.view(predictors[same[0]].snps)
            scores = geno.dot(np.column_stack([predictors[i].effects for i in same]), table)
            predictions.update({i: predictors[i].from_score(score, cohort) for i, score in zip(same, scores.T)})
        return [predictions[i] for i in range(len(predictors))]

    @property
    def uses_pcs(self) -> bool:
        return len(self.pc_effects) > 0

    def standalone(self, cohort: Cohort) -> LinearScore:
        """PCs are themselves sums over SNPs, so their term folds into the effects."""
        if not self.uses_pcs:
            return self
        effects = self.spread(self.effects, cohort.geno.n_snps) + cohort.pc_loadings @ self.pc_effects
        return replace(self, snps=None, effects=effects, pc_effects=np.empty(0))

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        return self.spread(self.effects**2, len(frequencies)) * 2 * frequencies * (1 - frequencies)
