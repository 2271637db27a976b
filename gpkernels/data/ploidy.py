"""Finding the chromosomes that one sex has a single copy of, from the calls and never from their labels."""

from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import pandas as pd

from .chromosomes import chromosome_names
from .genotypes import Genotypes

_SEX_CODES = {"males": ("1", "M"), "females": ("2", "F")}
_PROBES = 128  # of a chromosome's SNPs, those with the commonest alleles
_MOST_SAMPLES = 256  # of each sex, so that a large cohort costs no more
_ENTRIES_AT_ONCE = 2**23
# Miscalls and pseudo-autosomal SNPs leave a haploid some heterozygosity, so the line is drawn halfway.
_MOST_LEFT = 0.5
_FALSE_ALARMS = 1e-3  # per sex, among all chromosomes
_LEAST_SNPS_ALONE = 10  # without the other sex to compare with, fewer could just be badly called


@dataclass
class Haploids:
    """The samples of one sex, and the chromosomes that they have once."""

    sex: str
    samples: np.ndarray
    others: np.ndarray  # known to be of the other sex
    chromosomes: list[str] = field(default_factory=list)
    snps: np.ndarray = field(default_factory=lambda: np.empty(0, int))


def _heterozygosity(geno: Genotypes, samples: np.ndarray, chromosome: np.ndarray) -> np.ndarray:
    """(samples, chromosomes) over what the allele frequencies lead one to expect, and NaN without calls."""
    expected = 2 * geno.frequencies * (1 - geno.frequencies)
    order = np.lexsort((-expected, chromosome))
    order = order[np.arange(len(order)) - np.searchsorted(chromosome[order], chromosome[order]) < _PROBES]
    seen, due = np.zeros((2, len(samples), chromosome.max() + 1), np.float32)
    for snps in np.array_split(order, min(-(-len(order) * len(samples) // _ENTRIES_AT_ONCE), len(order))):
        x = geno.subset(samples=samples, snps=snps).to_numpy()
        present, starts = np.unique(chromosome[snps], return_index=True)
        seen[:, present] += np.add.reduceat(np.nan_to_num(x * (2 - x)), starts, axis=1)
        due[:, present] += np.add.reduceat(~np.isnan(x) * expected[snps].astype(np.float32), starts, axis=1)
    return np.divide(seen, due, out=np.full_like(seen, np.nan), where=due > 0)


def _spread_out(samples: np.ndarray) -> np.ndarray:
    return samples[:: 1 + len(samples) // _MOST_SAMPLES]


def _far_below(own: pd.DataFrame, reference: pd.DataFrame) -> pd.Series:
    """Per column. SNPs are linked but samples are not, so errors come from the spread between samples."""
    z = -NormalDist().inv_cdf(_FALSE_ALARMS / own.shape[1])
    # A few samples that agree by chance show no spread, so each side is allowed the larger one.
    spread = np.fmax(own.var(), reference.var())
    error = np.sqrt(spread * (1 / own.count() + 1 / reference.count()))
    # At a single SNP, a handful of samples can also split cleanly by chance.
    error = np.fmax(error, reference.mean() / (own.count() + reference.count()) * z / 2)
    return (own.mean() < _MOST_LEFT * reference.mean()) & (reference.mean() - own.mean() > z * error)


def find_haploids(geno: Genotypes) -> list[Haploids]:
    """A sex is haploid where it is far less heterozygous than the other one.

    Where the other has next to no calls, as on Y or in a cohort of bulls, the comparison is with its own genome.
    """
    initials = geno.samples["sex"].str[:1].str.upper()
    members = {sex: initials.isin(codes).to_numpy() for sex, codes in _SEX_CODES.items()}
    known = np.logical_or(*members.values())
    if not (known.any() and geno.n_snps):
        return []
    chromosome, names = pd.factorize(chromosome_names(geno.variants["CHROM"]), use_na_sentinel=False)
    probed = np.union1d(*(_spread_out(np.flatnonzero(samples)) for samples in members.values()))
    shares, sizes, found = pd.DataFrame(_heterozygosity(geno, probed, chromosome)), np.bincount(chromosome), []
    for sex, samples in members.items():
        own, other = shares[samples[probed]], shares[~samples[probed]]
        haploid = _far_below(own, other)
        if (alone := (other.count() <= own.count() / 20) & (sizes >= _LEAST_SNPS_ALONE)).any():
            genome = pd.DataFrame(np.broadcast_to(own.median(axis=1).to_numpy()[:, None], own.shape))
            haploid |= alone & _far_below(own, genome)
        if haploid.any():
            labels, snps = list(names[haploid.to_numpy()]), np.flatnonzero(haploid.to_numpy()[chromosome])
            found.append(Haploids(sex, samples, known & ~samples, labels, snps))
    return found


def sums_among(geno: Genotypes, samples: np.ndarray, snps: np.ndarray) -> np.ndarray:
    """`Genotypes.sums` of a mask of samples, which may be empty."""
    return geno.subset(samples=samples, snps=snps).sums if samples.any() else np.zeros((3, len(snps)))


def allele_counts(geno: Genotypes) -> tuple[np.ndarray, np.ndarray]:
    """Per SNP, the copies of A1 and of both alleles. A haploid's call of 0 or 2 is one copy, and a 1 half of each."""
    called, total = geno.sums[:2].copy()
    for haploids in find_haploids(geno):
        own = sums_among(geno, haploids.samples, haploids.snps)
        called[haploids.snps] -= own[0] / 2
        total[haploids.snps] -= own[1] / 2
    return total, 2 * called
