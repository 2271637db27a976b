"""A genomic relationship matrix, and GCTA's binary files for it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from ..runtime import log, require_memory
from .joining import left_out_after
from .outputs import PathLike, staged, with_suffix, write_table
from .plink import require_unique_samples
from .text import read_fields, reading

SUFFIXES = (".grm.bin", ".grm.N.bin", ".grm.id")
_ROUNDING, _MOST_NEGATIVE = 0.01, 0.5  # of an eigenvalue, against the mean diagonal
_MOST_NEGATIVE_SHARE = 0.1  # of their sum, against that of the positive ones


@dataclass
class Grm:
    matrix: np.ndarray  # (samples, samples) float64
    samples: pd.DataFrame  # FID and IID
    counts: np.ndarray | float  # SNPs behind each entry: a matrix, or one number for all
    left_out: pd.DataFrame | None = None  # as in `Genotypes`

    def subset(self, samples: np.ndarray, reason: str = "subset") -> "Grm":
        square = np.ix_(samples, samples)
        counts = self.counts[square] if isinstance(self.counts, np.ndarray) else self.counts
        kept = self.samples.iloc[samples].reset_index(drop=True)
        return Grm(self.matrix[square], kept, counts, left_out_after(self, samples, reason))

    def require_covariance(self) -> None:
        """Models take negative eigenvalues as zero, which is harmless only while they are small."""
        from scipy import linalg

        advice = "Give relationships and not distances, or compute the matrix again with `gpk grm`."
        scale = np.abs(np.diag(self.matrix)).mean()
        if not (np.isfinite(self.matrix).all() and linalg.issymmetric(self.matrix, atol=_ROUNDING * scale)):
            raise InputError(f"The relationship matrix is not symmetric, or has missing values. {advice}")
        shifted = self.matrix.astype(np.float32)
        shifted[np.diag_indices_from(shifted)] += _ROUNDING * scale
        # A Cholesky factor clears a sound matrix in a small part of the time that its eigenvalues take.
        if not linalg.lapack.spotrf(shifted.T, overwrite_a=True, clean=False)[1]:
            return
        values = np.linalg.eigvalsh(self.matrix)
        share = -values[values < 0].sum() / max(values[values > 0].sum(), 1e-300)
        found = (
            f"The relationship matrix has eigenvalues down to {values[0]:.3g}, beside a mean diagonal of {scale:.3g}. "
            f"The negative ones sum to {share:.1%} of the positive ones"
        )
        if values[0] < -_MOST_NEGATIVE * scale or share > _MOST_NEGATIVE_SHARE:
            raise InputError(f"{found}, so it is far from a covariance matrix. {advice}")
        log.warning(f"{found}, and are taken as zero")


def write_triangles(
    prefix: PathLike, samples: pd.DataFrame, strips: Iterable[tuple[np.ndarray, np.ndarray | float]]
) -> None:
    """Each strip holds the next rows of the GRM and of its counts, up to the last one's diagonal."""
    with staged(prefix) as scratch:
        values_path, counts_path, ids_path = (with_suffix(scratch, suffix) for suffix in SUFFIXES)
        with open(values_path, "wb") as values_file, open(counts_path, "wb") as counts_file:
            for values, counts in strips:
                for file, rows in ((values_file, values), (counts_file, np.broadcast_to(counts, values.shape))):
                    for length, row in enumerate(rows, values.shape[1] - len(values) + 1):
                        file.write(row[:length].astype(np.float32).data)
        write_table(ids_path, samples[["FID", "IID"]], header=False)


def write_grm(grm: Grm, prefix: PathLike) -> None:
    """Write PREFIX.grm.bin, .grm.N.bin and .grm.id."""
    write_triangles(prefix, grm.samples, [(grm.matrix, grm.counts)])


def _read_triangle(path: PathLike, n: int) -> np.ndarray:
    with reading(path):
        size, expected = with_suffix(path, "").stat().st_size, 2 * n * (n + 1)
        if size != expected:
            raise InputError(f"{path} has {size:,} bytes, but the {n:,} samples of its .grm.id need {expected:,}.")
        triangle = np.fromfile(path, np.float32)
    if not np.isfinite(triangle).all():
        raise InputError(f"{path} holds values that are not finite. Compute it again, with `gpk grm`.")
    matrix = np.empty((n, n))
    for i in range(n):
        matrix[i, : i + 1] = matrix[: i + 1, i] = triangle[i * (i + 1) // 2 :][: i + 1]
    return matrix


def read_grm(prefix: PathLike) -> Grm:
    """Read GCTA's files. PREFIX.grm.N.bin is optional."""
    values, counts, ids = (with_suffix(prefix, suffix) for suffix in SUFFIXES)
    columns, _ = read_fields(ids, at_least=2, spaced=True)
    samples = require_unique_samples(pa.table(columns[:2], names=["FID", "IID"]).to_pandas(), ids)
    n = len(samples)
    require_memory(18 * n**2, f"Reading {values}", "Fit from the genotypes instead.")
    return Grm(_read_triangle(values, n), samples, _read_triangle(counts, n) if counts.exists() else np.nan)
