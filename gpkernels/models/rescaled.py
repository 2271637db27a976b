"""Shrinking and calibrating a predictor that is overconfident."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ..analysis.cohort import Cohort
from .base import Fit, Prediction, Predictor
from .score import LinearScore, calibrated


def snp_part(values: Prediction) -> np.ndarray:
    """The genetic value less its PC term, which selection does not inflate."""
    return values.genetic_value if values.structure is None else values.genetic_value - values.structure


def shifted(values: Prediction, offset: LinearScore | None, cohort: Cohort) -> Prediction:
    """With more fixed effects added."""
    if offset is None:
        return values
    more = offset.from_score(np.zeros(len(values.prediction)), cohort)
    structures = [part.structure for part in (values, more) if part.structure is not None]
    return values._replace(
        genetic_value=values.genetic_value + more.genetic_value,
        prediction=values.prediction + more.prediction,
        structure=np.sum(structures, axis=0) if structures else None,
    )


def rescale_values(values: Prediction, slope: float, calibration: Sequence[float] | None) -> Prediction:
    excess = (1 - slope) * snp_part(values)
    genetic, prediction = values.genetic_value - excess, values.prediction - excess
    probability = None if calibration is None else expit(calibrated(calibration, prediction, genetic))
    return values._replace(genetic_value=genetic, prediction=prediction, probability=probability)


@dataclass
class Rescaled(Predictor):
    stored_as: ClassVar[str] = "rescaled"
    inner: Predictor
    slope: float
    calibration: Sequence[float] | None  # gives log-odds from the new values
    offset: LinearScore | None = None  # the change in the fixed effects

    def predict(self, cohort: Cohort) -> Prediction:
        return rescale_values(shifted(self.inner.predict(cohort), self.offset, cohort), self.slope, self.calibration)

    @property
    def uses_pcs(self) -> bool:
        return self.inner.uses_pcs or (self.offset is not None and self.offset.uses_pcs)

    @property
    def holds_genotypes(self) -> bool:
        return self.inner.holds_genotypes

    def standalone(self, cohort: Cohort) -> Predictor:
        return replace(self, inner=self.inner.standalone(cohort))

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        return self.inner.importance(frequencies)


def rescale(
    predictor: Predictor, slope: float, calibration: Sequence[float] | None, offset: LinearScore | None = None
) -> Predictor:
    """An additive model stays additive, so that its BETA are the effects that it predicts with."""
    if not isinstance(predictor, LinearScore):
        return Rescaled(predictor.snps, predictor.encoding, predictor, slope, calibration, offset)
    scaled = replace(predictor, effects=slope * predictor.effects)
    if offset is not None:
        scaled.fixed, scaled.pc_effects = scaled.fixed + offset.fixed, scaled.pc_effects + offset.pc_effects
    if calibration is None:
        return scaled
    return replace(scaled, link="platt" if predictor.observed_scale else "logit", calibration=calibration)


def rescale_fit(
    fit: Fit, cohort: Cohort, slope: float, calibration: Sequence[float] | None, offset: LinearScore | None = None
) -> Fit:
    predictor = None if fit.predictor is None else rescale(fit.predictor, slope, calibration, offset)
    values = rescale_values(shifted(fit.predictions(cohort), offset, cohort), slope, calibration)
    return replace(fit, predictor=predictor, fitted=values)
