"""Paired comparisons between the recipes of one study."""

from collections.abc import Iterator

import numpy as np

from .binary import delong
from .recipes import ALL, Recipe
from .scores import Scores


def all_snps(recipe: Recipe) -> Recipe:
    return Recipe(recipe.model, ancestry=recipe.ancestry)


def pairs(scores: list[Scores]) -> Iterator[tuple[Scores, Scores]]:
    """Each recipe against its model on all SNPs, and against the first model, selector and ancestry treatment."""
    found = {(s.trait, s.cohort, s.recipe): s for s in scores}
    first = scores[0].recipe
    selector = next((s.recipe.selector for s in scores if s.recipe.selector != "none"), "none")
    for s in scores:
        but = s.recipe._replace
        rivals = all_snps(s.recipe), but(model=first.model), but(selector=selector), but(ancestry=first.ancestry)
        for rival in dict.fromkeys(rivals):
            if rival != s.recipe and (s.trait, s.cohort, rival) in found:
                yield s, found[s.trait, s.cohort, rival]


def _wilcoxon(differences: np.ndarray) -> float:
    from scipy.stats import wilcoxon

    differences = differences[np.abs(differences) > 0]
    return float(wilcoxon(differences).pvalue) if len(differences) > 1 else np.nan


def compare(scores: Scores, rival: Scores) -> dict[str, object]:
    """Folds are not independent, so the Wilcoxon p-value over them only describes."""
    metric = scores.primary
    difference, low, high = scores.interval(metric, minus=rival)
    row = {
        **scores.keys,
        "metric": metric,
        "against": str(rival.recipe),
        "difference": difference,
        "low": low,
        "high": high,
    }
    row["wilcoxon_p_descriptive"] = _wilcoxon(scores.per_fold[metric] - rival.per_fold[metric])
    if scores.binary:
        row["delong_p"] = delong(scores.pooled, rival.pooled)[1]
    return row


def smallest_sufficient(scores: list[Scores], margin: float) -> list[dict[str, object]]:
    """Per selector, the smallest size whose whole interval is less than `margin` worse than all SNPs.

    Any size is as good as all SNPs where those predict nothing, so then there is no answer.
    """
    smallest: dict[tuple, dict[str, object]] = {}
    references = len({s.recipe for s in scores if s.recipe.selector == "none"})
    for s, rival in pairs(scores):
        if s.recipe.size.isdecimal() and rival.recipe == all_snps(s.recipe) and rival.beats_chance(references):
            row = smallest.setdefault((s.trait, s.cohort, s.recipe._replace(size=ALL)), {**s.keys, "size": None})
            if row["size"] is None and s.interval(s.primary, minus=rival).low > -margin:
                row["size"] = int(s.recipe.size)
    return list(smallest.values())
