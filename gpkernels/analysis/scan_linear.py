"""Least-squares scans: of the trait itself, and of its polygenic residuals (GRAMMAR)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels import association as kernels
from ..runtime import in_threads
from .association import Association, Information, batches, count_calls, score_sums
from .cohort import Cohort, Task, group_by
from .grm import snp_weights
from .mixed import fit_mixed
from .mixed_fit import MixedFit
from .spectrum import Kernel

LEAST_UNEXPLAINED = 1e-7  # share of the response's variance; float32 cannot tell less from a perfect fit


@dataclass
class Regression:
    """A response with the fixed effects projected out. Arrays cover the cohort and are 0 outside training."""

    task: Task
    weights: np.ndarray  # W
    basis: np.ndarray  # B, such that P = W - BB'
    residual: np.ndarray  # Py / sqrt(y'Py)
    length: float  # sqrt(y'Py)

    @property
    def dof(self) -> int:
        return int(self.task.train.sum()) - self.basis.shape[1]


def regressions(cohort: Cohort, tasks: Sequence[Task], responses: Sequence[np.ndarray]) -> list[Regression]:
    result = {}
    for same in group_by(task.train for task in tasks):
        train = tasks[same[0]].train
        weights = cohort.weights * train
        root = np.sqrt(weights)[:, None]
        q = np.linalg.qr(np.where(train[:, None], cohort.design(train).matrix, 0) * root)[0]
        y = np.where(train[:, None], np.column_stack([responses[i] for i in same]), 0) * root
        y -= q @ (q.T @ y)
        lengths, basis = np.linalg.norm(y, axis=0), q * root
        for i, residual, length in zip(same, (y * root / lengths).T, lengths):
            result[i] = Regression(tasks[i], weights, basis, residual, float(length))
    return [result[i] for i in range(len(tasks))]


def _least_squares(cohort: Cohort, fits: list[Regression]) -> Iterator[tuple[Association, np.ndarray, np.ndarray]]:
    """Each regression's tests, with the scores and information behind them."""
    geno, table = cohort.view(None)
    counts, sets = count_calls(geno, [fit.task for fit in fits]), group_by(fit.task.train for fit in fits)
    firsts = [same[0] for same in sets]
    weights = np.column_stack([fits[i].weights for i in firsts])
    columns = [fit.residual for fit in fits], [fits[i].basis for i in firsts], [counts[i] for i in firsts]
    if np.all(weights == 1):
        squares = (geno.variances * geno.n_samples).astype(np.float32)[:, None]
        scores, shared = score_sums(geno, kernels.plain_sums, (table, squares), *columns)
    else:
        scores, shared = score_sums(geno, kernels.weighted_sums, (table,), *columns, (geno.pad_samples(weights),))
    informations: dict[int, Information] = {i: one for same, one in zip(sets, shared) for i in same}

    def test(i: int) -> tuple[Association, np.ndarray, np.ndarray]:
        fit, score, (information, status) = fits[i], scores[i], informations[i]
        beta = score / information
        explained = beta * score
        variance = np.maximum(1 - explained, LEAST_UNEXPLAINED) / (fit.dof - 1)
        se = np.sqrt(variance / information) * fit.length
        tests = Association(fit.task, counts[i], beta * fit.length, se, explained / variance, status, fit.dof - 1)
        return tests, score, information

    return in_threads(test, zip(range(len(fits))))


def scan_linear(cohort: Cohort, tasks: Sequence[Task]) -> Iterator[Association]:
    for batch in batches(tasks, cohort.geno.n_snps, 4):
        for tests, _, _ in _least_squares(cohort, regressions(cohort, batch, [task.y for task in batch])):
            yield tests


def describe_null(fit: MixedFit) -> dict[str, Any]:
    names = "vg", "ve", "h2", "h2_se", "h2_mc_se", "boundary", "converged", "solver"
    return {name: fit.statistics[name] for name in names if name in fit.statistics}


@dataclass
class Grammar:
    tests: Association
    regression: Regression  # of the polygenic residuals
    correction: float  # what least-squares t^2 and F statistics on them are multiplied by


def scan_grammar(cohort: Cohort, tasks: Sequence[Task]) -> Iterator[Grammar]:
    """GRAMMAR-Gamma, which takes x'Px to be gamma times its least-squares value at every SNP.

    Gamma is the ratio of the two summed over the GRM's SNPs. The mixed model's sum is tr(PK), and at the REML
    estimates that equals y'PKPy, a weighted sum of the squared scores which the scan has found anyway.
    """
    weights = snp_weights(cohort.geno)
    for batch in batches(tasks, cohort.geno.n_snps, 4):
        nulls = {i: (fit.py / cohort.weights, describe_null(fit)) for i, fit in fit_mixed(Kernel(cohort), batch)}
        fits = regressions(cohort, batch, [nulls[i][0] for i in range(len(batch))])
        for i, (tests, score, information) in enumerate(_least_squares(cohort, fits)):
            null, fit, gamma, correction = nulls[i][1], fits[i], 1.0, 1.0
            if null["vg"] > 0 and (tested := ~np.isnan(information)).any():
                correction = float((weights @ np.where(tested, information, 0)) / (weights @ score**2) / fit.dof)
                gamma = fit.length**2 / (fit.dof * null["ve"] * correction)
            tests.beta /= gamma
            tests.se /= gamma * correction**0.5
            tests.statistic *= correction
            tests.null = {**null, "gamma": gamma}
            yield Grammar(tests, fit, correction)
