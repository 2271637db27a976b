"""Logistic regression on each SNP, falling back on Firth's under separation."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit, log_ndtr

from ..kernels.logistic_scan import LogisticNull, has_converged, logistic_fits, saddlepoint_tails
from ..runtime import progress
from .association import LEAST_FREE_VARIANCE, Association, Counts, Information, Status, batches, count_calls, scanned
from .cohort import Cohort, Task, among_all
from .firth import SnpRegressions
from .logistic import fit_logistic
from .rare_alleles import doubtful_tests, raise_p_values

_WALD_COLLAPSES = 4.0  # log odds per allele, beyond which a larger effect tends to give a weaker Wald test
_SEPARATED = 1e3  # variance of the effect times that of the SNP; with a finite estimate it is far smaller


def _logistic_null(cohort: Cohort, task: Task, logit: np.ndarray, dtype: type = np.float32) -> LogisticNull:
    """The kernels' view of a null model with these logits for the training samples."""

    def padded(values: np.ndarray) -> np.ndarray:
        return cohort.geno.pad_samples(among_all(values, task.train), dtype)

    weights, fixed = expit(logit) * expit(-logit), cohort.design(task.train).matrix[task.train]
    basis = padded(fixed @ np.linalg.inv(np.linalg.qr(fixed * np.sqrt(weights + 1e-12)[:, None], mode="r")))
    y, train = padded(task.y[task.train]), padded(np.ones(len(logit)))
    return LogisticNull(y, train, padded(logit), basis, basis.T.copy(), padded(weights))  # type: ignore[arg-type]


def saddlepoint_log_p(
    cohort: Cohort, snps: np.ndarray, tests: Association, rows: np.ndarray, logit: np.ndarray, z: np.ndarray | None
) -> np.ndarray:
    """Two-sided, for the scores of some `rows` of `tests`, and NaN where none is found. `z` is a mixed model's."""
    geno, table = scanned(cohort, snps[rows], tests.counts.frequency[rows])
    null, tile = _logistic_null(cohort, tests.task, logit, np.float64), geno.stream.tile_rows(2**16, at_least=16)
    per_snp, shared = ((table,), (None, null)) if z is None else ((table, z), (null,))
    deviates = geno.stream.map("Saddlepoint correction", saddlepoint_tails, per_snp, shared, tile)
    found, log_p = np.isfinite(deviates[:, 0]) & ~np.isnan(deviates[:, 1]), np.full(len(rows), np.nan)
    log_p[found] = np.logaddexp(*log_ndtr(-deviates[found].T))
    return np.minimum(log_p, 0)


def some_at_a_time(label: str, snps: np.ndarray, fixed: np.ndarray) -> Iterator[np.ndarray]:
    """As many SNPs as `SnpRegressions` should take at once."""
    step = max(2**21 // (fixed.size + 8 * len(fixed)), 1)
    with progress(label, len(snps)) as advance:
        for first in range(0, len(snps), step):
            yield (part := snps[first : first + step])
            advance(len(part))


def _refit(problem: SnpRegressions, start: np.ndarray, tests: Association, snps: np.ndarray) -> None:
    plain = problem.fit(start, np.arange(len(snps)))
    beta, variance = plain.coefficients[:, -1], plain.variance
    separated = ~plain.converged | (variance * np.mean(problem.x**2, axis=1) > _SEPARATED)
    statistic, status = beta**2 / variance, np.zeros(len(snps), np.uint8)
    if len(rows := np.flatnonzero(~separated & (np.abs(beta) > _WALD_COLLAPSES))):
        statistic[rows] = 2 * (plain.loglik[rows] - problem.fit(start, rows, with_snp=False).loglik)
        status[rows] = Status.LRT
    if len(rows := np.flatnonzero(separated)):
        # The plain null is no place to start if the covariates alone separate some samples.
        full, null = (problem.fit(np.zeros_like(start), rows, True, with_snp) for with_snp in (True, False))
        beta[rows], variance[rows] = full.coefficients[:, -1], full.variance
        statistic[rows] = 2 * (full.loglik - null.loglik)
        status[rows] = np.where(full.converged & null.converged, Status.FIRTH, Status.NOT_CONVERGED)
        status[rows[full.variance > _SEPARATED**2]] = Status.COLLINEAR  # among the called samples only
    tests.status[snps] = status
    for column, values in ((tests.beta, beta), (tests.se, np.sqrt(variance)), (tests.statistic, statistic.clip(0))):
        column[snps] = np.where(status > Status.FIRTH, np.nan, values)


def _scan(cohort: Cohort, task: Task, counts: Counts, snps: np.ndarray | None) -> Association:
    geno, table = cohort.view(snps)
    fixed, y = cohort.design(task.train).matrix[task.train], task.y[task.train]
    start = fit_logistic(fixed, y)
    null, tile = _logistic_null(cohort, task, fixed @ start), geno.stream.tile_rows(2**18, at_least=32)
    fits = geno.stream.map("Testing SNPs", logistic_fits, (table.astype(np.float32),), (null,), tile)
    settled = has_converged(fits) & (np.abs(fits.beta) <= _WALD_COLLAPSES)
    information, status = Information.of(
        np.where(settled, fits.information, np.nan), fits.free > LEAST_FREE_VARIANCE, counts
    )
    beta = np.where(np.isnan(information), np.nan, fits.beta)
    tests = Association(task, counts, beta, information**-0.5, beta**2 * information, status)

    for part in some_at_a_time(
        "Refitting SNPs near separation", np.flatnonzero(~settled & (status == Status.OK)), fixed
    ):
        x = geno.subset(snps=part).to_numpy().T[:, task.train].astype(float)
        x -= 2 * counts.frequency[part, None]
        _refit(SnpRegressions(fixed, y, np.nan_to_num(x), ~np.isnan(x)), start, tests, part)

    # With few cases, a Wald test's tails are far too thin for a rare allele.
    rows = doubtful_tests(tests, y - expit(fixed @ start))
    if len(rows := rows[tests.status[rows] == Status.OK]):
        places = np.arange(geno.n_snps) if snps is None else snps
        raise_p_values(tests, rows, saddlepoint_log_p(cohort, places, tests, rows, fixed @ start, None))
    return tests


def scan_logistic(cohort: Cohort, tasks: Sequence[Task], snps: np.ndarray | None = None) -> Iterator[Association]:
    """Test `snps`, by default all. A sample without a call is left out of that SNP's fit."""
    for batch in batches(tasks, cohort.geno.n_snps, 0):
        for task, counts in zip(batch, count_calls(cohort.view(snps)[0], batch)):
            yield _scan(cohort, task, counts, snps)
