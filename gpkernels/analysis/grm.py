"""Genomic relationship matrices."""

import shutil
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..data import plan
from ..data.blocks import Blocks, Grid, Triangle, added, product_triangle, whole
from ..data.gcta import Grm, write_triangles
from ..data.genotypes import Genotypes, as_genotypes
from ..data.gram import centred_triangle
from ..data.outputs import PathLike
from ..errors import InputError, require_choice
from ..kernels.algebra import Array, algebra, fetch, fetch_to_change, single
from ..kernels.mesh import is_writer
from ..runtime import progress, require_memory

KINDS = ("standardized", "vanraden", "ibs")
GRM_BYTES_PER_ENTRY = 32  # the result, the blocks being summed, a second product and the counts
_RUN_ROWS = 8192  # enough to make reading the genotypes for each run of rows a small part of the work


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
    return added(*parts)


@algebra
def _per_snp(xp: ModuleType, sums: Array, counts: Array, factor: float, offset: float) -> Array:
    return sums * (factor / xp.maximum(counts, 1)) + offset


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

    def evaluate(self, rows: range) -> tuple[Blocks, Blocks | None]:
        """Relationships, and the SNPs behind each if they differ."""
        counts, blocks = None if self.counts is None else self.counts(rows), self.sums(rows)
        for pair in blocks if self.ibs or counts else ():
            scaling = (0.25, 0.5) if self.ibs else (self.snps, 0.0)
            blocks[pair] = _per_snp(blocks[pair], counts[pair] if counts else self.snps, *scaling)
        return blocks, counts


def _require_room(geno: Genotypes) -> None:
    advice = f"{int((plan.algebra_budget() / GRM_BYTES_PER_ENTRY) ** 0.5):,} samples would fit."
    plan.require_device_memory(GRM_BYTES_PER_ENTRY * geno.n_samples**2, f"A GRM of {geno}", advice)


def grm_on_device(geno: Genotypes, kind: str) -> Array:
    _require_room(geno)
    return whole(_Recipe(geno, kind, "mean").evaluate(Grid(geno.n_samples).strips)[0], geno.n_samples)


def grm(genotypes: Any, kind: str = "standardized", missing: str = "mean") -> Grm:
    """The relationship matrix over the SNPs that vary.

    kind: `standardized` (Yang et al. 2010), `vanraden` (VanRaden 2008, method 1) or `ibs`, the share of
        alleles identical by state.
    missing: `mean` imputes each SNP's mean; `pairwise` divides each entry by the SNPs called in both
        samples, as GCTA and PLINK do.
    """
    geno = as_genotypes(genotypes)
    n = geno.n_samples
    _require_room(geno)
    require_memory(16 * n**2, f"A GRM of {geno}", "Write it to files instead, with `gpk grm`.")
    recipe = _Recipe(geno, kind, missing)
    blocks, counts = recipe.evaluate(Grid(n).strips)
    divisors = recipe.snps if counts is None else fetch_to_change(whole(counts, n))
    return Grm(fetch_to_change(whole(blocks, n)), geno.samples[["FID", "IID"]], divisors)


def grm_to_files(genotypes: Any, prefix: PathLike, kind: str = "standardized", missing: str = "mean") -> np.ndarray:
    """Write the matrix of `grm` as GCTA's files, a strip of rows at a time, and return its diagonal."""
    geno, diagonal = as_genotypes(genotypes), []
    n, grid = geno.n_samples, Grid(geno.n_samples)
    job = f"One strip of a GRM of {geno}"
    plan.require_device_memory(GRM_BYTES_PER_ENTRY * grid.side * n, job, "Use fewer samples, or raise --memory.")
    require_memory(16 * grid.side * n, job, "Raise --memory.")
    free = shutil.disk_usage(next(folder for folder in Path(prefix).absolute().parents if folder.exists())).free
    if is_writer() and 4 * n * (n + 1) > free:
        raise InputError(
            f"The GRM files of {n:,} samples take {4 * n * (n + 1) / 1e9:,.1f} GB, but the disk has "
            f"{free / 1e9:,.1f} GB free. `fit` and `cv` need no GRM file."
        )
    recipe = _Recipe(geno, kind, missing)

    def strip_of(blocks: Blocks, i: int) -> np.ndarray:
        stop = min(grid.span(i).stop, n)
        return np.hstack(fetch([single(blocks.pop((i, j))) for j in range(i + 1)]))[: stop - i * grid.side, :stop]

    def parts() -> Iterator[tuple[np.ndarray, np.ndarray | float]]:
        with progress("GRM rows", len(grid.strips) ** 2) as advance:
            for rows in grid.runs(min(plan.algebra_budget() // (2 * GRM_BYTES_PER_ENTRY), _RUN_ROWS * n)):
                blocks, counts = recipe.evaluate(rows)
                for i in rows:
                    values = strip_of(blocks, i)
                    diagonal.append(values.diagonal(i * grid.side).astype(float))
                    yield values, recipe.snps if counts is None else strip_of(counts, i)
                advance(rows.stop**2 - rows.start**2)

    if is_writer():
        write_triangles(prefix, geno.samples, parts())
    else:
        deque(parts(), maxlen=0)
    return np.concatenate(diagonal)
