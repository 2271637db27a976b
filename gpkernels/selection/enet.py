"""Selection by the non-zero coefficients of an elastic net."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.elastic_net_tuning import ElasticNetSettings
from .base import Ranking
from .separate import SeparateSelector


@dataclass
class RankingWithReserve(Ranking):
    """How many SNPs enter differs between folds, so a fixed size is made up from a reserve."""

    reserve: np.ndarray

    def top(self, size: int, replicate: int = 0) -> np.ndarray | None:
        chosen = np.concatenate([self.order, self.reserve[:size]])[:size]
        return chosen if len(chosen) == size else None


@dataclass(frozen=True)
class ElasticNetSelector(ElasticNetSettings, SeparateSelector):
    """SNPs by their absolute effect per standard deviation, then those closest to entering the model."""

    name: ClassVar[str] = "enet"

    def rank_task(self, cohort: Cohort, task: Task, snps: np.ndarray) -> Ranking:
        path = self.tuned_path(cohort, task)[0]
        size = np.abs(path.effects[:, -1]) * np.sqrt(cohort.geno.variances[path.snps])
        entered = Ranking.by_score(path.snps[size > 0], size[size > 0])
        others = np.setdiff1d(snps, entered.order, assume_unique=True)
        return RankingWithReserve(entered.order, entered.score, Ranking.by_score(others, path.pull[others]).order)
