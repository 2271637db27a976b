"""Genomic relationship matrices."""

import shutil
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..data.gcta import Grm, write_triangles
from ..data.genotypes import Genotypes, as_genotypes
from ..data.gram import LEAST_BAND, Triangle, centred_triangle, product_triangle, strips, whole
from ..data.outputs import PathLike
from ..errors import InputError, require_choice
from ..kernels.mesh import is_writer
from ..runtime import memory_budget, progress, require_memory

KINDS = ("standardized", "vanraden", "ibs")
GRM_BYTES_PER_ENTRY = 32  # the result, the bands being summed, a second product and the counts
_STRIP_ROWS = 8192  # enough to make decoding the genotypes for each strip a small part of the work


def snp_weights(geno: Genotypes, kind: str = "standardized") -> np.ndarray:
    """w such that the GRM is the sum of w (x_i - 2p)(x_k - 2p). SNPs without variance get 0."""
    varies = geno.variances > 0
    expected = 2 * geno.frequencies * (1 - geno.frequencies)
    divisor = expected * varies.sum() if kind == "standardized" else expected @ varies
    return np.divide(1, divisor, out=np.zeros(geno.n_snps), where=varies)


def require_variation(geno: Genotypes) -> None:
    if not geno.variances.any():
        raise InputError(f"None of the {geno.n_snps:,} SNPs varies among the {geno.n_samples:,} samples.")


def _sharing(geno: Genotypes, impute: bool) -> Triangle:
    """Twice the alleles shared, less twice the SNPs, from the signs of x >= 1 and of x = 2."""
    geno.require_hard_calls("Identity by state")
    called, total, squares = geno.sums
    twos, parts = (squares - total) / 2, []
    for signs, carriers in (([-1, 1, 1, 0], total - twos), ([-1, -1, 1, 0], twos)):
        table = np.array(signs, np.int8)
        if impute:
            table = np.column_stack([np.broadcast_to(table[:3], (geno.n_snps, 3)), 2 * carriers / called - 1])
        parts.append(product_triangle(geno, table))
    return lambda rows: parts[0](rows) + parts[1](rows)


class _Recipe:
    """A GRM as sums over SNPs, and how to turn any part of them into relationships."""

    def __init__(self, geno: Genotypes, kind: str, missing: str) -> None:
        require_choice("kind", kind, KINDS)
        require_choice("missing", missing, ("mean", "pairwise"))
        require_variation(geno)
        if not geno.variances.all():
            geno = geno.subset(snps=geno.variances > 0)
        incomplete = bool(geno.missing_rates.any())
        pairwise, self.ibs, self.snps = incomplete and missing == "pairwise", kind == "ibs", float(geno.n_snps)
        self.counts = product_triangle(geno, np.array([1, 1, 1, 0], np.int8)) if pairwise else None
        if self.ibs:
            self.sums = _sharing(geno, impute=incomplete and not pairwise)
        else:
            self.sums = centred_triangle(geno, snp_weights(geno, kind))

    def evaluate(self, part: Callable[[Triangle], np.ndarray]) -> tuple[np.ndarray, np.ndarray | float]:
        counts, matrix = self.snps if self.counts is None else part(self.counts), part(self.sums)
        if self.ibs:
            matrix /= 4 * np.maximum(counts, 1)
            matrix += 0.5
        elif self.counts is not None:
            matrix *= self.snps / np.maximum(counts, 1)
        return matrix, counts


def grm(genotypes: Any, kind: str = "standardized", missing: str = "mean") -> Grm:
    """The relationship matrix over the SNPs that vary.

    kind: `standardized` (Yang et al. 2010), `vanraden` (VanRaden 2008, method 1) or `ibs`, the share of
        alleles identical by state.
    missing: `mean` imputes each SNP's mean; `pairwise` divides each entry by the SNPs called in both
        samples, as GCTA and PLINK do.
    """
    geno = as_genotypes(genotypes)
    fitting = int((memory_budget() / GRM_BYTES_PER_ENTRY) ** 0.5)
    require_memory(GRM_BYTES_PER_ENTRY * geno.n_samples**2, f"A GRM of {geno}", f"{fitting:,} samples would fit.")
    matrix, counts = _Recipe(geno, kind, missing).evaluate(lambda triangle: whole(triangle, geno.n_samples))
    return Grm(matrix, geno.samples[["FID", "IID"]], counts)


def grm_to_files(genotypes: Any, prefix: PathLike, kind: str = "standardized", missing: str = "mean") -> np.ndarray:
    """Write the matrix of `grm` as GCTA's files, a strip of rows at a time, and return its diagonal."""
    geno, diagonal = as_genotypes(genotypes), []
    n = geno.n_samples
    require_memory(GRM_BYTES_PER_ENTRY * LEAST_BAND * n, f"One strip of a GRM of {geno}", "Raise --memory.")
    free = shutil.disk_usage(next(folder for folder in Path(prefix).absolute().parents if folder.exists())).free
    if is_writer() and 4 * n * (n + 1) > free:
        raise InputError(
            f"The GRM files of {n:,} samples take {4 * n * (n + 1) / 1e9:,.1f} GB, but the disk has "
            f"{free / 1e9:,.1f} GB free. `fit` and `cv` need no GRM file."
        )
    recipe = _Recipe(geno, kind, missing)

    def compute(rows: slice) -> tuple[np.ndarray, np.ndarray | float]:
        matrix, counts = recipe.evaluate(lambda triangle: triangle(rows))
        diagonal.append(matrix.diagonal(rows.start).copy())
        return matrix, counts

    def parts() -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
        with progress("GRM rows", n**2) as advance:
            for rows in strips(n, min(memory_budget() // (2 * GRM_BYTES_PER_ENTRY), _STRIP_ROWS * n)):
                yield compute(rows)
                advance(rows.stop**2 - rows.start**2)

    if is_writer():
        write_triangles(prefix, geno.samples, parts())
    else:
        deque(parts(), maxlen=0)
    return np.concatenate(diagonal)
