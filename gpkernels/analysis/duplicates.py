"""Finding one individual under several IDs, from a draw of SNPs and without comparing all pairs.

Sorted by their calls at a few SNPs, copies of an individual tend to lie side by side. So samples are sorted many
times, by different SNPs, and only neighbours are compared. NumPy does that sooner than JAX could compile it.
"""

from typing import NamedTuple

import numpy as np

from ..data.gcta import Grm
from ..data.genotypes import Genotypes
from ..kernels import decode

# Alleles by which copies may differ, per call at which two random samples do: errors in about 3% of the calls.
# Opposite homozygotes count twice, since errors seldom make them and sister lines differ by nothing else.
_ALIKE = 0.06
_LEAST_EVIDENCE = 20  # differences that two random samples would show at the SNPs compared
_SNPS, _PER_WORD, _SORTS_PER_WORD = 1024, 32, 4
_COMMON = 0.05
_FIRST_WORDS = 2  # these alone tell nearly all neighbours apart
_MOST_COPIES, _LARGEST_SHARE = 12, 0.1
_PAIRS_AT_ONCE = 2**15


class _Sketch(NamedTuple):
    """Words (samples, words) with two bits per SNP."""

    calls: np.ndarray  # a missing call looks like the commoner homozygote, so that it disturbs a sort least
    called: np.ndarray  # the low bit of each SNP with a call

    def compare(self, first: np.ndarray, second: np.ndarray, words: int | None = None) -> np.ndarray:
        """How many SNPs differ, how many are opposite homozygotes, and how many are called in both (3, pairs)."""
        calls, called = self.calls[:, :words], self.called[:, :words]
        counts = np.empty((3, len(first)), int)
        for start in range(0, len(first), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            unlike, both = calls[first[part]] ^ calls[second[part]], called[first[part]] & called[second[part]]
            for count, bits in zip(counts, ((unlike | unlike >> 1) & both, unlike >> 1 & ~unlike & both, both)):
                count[part] = np.einsum("ij->i", np.bitwise_count(bits), dtype=int)
        return counts


def _draw(cohorts: tuple[Genotypes, ...]) -> np.ndarray:
    """At random among the common, well-called SNPs. The very commonest would tell only populations apart."""
    geno = cohorts[0]
    missing = np.max([cohort.missing_rates for cohort in cohorts], axis=0)
    snps = np.random.default_rng(0).permutation(np.flatnonzero((geno.variances > 0) & (missing < 1)))
    rarity = np.maximum(_COMMON - np.minimum(geno.frequencies, 1 - geno.frequencies), 0) / _COMMON
    flaws = (10 * (rarity + missing)).astype(np.uint8)
    return snps[np.argsort(flaws[snps], kind="stable")[:_SNPS]]


def _sketch(geno: Genotypes, snps: np.ndarray, a1_is_minor: np.ndarray) -> _Sketch:
    rows = geno.stream.source.rows
    words = np.zeros((2, geno.n_samples, -(-len(snps) // _PER_WORD)), np.uint64)
    per_read = max(1, 2**22 // (_PER_WORD * geno.n_samples)) * _PER_WORD
    for start in range(0, len(snps), per_read):
        calls = rows(geno.stream.index[snps[start : start + per_read]])
        if not decode.is_packed(calls):
            nearest = np.round(calls)
            calls = decode.encode(np.where(np.abs(calls - nearest) < 0.3, nearest, np.nan), packed=True)
        none, one, two = decode.genotype_bits(calls)
        rare = np.where(a1_is_minor[start : start + per_read, None], two, none)
        for plane, fields in zip(words, (one | rare << 1, none | one | two)):
            turned = _by_sample(fields)[: geno.n_samples]
            plane[:, start // _PER_WORD :][:, : turned.shape[1]] = turned
    return _Sketch(*words)


def _by_sample(fields: np.ndarray) -> np.ndarray:
    """Two-bit fields, from a row per SNP to a row per sample."""
    shifts = np.arange(0, 8, 2, dtype=np.uint8)
    fours = np.pad(fields, ((0, -len(fields) % _PER_WORD), (0, 0))).view(np.uint8).reshape(-1, 4, 4 * fields.shape[1])
    turned = np.array([np.bitwise_or.reduce((fours >> shift & 3) << shifts[:, None], axis=1) for shift in shifts])
    return np.ascontiguousarray(turned.transpose(2, 0, 1)).reshape(-1, len(fours)).view(np.uint64)


def _on_few_chromosomes(geno: Genotypes, snps: np.ndarray) -> bool:
    chromosomes = geno.variants["CHROM"].iloc[snps]
    shares = chromosomes[chromosomes != "0"].value_counts() / len(snps)
    return bool(shares.nlargest(2).sum() > 0.8)


def _alike_in_calls(cohorts: tuple[Genotypes, ...]) -> np.ndarray:
    if not len(snps := _draw(cohorts)):
        return np.empty((2, 0), int)
    parts = [_sketch(geno, snps, cohorts[0].frequencies[snps] < 0.5) for geno in cohorts]
    sketch = _Sketch(*map(np.concatenate, zip(*parts)))
    samples = len(sketch.calls)
    differing, _, compared = sketch.compare(*np.random.default_rng(0).integers(samples, size=(2, 1000))).sum(axis=1)
    chance, candidates = differing / max(compared, 1), []
    for word in sketch.calls.T:
        for turn in range(0, 64, 64 // _SORTS_PER_WORD):
            order = np.argsort(word << turn | word >> (64 - turn) % 64)
            differing, _, compared = sketch.compare(order[:-1], order[1:], _FIRST_WORDS)
            close = np.flatnonzero(differing <= 3 * _ALIKE * chance * compared + 1)
            pairs = np.sort([order[close], order[close + 1]], axis=0)
            candidates.append(pairs[0] * samples + pairs[1])
    pairs = np.array(np.divmod(np.unique(np.concatenate(candidates)), samples))
    differing, opposite, compared = sketch.compare(*pairs)
    enough, allowed = chance * compared >= _LEAST_EVIDENCE, _ALIKE * chance * compared
    alike, nearly = (enough & (differing + opposite <= times * allowed) for times in (1, 3))
    # Sibs can share a whole chromosome or two. Unlike copies, such pairs are outnumbered by those that nearly do.
    if np.sum(nearly & ~alike) > alike.sum() and _on_few_chromosomes(cohorts[0], snps):
        return pairs[:, :0]
    return pairs[:, alike]


def _alike_in_relationships(matrix: np.ndarray) -> np.ndarray:
    """K_ii + K_jj - 2 K_ij is the squared distance between two samples' genotypes."""
    own = matrix.diagonal()
    limit = _ALIKE * 2 * (own.mean() - matrix.mean())
    pairs = [(i, j) for i, row in enumerate(matrix) for j in np.flatnonzero(own[i] + own[:i] - 2 * row[:i] < limit)]
    return np.array(pairs, int).reshape(-1, 2).T


def linked(size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each of `size` items, shared by those that a chain of these pairs joins."""
    labels = np.arange(size)
    while np.any(labels[first] != labels[second]):
        ends = labels[first], labels[second]
        np.minimum.at(labels, np.maximum(*ends), np.minimum(*ends))
        while np.any(labels != labels[labels]):
            labels = labels[labels]
    return labels


def find_individuals(data: Genotypes | Grm, *others: Genotypes) -> np.ndarray | None:
    """A number per sample that its duplicates share, or None if there are none. `others` have the same SNPs."""
    first, second = _alike_in_relationships(data.matrix) if isinstance(data, Grm) else _alike_in_calls((data, *others))
    if not len(first):
        return None
    samples = sum(len(cohort.samples) for cohort in (data, *others))
    individuals = linked(samples, first, second)
    # Where so many are alike, the SNPs tell haplotypes or populations apart, but not individuals.
    return None if np.bincount(individuals).max() > max(_MOST_COPIES, _LARGEST_SHARE * samples) else individuals
