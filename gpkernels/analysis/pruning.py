"""LD pruning, in the order of PLINK 1.9's --indep-pairwise."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..data.filters import minor_allele_frequencies
from ..data.genotypes import Genotypes
from ..data.plan import power_of_two
from ..data.stream import pad_rows
from ..errors import InputError, require_between
from ..kernels.algebra import fetch
from ..kernels.instructions import on_cpu
from ..kernels.linkage import pairs_exceed, r2_exceeds
from ..kernels.screening import BLOCK, LAGS, LINKED, SPAN, UNLINKED, Snps, screen
from ..runtime import Advance, in_threads, log, progress, require_memory
from .neighbours import SnpMap, scan_neighbours

_BYTES_PER_PAIR = 160
_MOST_MISSING_TO_SCREEN = 0.015  # beyond this share of calls, the screen leaves too many pairs unsure


@dataclass(frozen=True)
class Pruning:
    window: float
    in_kb: bool  # otherwise the window is a number of SNPs
    step: int
    r2: float

    @classmethod
    def parse(cls, window: int | str, step: int | str, r2: float | str) -> "Pruning":
        size = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?kb", str(window).lower())
        if not (size and str(step).isdecimal() and re.fullmatch(r"\d*\.?\d+(e-\d+)?", str(r2))):
            raise InputError(
                "--indep-pairwise takes a window in SNPs or kb, a step in SNPs and an r2, "
                f"as in `50 10 0.8` or `200kb 1 0.5`; got `{window} {step} {r2}`."
            )
        pruning = cls(float(size[1] or size[2]), size[1] is None, int(step), float(r2))
        require_between("The window of --indep-pairwise", pruning.window, 0.001 if pruning.in_kb else 2, 2**31)
        require_between("The step of --indep-pairwise", pruning.step, 1, 2**31 if pruning.in_kb else pruning.window)
        require_between("The r2 of --indep-pairwise", pruning.r2, 0, 1)
        return pruning

    def window_stops(self, snp_map: SnpMap) -> np.ndarray:
        """For each SNP, the end of the last window that starts at or before it."""
        first, stop = snp_map.chromosome_bounds()
        start = first + (np.arange(len(first)) - first) // self.step * self.step
        return snp_map.stops_within(self.window)[start] if self.in_kb else np.minimum(start + int(self.window), stop)


def _minor_sums(geno: Genotypes) -> list[np.ndarray]:
    """The fields of `screening.Snps` that follow the calls."""
    (called, total, squares), flipped = geno.sums, geno.frequencies > 0.5
    sums = geno.n_samples - called, np.where(flipped, 2 * called - total, total), geno.variances * geno.n_samples
    return [flipped, *(values.astype(np.float32) for values in (*sums, 2 * total - squares))]


def _settled(first: np.ndarray, second: np.ndarray, left: np.ndarray, right: np.ndarray, r2: float) -> np.ndarray:
    """The exact test of these rows of `left` and `right`, a few at a time so that they stay in the cache."""
    step = max(2**14 // left.shape[1], 1) if on_cpu() else 2**12
    left, right = (calls.view(np.uint64) if on_cpu() and calls.shape[1] % 2 == 0 else calls for calls in (left, right))
    verdicts = [np.zeros(0, bool)]
    for start in range(0, len(first), step):
        rows = [side[start : start + step] for side in (first, second)]
        rows = rows if on_cpu() else [pad_rows(part, step) for part in rows]
        verdicts.append(pairs_exceed(left[rows[0]], right[rows[1]], np.float64(r2)))
    return np.concatenate(fetch(verdicts))[: len(first)]


def _by_screening(geno: Genotypes, snps: np.ndarray, reach: np.ndarray, r2: float, advance: Advance) -> Iterator:
    rows = power_of_two(min(2 * len(snps), 2**27 / geno.n_samples), 256, 2**11 if on_cpu() else 2**16)
    longer, sums = rows + SPAN - BLOCK, _minor_sums(geno)

    def read(start: int, count: int) -> Snps:
        chosen = snps[start : start + count]
        return Snps._make([geno.stream.read(chosen, count), *(pad_rows(values[chosen], count) for values in sums)])

    def search(start: int, lag: int) -> np.ndarray:
        if lag == 1:
            both = read(start, longer + 1)
            left, right = Snps._make(a[:rows] for a in both), Snps._make(a[1:] for a in both)
        else:
            left, right = read(start, rows), read(start + lag, longer)
        verdicts = np.asarray(screen(left, right, geno.n_samples, r2)).reshape(-1)
        places = np.flatnonzero(verdicts != UNLINKED)
        i, j = np.divmod(places, SPAN)
        j += i // BLOCK * BLOCK
        wanted = (j >= i) & (j < i + LAGS) & (lag + j - i <= reach[np.minimum(start + i, len(snps) - 1)])
        i, j, linked = i[wanted], j[wanted], verdicts[places[wanted]] == LINKED
        linked[~linked] = _settled(i[~linked], j[~linked], np.asarray(left.calls), np.asarray(right.calls), r2)
        return np.array([start + i[linked], start + lag + j[linked]])

    starts = range(0, len(snps), rows)
    jobs = [(start, lag) for start in starts for lag in range(1, reach[start : start + rows].max() + 1, LAGS)]
    for pairs in in_threads(search, jobs):
        yield pairs
        advance(len(snps) / len(jobs))


def _by_tables(geno: Genotypes, snps: np.ndarray, reach: np.ndarray, r2: float, advance: Advance) -> Iterator:
    for band in scan_neighbours(geno, snps, reach, advance, r2_exceeds, np.float64(r2)):
        row, column = np.divmod(np.flatnonzero(band.results & band.wanted), band.wanted.shape[1])
        yield band.first + np.array([column, column + band.lag + row])


def _linked_pairs(geno: Genotypes, snps: np.ndarray, stops: np.ndarray, r2: float) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that share a window and are correlated above the threshold."""
    search = _by_screening if geno.missing_rates.mean() <= _MOST_MISSING_TO_SCREEN else _by_tables
    found, count = [np.empty((2, 0), int)], 0
    with progress("LD pruning", len(snps)) as advance:
        for pairs in search(geno, snps, stops - 1 - np.arange(len(snps)), r2, advance):
            found.append(pairs)
            count += pairs.shape[1]
            require_memory(count * _BYTES_PER_PAIR, f"Pruning {count:,} linked pairs", "Use a smaller window.")
    first, second = np.hstack(found)
    return first, second


def _survivors(first: np.ndarray, second: np.ndarray, stops: np.ndarray, maf: np.ndarray) -> np.ndarray:
    """Go through the windows, removing one SNP of each linked pair.

    A finished window holds no linked pair, so a pair matters only in the first window that contains it. A window is
    swept until that holds, and in each sweep a SNP settles one pair.
    """
    window = stops[np.searchsorted(stops, np.arange(len(stops)), side="right").clip(max=len(stops) - 1)][second]
    order = np.lexsort((second, turn := window * len(stops) + first))
    starts = np.flatnonzero(np.diff(turn[order], prepend=-1))
    # A turn is a SNP, and the stretch of `partners` that it has yet to meet in one window.
    turns = list(zip(first[order[starts]].tolist(), starts.tolist(), [*starts[1:].tolist(), len(order)]))
    partners, frequency, alive = second[order].tolist(), maf.tolist(), [True] * len(stops)
    for start, stop in pairwise(np.flatnonzero(np.diff(window[order[starts]], prepend=-1, append=-1)).tolist()):
        waiting = turns[start:stop]
        while waiting:
            current, waiting = waiting, []
            for i, place, end in current:
                while place < end and alive[i]:
                    j, place = partners[place], place + 1
                    if alive[j]:
                        alive[i if frequency[i] < frequency[j] else j] = False
                        if place < end:
                            waiting.append((i, place, end))
                        break
    return np.array(alive, bool)


def independent_snps(geno: Genotypes, pruning: Pruning) -> np.ndarray:
    """Which SNPs are kept. Those without variance never are, and otherwise unplaced ones always are."""
    geno.require_hard_calls("LD pruning")
    snp_map = SnpMap.of(geno.variants, geno.variants["POS"].to_numpy() > 0 if pruning.in_kb else True)
    if unplaced := geno.n_snps - len(snp_map.snps):
        log.warning(f"{unplaced:,} SNPs have no place on a chromosome, so they are not pruned for LD")
    stops, kept = pruning.window_stops(snp_map), geno.variances > 0
    first, second = _linked_pairs(geno, snp_map.snps, stops, pruning.r2)
    kept[snp_map.snps] &= _survivors(first, second, stops, minor_allele_frequencies(geno)[snp_map.snps])
    return kept
