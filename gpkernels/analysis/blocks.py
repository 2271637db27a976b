"""Haplotype blocks by the rule of Gabriel et al. (2002), as Haploview and PLINK 1.9 apply it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..data.filters import minor_allele_frequencies
from ..data.genotypes import Genotypes, as_genotypes
from ..data.variant_lists import list_names
from ..errors import require_between
from ..kernels import dprime
from ..kernels.instructions import on_cpu
from ..runtime import Advance, log, progress, require_memory
from .neighbours import SnpMap, scan_neighbours

MAX_KB, MIN_MAF = 200.0, 0.05
_LONGEST_SPAN = {2: 20_000, 3: 30_000}  # base pairs, by number of SNPs
_LEAST_INFORMATIVE = 6
_STRONG_PER_RECOMBINED = 19  # more than 95% of the informative pairs
_SNPS_PER_STRETCH = 2**15
_RUNS_PER_BATCH = 2**10


def _stretches(stops: np.ndarray) -> Iterator[slice]:
    """Runs of SNPs that no block can leave, each long enough to keep the kernels busy."""
    breaks = 1 + np.flatnonzero(stops == 1 + np.arange(len(stops)))
    start = 0
    while start < len(stops):
        stop = int(breaks[min(int(np.searchsorted(breaks, start + _SNPS_PER_STRETCH)), len(breaks) - 1)])
        yield slice(start, stop)
        start = stop


def _grade_band(geno: Genotypes, snps: np.ndarray, reach: np.ndarray, advance: Advance) -> np.ndarray:
    """(lags, SNPs) the grade of each SNP with the one `lag` places after it."""
    shape = (int(reach.max()) + 1, len(snps))
    require_memory(2 * shape[0] * shape[1], f"LD with {shape[0]:,} neighbours per SNP", "Lower --blocks-max-kb.")
    grades, batch = np.full(shape, dprime.RECOMBINED, np.int8), 2**10 if on_cpu() else 2**18
    for band in scan_neighbours(geno, snps, reach, advance, dprime.screen_pairs):
        screened, counts = band.results
        lags, columns = screened.shape
        part = grades[band.lag : band.lag + lags, band.first : band.first + columns]
        np.copyto(part, screened, where=band.wanted)
        row, column = np.divmod(np.flatnonzero(part == dprime.UNDECIDED), columns)
        if len(row):
            chosen = np.pad(counts[row, :, column].T, ((0, 0), (0, -len(row) % batch)))
            graded = [dprime.grade_pairs(chosen[:, start : start + batch]) for start in range(0, len(row), batch)]
            part[row, column] = np.concatenate(graded)[: len(row)]
    return grades


def _candidates(grades: np.ndarray, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last SNP of every run that qualifies as a block."""
    found = [np.empty((2, 0), int)]
    # Strong, recombined and weak pairs: those of the run's first SNP, and those of the whole run.
    of_first, inside = np.zeros((2, 3, len(place)), np.int32)
    for lag in range(1, len(grades)):
        grade = grades[lag, :-lag]
        kinds = np.array([grade >= dprime.STRONG, grade == dprime.RECOMBINED, grade < dprime.MODERATE])
        of_first = of_first[:, :-1] + kinds
        inside = inside[:, 1:] + of_first
        first = np.flatnonzero(grade >= (dprime.VERY_STRONG if lag == 1 else dprime.BORDERLINE))
        strong, recombined, weak = inside[:, first].astype(int)
        if lag < 4:
            good = (weak == 0) & (place[first + lag] - place[first] <= _LONGEST_SPAN.get(lag + 1, np.inf))
        else:
            good = (strong + recombined >= _LEAST_INFORMATIVE) & (strong > _STRONG_PER_RECOMBINED * recombined)
        found.append(first[good] + np.array([[0], [lag]]))
    first, last = np.hstack(found)
    return first, last


def _longest_first(first: np.ndarray, last: np.ndarray, place: np.ndarray) -> np.ndarray:
    """For each SNP, the first SNP of its block or -1. A run is passed over if either end is taken."""
    width = int(np.max(last - first, initial=0)) + 1
    # One key sorts by length, then start, then end, several times faster than three would.
    keys = np.sort(((place[last] - place[first]) * len(place) + first) * width + last - first)[::-1]
    first = keys // width % len(place)
    runs, owner = np.column_stack([first, first + keys % width]), np.full(len(place), -1)
    for batch in np.split(runs, np.arange(_RUNS_PER_BATCH, len(runs), _RUNS_PER_BATCH)):
        # Nearly all runs lie within a longer block, and go before the loop.
        for start, end in batch[(owner[batch[:, 0]] < 0) & (owner[batch[:, 1]] < 0)].tolist():
            if owner[start] < 0 and owner[end] < 0:
                owner[start : end + 1] = start
    return owner


def block_labels(geno: Genotypes, max_kb: float = MAX_KB, min_maf: float = MIN_MAF) -> np.ndarray:
    """Each SNP's block, numbered from 0 along the map, or -1. Rare and unplaced SNPs are in none."""
    require_between("--blocks-max-kb", max_kb, 0)
    require_between("--blocks-min-maf", min_maf, 0, 0.5)
    geno.require_hard_calls("Finding haplotype blocks")
    common = (minor_allele_frequencies(geno) >= min_maf) & (geno.variances > 0)
    snp_map = SnpMap.of(geno.variants, common & (geno.variants["POS"].to_numpy() > 0))
    if unplaced := common.sum() - len(snp_map.snps):
        log.info(f"{unplaced:,} SNPs have no chromosome or position, and join no block")
    stops = snp_map.stops_within(max_kb)
    reach = stops - 1 - np.arange(len(stops))
    labels, count = np.full(geno.n_snps, -1), 0
    with progress("Haplotype blocks", len(stops)) as advance:
        for stretch in _stretches(stops):
            snps, place = snp_map.snps[stretch], snp_map.place[stretch]
            owner = _longest_first(*_candidates(_grade_band(geno, snps, reach[stretch], advance), place), place)
            numbers = count + np.cumsum(owner == np.arange(len(owner)))
            labels[snps], count = np.where(owner >= 0, numbers - 1, -1), numbers[-1]
    return labels


def haplotype_blocks(genotypes: Any, max_kb: float = MAX_KB, min_maf: float = MIN_MAF) -> pd.DataFrame:
    """A row per block, with the columns of PLINK's .blocks.det: CHR, BP1, BP2, KB, NSNPS and SNPS."""
    geno = as_genotypes(genotypes)
    labels, positions = block_labels(geno, max_kb, min_maf), geno.variants["POS"].to_numpy()
    members = np.lexsort((positions, labels))[np.sum(labels < 0) :]
    sizes = np.bincount(labels[members])
    stops = sizes.cumsum()
    first, last, ids = members[stops - sizes], members[stops - 1], list_names(geno).iloc[members].tolist()
    return pd.DataFrame(
        {
            "CHR": geno.variants["CHROM"].array[first],
            "BP1": positions[first],
            "BP2": positions[last],
            "KB": (positions[last] - positions[first] + 1) / 1000,
            "NSNPS": sizes,
            "SNPS": pd.array(["|".join(ids[stop - size : stop]) for size, stop in zip(sizes, stops)], dtype="str"),
        }
    )
