"""Eigendecompositions of a GRM, and which training sets should share one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.genotypes import Genotypes, centred_table
from ..data.stream import pad_rows
from ..kernels.algebra import Array, diagonal, fetch, product
from ..kernels.decode import decode_tile
from ..kernels.eigen import decompose_samples, decompose_snps
from ..kernels.instructions import on_cpu
from ..runtime import progress
from .cohort import Cohort, Task, group_by
from .grm import snp_weights

_SHAPE_STEP = 32  # sizes are rounded up to this, so that folds share compiled programs
# Floating-point operations, at the speed of a matrix product, in units of rank^3 and of rank * columns^2.
_EIGH_COST, _REML_COST = 10, 60


def round_up(size: int, step: int = _SHAPE_STEP) -> int:
    return -(-size // step) * step


def decomposition_cost(rank: int, samples: int) -> float:
    return rank**2 * (_EIGH_COST * rank + 4 * samples * (rank < samples))


@dataclass
class Spectrum:
    """K = features features' between the samples of a base and any others.

    On the base, with rows scaled by the root of their weights, the columns are orthogonal with squared
    lengths `d`.
    """

    root_weights: np.ndarray  # for every sample of the cohort, and zero outside the base
    d: Array
    features: Array  # (cohort samples, rank)
    diagonal: np.ndarray  # of K, for every sample of the cohort
    unrounded: Array = None  # K itself, if the features give it only to float32's precision


@dataclass
class Kernel:
    """The covariance of genetic values: a cohort's GRM of some kind, on some SNPs."""

    cohort: Cohort
    kind: str = "standardized"
    snps: np.ndarray | None = None

    @cached_property
    def geno(self) -> Genotypes:
        return self.cohort.view(self.snps)[0]

    @property
    def has_snp_effects(self) -> bool:
        return isinstance(self.cohort.data, Genotypes) and self.kind != "ibs"

    @cached_property
    def snp_weights(self) -> np.ndarray:
        return snp_weights(self.geno, self.kind)

    @cached_property
    def matrix(self) -> Array:
        return self.cohort.relationships.matrix(self.kind, self.snps)

    @cached_property
    def _table(self) -> np.ndarray:
        return centred_table(self.geno.frequencies, np.sqrt(self.snp_weights))

    @cached_property
    def _scaled_genotypes(self) -> Array:
        rows = round_up(self.geno.n_snps)
        return decode_tile(self.geno.stream.on_device(rows), pad_rows(self._table, rows))

    @property
    def entries(self) -> int:
        """How many numbers `multiply` goes through."""
        return len(self.cohort.samples) * (self.geno.n_snps if self.has_snp_effects else len(self.cohort.samples))

    def multiply(self, columns: Array, apart: tuple = ()) -> Array:
        """K times `columns`, on the device, straight from the genotypes where K is a product of them."""
        if not columns.size:
            return columns
        return (
            self.geno.gram_dot(columns, self._table, apart=apart)
            if self.has_snp_effects
            else product(self.matrix, columns)
        )

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.geno.gram_diagonal(self._table) if self.has_snp_effects else fetch(diagonal(self.matrix))

    def in_snp_space(self, samples: int) -> bool:
        return self.has_snp_effects and self.geno.n_snps < samples

    def rank(self, samples: int) -> int:
        return self.geno.n_snps if self.in_snp_space(samples) else samples

    def bytes_needed(self, samples: int) -> float:
        everyone, rank = len(self.cohort.samples), self.rank(samples)
        if self.in_snp_space(samples):
            return 8 * (4 * everyone * rank + 4 * rank**2)
        return 8 * (max(3 * everyone**2, everyone**2 + 5 * rank**2))

    def decompose(self, members: np.ndarray) -> Spectrum:
        if not self.in_snp_space(int(members.sum())):
            return self.decompose_samples(members)
        weights = self.cohort.weights * members
        d, features, lengths = decompose_snps(self._scaled_genotypes, weights)
        return Spectrum(np.sqrt(weights), d, features, fetch(lengths))

    def decompose_samples(self, members: np.ndarray) -> Spectrum:
        base, others, root = np.flatnonzero(members), np.flatnonzero(~members), np.sqrt(self.cohort.weights * members)
        matrix, size = self.matrix, len(base) if on_cpu() else round_up(len(base))
        order = np.where(members, np.cumsum(members) - 1, size + np.cumsum(~members) - 1)
        in_order = size == len(base) == len(members)
        with progress("Eigendecomposition", None):
            padded = pad_rows(base, size), pad_rows(root[base], size)
            d, features, rounded = decompose_samples(matrix, *padded, others, None if in_order else order)
        # A ready GRM's negative eigenvalues are meant to be lost, so nothing may be corrected towards it.
        refinable = bool(rounded) and isinstance(self.cohort.data, Genotypes)
        return Spectrum(root, d, features, fetch(diagonal(matrix)), matrix if refinable else None)


def plan_decompositions(kernel: Kernel, tasks: list[Task]) -> list[list[int]]:
    """Groups of tasks to fit on the decomposition of their joint samples.

    A sample outside a task's training set then costs that task one more fixed effect, which is exact, and
    cheaper than another decomposition while there are few such samples.
    """
    groups, rest = [], group_by(task.train for task in tasks)
    for by_trait in (False, True):
        pools: dict[str, list[list[int]]] = {}
        for same in rest:
            pools.setdefault(tasks[same[0]].trait if by_trait else "", []).append(same)
        rest = []
        for pool in pools.values():
            samples = int(np.any([tasks[same[0]].train for same in pool], axis=0).sum())
            rank = kernel.rank(samples)
            alone = decomposition_cost(rank, samples) + 1e9
            shared: list[int] = []
            for same in pool:
                extra = samples - int(tasks[same[0]].train.sum())
                if len(same) * _REML_COST * extra**2 * (rank + extra / 3) < alone:
                    shared += same
                else:
                    rest.append(same)
            groups += [shared] if shared else []
    return groups + rest
