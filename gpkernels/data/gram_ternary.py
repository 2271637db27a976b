"""A centred, weighted X X' on a CPU, through the products of `kernels.ternary`.

Let t = x - 1, with 0 for a missing call, let s = 2p - 1 be its mean, and let m mark the missing calls. Then

    K = T + C + C' - r 1' - 1 r' + sum of w s^2,

with T_ik the sum of w t_i t_k, C_ik the sum of w s m_i (t_k + s m_k / 2), and r_k the sum of w s (t_k + s m_k).
Only T takes time. C is sparse, and r is nearly the row of C for a sample without any calls.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import batched
from operator import call
from typing import NamedTuple

import jax
import numpy as np

from ..kernels import decode, ternary
from ..kernels.instructions import on_one_cpu
from ..runtime import cores, memory_budget, progress, release_freed_memory
from .blocks import Blocks, Grid, pairs
from .genotypes import Genotypes
from .stream import pad_rows

_MISSING_COST = 14  # the time that C takes, over that of a float32 product, if every call were missing
_BYTES_PER_SAMPLE = 2 * ternary.SNPS  # the strips in use, and those being read
_CLOSEST = 1.5  # times the error allowed in a typical entry
_MEAN = -1  # the strip whose rows of C add up to that of a sample without calls


class _Chunk(NamedTuple):
    strips: list[ternary.Strip]
    pages: dict[int, list[ternary.Page]]  # per strip
    weights: ternary.Weights
    unit: float
    missing_terms: np.ndarray  # per sample, the sum of w s^2 m / 2


def _pages(samples: np.ndarray, snps: np.ndarray, factors: np.ndarray, fills: np.ndarray) -> list[ternary.Page]:
    """From missing calls that are sorted by sample, and each SNP's factor and fill."""
    counts = np.bincount(samples)
    segments = -(-counts // ternary.SEGMENT)
    steps = int(-(-segments.sum() // ternary.SEGMENTS_AT_ONCE))
    shape = -(-steps // ternary.STEPS_PER_PAGE), ternary.STEPS_PER_PAGE, ternary.SEGMENTS_AT_ONCE
    places = np.arange(len(snps)) + np.cumsum(spare := segments * ternary.SEGMENT - counts)[samples] - spare[samples]
    columns = []
    for values in (snps.astype(np.int32), factors[snps], fills[snps]):
        column = np.zeros((*shape, ternary.SEGMENT), values.dtype)
        column.reshape(-1)[places] = values
        columns.append(column.swapaxes(2, 3))
    owners = pad_rows(np.repeat(np.arange(len(counts), dtype=np.int32), segments), math.prod(shape)).reshape(shape)
    used = np.minimum(steps - shape[1] * np.arange(shape[0]), shape[1]).astype(np.uint32)
    return jax.device_put([ternary.Page(*page) for page in zip(used, owners, *columns)])


def _missing_calls(lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Samples and SNPs, from a row of marked words per sample."""
    places = np.flatnonzero(lost != 0)
    marks = lost.reshape(-1)[places]
    counts = np.bitwise_count(marks)
    places, marks = np.repeat(places, counts), np.repeat(marks, counts)
    # A word with several marks now stands several times, and each copy loses one more of its lowest.
    later = np.flatnonzero(places[1:] == places[:-1]) + 1
    while len(later):
        marks[later] &= marks[later] - 1
        later = later[1:][later[1:] == later[:-1] + 1]
    return np.divmod(places * decode.SAMPLES_PER_WORD + np.bitwise_count(~marks & (marks - 1)) // 2, ternary.SNPS)


@dataclass
class TernaryPlan:
    geno: Genotypes
    product: ternary.Product
    snps: np.ndarray  # (chunks, SNPS) positions, with -1 where a group is not full
    weights: np.ndarray  # (chunks, groups) integers
    units: np.ndarray  # (chunks,) what they are multiples of
    cost: float

    def _load(self, number: int, grid: Grid, strips: int) -> _Chunk:
        geno, snps, side = self.geno, self.snps[number], grid.side
        real, words = np.flatnonzero(snps >= 0), side // decode.SAMPLES_PER_WORD
        calls = geno.stream.source.rows(geno.stream.index[snps[: real[-1] + 1]])
        calls[snps[: len(calls)] < 0] = decode.HETEROZYGOUS  # which adds nothing
        shift = (2 * geno.frequencies[snps] - 1) * (snps >= 0)
        factors = np.repeat(self.weights[number], self.product.group) * self.units[number] * shift
        paged = partial(_pages, factors=factors.astype(np.float32), fills=(shift / 2).astype(np.float32))
        weights = jax.device_put(ternary.Weights(self.weights[number], np.uint32(real[-1] + 1)))  # type: ignore[arg-type]
        pages = {_MEAN: paged(real * side // ternary.SNPS, real)}
        chunk = _Chunk([], pages, weights, self.units[number], np.zeros(strips * side))
        incomplete, halves = np.any(geno.sums[0][snps[real]] < geno.n_samples), factors * shift / 2
        for i in range(strips):
            own, part = np.empty((ternary.SNPS, words), np.uint32), calls[:, i * words : (i + 1) * words]
            own[: len(part), : part.shape[1]] = part
            own[len(part) :] = own[:, part.shape[1] :] = decode.HETEROZYGOUS
            strip, lost = ternary.prepare(type(self.product), own)
            chunk.strips.append(strip)
            if incomplete:
                samples, places = _missing_calls(np.asarray(lost)[: geno.n_samples - i * side])
                pages[i] = paged(samples, places)
                chunk.missing_terms[grid.span(i)] = np.bincount(samples, halves[places], side)
        return chunk

    def compute(self, rows: range) -> Blocks:
        grid, together = Grid(self.geno.n_samples), self.product.strips_at_once
        side, terms = grid.side, np.zeros(rows.stop * grid.side)
        totals = {pair: np.zeros((side, side)) for pair in pairs(rows)}
        sparse: Blocks = defaultdict(partial(ternary.zero_planes, side))

        def add(chunk: _Chunk, own: tuple[int, ...], j: int) -> None:
            if own != (_MEAN,):
                strips = [chunk.strips[i] for i in (own * together)[:together]]
                sums = ternary.products(self.product, strips, np.uint32(len(own)), chunk.strips[j], chunk.weights)
                for i, block in zip(own, sums):
                    totals[i, j] += chunk.unit * np.asarray(block)
            for a, b in {pair for i in own for pair in ((i, j), (j, i)) if pair[1] != _MEAN}:
                for page in chunk.pages.get(a, ()):
                    sparse[a, b] = ternary.add_missing(sparse[a, b], page, chunk.strips[b].signed).block_until_ready()

        jobs: list[tuple] = [((_MEAN,), j) for j in range(rows.stop)]
        jobs[1:1] = [(own, j) for j in range(rows.stop) for own in batched(rows[max(j - rows.start, 0) :], together)]
        workers = cores() + 1  # one more fills the moments in which another waits for XLA to start or finish
        with progress("Relationship matrix", len(self.snps)) as advance, ThreadPoolExecutor(workers) as pool:
            list(pool.map(call, ternary.idle_calls(self.product, side)))
            loading = pool.submit(self._load, 0, grid, rows.stop)
            for following in range(1, len(self.snps) + 1):
                chunk = loading.result()
                if following < len(self.snps):
                    loading = pool.submit(self._load, following, grid, rows.stop)
                list(pool.map(partial(add, chunk), *zip(*jobs)))
                terms += chunk.missing_terms
                advance(1)
        del chunk, loading
        release_freed_memory()

        def in_order(pair: tuple[int, int]) -> np.ndarray:
            return np.asarray(sparse[pair]).swapaxes(1, 2).reshape(side, side)

        weights = np.repeat(self.weights * self.units[:, None], self.product.group, axis=1) * (self.snps >= 0)
        terms -= np.sum(weights * (2 * self.geno.frequencies[self.snps] - 1) ** 2) / 2
        terms += np.concatenate([in_order((_MEAN, j)).sum(axis=0, dtype=float) for j in range(rows.stop)])
        for (i, j), total in totals.items():
            total -= terms[grid.span(i), None] + terms[grid.span(j)]
            total += in_order((i, j)) + in_order((j, i)).T
        return totals


def _binnings(weights: np.ndarray, variances: np.ndarray, error: float) -> Iterator[np.ndarray]:
    """Ways to cut sorted weights into bins that no group may cross, as the bins' sizes, from coarse to fine.

    A rare allele's weight stands almost alone in its carriers' entries, so no bin is much wider than the error.
    """
    # With bins of this relative width, even groups that span them would err by no more than is allowed.
    safe = error * np.sqrt(12) / np.sqrt(weights**2 @ variances) * _CLOSEST
    logs = np.log(weights)
    for width in safe * np.array([16, 8, 4, 2, 1.4, 1]):
        starts = np.flatnonzero(np.diff(np.floor(logs / width + weights / error), prepend=-np.inf))
        yield np.diff(starts, append=len(weights))


def plan_ternary(geno: Genotypes, weights: np.ndarray, order: np.ndarray, error: float) -> TernaryPlan | None:
    """The cheapest grouping of SNPs within the error allowed, if any beats float32. `order` sorts them by weight."""
    if not on_one_cpu() or _BYTES_PER_SAMPLE * geno.n_samples > memory_budget() / 3:
        return None
    weights, variances = weights[order], geno.variances[order]
    options, for_missing = [], _MISSING_COST * geno.missing_rates[order].mean()
    for sizes in _binnings(weights, variances, error):
        for product, cost in ternary.costs().items():
            chunks = int(-(-np.sum(-(-sizes // product.group)) * product.group // ternary.SNPS))
            options.append((cost * chunks * ternary.SNPS / len(order) + for_missing, chunks, product, sizes))
    for cost, chunks, product, sizes in sorted(options, key=lambda option: option[0]):
        if cost >= 1:
            break
        spare = -sizes % product.group
        places = np.arange(len(order)) + np.repeat(np.cumsum(spare) - spare, sizes)
        group, count = places // product.group, chunks * ternary.SNPS // product.group
        # These means leave the diagonal unbiased.
        shared = np.bincount(group, weights * variances, count) / np.maximum(
            np.bincount(group, variances, count), 1e-300
        )
        units = shared.reshape(chunks, -1).max(axis=1) / ternary.LARGEST_WEIGHT
        integers = np.round(shared.reshape(chunks, -1) / units[:, None]).astype(np.int32)
        # An entry of the diagonal, or between close relatives, varies with the fourth moments and so errs the most.
        if ((integers * units[:, None]).reshape(-1)[group] - weights) ** 2 @ variances <= (_CLOSEST * error) ** 2:
            snps = np.full(chunks * ternary.SNPS, -1)
            snps[places] = order
            return TernaryPlan(geno, product, snps.reshape(chunks, -1), integers, units, cost)
    return None
