"""Which SNPs a mixed-model scan tests against which GRM, and the GRMs without them."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..data.blocks import Blocks, Grid, whole
from ..data.filters import chromosome_names
from ..data.genotypes import Genotypes
from ..data.gram import centred_triangle
from ..data.plan import algebra_budget
from ..kernels.algebra import Array, algebra, combination, single
from ..runtime import progress, show_progress
from .cohort import Cohort
from .grm import snp_weights
from .spectrum import Kernel

IN_EVERY_GRM = -1
_MOST_LABELS, _POOLS = 50, 20  # more labels than any usual species has chromosomes are scaffolds
_LEAST_LEFT = 0.25  # of the SNPs; with fewer, a GRM would no longer stand for the genome
# A piece has few SNPs to share each rounded weight. Its GRM is then exact for weights that differ by a few per cent.
_ROUGHNESS = 10.0


class Part(NamedTuple):
    group: int
    name: str
    snps: np.ndarray  # those to test


@dataclass
class Genome:
    """SNPs in groups that are left out together."""

    cohort: Cohort

    @cached_property
    def _labels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each SNP's label by number, and the labels with their groups."""
        geno: Genotypes = self.cohort.geno
        codes, written = geno.variants["CHROM"].factorize()
        merged, names = chromosome_names(written).factorize()
        codes, labels = merged[codes], np.asarray(written)[np.unique(merged, return_index=True)[1]]
        shares = np.bincount(codes, geno.variances > 0) / np.count_nonzero(geno.variances)
        placed, groups = ~names.isin(["0", ".", ""]), np.arange(len(names))
        if placed.sum() > _MOST_LABELS:
            order = np.argsort(-shares, kind="stable")
            sizes = (shares * placed)[order]
            groups[order] = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1e-300) * _POOLS * (1 - 1e-9)
        pooled = np.bincount(groups, shares * placed)[groups]
        return codes, labels, np.where(placed & (pooled > 0) & (pooled <= 1 - _LEAST_LEFT), groups, IN_EVERY_GRM)

    @cached_property
    def groups(self) -> np.ndarray:
        codes, _, groups = self._labels
        return groups[codes]

    @property
    def has_groups(self) -> bool:
        return bool(np.any(self.groups != IN_EVERY_GRM))

    def parts(self, snps: np.ndarray) -> list[Part]:
        _, labels, groups = self._labels

        def name(group: int) -> str:
            first, *others = labels[groups == group]
            return "none" if group == IN_EVERY_GRM else first + f" and {len(others):,} more" * bool(others)

        return [Part(g, name(g), snps[self.groups[snps] == g]) for g in np.unique(self.groups[snps]).tolist()]

    def left_in(self, group: int) -> np.ndarray:
        return (self.groups != group) | (group == IN_EVERY_GRM)

    def share_left(self, group: int) -> float:
        return float(np.mean(self.left_in(group)[self.cohort.geno.variances > 0]))

    def without(self, group: int) -> Kernel:
        return Kernel(self.cohort, snps=None if group == IN_EVERY_GRM else np.flatnonzero(self.left_in(group)))


@algebra
def _less(xp: ModuleType, total: Array, piece: Array, scale: float) -> Array:
    result = total - piece
    result *= scale
    return result


class Pieces:
    """The GRM as the sum of its groups' terms, so that one pass over the genotypes gives it without each of them."""

    def __init__(self, genome: Genome, wanted: set[int]) -> None:
        self._genome, self._geno = genome, genome.cohort.geno
        self._kept: dict[int, Blocks] = {}
        self._total: Blocks = {}
        groups = np.unique(genome.groups[self._geno.variances > 0]).tolist()
        with progress("Relationship matrix", len(groups)) as advance:
            for group in groups:
                piece = self._piece(group)
                for pair, block in piece.items():
                    self._total[pair] = (
                        combination([1.0, 1.0], [self._total[pair], block]) if group != groups[0] else block
                    )
                if group in wanted and (len(self._kept) + 1) * 3 * self._geno.n_samples**2 < algebra_budget() / 4:
                    self._kept[group] = {pair: single(block) for pair, block in piece.items()}
                advance(1)

    def _piece(self, group: int) -> Blocks:
        geno, weights = self._geno, snp_weights(self._geno)
        with show_progress(None):
            own = weights * (self._genome.groups == group)
            return centred_triangle(geno, own, _ROUGHNESS * weights @ geno.variances, geno.n_snps)(
                Grid(geno.n_samples).strips
            )

    def without(self, group: int) -> Kernel:
        kernel, blocks = self._genome.without(group), dict(self._total)
        if group != IN_EVERY_GRM:
            piece, scale = self._kept.get(group) or self._piece(group), 1 / self._genome.share_left(group)
            blocks = {pair: _less(block, piece[pair], scale) for pair, block in blocks.items()}
        kernel.matrix = whole(blocks, self._geno.n_samples)
        return kernel
