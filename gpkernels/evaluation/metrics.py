"""Accuracy of predictions.

Measures take `counts` (resamples, samples), how often each sample is drawn, and give a value per resample,
so the estimate and its bootstrap are the same code.
"""

import numpy as np

from ..models.base import Prediction
from .confounders import as_judged, genetic_and_phenotype, ranking_score, without_ancestry

CHANCE = {"r": 0.0, "auc": 0.5}
_CONSTANT = 1e-20  # variance, relative to the mean square, below which values are all the same


def _varies(values: np.ndarray) -> bool:
    return bool(values.var() > _CONSTANT * np.mean(values**2))


def _covariances(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """xy, xx and yy. A constant's are exactly 0."""
    x, y = (v - v.mean() if _varies(v) else np.zeros(len(v)) for v in (x, y))
    mx, my, xy, xx, yy = (counts @ np.column_stack([x, y, x * y, x * x, y * y])).T / counts.sum(axis=1)
    return xy - mx * my, np.maximum(xx - mx**2, 0), np.maximum(yy - my**2, 0)


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), otherwise), where=bottom > 0)


def correlation(score: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    xy, xx, yy = _covariances(score, y, counts)
    return _ratio(xy, np.sqrt(xx * yy), 0.0)


def slope(score: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of the phenotype on the score: 1 if the score is scaled right, less if it is overconfident."""
    xy, xx, _ = _covariances(score, y, counts)
    return _ratio(xy, xx, 0.0)


def mean_squared_error(prediction: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return counts @ (prediction - y) ** 2 / counts.sum(axis=1)


def auc(score: np.ndarray, y: np.ndarray, counts: np.ndarray, strata: np.ndarray | None = None) -> np.ndarray:
    """The chance that a case outscores a control of its stratum, ties counting half. NaN with one class."""
    wins, pairs = np.zeros(len(counts)), np.zeros(len(counts))
    strata = np.zeros(len(y)) if strata is None else strata
    for stratum in np.unique(strata):
        order = np.flatnonzero(strata == stratum)
        order = order[np.argsort(score[order])]
        ties = np.unique(score[order], return_index=True)[1]
        cases, controls = (np.add.reduceat(counts[:, order] * (y[order] == k), ties, axis=1) for k in (1, 0))
        wins += np.sum(cases * (np.cumsum(controls, axis=1) - controls / 2), axis=1)
        pairs += cases.sum(axis=1) * controls.sum(axis=1)
    return _ratio(wins, pairs, np.nan)


def primary_metric(binary: bool) -> str:
    return "auc" if binary else "r"


def measure(values: Prediction, y: np.ndarray, binary: bool, counts: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Every metric that applies. Covariates never flatter `r` or `auc`, which judge the genetic value alone."""
    counts = np.ones((1, len(y))) if counts is None else counts
    judged, level, metrics = as_judged(values), values.new_level, {}
    if binary:
        assert values.probability is not None
        metrics = {
            "auc": auc(ranking_score(judged), y, counts, level),
            "auc_full": auc(values.prediction, y, counts),
            "brier": mean_squared_error(values.probability, y, counts),
        }
        if values.cluster is not None:
            strata = values.cluster if level is None else values.cluster + level * values.cluster.max()
            metrics["auc_within"] = auc(ranking_score(values), y, counts, strata)
        elif values.ancestry is not None:
            metrics["auc_within"] = auc(ranking_score(without_ancestry(values)), y, counts, level)
    if not binary or values.observed_scale:
        # Nothing is left to correlate if nearly every sample has a new level to itself.
        known = 1.0 if level is None or len(y) - len(np.unique(level)) > 1 else np.nan
        pair = genetic_and_phenotype(judged, y)
        metrics["r"] = known * correlation(*pair, counts)
        metrics["mse"] = mean_squared_error(values.prediction, y, counts)
        metrics["slope"] = known * slope(*pair, counts)
        if values.ancestry is not None:
            metrics["r_within"] = known * correlation(*genetic_and_phenotype(without_ancestry(values), y), counts)
    return metrics


def is_constant(values: Prediction) -> bool:
    return not _varies(as_judged(values).genetic_value)
