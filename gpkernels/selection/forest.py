"""Random forest importance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task, derive_seed
from ..analysis.features import dense_snps
from ..analysis.trees import BYTES_PER_VALUE, forest_settings, grow, require_tree_settings, split_share
from ..runtime import in_threads, memory_budget, progress
from .base import Ranking
from .separate import SeparateSelector

# LightGBM tallies every SNP of a group at each split, however few it tries. So small groups are quicker.
LEAST_GROUP, LARGEST_GROUP, _GROUP_PER_TRIED = 256, 4096, 4


@dataclass(frozen=True)
class ForestImportance(SeparateSelector):
    """Ranks by the impurity that a SNP's splits remove, relative to the average SNP.

    The trees are shared out among random groups of SNPs, so that only a few are decoded at once. A split
    tries as many SNPs as it would in a single forest, if its group has them.
    """

    name: ClassVar[str] = "rf"
    trees: int = 500
    min_leaf: int = 5

    def __post_init__(self) -> None:
        require_tree_settings(self.trees, self.min_leaf)

    def rank_task(self, cohort: Cohort, task: Task, snps: np.ndarray) -> Ranking:
        train = task.train
        fixed, y, weights = cohort.design(train).matrix[train], task.y[train], cohort.weights[train]
        residuals = y - fixed @ np.linalg.solve((fixed.T * weights) @ fixed, (weights * y) @ fixed)
        share = split_share(len(snps), task.binary)
        groups = -(-len(snps) // int(np.clip(_GROUP_PER_TRIED * share * len(snps), LEAST_GROUP, LARGEST_GROUP)))
        trees = -(-self.trees // groups)
        members = np.array_split(np.random.default_rng(task.seed).permutation(len(snps)), groups)
        target, gains = residuals / (residuals.std() or 1), np.empty(len(snps))

        def importance(number: int, group: np.ndarray) -> np.ndarray:
            x, seed = dense_snps(cohort, snps[group])[train], derive_seed(task.seed, number)
            # Whole groups share the cores better than LightGBM's threads do within a tree.
            settings = forest_settings(x, groups * share, self.min_leaf) | ({"num_threads": 1} if groups > 1 else {})
            return grow(x, target, weights, trees, seed, settings, advance).feature_importance("gain")

        room = memory_budget() // (4 * BYTES_PER_VALUE * len(train) * len(members[0]))
        with progress("Growing trees", trees * groups) as advance:
            for group, found in zip(members, in_threads(importance, enumerate(members), most=min(room, 16))):
                gains[group] = found
        return Ranking.by_score(snps, gains / (gains.mean() or 1))
