"""Placing new samples on principal axes."""

from typing import NamedTuple

import numpy as np

from ..data.coverage import CALLED
from ..data.genotypes import Genotypes, centred_table

LEAST_COVERAGE = 0.05  # with fewer calls than this, the correction would magnify noise


class Projector(NamedTuple):
    """All that projection needs to know of the reference samples."""

    frequencies: np.ndarray
    weights: np.ndarray  # of each SNP in the GRM
    loadings: np.ndarray  # (SNPs, PCs) per copy of A1
    eigenvalues: np.ndarray
    noise: float  # the mean of the eigenvalues left out

    def importance(self) -> np.ndarray:
        """Each SNP's part in the variance of each PC."""
        return self.loadings**2 * (2 * self.frequencies * (1 - self.frequencies))[:, None]

    def plain(self, aligned: Genotypes) -> np.ndarray:
        """Genotypes times loadings. It reproduces a reference sample, and draws any other towards zero."""
        return aligned.dot(self.loadings, centred_table(self.frequencies))

    def corrected(self, aligned: Genotypes, plain: np.ndarray) -> np.ndarray:
        """`plain` scores without the shrinkage that comes from missing calls and from overfitted axes."""
        parts = np.column_stack([self.importance(), self.weights > 0])
        coverage = np.maximum(aligned.dot(parts / parts.sum(axis=0), CALLED), LEAST_COVERAGE)
        lengths = aligned.dot(self.weights, centred_table(self.frequencies) ** 2) / coverage[:, -1]
        singular = np.sqrt(self.eigenvalues)
        along = plain / coverage[:, :-1] * singular
        # Shrinkage is due to the reference's noise. Uncapped, an unusual sample would claim an axis of its own.
        across = np.sqrt(np.clip(lengths - np.sum(along**2, axis=1), 0, self.noise))
        samples = np.column_stack([along, across])
        batches = np.array_split(samples, -(-samples.size * len(singular) // 2**22))
        return np.concatenate([augment_and_align(batch, self.eigenvalues) for batch in batches]) / singular


def augment_and_align(samples: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """Online augmentation, decomposition and Procrustes transformation (Zhang, Dey and Lee 2020).

    A row of `samples` holds coordinates on the k axes and then the distance from them. Each joins the
    reference alone, the axes are found again, and the result is turned and scaled to fit the old scores.
    Those scores are centred and orthogonal, so the eigenvalues stand in for them throughout.
    """
    scatter = np.diag(np.append(eigenvalues, 0)) + samples[:, :, None] * samples[:, None, :]
    axes = np.linalg.eigh(scatter)[1][:, :, 1:]
    overlap = axes[:, :-1].swapaxes(1, 2)
    left, agreement, right = np.linalg.svd(overlap * eigenvalues)
    scale = agreement.sum(axis=1) / np.sum(overlap**2 * eigenvalues, axis=(1, 2))
    return scale[:, None] * (samples[:, None] @ axes @ left @ right)[:, 0]
