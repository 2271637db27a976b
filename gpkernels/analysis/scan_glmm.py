"""The logistic mixed model's scan: score tests with saddlepoint tails, and Firth's estimates for the hits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from ..data.stream import pad_rows
from ..kernels.algebra import fetch
from ..kernels.decode import decode_tile
from ..runtime import log
from .association import SADDLEPOINT_BEYOND, Association, Counts, Information, Status, count_calls, scanned
from .chromosomes_out import Genome, Part
from .cohort import Cohort, Task, among_all
from .firth import SnpRegressions
from .p_values import chi_square_of
from .pql import PqlFit, dense_step, fit_pql
from .precision_matrix import rounded_if_safe
from .scan_calibrated import calibrate_last_step, calibrated_scores, iterative_step, scores_by_part
from .scan_exact import among, triangular_scores
from .scan_hits import hits_of, large_hits
from .scan_logistic import saddlepoint_log_p, some_at_a_time
from .spectrum import Kernel

_LARGE_EFFECT = 1.0  # log odds per allele, beyond which one step from zero is far off
_MOST_REFITTED = 32  # fixed effects; beyond it they are only taken out of the SNP, as their cost goes with the square
_MODERATE_LOGIT = 9.0
_NEAR_ENOUGH = 0.03  # the largest change of a probability in the last step; the next would be about its square


def _correct_tails(cohort: Cohort, snps: np.ndarray, tests: Association, logit: np.ndarray) -> None:
    """Replace normal tails, too thin when cases or alleles are rare, by saddlepoint ones."""
    far = np.flatnonzero(tests.statistic > SADDLEPOINT_BEYOND**2)
    if not len(far):
        return
    log_p = saddlepoint_log_p(cohort, snps, tests, far, logit, (tests.beta / tests.se)[far].astype(float))
    found = ~np.isnan(log_p)
    tests.statistic[far[found]] = chi_square_of(log_p[found])
    tests.status[far] = np.where(found, Status.SPA, Status.SPA_FAILED)


def _estimate_hits(cohort: Cohort, snps: np.ndarray, tests: Association, logit: np.ndarray) -> None:
    """Firth's regression with the null's logits as an offset, plus the part of the effect that they have absorbed.

    Along x, the random effect is a nuisance of variance 1 / x'Px - 1 / x'Wx, estimated as that times the score.
    """
    large = np.flatnonzero((np.abs(tests.beta) > _LARGE_EFFECT) & (tests.status > Status.OK))
    if not len(wanted := np.union1d(hits_of(tests), large)):
        return
    train = tests.task.train
    fixed, y = cohort.design(train).matrix[train], tests.task.y[train]
    root, basis = np.sqrt(expit(logit) * expit(-logit) + 1e-12), np.empty((len(y), 0))
    if fixed.shape[1] > _MOST_REFITTED:
        fixed, basis = fixed[:, :1], np.linalg.qr(fixed * root[:, None])[0]
    for part in some_at_a_time("Estimating large effects", wanted, fixed):
        geno, table = scanned(cohort, snps[part], tests.counts.frequency[part])
        rows, start, room = np.arange(len(part)), np.zeros(fixed.shape[1]), 1 << (len(part) - 1).bit_length()
        x = fetch(decode_tile(geno.stream.on_device(room), pad_rows(table, room)))[rows, : len(train)][:, train].astype(
            float
        )
        x -= (x * root) @ basis @ basis.T / root
        problem = SnpRegressions(fixed, y, x, np.ones(x.shape, bool), logit)
        fit, variance = problem.fit(start, rows, firth=True), tests.se[part].astype(float) ** 2
        absorbed = np.maximum(variance - problem.variance_at(start), 0)
        beta = fit.coefficients[:, -1] + absorbed * tests.beta[part] / variance
        done = fit.converged
        tests.beta[part[done]], tests.se[part[done]] = beta[done], np.sqrt(fit.variance + absorbed)[done]


def _tests(
    cohort: Cohort, snps: np.ndarray, task: Task, counts: Counts, scores: tuple[np.ndarray, Information], fit: PqlFit
) -> Association:
    score, (value, status) = scores
    tests = Association(task, counts, score / value, value**-0.5, score**2 / value, status, null=_describe(fit))
    _correct_tails(cohort, snps, tests, fit.logit)
    _estimate_hits(cohort, snps, tests, fit.logit)
    return tests


def _describe(fit: PqlFit) -> dict[str, Any]:
    return {"tau": fit.tau, "converged": fit.converged}


def _fit(kernel: Kernel, task: Task, dense: bool, start: np.ndarray | None = None) -> PqlFit:
    train = task.train
    fixed, y = kernel.cohort.design(train).matrix[train], task.y[train]
    step: Any = partial(iterative_step, kernel, train)
    if dense:
        matrix = among(kernel, train)
        # A step divides by the weights, which vanish where a covariate separates some samples.
        if start is not None and np.abs(start[1:]).max() < _MODERATE_LOGIT:
            matrix = rounded_if_safe(matrix, start[0] / 4)
        step = partial(dense_step, matrix, fixed)
    fit = fit_pql(step, fixed, y, _NEAR_ENOUGH if start is not None else 1e-5 if dense else 1e-3, start)
    if not fit.converged:
        log.warning(f"The logistic mixed model did not converge for {task.trait}; its tests may be unreliable")
    return fit


def _residual(task: Task, fit: PqlFit) -> np.ndarray:
    return among_all(task.y[task.train] - expit(fit.logit), task.train, np.float32)


def fit_whole(kernel: Kernel, tasks: list[Task], dense: bool) -> list[tuple[dict[str, Any], np.ndarray]]:
    """Each task's summary, and the start of its fits on similar GRMs."""
    return [(_describe(fit), np.append(fit.tau, fit.logit)) for fit in (_fit(kernel, task, dense) for task in tasks)]


def nearby(kernel: Kernel, snps: np.ndarray, tasks: list[Task], starts: list) -> list[Association]:
    cohort, result = kernel.cohort, []
    for task, counts, start in zip(tasks, count_calls(cohort.view(snps)[0], tasks), starts):
        fit = _fit(kernel, task, True, start)
        scores = triangular_scores(cohort, snps, task.train, counts, fit.precision, _residual(task, fit))
        result.append(_tests(cohort, snps, task, counts, scores, fit))
    return result


def exact(kernel: Kernel, snps: np.ndarray, tasks: list[Task]) -> list[Association]:
    return nearby(kernel, snps, tasks, [None] * len(tasks))


def iterative(
    kernel: Kernel, snps: np.ndarray, tasks: list[Task], start: np.ndarray | None = None
) -> list[Association]:
    cohort, result = kernel.cohort, []
    for task, counts in zip(tasks, count_calls(cohort.view(snps)[0], tasks)):
        fit = _fit(kernel, task, False, start)
        calibration = calibrate_last_step(fit.precision[0], snps)
        [scores] = calibrated_scores(cohort, snps, counts, [calibration], [_residual(task, fit)])
        result.append(_tests(cohort, snps, task, counts, scores, fit))
        result[-1].null |= calibration.summary
    return result


def all_at_once(genome: Genome, parts: list[Part], tasks: list[Task]) -> Iterator[tuple[int, dict, list[Association]]]:
    """Each task's position, summary and tests by part, from the working model of one fit on the whole genome."""
    cohort = genome.cohort
    counts = [count_calls(cohort.view(part.snps)[0], tasks) for part in parts]
    for i, task in enumerate(tasks):
        fit, results = _fit(Kernel(cohort), task, False), []
        block, ritz = fit.precision
        for part, own, (calibration, pz) in zip(parts, counts, scores_by_part(genome, parts, block, ritz, fit.tau)):
            [scores] = calibrated_scores(cohort, part.snps, own[i], [calibration], [pz])
            logit = (block.responses[:, 0] - pz / block.weights)[task.train]
            without = PqlFit(fit.tau * genome.share_left(part.group), logit, None, fit.converged)
            tests = _tests(cohort, part.snps, task, own[i], scores, without)
            # A major gene shapes the working model itself, so its chromosome needs one of its own.
            if len(large_hits(tests)):
                [tests] = iterative(genome.without(part.group), part.snps, [task], np.append(without.tau, logit))
            results.append(tests)
        yield i, _describe(fit) | calibration.summary, results
