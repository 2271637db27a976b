"""Mixed-model scans with variance components fixed at the null fit, for quantitative and binary traits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from types import ModuleType

import numpy as np
from scipy.special import expit, log_ndtr

from ..data.plan import algebra_budget, require_device_memory
from ..errors import InputError, some
from ..kernels.algebra import Array, algebra
from ..kernels.instructions import on_cpu
from ..kernels.logistic_scan import saddlepoint_tails
from ..runtime import log, progress
from .association import Association, Counts, Information, Status, batches, count_calls
from .cohort import Cohort, Task, among_all, group_by
from .exact_reml import fit_exactly
from .iterative_reml import fit_iteratively
from .mixed import choose_solver
from .p_values import chi_square_of
from .pql import PqlFit, dense_step, fit_pql
from .precision_matrix import Precision
from .scan_calibrated import Calibration, calibrate_last_step, calibrated_scores, gauge_snps, iterative_step
from .scan_exact import rotated_scores, triangular_scores
from .scan_linear import describe_null
from .scan_logistic import logistic_null
from .spectrum import Kernel

# Tests `snps` (None for all) against a null model with this kernel, exactly or with a calibrated variance.
MixedScan = Callable[[Kernel, np.ndarray | None, list[Task], bool], list[Association]]

_TRAITS_TO_ROTATE = 3  # a full rotation costs two triangular products, but serves any number of traits
_SADDLEPOINT_BEYOND = 2.0  # standard deviations; nearer the mean, the normal approximation is good


@algebra
def _square_part(xp: ModuleType, matrix: Array, rows: Array) -> Array:
    return matrix[xp.ix_(rows, rows)]


def _among(kernel: Kernel, train: np.ndarray) -> Array:
    return kernel.matrix if train.all() else _square_part(kernel.matrix, np.flatnonzero(train))


def _score_test(task: Task, counts: Counts, score: np.ndarray, information: Information, scale: float) -> Association:
    """`score` is in units of `scale`, the residual standard deviation."""
    value, status = information
    return Association(task, counts, score / value * scale, scale / np.sqrt(value), score**2 / value, status)


def _calibrated_lmm(kernel: Kernel, snps: np.ndarray | None, tasks: list[Task]) -> list[Association]:
    cohort, result = kernel.cohort, {}
    counts = count_calls(cohort.view(snps)[0], tasks)
    fitted = fit_iteratively(kernel, tasks, gauges=gauge_snps(cohort, snps))
    for _, together in groupby(fitted, lambda item: item[1].block):
        positions, fits = zip(*together)
        nulls = [(Calibration.of(fit.block, fit.ritz, fit.ratio), fit.py / fit.ve**0.5) for fit in fits]
        scores = calibrated_scores(cohort, snps, counts[positions[0]], nulls)
        for i, fit, (calibration, _), own in zip(positions, fits, nulls, scores):
            tests = _score_test(tasks[i], counts[i], *own, fit.ve**0.5)
            result[i] = replace(tests, null=describe_null(fit) | calibration.summary)
    return [result[i] for i in range(len(tasks))]


def lmm(kernel: Kernel, snps: np.ndarray | None, tasks: list[Task], exact: bool) -> list[Association]:
    if not exact:
        return _calibrated_lmm(kernel, snps, tasks)
    cohort, result = kernel.cohort, {}
    nulls = {i: ((fit.ratio, fit.py / fit.ve**0.5), describe_null(fit)) for i, fit in fit_exactly(kernel, tasks)}
    counts = count_calls(cohort.view(snps)[0], tasks)
    for same in group_by(task.train for task in tasks):
        train, shared, fits = tasks[same[0]].train, counts[same[0]], [nulls[i][0] for i in same]
        if len(same) >= _TRAITS_TO_ROTATE:
            scores = list(rotated_scores(kernel, snps, train, shared, fits))
        else:
            matrix, weights, fixed = _among(kernel, train), cohort.weights[train], cohort.design(train).matrix[train]
            scores = [
                triangular_scores(cohort, snps, train, shared, Precision.of(matrix, ratio, weights, fixed), py)
                for ratio, py in fits
            ]
        for i, (score, information) in zip(same, scores):
            null = nulls[i][1]
            result[i] = replace(_score_test(tasks[i], shared, score, information, null["ve"] ** 0.5), null=null)
    return [result[i] for i in range(len(tasks))]


def _correct_tails(cohort: Cohort, snps: np.ndarray | None, tests: Association, logit: np.ndarray) -> None:
    """Replace normal tails, too thin when cases or alleles are rare, by saddlepoint ones."""
    far = np.flatnonzero(tests.statistic > _SADDLEPOINT_BEYOND**2)
    if not len(far):
        return
    geno, table = cohort.view(far if snps is None else snps[far])
    z, null = (tests.beta / tests.se)[far].astype(float), logistic_null(cohort, tests.task, logit, np.float64)
    tile = geno.stream.tile_rows(2**16, at_least=16)
    deviates = geno.stream.map("Saddlepoint correction", saddlepoint_tails, (table, z), (null,), tile)
    found = np.isfinite(deviates[:, 0]) & ~np.isnan(deviates[:, 1])
    log_p = np.logaddexp(*log_ndtr(-deviates[found].T))
    tests.statistic[far[found]] = chi_square_of(np.minimum(log_p, 0))
    tests.status[far] = np.where(found, Status.SPA, Status.SPA_FAILED)


def glmm(kernel: Kernel, snps: np.ndarray | None, tasks: list[Task], exact: bool) -> list[Association]:
    cohort, result = kernel.cohort, []
    for task, counts in zip(tasks, count_calls(cohort.view(snps)[0], tasks)):
        train = task.train
        fixed, y = cohort.design(train).matrix[train], task.y[train]
        fit: PqlFit
        if exact:
            fit = fit_pql(partial(dense_step, _among(kernel, train), fixed), fixed, y)
        else:
            fit = fit_pql(partial(iterative_step, kernel, train), fixed, y, 1e-3)
        if not fit.converged:
            log.warning(f"The logistic mixed model did not converge for {task.trait}; its tests may be unreliable")
        residual, null = (
            among_all(y - expit(fit.logit), train, np.float32),
            {"tau": fit.tau, "converged": fit.converged},
        )
        if exact:
            scores = triangular_scores(cohort, snps, train, counts, fit.precision, residual)
        else:
            calibration = calibrate_last_step(fit.precision, snps)
            [scores] = calibrated_scores(cohort, snps, counts, [(calibration, residual)])
            null |= calibration.summary
        tests = _score_test(task, counts, *scores, 1)
        _correct_tails(cohort, snps, tests, fit.logit)
        result.append(replace(tests, null=null))
    return result


def _join(parts: dict[str, Association], order: np.ndarray) -> Association:
    """Results by chromosome as one, in file order."""

    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)[order]

    tests = list(parts.values())
    counts = Counts(*map(joined, zip(*(part.counts for part in tests))))
    beta, se, statistic, status = map(joined, zip(*((t.beta, t.se, t.statistic, t.status) for t in tests)))
    null = {"without_chromosome": {name: part.null for name, part in parts.items()}}
    return Association(tests[0].task, counts, beta, se, statistic, status, null=null)


def _leave_chromosomes_out(scan: MixedScan, cohort: Cohort, tasks: list[Task], exact: bool) -> list[Association]:
    codes, names = cohort.geno.variants["CHROM"].factorize()
    if len(varying := np.unique(codes[cohort.geno.variances > 0])) < 2:
        raise InputError(
            f"--loco tests each chromosome against a GRM of the others, but every SNP that varies is on chromosome "
            f"{some(names[varying])}. Include more chromosomes, or leave out --loco."
        )
    if exact:
        cohort.relationships.matrix()  # each chromosome is then subtracted from it
    parts = []
    with progress("Chromosomes", len(names)) as advance:
        for code in range(len(names)):
            others, own = np.flatnonzero(codes != code), np.flatnonzero(codes == code)
            parts.append(scan(Kernel(cohort, snps=others), own, tasks, exact))
            advance(1)
    order = np.argsort(np.argsort(codes, kind="stable"))
    return [_join(dict(zip(names, of_task)), order) for of_task in zip(*parts)]


def _is_exact(cohort: Cohort, tasks: Sequence[Task], loco: bool) -> bool:
    """The exact scan costs n^2 per SNP, however few the SNPs."""
    n = cohort.geno.n_samples
    needed = (64 if loco else 48) * n**2
    if cohort.solver == "exact":
        require_device_memory(needed, f"An exact mixed-model scan of {n:,} samples", "Use --solver iterative.")
    elif cohort.solver == "iterative" or needed > algebra_budget() or n > (10_000 if on_cpu() else 20_000):
        return False
    return cohort.solver == "auto" or choose_solver(Kernel(cohort), list(tasks)) == "exact"


def scan_mixed(scan: MixedScan, cohort: Cohort, tasks: Sequence[Task], loco: bool = False) -> Iterator[Association]:
    if not (exact := _is_exact(cohort, tasks, loco)):
        log.info("Mixed model: iterative solver; each SNP's variance is an approximation, calibrated on random SNPs")
    for batch in batches(tasks, cohort.geno.n_snps, 48):
        if loco:
            yield from _leave_chromosomes_out(scan, cohort, batch, exact)
        else:
            yield from scan(Kernel(cohort), None, batch, exact)
