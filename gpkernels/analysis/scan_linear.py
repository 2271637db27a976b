"""Least-squares scans: of the trait itself, and of its polygenic residuals (GRAMMAR)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.genotypes import Genotypes
from ..kernels import association as kernels
from ..runtime import in_threads
from .association import (
    Association,
    Counts,
    batches,
    by_column,
    count_calls,
    informations,
    scanned,
    score_columns,
    t_tests,
)
from .cohort import Cohort, Task, group_by
from .grm import snp_weights
from .mixed import fit_mixed
from .mixed_fit import MixedFit
from .rare_alleles import correct_rare_alleles
from .spectrum import Kernel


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

    @property
    def exchangeable(self) -> np.ndarray:
        """The training samples' residuals, with one variance."""
        return self.residual[self.task.train] / np.sqrt(self.weights[self.task.train])


def regressions(cohort: Cohort, tasks: Sequence[Task], responses: Sequence[np.ndarray]) -> list[Regression]:
    result = {}
    for same in group_by(task.train for task in tasks):
        train = tasks[same[0]].train
        weights = cohort.weights * train
        root = np.sqrt(weights)[:, None]
        q = np.linalg.qr(np.where(train[:, None], cohort.design(train).matrix, 0) * root)[0]
        y, basis = np.array([np.where(train, responses[i], 0) * root[:, 0] for i in same]), q * root
        for i, row, along in zip(same, y, y @ q):
            length = float(np.linalg.norm(left := row - q @ along))
            result[i] = Regression(tasks[i], weights, basis, left * root[:, 0] / length, length)
    return [result[i] for i in range(len(tasks))]


class Pass(NamedTuple):
    """One pass over the genotypes for several regressions."""

    geno: Genotypes
    kernel: Callable[..., kernels.ScoreSums]
    per_snp: tuple
    shared: tuple
    sets: np.ndarray  # the number of each regression's training set
    counts: list[Counts]  # of each set

    @classmethod
    def of(cls, cohort: Cohort, fits: list[Regression], counts: list[Counts]) -> "Pass":
        groups = group_by(fit.task.train for fit in fits)
        sets = np.repeat(np.arange(len(groups)), list(map(len, groups)))[np.argsort(np.concatenate(groups))]
        firsts, counts = [fits[same[0]] for same in groups], [counts[same[0]] for same in groups]
        geno, table = scanned(cohort, None, counts[0].frequency) if len(groups) == 1 else cohort.view(None)
        weights = geno.pad_samples(np.column_stack([fit.weights for fit in firsts]))
        columns = score_columns(geno, [fit.residual for fit in fits], [fit.basis for fit in firsts])
        if np.all(weights[: geno.n_samples] == 1):
            return cls(geno, kernels.plain_sums, (table, counts[0].spread[:, None]), columns, sets, counts)
        if len(groups) == 1 or not geno.missing_rates.any():
            return cls(geno, kernels.weighted_sums, (table,), (*columns, weights), sets, counts)
        means = np.column_stack([own.frequency for own in counts])
        fills = np.nan_to_num(2 * (means - cohort.frequencies[:, None])).astype(np.float32)
        of_columns = np.concatenate([sets, np.argmax(columns[1], axis=1)])
        return cls(geno, kernels.refilled_sums, (table, fills), (*columns, weights, of_columns), sets, counts)


def _least_squares[T](
    cohort: Cohort, fits: list[Regression], finish: Callable[[int, Association, np.ndarray, np.ndarray], T]
) -> Iterator[T]:
    """Each regression's tests, once `finish` has seen them with their position, scores and information."""
    counts = count_calls(cohort.geno, [fit.task for fit in fits])
    plan = Pass.of(cohort, fits, counts)
    scores, explained, total = by_column(plan.geno, "Testing SNPs", plan.kernel, plan.per_snp, plan.shared)
    by_set = informations(explained, total, plan.counts)

    def test(i: int) -> T:
        fit, information = fits[i], by_set[plan.sets[i]]
        tests = t_tests(fit.task, counts[i], scores[i], information, fit.length, fit.dof)
        result = finish(i, tests, scores[i], information.value)
        correct_rare_alleles(tests, fit.exchangeable)
        return result

    return in_threads(test, zip(range(len(fits))))


def scan_linear(cohort: Cohort, tasks: Sequence[Task]) -> Iterator[Association]:
    for batch in batches(tasks, cohort.geno.n_snps, 4):
        fits = regressions(cohort, batch, [task.y for task in batch])
        yield from _least_squares(cohort, fits, lambda i, tests, *_: tests)


def describe_null(fit: MixedFit) -> dict[str, Any]:
    names = "vg", "ve", "h2", "h2_se", "h2_mc_se", "boundary", "converged", "solver"
    intervals = fit.intervals() if fit.statistics["boundary"] else {}
    return {name: fit.statistics[name] for name in names if name in fit.statistics} | intervals


@dataclass
class Grammar:
    tests: Association
    regression: Regression  # of the polygenic residuals
    correction: float  # what least-squares t^2 and F statistics on them are multiplied by


def _grammar(cohort: Cohort, tasks: list[Task]) -> Iterator[Grammar]:
    weights = snp_weights(cohort.geno)
    nulls = {i: (fit.py / cohort.weights, describe_null(fit)) for i, fit in fit_mixed(Kernel(cohort), tasks)}
    fits = regressions(cohort, tasks, [nulls[i][0] for i in range(len(tasks))])

    def corrected(i: int, tests: Association, score: np.ndarray, information: np.ndarray) -> Grammar:
        null, fit, gamma, correction = nulls[i][1], fits[i], 1.0, 1.0
        if null["vg"] > 0 and (tested := ~np.isnan(information)).any():
            correction = float((weights @ np.where(tested, information, 0)) / (weights @ score**2) / fit.dof)
            gamma = fit.length**2 / (fit.dof * null["ve"] * correction)
        tests.beta /= gamma
        tests.se /= gamma * correction**0.5
        tests.statistic *= correction
        tests.null = {**null, "gamma": gamma}
        return Grammar(tests, fit, correction)

    return _least_squares(cohort, fits, corrected)


def scan_grammar(cohort: Cohort, tasks: Sequence[Task]) -> Iterator[Grammar]:
    """GRAMMAR-Gamma, which takes x'Px to be gamma times its least-squares value at every SNP.

    Gamma is the ratio of the two summed over the GRM's SNPs. The mixed model's sum is tr(PK), and at the REML
    estimates that equals y'PKPy, a weighted sum of the squared scores which the scan has found anyway.
    """
    for batch in batches(tasks, cohort.geno.n_snps, 4):
        yield from _grammar(cohort, batch)
