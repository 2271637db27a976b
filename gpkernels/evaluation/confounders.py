"""What could pass for a predictor's accuracy, or for its error, in the samples that test it."""

import numpy as np

from ..analysis.cohort import Cohort
from ..analysis.logistic import ROUNDING
from ..data.covariates import Encoding
from ..models.base import Prediction

_BEYOND_CHANCE = 3.3  # standard errors, which is p = 0.001


def with_confounders(
    values: Prediction, cohort: Cohort, test: np.ndarray, encoding: Encoding, adjust: bool
) -> Prediction:
    """The `test` samples' part of a whole cohort's `values`, ready to be judged. No phenotype is used."""
    if cohort.n_pcs:
        # SNPs that differ between populations carry ancestry too, beside the model's own term for the PCs.
        axes = cohort.pc_scores - cohort.pc_scores.mean(axis=0)
        effects = np.linalg.lstsq(axes.T @ axes, values.genetic_value @ axes)[0]
        values = values._replace(ancestry=cohort.pc_scores @ effects, net_of_ancestry=adjust)
    if values.probability is not None:
        judged = as_judged(values)
        squares = _along_covariates(judged).var() * len(judged.prediction)
        values = values._replace(follows_covariates=bool(squares > _BEYOND_CHANCE**2 * judged.genetic_value.var()))
    return values.take(test)._replace(new_level=encoding.new_levels(cohort.covariates.iloc[test]))


def within_new_levels(column: np.ndarray, values: Prediction) -> np.ndarray:
    """A new level's effect is unknown, so its samples can be compared only with one another."""
    if (level := values.new_level) is None:
        return column
    return column - (np.bincount(level, column) / np.maximum(np.bincount(level), 1))[level]


def without_ancestry(values: Prediction) -> Prediction:
    """The same prediction, with ancestry counted as a covariate."""
    if values.ancestry is None:
        return values
    left = values.genetic_value - values.ancestry
    # Where the PCs explain it all, rounding errors would be left, and they too follow the PCs.
    return values._replace(genetic_value=left * (left.std() > 1e-9 * values.ancestry.std()), ancestry=None)


def as_judged(values: Prediction) -> Prediction:
    return without_ancestry(values) if values.net_of_ancestry else values


def _along_covariates(values: Prediction) -> np.ndarray:
    """The regression of the genetic value on the effect of the covariates."""
    effect = values.prediction - values.genetic_value
    if effect.std() <= ROUNDING:
        return np.zeros(len(effect))
    return effect * (np.mean((effect - effect.mean()) * values.genetic_value) / effect.var())


def ranking_score(values: Prediction) -> np.ndarray:
    """What an AUC judges. Covariates cannot be taken out of a case's status, so they come out of its genetic value."""
    along = _along_covariates(values) if values.follows_covariates else np.zeros(1)
    return values.genetic_value - (along - along.mean())


def genetic_and_phenotype(values: Prediction, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The genetic value, and the phenotype less the effects of covariates."""
    adjusted = y - (values.prediction - values.genetic_value)
    return within_new_levels(values.genetic_value, values), within_new_levels(adjusted, values)
