"""The exact test of Hardy-Weinberg equilibrium (Wigginton, Cutler and Abecasis 2005), without mid-p."""

import numpy as np
from scipy.special import gammaln

from ..data.genotypes import Genotypes
from ..data.ploidy import find_haploids, sums_among
from ..errors import some
from ..runtime import log

_TIE = 1e-7  # log-probabilities this close count as equal
_NEGLIGIBLE = 1e-13


def _tail(hets: np.ndarray, rare: np.ndarray, common: np.ndarray, step: int) -> np.ndarray:
    """The probability of `hets` or any count beyond it in steps of 2 or -2, over that of `hets` itself."""
    total, live = np.ones(len(hets)), np.arange(len(hets))
    term, h, rare, common = np.ones(len(hets)), hets.astype(float), rare.astype(float), common.astype(float)
    while len(live):
        added = np.zeros(len(live))
        for _ in range(8):  # between tidy-ups; past the end of the range the terms are zero
            lower = h if step > 0 else np.maximum(h - 2, 0)
            up, down = (rare - lower) * (common - lower), (lower + 1) * (lower + 2)
            term = term * (up / down if step > 0 else (h >= 2) * down / np.maximum(up, 1))
            h, added = h + step, added + term
        total[live] += added
        going = term > _NEGLIGIBLE
        live, term, h, rare, common = live[going], term[going], h[going], rare[going], common[going]
    return total


def exact_test(samples: np.ndarray, rare: np.ndarray, hets: np.ndarray) -> np.ndarray:
    """P-values from the numbers of called samples, copies of the rarer allele and heterozygotes.

    The chance of a heterozygote count has one peak. The counts no likelier than the observed one therefore
    form two tails, whose starts are found by bisection and whose terms soon become negligible.
    """
    common, log_factorial = 2 * samples - rare, gammaln(1 + np.arange(2 * samples.max() + 1))
    constant = log_factorial[samples] + log_factorial[rare] + log_factorial[common] - log_factorial[2 * samples]

    def log_chance(h: np.ndarray) -> np.ndarray:
        ways = log_factorial[h] + log_factorial[(rare - h) // 2] + log_factorial[(common - h) // 2]
        return constant + h * np.log(2) - ways

    # Going from h to h + 2 raises the chance while h < (rare common - 2) / (2 samples + 3).
    fewest, limit = rare % 2, log_chance(hets) + _TIE
    peak = fewest + 2 * np.ceil(((rare * common - 2) / (2 * samples + 3) - fewest) / 2).astype(int)
    peak = peak.clip(fewest, rare)
    p = np.zeros(len(hets))
    for step, end in ((-2, fewest), (2, rare)):
        likelier, start = peak, end
        while (np.abs(start - likelier) > 2).any():
            middle = start - step * (np.abs(start - likelier) // 4)
            in_tail = log_chance(middle) <= limit
            likelier, start = np.where(in_tail, likelier, middle), np.where(in_tail, middle, start)
        exists = (log_chance(start) <= limit) & (start != peak)
        p[exists] += np.exp(log_chance(start)[exists]) * _tail(start[exists], rare[exists], common[exists], step)
    return np.where(log_chance(peak) <= limit, 1, np.minimum(p, 1))


def hardy_weinberg(geno: Genotypes) -> np.ndarray:
    """Each SNP's p-value, over the samples called. Where one sex is haploid, over those of the other."""
    geno.require_hard_calls("The Hardy-Weinberg test")
    sums = geno.sums.copy()
    for haploids in find_haploids(geno):
        where = f"On chromosome {some(haploids.chromosomes)} the {haploids.sex} are haploid"
        log.info(f"{where}, so --hwe tests the {haploids.others.sum():,} samples of the other sex")
        sums[:, haploids.snps] = sums_among(geno, haploids.others, haploids.snps)
    called, total, squares = sums.astype(np.int64)
    counts = np.array([called, np.minimum(total, 2 * called - total), 2 * total - squares])
    return np.concatenate([exact_test(*part) for part in np.array_split(counts, -(-geno.n_snps // 2**14), axis=1)])
