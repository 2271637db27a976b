"""Scaled SNPs as the features of a model: dense where they are few, through X X' where they are many."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.gram import centred_gram, gram
from ..kernels.algebra import fetch
from ..runtime import require_memory
from .cohort import Cohort, Task, among_all

FEWER_SNPS = "Use fewer SNPs, with --select and --sizes or with --extract."
# Eigenvalues below these shares of the mean one are rounding noise, of float64 and of the packed products.
_DENSE_NOISE, _PACKED_NOISE = 1e-9, 1e-4
_WORTH_SHARING = 512  # SNPs; with fewer, a fold multiplies about as quickly as it would copy from a shared Z Z'


def snp_count(cohort: Cohort, task: Task) -> int:
    return cohort.geno.n_snps if task.snps is None else len(task.snps)


def dense_snps(cohort: Cohort, snps: np.ndarray | None) -> np.ndarray:
    """Centred allele counts (samples, SNPs) in float32, with missing calls at the mean."""
    geno, table = cohort.view(snps)
    return geno.to_numpy(table)


def require_square_memory(cohort: Cohort, side: int, method: str) -> None:
    """Refuse a method that holds a few float64 matrices of samples by `side`."""
    samples = len(cohort.samples)
    advice = FEWER_SNPS if side < samples else "Use fewer samples, with --keep, or another method."
    require_memory(6 * 8 * samples * min(side, samples), f"{method} on {samples:,} samples", advice)


def inverse_root(variances: np.ndarray) -> np.ndarray:
    """The scales that standardise, and 0 where there is no variance."""
    return np.divide(1, np.sqrt(variances), out=np.zeros(len(variances)), where=variances > 0)


class Features:
    """Z, the centred SNPs times `scales`. By default each has unit variance in the cohort."""

    def __init__(self, cohort: Cohort, snps: np.ndarray | None, scales: np.ndarray | None = None) -> None:
        self.cohort, self.snps = cohort, snps
        self.geno, self.table = cohort.view(snps)
        self.scales = inverse_root(self.geno.variances) if scales is None else scales
        self.count = int(np.count_nonzero(self.scales)) or 1
        self.few = self.geno.n_snps <= self.geno.n_samples
        self._shared = snps is None and scales is None

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.geno.to_numpy(self.table * self.scales[:, None], np.float64)

    @cached_property
    def gram(self) -> np.ndarray:
        """Z Z'. Folds may share it, so it must not be changed in place."""
        return self.cohort.once("features gram", self._gram) if self._shared else self._gram()

    def _gram(self) -> np.ndarray:
        if self.few:
            return self.matrix @ self.matrix.T
        if np.allclose(self.table[:, 0], -2 * self.geno.frequencies):
            return fetch(centred_gram(self.geno, self.scales**2))
        return gram(self.geno, self.table * self.scales[:, None])

    def products(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A new array with this part of Z Z'."""
        if self.few and not (self._shared and self.geno.n_snps >= _WORTH_SHARING):
            return self.matrix[rows] @ self.matrix[columns].T
        return self.gram[np.ix_(rows, columns)]

    @cached_property
    def squared_lengths(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.matrix, self.matrix) if self.few else np.diag(self.gram)

    def dot(self, v: np.ndarray) -> np.ndarray:
        """Z v, for every sample."""
        return self.matrix @ v if self.few else self.geno.dot(v * self.scales, self.table)

    def t_dot(self, u: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Z'u, for a value per training sample."""
        spread = among_all(u, train)
        return spread @ self.matrix if self.few else self.geno.t_dot(spread, self.table) * self.scales


@dataclass
class Components:
    """The thin SVD U S V' of the training rows of Z, weighted, after regressing out fixed effects.

    Directions without variance are left out, so duplicated SNPs share whatever is fitted on U S equally.
    V has a row per SNP, and is applied without being formed.
    """

    features: Features
    train: np.ndarray
    roots: np.ndarray  # square roots of the weights
    basis: np.ndarray  # orthonormal, for the weighted fixed effects
    u: np.ndarray
    s: np.ndarray

    @classmethod
    def of(
        cls, features: Features, train: np.ndarray, fixed: np.ndarray, weights: np.ndarray | None = None
    ) -> "Components":
        """`fixed` and `weights` have a row per training sample."""
        roots = np.ones(len(fixed)) if weights is None else np.sqrt(weights)
        basis = np.linalg.qr(fixed * roots[:, None])[0]

        def adjust(columns: np.ndarray) -> np.ndarray:
            columns = columns * roots[:, None]
            return columns - basis @ (basis.T @ columns)

        if features.few:
            z = adjust(features.matrix[train])
            values, vectors = np.linalg.eigh(z.T @ z)
            kept = values > _DENSE_NOISE * (roots @ roots)
            u = z @ (vectors[:, kept] / np.sqrt(values[kept]))
        else:
            values, vectors = np.linalg.eigh(adjust(adjust(features.gram[np.ix_(train, train)]).T))
            kept = values > _PACKED_NOISE * features.count * np.mean(roots**2)
            u = vectors[:, kept]
        return cls(features, train, roots, basis, u, np.sqrt(values[kept]))

    def project(self, per_snp: np.ndarray) -> np.ndarray:
        """V' times a value per SNP."""
        return (self.roots * self.features.dot(per_snp)[self.train]) @ self.u / self.s

    def expand(self, per_component: np.ndarray) -> np.ndarray:
        """V times a value per component."""
        return self.features.t_dot(self.roots * (self.u @ (per_component / self.s)), self.train)
