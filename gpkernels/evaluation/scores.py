"""From held-out predictions to per-fold metrics, and their means with intervals."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..models.base import Prediction
from .binary import Pooled
from .confounders import as_judged, ranking_score
from .folds import MIN_TEST_SAMPLES
from .intervals import Interval, bootstrap_counts, bootstrap_interval, corrected_interval
from .metrics import CHANCE, is_constant, measure, primary_metric
from .outcomes import Outcome
from .recipes import Recipe

CV = "cv"
_RANGES: dict[str, tuple] = {"r": (-1, 1), "auc": (0, 1), "brier": (0, 1), "mse": (0, None)}


class Tested(NamedTuple):
    """One fitted model's predictions, beside the phenotypes it never saw."""

    replicate: int
    repeat: int
    fold: str
    samples: np.ndarray
    values: Prediction
    observed: np.ndarray
    outcome: Outcome


@dataclass
class Scores:
    """All the tests of one recipe on one trait in one cohort: `cv`, `holdout` or `replication`."""

    trait: str
    binary: bool
    recipe: Recipe
    cohort: str
    ids: pd.DataFrame  # of the cohort's samples
    groups: np.ndarray  # what the bootstrap resamples
    test_share: float
    seed: int
    tests: list[Tested] = field(default_factory=list)

    @property
    def primary(self) -> str:
        return primary_metric(self.binary)

    @cached_property
    def per_test(self) -> list[dict[str, float]]:
        """A fold of one or two samples has no correlation to speak of, so its metrics are missing."""
        return [
            {
                name: float(value[0]) if len(test.observed) >= MIN_TEST_SAMPLES else np.nan
                for name, value in measure(test.values, test.observed, self.binary).items()
            }
            for test in self.tests
        ]

    @cached_property
    def per_fold(self) -> dict[str, np.ndarray]:
        """Replicates of a selector are averaged, since they share their fold."""
        names = [name for name in self.per_test[0] if all(name in metrics for metrics in self.per_test)]
        fold = pd.factorize(np.array([f"{test.repeat} {test.fold}" for test in self.tests], object))[0]
        return {n: np.bincount(fold, [metrics[n] for metrics in self.per_test]) / np.bincount(fold) for n in names}

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        """Where all models are tested on the same samples, it is the samples that are resampled."""
        counts = bootstrap_counts(self.groups[self.tests[0].samples], self.seed)
        measured = [measure(test.values, test.observed, self.binary, counts) for test in self.tests]
        return {name: np.mean([metrics[name] for metrics in measured], axis=0) for name in self.per_fold}

    def _brier_variance_from_cases(self) -> float:
        """Folds get equal shares of cases, so their spread says nothing of that share's own error."""
        observed, squares = self.pooled.observed, (self.pooled.probability - self.pooled.observed) ** 2
        if not np.ptp(observed):
            return 0.0
        gap = squares[observed == 1].mean() - squares[observed == 0].mean()
        return float(
            np.sum(np.bincount(np.asarray(self.pooled.groups), gap * (observed - observed.mean()) / len(observed)) ** 2)
        )

    def interval(self, metric: str, minus: "Scores | None" = None) -> Interval:
        """For the mean, or for its paired difference from another recipe's."""
        if self.cohort == CV and len(self.per_fold[metric]) > 1:
            if minus is not None:
                return corrected_interval(self.per_fold[metric] - minus.per_fold[metric], self.test_share)
            possible = _RANGES.get(metric.partition("_")[0], (None, None))
            hidden = self._brier_variance_from_cases() if metric == "brier" else 0.0
            return Interval(*np.clip(corrected_interval(self.per_fold[metric], self.test_share, hidden), *possible))
        return bootstrap_interval(self._resampled[metric] - (0 if minus is None else minus._resampled[metric]))

    def beats_chance(self, tried: int = 1) -> bool:
        """Whether the interval lies above chance, once it is widened for being the best of so many (Bonferroni)."""
        mean, low, _ = self.interval(self.primary)
        return bool(mean - (mean - low) * ndtri(0.025 / tried) / ndtri(0.025) > CHANCE[self.primary])

    @property
    def first_round(self) -> list[Tested]:
        """One prediction per sample in `cv`; elsewhere, one per sample from each fold's model."""
        return [test for test in self.tests if test.repeat == test.replicate == 1]

    @cached_property
    def pooled(self) -> Pooled:
        """Of a binary trait. Where several models predict the same samples, their predictions are averaged."""
        tests = self.first_round
        columns = zip(*((t.observed, ranking_score(as_judged(t.values)), t.values.probability) for t in tests))
        observed, score, risk = (np.concatenate(c) if self.cohort == CV else np.mean(c, axis=0) for c in columns)
        folds = tests if self.cohort == CV else tests[:1]
        groups = self.groups[np.concatenate([test.samples for test in folds])]
        # Nadeau and Bengio's variance over that of independent folds.
        pooled = Pooled(observed, score, risk, None, groups, 1 + len(folds) * self.test_share * (len(folds) > 1))
        if all(test.values.new_level is None for test in tests):
            return pooled
        levels = [np.zeros(len(t.samples), int) if t.values.new_level is None else t.values.new_level for t in tests]
        if self.cohort != CV:
            return pooled._replace(stratum=np.unique(levels, axis=1, return_inverse=True)[1])
        # Each fold numbers its new levels from 1.
        return pooled._replace(
            stratum=np.concatenate([(own > 0) * (own * len(tests) + k) for k, own in enumerate(levels)])
        )

    @property
    def constant_folds(self) -> int:
        return sum(is_constant(test.values) for test in self.tests)

    @property
    def keys(self) -> dict[str, object]:
        recipe = self.recipe._asdict()
        del recipe["replicate"]
        return {"trait": self.trait, **recipe, "cohort": self.cohort}

    def test_keys(self, test: Tested) -> dict[str, object]:
        return {**self.keys, "repeat": test.repeat, "replicate": test.replicate, "fold": test.fold}
