"""SNPs in map order, and passes over the pairs that lie near each other."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ..data.chromosomes import chromosome_names
from ..data.genotypes import Genotypes
from ..data.plan import power_of_two
from ..data.stream import pad_rows
from ..kernels.instructions import on_cpu
from ..kernels.linkage import scan_band
from ..runtime import Advance, in_threads

_LAGS_PER_CALL = 64
_CHROMOSOME_STRIDE = 2**42  # farther than any two positions


class SnpMap(NamedTuple):
    snps: np.ndarray  # positions in the file, sorted by chromosome and base pair
    place: np.ndarray  # base pairs, on one axis along which chromosomes lie far apart

    @classmethod
    def of(cls, variants: pd.DataFrame, usable: np.ndarray | bool) -> "SnpMap":
        """The `usable` SNPs that have a chromosome."""
        codes, labels = pd.factorize(variants["CHROM"])
        names = chromosome_names(labels)
        place = pd.factorize(names)[0][codes] * _CHROMOSOME_STRIDE + np.maximum(variants["POS"].to_numpy(), 0)
        snps = np.flatnonzero((names != "0").to_numpy()[codes] & usable)
        snps = snps[np.argsort(place[snps], kind="stable")]
        return cls(snps, place[snps])

    def chromosome_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """For each SNP, where its chromosome starts and stops in this order."""
        sizes = np.bincount(self.place // _CHROMOSOME_STRIDE)
        return np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes.cumsum(), sizes)

    def stops_within(self, kilobases: float) -> np.ndarray:
        """For each SNP, the first that is farther ahead than this."""
        distance = int(min(kilobases * 1000 + 1e-6, _CHROMOSOME_STRIDE / 2))
        return np.searchsorted(self.place, self.place + distance, side="right")


class Band(NamedTuple):
    """Results for SNP `first + column` with the one `lag + row` places after it."""

    first: int
    lag: int
    wanted: np.ndarray  # (rows, columns) the pairs that were asked for
    results: Any  # arrays with rows first and columns last


def scan_neighbours(
    geno: Genotypes, snps: np.ndarray, reach: np.ndarray, advance: Advance, judge: Callable[..., Any], *settings: Any
) -> Iterator[Band]:
    """Apply `judge` to the joint counts of each of `snps` with the `reach` SNPs that follow it."""
    rows = power_of_two(min(2 * geno.n_snps, 2**27 / geno.n_samples), 256, 2**9 if on_cpu() else 2**16)

    def read(start: int, count: int) -> np.ndarray:
        return pad_rows(geno.stream.source.rows(geno.stream.index[snps[start : start + count]]), count)

    def scan(first: int, lag: int) -> Band:
        ahead = reach[first : first + rows]
        lags = np.arange(lag, min(lag + _LAGS_PER_CALL, ahead.max() + 1))
        right = read(first + lag, rows + _LAGS_PER_CALL - 1)
        results = scan_band(judge, read(first, rows), right, np.int32(len(lags)), *settings)
        trimmed = jax.tree.map(lambda array: np.asarray(array)[: len(lags), ..., : len(ahead)], results)
        return Band(first, lag, lags[:, None] <= ahead, trimmed)

    bands = [
        (first, lag)
        for first in range(0, len(snps), rows)
        for lag in range(1, reach[first : first + rows].max() + 1, _LAGS_PER_CALL)
    ]
    for band in in_threads(scan, bands):
        yield band
        advance(len(snps) / len(bands))
