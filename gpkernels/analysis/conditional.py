"""Sequential (type I) F tests of SNPs fitted jointly in small groups, for many groups and tasks at once.

A group's fit needs only its SNPs' cross-products. Groups are runs of neighbouring SNPs, so tasks need much the
same pairs, and each pair is multiplied out once for all of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from ..data.genotypes import Genotypes, centred_table
from ..data.plan import tile_rows
from ..data.stream import pad_rows
from ..kernels.association import pair_sums
from ..kernels.precision import float64
from ..kernels.tiling import map_tiles
from ..runtime import memory_budget, progress
from .association import LEAST_FREE_VARIANCE, LEAST_UNEXPLAINED
from .cohort import Cohort
from .p_values import neg_log10_p
from .scan_linear import Regression

MAX_GROUP = 512  # larger groups are cut into runs of this many SNPs
_WIDTHS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, MAX_GROUP])
_PAIRS_PER_CALL = 2**15
_VALUES_AT_ONCE = 2**21


class Groups(NamedTuple):
    """One task's SNPs in the order of fitting, and the group of each."""

    snps: np.ndarray
    labels: np.ndarray


@dataclass
class _Layout:
    """A task's groups sorted along the genome, each in the order of fitting."""

    entries: np.ndarray  # positions in `Groups.snps`
    places: np.ndarray  # their SNPs' places in genome order
    starts: np.ndarray  # of each group in `entries`
    sizes: np.ndarray
    first: np.ndarray  # each group's least place

    @classmethod
    def of(cls, places: np.ndarray, labels: np.ndarray) -> "_Layout":
        along = np.argsort(places)
        _, leftmost, group = np.unique(labels[along], return_index=True, return_inverse=True)
        leftmost = places[along][leftmost[group]]
        first = np.empty_like(places)
        first[along] = leftmost + (places[along] - leftmost) // MAX_GROUP * MAX_GROUP
        # Interleaved groups could be cut at the same place, so the label tells them apart.
        entries = np.lexsort((labels, first))
        starts = np.flatnonzero(np.diff(first[entries], prepend=-1) | np.diff(labels[entries], prepend=0))
        return cls(entries, places[entries], starts, np.diff(starts, append=len(entries)), first[entries[starts]])

    def reach(self) -> np.ndarray:
        """How many places each entry lies before the last of its group."""
        return np.repeat(np.maximum.reduceat(self.places, self.starts), self.sizes) - self.places


def _stretches(reach: np.ndarray, snps: int, pairs: int) -> Iterator[tuple[int, int]]:
    """Ranges of places, each with a bounded number of SNPs and of pairs."""
    total, start = np.cumsum(reach + 1), 0
    while start < len(reach):
        stop = min(start + snps, int(np.searchsorted(total, total[start] + pairs)))
        yield start, stop
        start = stop


@float64
def _pair_products(geno: Genotypes, table: np.ndarray, reach: np.ndarray, weights: np.ndarray, rows: int) -> np.ndarray:
    """(tasks, pairs) of each SNP with itself and the `reach` after it, in that order.

    In float64, because the fits subtract nearly equal products wherever LD is strong.
    """
    left = np.repeat(np.arange(geno.n_snps, dtype=np.int32), reach + 1)
    right = (left + np.arange(len(left)) - (np.cumsum(reach + 1) - reach - 1)[left]).astype(np.int32)
    shared = geno.stream.on_device(rows), *jax.device_put((pad_rows(table.astype(float), rows), weights))
    tile, parts = tile_rows(geno.n_samples, 2**18, 64), []
    for start in range(0, len(left), _PAIRS_PER_CALL):
        sides = [side[start : start + _PAIRS_PER_CALL] for side in (left, right)]
        tiles = np.int32(-(-len(sides[0]) // tile))
        parts.append(map_tiles(pair_sums, tile, tiles, tuple(pad_rows(s, _PAIRS_PER_CALL) for s in sides), shared))
    return np.concatenate([np.asarray(part).T for part in parts], axis=1)


def sequential_tests(
    gram: np.ndarray, score: np.ndarray, floor: np.ndarray, dof: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """F statistics (groups, k) and residual degrees of freedom, for a response of unit length.

    This is a Cholesky factorisation that skips any SNP with no more than `floor` left of its sum of squares,
    and any that would use the last degree of freedom. Their statistics are 0.
    """
    factor, solved, dof = np.zeros(gram.shape), np.zeros(score.shape), dof.copy()
    for j in range(gram.shape[1]):
        row = factor[:, j, :j]
        column = gram[:, j, j:] - np.einsum("gik,gk->gi", factor[:, j:, :j], row)
        used = (column[:, 0] > floor[:, j]) & (dof > 1)
        scale = used / np.sqrt(np.where(used, column[:, 0], 1))
        factor[:, j:, j] = column * scale[:, None]
        solved[:, j] = (score[:, j] - np.einsum("gk,gk->g", row, solved[:, :j])) * scale
        dof -= used
    explained = solved**2
    return explained * (dof / np.maximum(1 - explained.sum(axis=1), LEAST_UNEXPLAINED))[:, None], dof


@dataclass
class _Products:
    """What the fits in one stretch of the genome need. Rows are counted from its start."""

    pairs: np.ndarray  # (tasks, pairs)
    offsets: np.ndarray  # where each row's pairs begin
    projections: np.ndarray  # (rows, tasks, 1 + fixed effects): the score, then B'x

    def test(self, task: np.ndarray, rows: np.ndarray, real: np.ndarray, dof: np.ndarray) -> tuple[np.ndarray, ...]:
        """`rows` (groups, k) is padded, where it is not `real`, with other rows of the same group."""
        a, b = rows[:, :, None], rows[:, None, :]
        begins = self.offsets[rows] - rows + task[:, None] * self.pairs.shape[1]
        raw = self.pairs.ravel()[np.minimum(begins[:, :, None], begins[:, None, :]) + np.maximum(a, b)]
        projected = self.projections[rows, task[:, None]].astype(float)
        gram = raw - projected[:, :, 1:] @ projected[:, :, 1:].swapaxes(1, 2)
        floor = np.where(real, LEAST_FREE_VARIANCE * np.einsum("gii->gi", raw), np.inf)
        return sequential_tests(gram, projected[:, :, 0], floor, dof)


def conditional_scores(
    cohort: Cohort,
    fits: Sequence[Regression],
    groups: Sequence[Groups],
    coordinates: np.ndarray,
    corrections: Sequence[float],
    frequencies: np.ndarray | None = None,
) -> list[np.ndarray]:
    """-log10 p of each task's SNPs, given the fixed effects and the SNPs before it in its group.

    Each task's F statistics are multiplied by its correction. A SNP explained by earlier ones scores 0. Missing calls
    are filled from `frequencies`, by default the cohort's.
    """
    geno, frequencies = cohort.geno, cohort.frequencies if frequencies is None else frequencies
    wanted = np.zeros(geno.n_snps, bool)
    for group in groups:
        wanted[group.snps] = True
    if not wanted.any():
        return [np.zeros(0) for _ in groups]
    in_order = np.flatnonzero(wanted)[np.argsort(coordinates[wanted], kind="stable")]
    place, reach = np.zeros(geno.n_snps, int), np.zeros(len(in_order), int)
    place[in_order] = np.arange(len(in_order))
    layouts = [_Layout.of(place[group.snps], group.labels) for group in groups]
    for layout in (layout for layout in layouts if len(layout.places)):
        reach[layout.places] = np.maximum(reach[layout.places], layout.reach())

    # From here on, all tasks' groups are in one list.
    bounds = np.cumsum([0] + [len(layout.places) for layout in layouts])
    task = np.repeat(np.arange(len(fits)), [len(layout.starts) for layout in layouts])
    places, starts, sizes, first = (
        np.concatenate([getattr(layout, name) for layout in layouts]) for name in ("places", "starts", "sizes", "first")
    )
    starts, bucket = starts + bounds[task], np.searchsorted(_WIDTHS, sizes)
    weights = geno.pad_samples(np.column_stack([fit.weights for fit in fits]), float)
    columns = np.zeros((geno.n_samples, len(fits), 1 + max(fit.basis.shape[1] for fit in fits)), np.float32)
    for i, fit in enumerate(fits):
        columns[:, i, : 1 + fit.basis.shape[1]] = np.column_stack([fit.residual, fit.basis])
    null_dof = np.array([fit.dof for fit in fits])

    statistic, dof = np.zeros(len(places)), np.zeros(len(places), int)
    rows = max(geno.stream.chunk_rows, 2 * MAX_GROUP)
    pairs = min(memory_budget() // 64, 2**24) // len(fits) + 1
    with progress("Conditional fits", len(reach)) as advance:
        for start, stop in _stretches(reach, rows - MAX_GROUP, pairs):
            end = int(np.max(np.arange(start, stop) + reach[start:stop])) + 1
            near = np.minimum(reach[start:end], np.arange(end - start)[::-1])
            part, table = geno.subset(snps=in_order[start:end]), centred_table(frequencies[in_order[start:end]])
            products = _Products(
                _pair_products(part, table, near, weights, rows),
                np.cumsum(near + 1) - near - 1,
                part.t_dot(columns, table),
            )
            here = np.flatnonzero((first >= start) & (first < stop))
            for code in np.unique(bucket[here]):
                alike, within = here[bucket[here] == code], np.arange(_WIDTHS[code])
                step = max(_VALUES_AT_ONCE // (len(within) * (len(within) + columns.shape[2])), 1)
                for batch in np.split(alike, range(step, len(alike), step)):
                    real = within < sizes[batch, None]
                    entries = starts[batch, None] + within * real
                    f, left = products.test(task[batch], places[entries] - start, real, null_dof[task[batch]])
                    statistic[entries[real]], dof[entries[real]] = f[real], np.repeat(left, sizes[batch])
            advance(stop - start)

    statistic *= np.repeat(corrections, np.diff(bounds))
    by_dof = np.argsort((dof.max() - dof).astype(np.min_scalar_type(np.ptp(dof))), kind="stable")
    for same in np.split(by_dof, np.flatnonzero(np.diff(dof[by_dof])) + 1):
        statistic[same] = neg_log10_p(statistic[same], dof[same[0]])
    scores = [np.empty(len(layout.entries)) for layout in layouts]
    for score, layout, values in zip(scores, layouts, np.split(statistic, bounds[1:-1])):
        score[layout.entries] = values
    return scores
