"""A linear scan of many traits whose scores are sifted on the accelerator, so that only its hits reach the host."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..data.plan import algebra_budget, power_of_two
from ..data.stream import pad_rows
from ..kernels.algebra import Array, algebra, fetch, send, zeros
from ..kernels.association import ScoreSums
from .association import (
    LEAST_FREE_VARIANCE,
    SADDLEPOINT_BEYOND,
    Association,
    Information,
    Sifted,
    Status,
    batches,
    count_calls,
    informations,
    t_tests,
)
from .cohort import Cohort, Task
from .p_values import least_statistic
from .rare_alleles import correct_rare_alleles, rare_below
from .scan_linear import Pass, Regression, regressions

# A trait's median comes from a histogram of the logarithms of its statistics, to within 0.2%.
_BINS, _BIN_WIDTH = 8192, 1 / 512
_BYTES_PER_SCORE = 64


class _Limits(NamedTuple):
    """Per trait."""

    sets: Array  # which training set is its own
    dof: Array
    least: Array  # statistic of a hit
    rare_below: Array  # a SNP with a smaller spread may get another p-value


@algebra
def _sift(xp: ModuleType, buffer: Array, sums: ScoreSums, spread: Array, limits: _Limits) -> tuple:
    """The histograms with this chunk added, a mark for each score that the host needs, and their number."""
    left = sums.total - sums.explained
    tested = ((left > LEAST_FREE_VARIANCE * sums.total) & (spread > 0))[:, limits.sets]
    explained = xp.where(tested, sums.score**2 / left[:, limits.sets], 0)
    statistic = limits.dof * explained / xp.maximum(1 - explained, 1e-7)
    bins = (xp.log(statistic) / _BIN_WIDTH + _BINS // 2).clip(0, _BINS - 1).astype(np.int32)
    buffer = buffer.at[xp.arange(len(buffer)), bins].add(tested.astype(np.int32))
    doubtful = (spread[:, limits.sets] < limits.rare_below) & (statistic > 0.999 * SADDLEPOINT_BEYOND**2)
    best = xp.arange(len(statistic))[:, None] == xp.argmax(xp.where(doubtful, 0, statistic), axis=0)
    marks = tested & (doubtful | best | (statistic >= limits.least))
    return buffer, marks, marks.sum()


@algebra
def _marked(xp: ModuleType, marks: Array, scores: Array, *, room: int) -> tuple:
    places = xp.searchsorted(xp.cumsum(marks, dtype=np.int32), xp.arange(room, dtype=np.int32), side="right")
    return places, scores.ravel()[places]


def _median(histogram: np.ndarray) -> float:
    below = np.append(0, np.cumsum(histogram))
    return float(np.exp((np.interp(below[-1] / 2, below, np.arange(_BINS + 1)) - _BINS // 2) * _BIN_WIDTH))


def _scan(cohort: Cohort, fits: list[Regression], p: float) -> Iterator[Association]:
    counts = count_calls(cohort.geno, [fit.task for fit in fits])
    plan, dof = Pass.of(cohort, fits, counts), [fit.dof - 1 for fit in fits]
    bounds = dof, [least_statistic(p, one) for one in dof], [rare_below(fit.exchangeable) for fit in fits]
    limits = send(_Limits(plan.sets, *np.float32(bounds)))
    spread = np.column_stack([one.spread for one in plan.counts])
    histograms, found, by_set = zeros(shape=(len(fits), _BINS), dtype=np.int32), [], []
    for snps, sums in plan.geno.stream.chunks_on_device("Testing SNPs", plan.kernel, plan.per_snp, plan.shared):
        histograms, marks, count = _sift(histograms, sums, pad_rows(spread[snps], len(sums.score)), limits)
        count = int(fetch(count))
        places, scores = fetch(_marked(marks, sums.score, room=power_of_two(2 * count, 2**14, 2**40)))
        found.append((places[:count].astype(int) + snps.start * len(fits), scores[:count]))
        by_set.append(np.stack(fetch(sums[1:]))[:, : snps.stop - snps.start].swapaxes(1, 2))

    explained, total = np.concatenate(by_set, axis=2)
    shared = informations(explained, total, plan.counts)
    statuses = [np.bincount(one.status, minlength=len(Status)) for one in shared]
    places, scores = map(np.concatenate, zip(*found))
    rows, traits = np.divmod(places, len(fits))
    by_trait = np.split(np.argsort(traits, kind="stable"), np.cumsum(np.bincount(traits, minlength=len(fits)))[:-1])
    for fit, own, count, number, histogram in zip(fits, by_trait, counts, plan.sets, fetch(histograms)):
        held = rows[own]
        information = Information._make(column[held] for column in shared[number])
        tests = t_tests(fit.task, count.at(held), scores[own], information, fit.length, fit.dof)
        correct_rare_alleles(tests, fit.exchangeable)
        others = statuses[number] - len(held) * (np.arange(len(Status)) == Status.OK)
        yield replace(tests, sifted=Sifted(held, others, _median(histogram)))


def scan_sifted(cohort: Cohort, tasks: Sequence[Task], p: float) -> Iterator[Association]:
    """`scan_linear`, keeping each trait's best SNP and those with at most this p-value. For one accelerator."""
    most = max(algebra_budget() // (_BYTES_PER_SCORE * cohort.geno.stream.chunk_rows), 1)
    for batch in batches(tasks, cohort.geno.n_snps, 0):
        for some in batched(batch, min(most, 2**14)):
            yield from _scan(cohort, regressions(cohort, some, [task.y for task in some]), p)
