"""Shrinking a predictor that selection has made overconfident."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ..analysis.cohort import Cohort
from .base import Prediction, Predictor
from .score import LinearScore


def snp_part(values: Prediction) -> np.ndarray:
    """The genetic value less its PC term, which selection does not inflate."""
    return values.genetic_value if values.structure is None else values.genetic_value - values.structure


@dataclass
class Rescaled(Predictor):
    stored_as: ClassVar[str] = "rescaled"
    inner: Predictor
    slope: float
    calibration: Sequence[float] | None  # intercept and slope of the log-odds on the new prediction

    def predict(self, cohort: Cohort) -> Prediction:
        values = self.inner.predict(cohort)
        excess = (1 - self.slope) * snp_part(values)
        prediction = values.prediction - excess
        probability = None if self.calibration is None else expit(np.polyval(self.calibration[::-1], prediction))
        return values._replace(
            genetic_value=values.genetic_value - excess, prediction=prediction, probability=probability
        )

    @property
    def uses_pcs(self) -> bool:
        return self.inner.uses_pcs

    @property
    def holds_genotypes(self) -> bool:
        return self.inner.holds_genotypes

    def standalone(self, cohort: Cohort) -> Predictor:
        return replace(self, inner=self.inner.standalone(cohort))

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        return self.inner.importance(frequencies)


def rescale(predictor: Predictor, slope: float, calibration: Sequence[float] | None) -> Predictor:
    """An additive model stays additive, so that its BETA are the effects that it predicts with."""
    if not isinstance(predictor, LinearScore):
        return Rescaled(predictor.snps, predictor.encoding, predictor, slope, calibration)
    scaled = replace(predictor, effects=slope * predictor.effects)
    if calibration is None:
        return scaled
    return replace(scaled, link="platt" if predictor.link == "platt" else "logit", calibration=calibration)
