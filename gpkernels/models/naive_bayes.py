"""Naive Bayes on four genotype states, and what it shares with the networks that extend it."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import expit

from ..analysis.cohort import Cohort, Task
from ..data.genotypes import Genotypes
from .additive import centred_fit
from .base import Fit, Model, Need, Prediction, Predictor
from .baseline import fixed_effects_alone
from .score import LinearScore


@dataclass
class BayesPredictor(Predictor):
    """Log-odds from the covariates and PCs, plus the log likelihood ratio of the genotypes."""

    prior: LinearScore

    @abstractmethod
    def log_likelihood_ratio(self, geno: Genotypes) -> np.ndarray:
        """Per sample, given the SNPs in use."""

    def predict(self, cohort: Cohort) -> Prediction:
        cohort.geno.require_hard_calls("A model of genotype states")
        return self.prior.from_score(self.log_likelihood_ratio(cohort.view(self.snps)[0]), cohort)

    @property
    def uses_pcs(self) -> bool:
        return self.prior.uses_pcs


class BayesClassifier(Model):
    binary_only: ClassVar[bool] = True
    takes_weights: ClassVar[bool] = False

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        cohort.geno.require_hard_calls(f"Model {self.name}")

    @staticmethod
    def finish(cohort: Cohort, task: Task, predictor: BayesPredictor) -> Fit:
        score = predictor.log_likelihood_ratio(cohort.view(predictor.snps)[0])
        prior, fit = centred_fit(cohort, task, predictor.prior, score)
        return replace(fit, predictor=replace(predictor, prior=prior))


@dataclass
class NaiveBayesTable(BayesPredictor):
    stored_as: ClassVar[str] = "naive-bayes"
    log_ratios: np.ndarray  # (SNPs, 4) ln P(state | case) / P(state | control)

    def log_likelihood_ratio(self, geno: Genotypes) -> np.ndarray:
        return geno.dot(np.ones(geno.n_snps), self.log_ratios)

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        """The variance of each SNP's term under Hardy-Weinberg proportions."""
        p = frequencies if self.snps is None else frequencies[self.snps]
        shares, values = np.column_stack([(1 - p) ** 2, 2 * p * (1 - p), p**2]), self.log_ratios[:, :3]
        deviations = values - np.sum(shares * values, axis=1, keepdims=True)
        return self.spread(np.sum(shares * deviations**2, axis=1), len(frequencies))


def _balanced_classes(task: Task, prior_log_odds: np.ndarray) -> np.ndarray:
    """Weights of controls and of cases (samples, 2), under which the two have the same mean covariates and PCs.

    A SNP that only marks a covariate then says nothing more. Each class sums to its effective number of samples.
    """
    weights = np.column_stack([task.y == 0, task.y == 1]) * expit(prior_log_odds[:, None] * [1, -1])
    return weights * weights.sum(axis=0) / np.sum(weights**2, axis=0)


@dataclass(frozen=True)
class NaiveBayes(BayesClassifier):
    """Naive Bayes with Laplace smoothing, a missing call being a fourth state."""

    name: ClassVar[str] = "nb"

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        geno, prior = cohort.view(task.snps)[0], fixed_effects_alone(cohort, task)
        classes = _balanced_classes(task, prior.from_score(np.zeros(len(task.y)), cohort).prediction)
        totals = classes.sum(axis=0)
        called = [geno.t_dot(classes, indicator).astype(float) for indicator in np.eye(4)[:3]]
        shares = (np.stack([*called, totals - sum(called)], axis=1) + 1) / (totals + 4)
        log_ratios = np.log(shares[..., 1] / shares[..., 0]) * (geno.variances > 0)[:, None]
        return self.finish(
            cohort, task, NaiveBayesTable(task.snps, prior.encoding, prior, log_ratios.astype(np.float32))
        )
