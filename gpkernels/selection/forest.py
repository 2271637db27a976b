"""Random forest importance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task, derive_seed
from ..analysis.features import dense_snps
from ..analysis.trees import forest_settings, grow, require_tree_settings, split_share
from ..runtime import progress
from .base import Ranking
from .separate import SeparateSelector

# LightGBM tallies every SNP of a group at each split, however few it tries. So small groups are quicker.
LEAST_GROUP, LARGEST_GROUP, _GROUP_PER_TRIED = 256, 4096, 4


@dataclass(frozen=True)
class ForestImportance(SeparateSelector):
    """Ranks by the impurity that a SNP's splits remove, relative to the average SNP.

    The trees are shared out among random groups of SNPs, so that only one group is ever decoded. A split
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
        gains, shuffled = np.empty(len(snps)), np.random.default_rng(task.seed).permutation(len(snps))
        with progress("Growing trees", trees * groups) as advance:
            for number, group in enumerate(np.array_split(shuffled, groups)):
                x, seed = dense_snps(cohort, snps[group], np.float32)[train], derive_seed(task.seed, number)
                settings = forest_settings(x, groups * share, self.min_leaf)
                forest = grow(x, residuals / (residuals.std() or 1), weights, trees, seed, settings, advance)
                gains[group] = forest.feature_importance("gain")
        return Ranking.by_score(snps, gains / (gains.mean() or 1))
