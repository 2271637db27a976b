"""How much of a score's variance each sample has calls for."""

import numpy as np

from ..kernels import decode
from .genotypes import Genotypes
from .scratch import block_rows

CALLED = np.array([1, 1, 1, 0])  # a table that decodes whether there is a call
_PROBED_SNPS, _FEW_GAPS = 256, 0.1


def variance_shares(importance: np.ndarray) -> np.ndarray:
    """Columns that sum to 1. A score with no variance needs every variant equally."""
    parts = importance.reshape(len(importance), -1).astype(float)
    parts[:, ~parts.any(axis=0)] = 1
    return parts / parts.sum(axis=0)


def sample_coverage(geno: Genotypes, calls: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(samples, scores), from `shares` (SNPs, scores) and each SNP's number of `calls`."""
    coverage = np.tile(shares[calls == geno.n_samples].sum(axis=0), (geno.n_samples, 1))
    if (partial := (calls > 0) & (calls < geno.n_samples) & shares.any(axis=1)).any():
        coverage += geno.subset(snps=partial).dot(shares[partial], CALLED)
    return coverage.round(6).clip(0, 1)


def too_sparse(coverage: np.ndarray, least: float | np.ndarray) -> np.ndarray:
    return coverage < least * (1 - 1e-5)


def _gaps(geno: Genotypes, snps: np.ndarray) -> np.ndarray:
    """Each sample's number of missing calls among a few SNPs, on the host, which needs no compiling."""
    total, step = np.zeros(geno.n_samples, int), block_rows(geno.n_samples)
    for start in range(0, len(snps), step):
        calls = geno.stream.source.rows(geno.stream.index[snps[start : start + step]])
        if geno.hard_calls:
            bits = np.asarray(decode.missing_bits(calls)).view(np.uint8)  # type: ignore[arg-type]
            missing = np.unpackbits(bits, axis=1, bitorder="little")[:, ::2] > 0
        else:
            missing = np.isnan(calls)
        total += missing[:, : geno.n_samples].sum(axis=0, dtype=int)
    return total


def has_sparse_samples(geno: Genotypes) -> bool:
    """Judged from a draw of SNPs, so that a cohort with scattered gaps is spared a pass."""
    snps = np.sort(np.random.default_rng(0).choice(geno.n_snps, _PROBED_SNPS))
    return bool(_gaps(geno, snps).max() > _FEW_GAPS * _PROBED_SNPS)


def without_calls(geno: Genotypes) -> np.ndarray:
    """The samples that have no call at all. The best called SNPs settle it for nearly every cohort."""
    best = np.sort(np.argsort(-geno.sums[0])[:_PROBED_SNPS])
    if not (suspects := _gaps(geno, best) == len(best)).any():
        return suspects
    return geno.dot(np.ones(geno.n_snps), CALLED) == 0
