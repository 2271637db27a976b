"""Where SNPs lie along the genome, and windows around the best of them."""

import numpy as np
import pandas as pd

from ..data.chromosomes import chromosome_names

_APART = 2**36  # further than any two positions of one chromosome


def genome_coordinates(variants: pd.DataFrame) -> np.ndarray:
    """One axis for all chromosomes, in order of appearance. Unplaced SNPs follow, each far from any other."""
    codes, labels = variants["CHROM"].factorize()
    merged, names = chromosome_names(labels).factorize()
    codes = merged[codes]
    position = variants["POS"].to_numpy(np.int64)
    placed = (position > 0) & (names != "0")[codes]
    return np.where(placed, codes * _APART + position, (len(names) + np.arange(len(codes))) * _APART)


def median_interval(coordinates: np.ndarray) -> int:
    """The median distance between neighbours on a chromosome."""
    gaps = np.diff(np.sort(coordinates))
    gaps = gaps[gaps < _APART // 2]
    return int(np.median(gaps)) if len(gaps) else 0


def _best_within(places: np.ndarray, of_places: np.ndarray, ranks: np.ndarray, distance: int) -> np.ndarray:
    """For each of `places`, the least of the `ranks` at sorted `of_places` within the distance, or -1."""
    low, high = np.searchsorted(of_places, places - distance), np.searchsorted(of_places, places + distance, "right")
    best = np.minimum.reduceat(np.append(ranks, 0), np.column_stack([low, high]).ravel())[::2]
    return np.where(low < high, best, -1)


def window_leads(coordinates: np.ndarray, distance: int) -> np.ndarray:
    """For SNPs listed best first, the place in that list of the SNP that leads each one's window.

    The best remaining SNP leads all remaining SNPs within the distance, and so on. A SNP that beats all its
    remaining neighbours is sure to lead when its turn comes, so each round settles all such SNPs together.
    """
    places, ranks, place_of_snp = np.unique(coordinates, return_index=True, return_inverse=True)
    leads, remaining = np.zeros(len(places), bool), np.arange(len(places))
    while len(remaining):
        at, rank = places[remaining], ranks[remaining]
        new = _best_within(at, at, rank, distance) == rank
        leads[remaining[new]] = True
        remaining = remaining[_best_within(at, at[new], rank[new], distance) < 0]
    return _best_within(places, places[leads], ranks[leads], distance)[place_of_snp]
