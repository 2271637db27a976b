"""The result of a cross-validation, as tables."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.transforms import with_scale
from .binary import delong, hosmer_lemeshow
from .comparison import compare, pairs
from .scores import CV, Scores

KEYS = ["trait", "model", "selector", "size", "cohort"]
_KEYS_WHERE_USED = {"threshold": "", "ancestry": "", "leaked": False, "repeat": 1, "replicate": 1}


def tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Put the keys first, and drop the optional ones that this study does not use."""
    optional = [key for key in _KEYS_WHERE_USED if key in table]
    used = [key for key in optional if (table[key] != _KEYS_WHERE_USED[key]).any()]
    if "threshold" in used:
        table = table.assign(threshold=table["threshold"].replace("", None))
    first = [key for key in (*KEYS, "fold", "metric", "value") if key in table]
    return table[first + used + [name for name in table if name not in first + optional]]


@dataclass
class CrossValidation:
    scores: list[Scores]
    traits: dict[str, dict[str, Any]]  # sample counts, and what else is known per trait
    failures: dict[str, str]
    settings: dict[str, Any] = field(default_factory=dict)
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)  # which were used, and why the others were not

    def __repr__(self) -> str:
        table = self.summary
        return table[table["metric"].isin(["r", "auc"])].to_string(index=False, float_format="{:.3f}".format)

    def valid(self, trait: str | None = None, cohort: str | None = None) -> list[Scores]:
        """The scores that no held-out phenotype influenced."""
        return [
            s for s in self.scores if not s.recipe.leaked and trait in (None, s.trait) and cohort in (None, s.cohort)
        ]

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row per fold and metric."""
        rows = [
            {**scores.test_keys(test), "metric": name, "value": value}
            for scores in self.scores
            for test, metrics in zip(scores.tests, scores.per_test)
            for name, value in metrics.items()
        ]
        return tidy(pd.DataFrame(rows))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means with 95% intervals. The leak audit is never among them."""
        rows = [
            {
                **s.keys,
                "metric": name,
                **s.interval(name)._asdict(),
                "folds": len(values),
                "constant_folds": s.constant_folds,
            }
            for s in self.valid()
            for name, values in s.per_fold.items()
        ]
        return tidy(pd.DataFrame(rows))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per held-out sample and fitted model."""
        tests = [(scores, test) for scores in self.scores for test in scores.tests]
        keys = tidy(pd.DataFrame([scores.test_keys(test) for scores, test in tests]))
        keys = keys.take(np.repeat(np.arange(len(tests)), [len(test.samples) for _, test in tests]))
        ids = pd.concat([s.ids.take(np.concatenate([test.samples for test in s.tests])) for s in self.scores])
        columns = {}
        for name in ("genetic_value", "prediction", "probability", "cluster"):
            parts = [getattr(test.values, name) for _, test in tests]
            if any(part is not None for part in parts):
                filled = [np.full(len(t.samples), np.nan) if p is None else p for p, (_, t) in zip(parts, tests)]
                columns[name] = np.concatenate(filled)
        keys = keys.reset_index(drop=True)
        table = pd.concat(
            [ids.reset_index(drop=True), keys[["trait"]], pd.DataFrame(columns), keys.iloc[:, 1:]], axis=1
        )
        return with_scale(table.assign(observed=np.concatenate([test.observed for _, test in tests])), self.traits)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Paired differences in `r` or `auc`."""
        return tidy(pd.DataFrame([compare(*pair) for pair in pairs(self.valid())]))

    @cached_property
    def binary(self) -> pd.DataFrame:
        """DeLong's interval for the AUC and the Hosmer-Lemeshow test, on pooled predictions."""
        columns = ("pooled_auc", "delong_low", "delong_high", "hosmer_lemeshow", "hosmer_lemeshow_p")
        rows = [
            {**s.keys, **dict(zip(columns, (*delong(s.pooled)[0], *hosmer_lemeshow(s.pooled))))}
            for s in self.valid()
            if s.binary
        ]
        return tidy(pd.DataFrame(rows))

    @cached_property
    def timings(self) -> pd.DataFrame:
        """Mean seconds per fold. Training includes selection."""
        names = "train_seconds", "predict_seconds"
        rows = [
            {**s.keys, **{name: np.mean([getattr(test.outcome, name) for test in s.tests]) for name in names}}
            for s in self.valid(cohort=CV)
        ]
        return tidy(pd.DataFrame(rows)).drop(columns="cohort")

    @cached_property
    def leak_audit(self) -> pd.DataFrame:
        """What selecting on all samples would have claimed, beside the valid figure."""
        valid = {(s.trait, s.cohort, s.recipe._replace(leaked=True)): s for s in self.valid()}
        rows = []
        for s in self.scores:
            if honest := valid.get((s.trait, s.cohort, s.recipe)):
                means = {"invalid_mean": s.interval(s.primary).mean, "valid_mean": honest.interval(s.primary).mean}
                rows.append({**s.keys, "metric": s.primary, **means})
        return tidy(pd.DataFrame(rows))

    def cohorts(self, trait: str) -> list[str]:
        return list(dict.fromkeys(scores.cohort for scores in self.valid(trait)))

    def ranked(self, trait: str) -> list[Scores]:
        """Best first, in cross-validation alone, so that the other cohorts remain a fair test of the choice."""
        return sorted(self.valid(trait, CV), key=lambda s: -np.nan_to_num(s.interval(s.primary).mean))

    def has_signal(self, trait: str) -> bool:
        """Whether any recipe beats chance in cross-validation, or the one it prefers does in another cohort."""
        tried = self.valid(trait, CV)
        elsewhere = (self.best(trait, cohort) for cohort in self.cohorts(trait) if cohort != CV)
        return any(s.beats_chance(len(tried)) for s in tried) or any(s.beats_chance() for s in elsewhere)

    def best(self, trait: str, cohort: str = CV) -> Scores:
        """The scores in `cohort` of the recipe that cross-validation prefers."""
        winner = self.ranked(trait)[0].recipe
        return next(s for s in self.valid(trait, cohort) if s.recipe == winner)
