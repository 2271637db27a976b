"""Efficient Bayesian multivariate classification (Cooper et al. 2010)."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import logit

from ..analysis.cohort import Cohort, Task
from ..analysis.network_search import Family, NetworkSearch, cell_of, read_states, snps_of
from ..data.genotypes import Genotypes
from ..errors import require_between
from .base import Fit, Need
from .baseline import fixed_effects_alone
from .naive_bayes import BayesClassifier, BayesPredictor


@dataclass
class Network(BayesPredictor):
    """An augmented naive Bayes network."""

    stored_as: ClassVar[str] = "network"
    families: list[list[int]]  # a child after its parents, as positions in `snps`
    log_ratios: list[np.ndarray]  # per family and joint state

    def log_likelihood_ratio(self, geno: Genotypes) -> np.ndarray:
        states = read_states(geno, np.arange(geno.n_snps))
        terms = (ratios[cell_of(states[:, family])] for family, ratios in zip(self.families, self.log_ratios))
        return sum(terms, np.zeros(geno.n_samples))


def describe_network(trait: str, families: list[Family], variants: pd.DataFrame) -> list[str]:
    """A line per SNP, with an arrow from its parents."""

    def name(snp: int) -> str:
        variant = variants.iloc[snp]
        return f"{variant['CHROM']}:{variant['POS']}" if variant["ID"] == "." else variant["ID"]

    lines = [f"{', '.join([trait, *map(name, parents)])} -> {name(child)}" for *parents, child in families]
    return lines or [f"{trait} (no SNP improves the score)"]


@dataclass(frozen=True)
class EBMC(BayesClassifier):
    """A small Bayesian network found by greedy search over all SNPs.

    `pess` is the prior equivalent sample size, which smooths, and `enp` the expected number of predictors.
    """

    name: ClassVar[str] = "ebmc"
    pess: float = 20.0
    enp: float = 20.0

    def __post_init__(self) -> None:
        require_between("--pess", self.pess, 0.01, 1e6)
        require_between("--enp", self.enp, 1e-6)

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        geno = cohort.view(task.snps)[0]
        samples = np.random.default_rng(task.seed).permutation(np.flatnonzero(task.train))
        y, prior = task.y[samples], fixed_effects_alone(cohort, task)
        # The covariates count as one more child of the target, so a SNP must add to what they say.
        prevalence = logit(y.mean())
        offset = prior.from_score(np.zeros(len(task.y)), cohort).prediction[samples] - prevalence
        search = NetworkSearch(geno, samples, y, offset, self.pess, self.enp)
        families = search.run()

        used = snps_of(families)
        fixed = prior.fixed.copy()
        fixed[0] += search.prior_log_odds - prevalence
        network = Network(
            np.array(used, int) if task.snps is None else task.snps[used],
            prior.encoding,
            replace(prior, fixed=fixed),
            [[used.index(snp) for snp in family] for family in families],
            [search.log_ratios(family) for family in families],
        )
        fit = self.finish(cohort, task, network)
        fit.summary |= {
            "network": describe_network(task.trait, families, geno.variants),
            "network_snps": len(used),
            "log_score": search.score(families),
            "log_score_without_snps": search.score([]),
        }
        return fit
