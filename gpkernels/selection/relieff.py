"""ReliefF (Kononenko 1994): SNPs that differ between near samples of unlike class, but not of like class."""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task, group_by
from ..data.genotypes import Genotypes
from ..data.gram import gram
from ..data.plan import row_width
from ..errors import require_between
from ..kernels.relief import NEIGHBOURS_PER_ROUND, neighbour_differences
from ..runtime import require_memory
from .base import Ranking, Selector, candidates

# The four states as corners of a tetrahedron: the product of two is 3 if they agree and -1 if not.
_CORNERS = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]], np.int8)


def mismatches(geno: Genotypes, counted: np.ndarray) -> np.ndarray:
    """For each pair of samples, at how many of the `counted` SNPs (a mask) their states differ."""
    require_memory(28 * geno.n_samples**2, f"ReliefF on {geno.n_samples:,} samples", "Use fewer, with --keep.")
    snps = np.flatnonzero(counted)
    distances = gram(geno.subset(snps=np.tile(snps, len(_CORNERS))), _CORNERS.repeat(len(snps), axis=0))
    distances -= 3 * len(snps)
    distances /= -4
    return distances.astype(np.int32)


@dataclass(frozen=True)
class ReliefF(Selector):
    """Compares each training sample with its `neighbours` nearest cases and controls. Ignores covariates."""

    name: ClassVar[str] = "relieff"
    binary_only: ClassVar[bool] = True
    neighbours: int = 10

    def __post_init__(self) -> None:
        require_between("--neighbours", self.neighbours, 1)

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        cohort.geno.require_hard_calls("ReliefF")

    def rank(self, cohort: Cohort, tasks: list[Task]) -> list[Ranking]:
        rankings = {}
        for same in group_by(task.snps for task in tasks):
            snps = candidates(cohort, tasks[same[0]])
            if not len(snps):
                rankings.update({i: Ranking(snps, np.empty(0)) for i in same})
                continue
            if tasks[same[0]].snps is None:
                geno, counted = cohort.geno, cohort.geno.variances > 0
                distances = cohort.once("mismatches", partial(mismatches, geno, counted))
            else:
                geno, counted = cohort.geno.subset(snps=snps), np.ones(len(snps), bool)
                distances = mismatches(geno, counted)
            for i in same:
                unit = self._denominator(tasks[i])
                pairs = self._pairs(distances, tasks[i], cohort.weights, unit)
                scores = geno.stream.map("ReliefF", neighbour_differences, shared=pairs)
                rankings[i] = Ranking.by_score(snps, scores[counted].astype(float) / unit)
        return [rankings[i] for i in range(len(tasks))]

    def _denominator(self, task: Task) -> int:
        """Times this, equal samples' weights are whole numbers, which float32 adds without rounding."""
        found = [np.sum(task.y == label) - own for label in (0, 1) for own in (0, 1)]
        return int(task.train.sum()) * math.lcm(*np.clip(found, 1, self.neighbours))

    def _pairs(
        self, distances: np.ndarray, task: Task, sample_weights: np.ndarray, unit: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's nearest controls and cases, in rounds, with the weight of a difference from each."""
        n, train = len(task.y), np.flatnonzero(task.train)
        share = unit * sample_weights[train] / sample_weights[train].sum()
        rounds = -(-min(self.neighbours, n) // NEIGHBOURS_PER_ROUND)
        # An unused place holds the sample itself, which differs nowhere.
        neighbours = np.tile(np.arange(row_width(n), dtype=np.int32), (2, rounds * NEIGHBOURS_PER_ROUND, 1))
        weights = np.zeros((2, rounds, row_width(n)), np.float32)
        for label in (0, 1):
            members = np.flatnonzero(task.y == label)
            # Ties go to the earlier sample. A sample comes last among its own neighbours.
            keys = distances[np.ix_(train, members)] * np.int64(n) + members
            keys[np.searchsorted(train, members), np.arange(len(members))] = np.iinfo(np.int64).max
            count, hit = min(self.neighbours, len(members)), task.y[train] == label
            if count:
                neighbours[label][:count, train] = members[np.argpartition(keys, count - 1)[:, :count]].T
                found = np.clip(len(members) - hit, 1, count)
                weights[label][:, train] = np.where(hit, -share, share) / found
        return neighbours.reshape(2 * rounds, NEIGHBOURS_PER_ROUND, -1), weights.reshape(2 * rounds, -1)
