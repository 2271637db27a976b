"""Cohorts and traits whose truth is known, for `bench.calibration`."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

import gpkernels as gpk

TRAINING, UNSEEN, SNPS, CAUSAL = 1000, 6000, 2000, 200
BACKGROUND_SNPS, NULL_SNPS, NULL_CHROMOSOME = 12_000, 30_000, "null"
_FST = 0.1


class Design(NamedTuple):
    family_size: int = 1
    populations: int = 1
    inbred: bool = False
    prevalence: float = 0.3  # of its binary traits
    quantitative: bool = True  # whether it has such traits too

    def families(self, samples: int) -> np.ndarray:
        return np.arange(samples) // self.family_size

    @property
    def groups(self) -> np.ndarray | None:
        """What folds of the training samples should keep together."""
        return self.families(TRAINING) if self.family_size > 1 else None


DESIGNS = {
    "Unrelated": Design(),
    "Families": Design(family_size=10),
    "Inbred": Design(inbred=True),
    "Structured": Design(populations=4),
    "1 case in 50": Design(prevalence=0.02, quantitative=False),
}


class Traits(NamedTuple):
    """Tables of samples by traits, whose variance is 1 on average."""

    values: pd.DataFrame
    genetic: pd.DataFrame
    ve: float

    @property
    def own_h2(self) -> np.ndarray:
        """Among the training samples, given the effects that each trait drew."""
        genetic = self.genetic[:TRAINING].var(ddof=0).to_numpy()
        return genetic / (genetic + self.ve)

    def cases(self, prevalence: float) -> pd.DataFrame:
        return (self.values > ndtri(1 - prevalence)).astype(int)


@dataclass
class Population:
    design: Design
    everyone: gpk.Genotypes  # the training samples first
    loci: int  # the first so many SNPs may be causal

    @cached_property
    def training(self) -> gpk.Genotypes:
        return self.everyone.subset(samples=slice(TRAINING))

    @cached_property
    def unseen(self) -> gpk.Genotypes:
        """Other families of the same populations."""
        return self.everyone.subset(samples=slice(TRAINING, None))

    @cached_property
    def standardised(self) -> np.ndarray:
        x = self.everyone.subset(snps=slice(self.loci)).to_numpy()
        # Scaling by the training samples' frequencies would give the unseen ones more genetic variance.
        mean = x.mean(axis=0)
        return (x - x[:TRAINING].mean(axis=0)) / np.sqrt(np.maximum(mean * (1 - mean / 2), 1e-3))

    @cached_property
    def snp_variance(self) -> float:
        """Among the training samples: the variance of genetic values over G-BLUP's vg."""
        return float(self.standardised[:TRAINING].var(axis=0).mean())

    def traits(
        self, rng: np.random.Generator, count: int, h2: float = 0.5, causal: int = CAUSAL, skewed: bool = False
    ) -> Traits:
        """Effects are drawn and not rescaled, so each trait's own h2 scatters about `h2`."""
        chosen = rng.permuted(np.tile(np.arange(self.loci) < causal, (count, 1)), axis=1).T
        effects = chosen * rng.normal(0, np.sqrt(h2 / causal / self.snp_variance), chosen.shape)
        genetic = self.standardised @ effects.astype(np.float32)
        noise = rng.standard_normal(genetic.shape)
        if skewed:
            noise = (np.exp(noise) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
        labels = pd.Index(self.everyone.samples["IID"]), [f"t{k}" for k in range(count)]
        return Traits(pd.DataFrame(genetic + np.sqrt(1 - h2) * noise, *labels), pd.DataFrame(genetic, *labels), 1 - h2)


@cache
def linked(name: str, seed: int) -> Population:
    """From `gpk.simulate`, so with LD."""
    design, size = DESIGNS[name], TRAINING + UNSEEN
    shape = {"family_size": design.family_size, "populations": design.populations, "inbred": design.inbred}
    geno = gpk.simulate(size, SNPS, fst=_FST, causal=1, seed=seed, **shape).genotypes  # type: ignore[arg-type]
    in_training = design.families(size) % (size // TRAINING) == 0
    return Population(design, geno.subset(samples=np.argsort(~in_training, kind="stable")), SNPS)


def unlinked(name: str, rng: np.random.Generator) -> Population:
    """Independent SNPs dropped through the design's families. A last chromosome has rare ones, and none causal."""
    design, rare = DESIGNS[name], np.exp(rng.uniform(np.log(0.001), np.log(0.5), NULL_SNPS))
    frequencies = np.r_[rng.uniform(0.05, 0.5, BACKGROUND_SNPS), rare][None]
    if design.populations > 1:
        drift = (1 - _FST) / _FST
        frequencies = rng.beta(frequencies * drift, (1 - frequencies) * drift, (design.populations, frequencies.size))
    family = design.families(TRAINING)
    by_family = frequencies.astype(np.float32)[np.arange(family[-1] + 1) % design.populations]

    def gametes() -> np.ndarray:
        first, second = (rng.random((2, *by_family.shape), np.float32) < by_family)[:, family]
        return np.where(rng.integers(2, size=first.shape, dtype=bool), first, second).astype(np.int8)

    x = 2 * gametes() if design.inbred else gametes() + gametes()
    labels = [*map(str, 1 + np.arange(BACKGROUND_SNPS) * 10 // BACKGROUND_SNPS), *[NULL_CHROMOSOME] * NULL_SNPS]
    samples = pd.DataFrame({"IID": [f"id{i}" for i in range(TRAINING)]})
    variants = pd.DataFrame({"CHROM": labels, "ID": range(x.shape[1]), "POS": range(1, x.shape[1] + 1)})
    return Population(design, gpk.Genotypes.from_matrix(x, samples, variants, coding="0/1/2"), BACKGROUND_SNPS)
