"""Dense eigendecompositions with float64 results."""

from types import ModuleType

import numpy as np

from .algebra import Array, algebra, eigh

_SINGLE_FROM = 1024  # rows; a smaller decomposition takes no time to speak of
_GRM_ROUNDING = 1e-6  # of an entry, relative to the diagonal


def _weighted_part(xp: ModuleType, kernel: Array, rows: Array, root: Array) -> Array:
    part = kernel[xp.ix_(rows, rows)]
    part *= root
    part *= root[:, None]
    return part


def _single_suffices(matrix: Array) -> bool:
    """Whether LAPACK in float32, which takes half the time, would change a GRM less than its own rounding has."""
    if not isinstance(matrix, np.ndarray) or len(matrix) < _SINGLE_FROM:
        return False
    typical = np.median(matrix.diagonal())
    return 1e-9 < typical < 1e9 and 2.0**-24 * np.linalg.norm(matrix) <= _GRM_ROUNDING * len(matrix) ** 0.5 * typical


def _orthogonalised(single: np.ndarray) -> np.ndarray:
    """REML subtracts nearly equal squares where h2 is high, so its vectors must be orthogonal in float64."""
    vectors = single.astype(float)
    for start in range(0, len(vectors), 512):
        # Gram-Schmidt by blocks of columns, to first order.
        stop = start + 512
        excess = vectors[:, :stop].T @ vectors[:, start:stop]
        excess[start:] = (excess[start:] - np.eye(excess.shape[1])) / 2
        vectors[:, start:stop] -= (excess.T.astype(np.float32) @ single[:, :stop].T).T
    return vectors


@algebra
def decompose_samples(xp: ModuleType, kernel: Array, base: Array, root: Array, others: Array, order: Array) -> tuple:
    """d and F with K = FF' between the `base` samples and any. Weighted by `root`, F's base rows are orthogonal.

    A root of zero marks padding. `order` puts the rows of `base` and then `others` in the cohort's, if they are not.
    Also says whether the decomposition was in float32.
    """
    part = _weighted_part(xp, kernel, base, root)
    part = part.astype(np.float32) if _single_suffices(part) else part
    d, vectors = eigh(part)
    del part
    if rounded := vectors.dtype == np.float32:
        d, vectors = d.astype(float), _orthogonalised(vectors)
    # Rounding, or a GRM with pairwise divisors, can leave d negative.
    d = xp.maximum(d, 1e-12 * d[-1] + 1e-30)
    vectors *= xp.sqrt(d)
    outside = (kernel[xp.ix_(others, base)] * root) @ vectors / d
    vectors /= xp.where(root > 0, root, 1)[:, None]
    return d, vectors if order is None else xp.vstack([vectors, outside])[order], rounded


@algebra
def decompose_snps(xp: ModuleType, zt: Array, weights: Array) -> tuple:
    """d, Z V and K's diagonal, from Z' (SNPs, padded samples) with K = ZZ' and the eigenvectors V of Z' W Z."""
    zt = zt[:, : len(weights)]
    weighted = zt * xp.sqrt(weights)
    d, vectors = eigh(weighted @ weighted.T)
    del weighted
    return xp.maximum(d, 0), zt.T @ vectors, xp.einsum("ji,ji->i", zt, zt)


@algebra
def leading_eigenpairs(xp: ModuleType, matrix: Array, *, count: int) -> tuple:
    """Largest first."""
    if xp is np:
        from scipy import linalg

        values, vectors = linalg.eigh(
            matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1), check_finite=False
        )
    else:
        values, vectors = eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]
