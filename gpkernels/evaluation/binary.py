"""Discrimination and calibration of a binary trait's pooled held-out predictions."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from .intervals import Interval

_Z = 1.959964
_RISK_GROUPS = 10


class Pooled(NamedTuple):
    observed: np.ndarray
    score: np.ndarray  # the genetic value
    probability: np.ndarray
    stratum: np.ndarray | None = None  # cases are compared only with the controls that share it
    groups: np.ndarray | None = None  # whose samples are not independent
    overlap: float = 1.0  # how many times the variance grows because the models share training samples


def _placements(score: np.ndarray, observed: np.ndarray) -> list[np.ndarray]:
    """For each case the share of controls that it outscores, and for each control the share of cases above it."""

    def share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / (2 * len(others))

    cases, controls = score[observed == 1], score[observed == 0]
    return [share_below(cases, controls), 1 - share_below(controls, cases)]


def _stratified_placements(pooled: Pooled) -> list[np.ndarray]:
    """Scaled about one half, so that the mean of either class is the AUC over the pairs within strata."""
    if pooled.stratum is None:
        return _placements(pooled.score, pooled.observed)
    is_case, excess, pairs = pooled.observed == 1, np.zeros(len(pooled.score)), 0
    for stratum in np.unique(pooled.stratum):
        own = pooled.stratum == stratum
        if (cases := np.sum(own & is_case)) and (controls := np.sum(own & ~is_case)):
            of_cases, of_controls = _placements(pooled.score[own], pooled.observed[own])
            excess[own & is_case], excess[own & ~is_case] = (of_cases - 0.5) * controls, (of_controls - 0.5) * cases
            pairs += cases * controls
    return [0.5 + excess[members] * members.sum() / (pairs or np.nan) for members in (is_case, ~is_case)]


def delong(pooled: Pooled, minus: Pooled | None = None) -> tuple[Interval, float]:
    """The AUC, or its paired difference, with the interval and p-value of DeLong et al. (1988).

    A group's terms are added before they are squared (Obuchowski 1997).
    """
    if min(pooled.observed.sum(), (1 - pooled.observed).sum()) < 2:
        return Interval(np.nan, np.nan, np.nan), np.nan
    parts = _stratified_placements(pooled)
    if minus is not None:
        parts = [own - other for own, other in zip(parts, _stratified_placements(minus))]
    terms = np.zeros(len(pooled.observed))
    for part, outcome in zip(parts, (1, 0)):
        terms[pooled.observed == outcome] = (part - part.mean()) / np.sqrt(len(part) * (len(part) - 1))
    terms = terms if pooled.groups is None else np.bincount(pooled.groups, terms)
    value, error = parts[0].mean(), np.sqrt(pooled.overlap * terms @ terms)
    distance = abs(value - (0.5 if minus is None else 0))
    p_value = 2 * ndtr(-distance / error) if error else float(distance == 0)
    return Interval(value, max(value - _Z * error, -1.0 * (minus is not None)), min(value + _Z * error, 1)), p_value


def risk_groups(pooled: Pooled) -> np.ndarray:
    """Sizes, mean predicted risks and shares of cases (3, groups) in tenths of risk. Ties stay together."""
    edges = np.quantile(pooled.probability, np.linspace(0, 1, _RISK_GROUPS + 1)[1:-1])
    group = np.unique(np.searchsorted(edges, pooled.probability), return_inverse=True)[1]
    sizes = np.bincount(group)
    return np.array(
        [sizes, np.bincount(group, pooled.probability) / sizes, np.bincount(group, pooled.observed) / sizes]
    )


def hosmer_lemeshow(pooled: Pooled) -> tuple[float, float]:
    """The statistic and its p-value. No degrees of freedom are lost, since these samples fitted nothing."""
    sizes, predicted, observed = risk_groups(pooled)
    statistic = np.sum(sizes * (observed - predicted) ** 2 / np.maximum(predicted * (1 - predicted), 1e-12))
    return float(statistic), float(chdtrc(len(sizes), statistic))


def roc_curve(pooled: Pooled, points: int = 200) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates."""
    cuts = np.r_[np.inf, np.quantile(pooled.score, np.linspace(1, 0, points), method="nearest")]
    called = pooled.score >= cuts[:, None]
    false, true = (called[:, pooled.observed == k].sum(axis=1) / max(np.sum(pooled.observed == k), 1) for k in (0, 1))
    return false, true
