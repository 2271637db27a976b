"""Simulated cohorts with linkage disequilibrium, families and populations.

The genome is a chain of LD blocks. Each block has a few ancestral haplotypes related by a tree, and its
SNPs are mutations on that tree. Populations carry the haplotypes at drifted frequencies. Founders tend to
stay on the same ancestral lineage from one block to the next, and children recombine their parents'
haplotypes between blocks. Only one block is in memory at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import require_between
from ..kernels.decode import encode
from ..runtime import progress, require_memory
from .genotypes import SAMPLE_DEFAULTS, VARIANT_DEFAULTS, Genotypes, complete
from .outputs import PathLike, staged, with_suffix, write_table
from .plink import MISSING_COUNT, read_plink, write_fileset
from .sources import Encoded

_HAPLOTYPES = 16  # so that a pair of them fits in a byte
_MEAN_BLOCK_SNPS = 12
_MEAN_SPACING_BP = 5000
_STAY_ON_LINEAGE = 0.4
_CROSSOVERS_PER_CHROMOSOME = 1.5


@dataclass
class Simulation:
    genotypes: Genotypes
    phenotypes: pd.DataFrame  # indexed by IID
    covariates: pd.DataFrame  # sex, population and family
    genetic_values: pd.DataFrame  # on the liability scale for a binary trait
    effects: pd.DataFrame  # of the causal SNPs, per copy of A1


def _ancestral_alleles(rng: np.random.Generator, snps: int) -> np.ndarray:
    """(SNPs, haplotypes): each SNP marks one clade of a random tree, common clades more often."""
    clades = list(np.eye(_HAPLOTYPES, dtype=np.int8))
    open_clades = clades.copy()
    for place in rng.random(_HAPLOTYPES - 2):
        first = int(place * (len(open_clades) - 1))
        open_clades[first : first + 2] = [open_clades[first] + open_clades[first + 1]]
        clades.append(open_clades[first])
    tree = np.array(clades)
    sizes = tree.sum(axis=1)
    preference = np.cumsum(np.minimum(sizes, _HAPLOTYPES - sizes) ** 1.5)
    chosen = np.searchsorted(preference, rng.random(snps) * preference[-1])
    return tree[chosen] ^ (rng.random((snps, 1)) < 0.5)


@dataclass
class _Genome:
    rng: np.random.Generator
    family: np.ndarray
    population_of_family: np.ndarray
    fst: float
    inbred: bool

    def chromosome(self, snps: int) -> Iterator[np.ndarray]:
        """Blocks (SNPs, samples) of A1 counts."""
        rng, families = self.rng, len(self.population_of_family)
        lineage = rng.random((families, 4))  # both haplotypes of both parents
        inherited = rng.random((2, len(self.family))) < 0.5
        crossover = min(0.5, _CROSSOVERS_PER_CHROMOSOME * _MEAN_BLOCK_SNPS / snps)
        offset = self.population_of_family[:, None]
        while snps:
            size = min(snps, rng.geometric(1 / _MEAN_BLOCK_SNPS))
            snps -= size
            ancestral = rng.dirichlet(np.full(_HAPLOTYPES, 3.0))
            shares = rng.dirichlet(ancestral * (1 - self.fst) / self.fst, offset.max() + 1)
            lineage = np.where(rng.random(lineage.shape) < _STAY_ON_LINEAGE, lineage, rng.random(lineage.shape))
            # Population k's cumulative shares run from k to k + 1, so one search serves them all.
            parents = np.searchsorted(np.cumsum(shares), lineage + offset) - _HAPLOTYPES * offset
            parents = parents.clip(0, _HAPLOTYPES - 1).ravel()
            inherited ^= rng.random(inherited.shape) < crossover
            first, second = parents[4 * self.family + inherited + [[0], [2]]]
            if self.inbred:
                first = second = np.where(inherited[0] ^ inherited[1], first, second)
            alleles = _ancestral_alleles(rng, size)
            counts = (alleles[:, :, None] + alleles[:, None, :]).reshape(size, -1)
            yield counts.take(first * _HAPLOTYPES + second, axis=1)


def simulate(
    samples: int = 1000,
    snps: int = 10_000,
    *,
    h2: float = 0.5,
    causal: int | None = None,
    major_loci: int = 0,
    major_share: float = 0.5,
    traits: int = 1,
    prevalence: float | None = None,
    family_size: int = 4,
    populations: int = 1,
    fst: float = 0.02,
    chromosomes: int = 10,
    missing_rate: float = 0.0,
    inbred: bool = False,
    seed: int = 1,
    out: PathLike | None = None,
) -> Simulation:
    """Simulate a cohort, in memory or streamed to the files at `out`.

    Each trait has `causal` SNPs (by default 1,000), of which `major_loci` carry `major_share` of the genetic
    variance. Families are full sibs. With a `prevalence`, the samples of highest liability are cases.
    """
    causal = min(1000, snps) if causal is None else causal
    for name, count in (("snps", snps), ("traits", traits), ("family size", family_size)):
        require_between(name, count, 1)
    require_between("samples", samples, 2)
    require_between("causal", causal, 1, snps)
    require_between("major loci", major_loci, 0, causal)
    require_between("populations", populations, 1, -(-samples // family_size))
    require_between("chromosomes", chromosomes, 1)
    require_between("fst", fst, 1e-6, 0.9)
    require_between("prevalence", prevalence, 1 / samples, 1 - 1 / samples)
    for name, share in (("h2", h2), ("major share", major_share), ("missing rate", missing_rate)):
        require_between(name, share, 0, 1)
    if out is None:
        require_memory(samples * snps / 2, "This simulation", "Stream it to files with `out`.")

    rng, trait_rng, call_rng = np.random.default_rng(seed).spawn(3)
    family = np.arange(samples) // family_size
    population = np.arange(family[-1] + 1) * populations // (family[-1] + 1)
    sex = rng.integers(1, 3, samples)
    ids = pd.DataFrame({"FID": [f"fam{f + 1}" for f in family], "IID": [f"id{i + 1}" for i in range(samples)]})
    sample_table = complete(ids.assign(sex=sex), SAMPLE_DEFAULTS)
    chromosome = np.arange(snps) * min(chromosomes, snps) // snps
    steps = pd.Series(rng.geometric(1 / _MEAN_SPACING_BP, snps))
    alleles = np.array([["A", "G"], ["C", "T"], ["G", "A"], ["T", "C"], ["A", "C"], ["G", "T"]])
    a1, a2 = alleles[rng.integers(len(alleles), size=snps)].T
    columns = {"CHROM": chromosome + 1, "POS": steps.groupby(chromosome).cumsum(), "A1": a1, "A2": a2}
    variants = complete(pd.DataFrame({**columns, "ID": [f"snp{j + 1}" for j in range(snps)]}), VARIANT_DEFAULTS)

    # Effects are drawn per standard deviation of a SNP, and rescaled when its block is generated.
    locus = np.concatenate([trait_rng.choice(snps, causal, replace=False) for _ in range(traits)])
    effect: np.ndarray = trait_rng.standard_normal((traits, causal))
    if major_loci:
        effect *= np.sqrt((1 - major_share) / max(causal - major_loci, 1))
        effect[:, :major_loci] = trait_rng.choice([-1, 1], (traits, major_loci)) * np.sqrt(major_share / major_loci)
    order = np.argsort(locus, kind="stable")
    locus, trait, effect = locus[order], order // causal, effect.ravel()[order]
    genetic = np.zeros((traits, samples))

    def blocks() -> Iterator[np.ndarray]:
        genome, start = _Genome(rng, family, population, fst, inbred), 0
        with progress("Simulating", snps) as advance:
            for size in np.bincount(chromosome).tolist():
                for block in genome.chromosome(size):
                    for k in range(*np.searchsorted(locus, [start, start + len(block)])):
                        counts = block[locus[k] - start]
                        effect[k] = effect[k] / spread if (spread := counts.std()) else 0
                        genetic[trait[k]] += effect[k] * (counts - counts.mean())
                    lost = call_rng.poisson(-np.log1p(-min(missing_rate, 0.999)) * block.size)
                    block.ravel()[call_rng.integers(block.size, size=lost)] = MISSING_COUNT
                    start += len(block)
                    yield block
                    advance(len(block))

    def finish(genotypes: Genotypes) -> Simulation:
        scale = np.sqrt(h2) / np.maximum(genetic.std(axis=1), 1e-12)
        values = genetic.T * scale
        observed = values + np.sqrt(1 - h2) * trait_rng.standard_normal((traits, samples)).T
        if prevalence is not None:
            observed = (observed > np.quantile(observed, 1 - prevalence, axis=0)).astype(int)
        names, index = np.array([f"trait{t + 1}" for t in range(traits)]), pd.Index(ids["IID"])
        covariates = {
            "sex": np.where(sex == 1, "M", "F"),
            "population": [f"pop{p + 1}" for p in population[family]],
            "family": ids["FID"].to_numpy(),
        }
        effects = variants.iloc[locus].drop(columns="CM").assign(trait=names[trait], BETA=effect * scale[trait])
        effects = effects.iloc[np.argsort(trait, kind="stable")].reset_index(drop=True)
        return Simulation(
            genotypes,
            pd.DataFrame(observed, index, names),
            pd.DataFrame(covariates, index),
            pd.DataFrame(values, index, names),
            effects[["trait", "CHROM", "POS", "ID", "A1", "A2", "BETA"]],
        )

    if out is None:
        calls = [encode(np.where(block < 0, np.float32(np.nan), block), packed=True) for block in blocks()]
        return finish(Genotypes(Encoded(np.concatenate(calls)), sample_table, variants))
    with staged(out) as scratch:
        write_fileset(scratch, sample_table, variants, blocks())
        result = finish(read_plink(scratch))
        tables = {
            ".pheno": result.phenotypes,
            ".covar": result.covariates,
            ".genetic.tsv": result.genetic_values,
        }
        for suffix, table in tables.items():
            write_table(with_suffix(scratch, suffix), ids.join(table, on="IID"))
        write_table(with_suffix(scratch, ".causal.tsv"), result.effects)
    return result
