"""The linear mixed model's scan: t tests at the null fit's ratio of variances, which is refitted for the hits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from .association import Association, Counts, Information, count_calls, t_tests
from .chromosomes_out import Genome, Part
from .cohort import Cohort, Task, among_all
from .dense_fit import fit_nearby
from .exact_reml import fit_exactly
from .iterative_reml import Block, fit_iteratively
from .mixed_fit import MixedFit
from .precision_matrix import Precision
from .rare_alleles import correct_rare_alleles
from .scan_calibrated import Calibration, calibrated_scores, gauge_snps, scores_by_part
from .scan_exact import among, rotated_scores, triangular_scores
from .scan_hits import refit_exactly, refit_iteratively, refit_nearby
from .scan_linear import describe_null
from .spectrum import Kernel

_TRAITS_TO_ROTATE = 3  # a full rotation costs two triangular products, but serves any number of traits
_TRAITS_TO_DECOMPOSE = 6  # beyond which a decomposition per chromosome beats their factors


@dataclass
class _Null:
    """A fit without a SNP."""

    cohort: Cohort
    task: Task
    py: np.ndarray  # times ve
    ve: float
    summary: dict[str, Any]

    @classmethod
    def of(cls, cohort: Cohort, fit: MixedFit) -> "_Null":
        return cls(cohort, fit.task, fit.py, fit.ve, describe_null(fit))

    @property
    def _dof(self) -> int:
        return int(self.task.train.sum()) - self.cohort.design(self.task.train).matrix.shape[1]

    @property
    def column(self) -> np.ndarray:
        return self.py / np.sqrt(self.ve * self._dof)

    def tests(self, counts: Counts, score: np.ndarray, information: Information) -> Association:
        tests = t_tests(self.task, counts, score, information, float(np.sqrt(self.ve * self._dof)), self._dof)
        return replace(tests, null=self.summary)

    def finished(self, tests: Association) -> Association:
        correct_rare_alleles(tests, (self.py / np.sqrt(self.cohort.weights))[self.task.train])
        return tests


def _variances(ratio: float, ve: float) -> dict[str, float]:
    return {"vg": ratio * ve, "ve": ve}


def _alone(kernel: Kernel, task: Task) -> Block:
    return Block(kernel, task.train, kernel.cohort.weights, task.y[:, None])


def exact(kernel: Kernel, snps: np.ndarray, tasks: list[Task]) -> list[Association]:
    cohort, result = kernel.cohort, {}
    counts = count_calls(cohort.view(snps)[0], tasks)
    for _, together in groupby(fit_exactly(kernel, tasks), lambda item: item[1].task.train.tobytes()):
        positions, fits = zip(*together)
        train, shared, nulls = fits[0].task.train, counts[positions[0]], [_Null.of(cohort, fit) for fit in fits]
        columns = [(fit.ratio, null.column) for fit, null in zip(fits, nulls)]
        if len(fits) >= _TRAITS_TO_ROTATE:
            scores = list(rotated_scores(kernel, fits[0].spectrum, snps, train, shared, columns))
        else:
            matrix, weights, fixed = among(kernel, train), cohort.weights[train], cohort.design(train).matrix[train]
            scores = [
                triangular_scores(cohort, snps, train, shared, Precision.of(matrix, ratio, weights, fixed), column)
                for ratio, column in columns
            ]
        for i, fit, null, own in zip(positions, fits, nulls, scores):
            refit_exactly(cohort, snps, tests := null.tests(shared, *own), fit)
            result[i] = null.finished(tests)
    return [result[i] for i in range(len(tasks))]


def fit_whole(kernel: Kernel, tasks: list[Task], dense: bool) -> list[tuple[dict[str, Any], float]]:
    """Each task's summary, and the start of its fits on similar GRMs."""
    fits = {i: (describe_null(fit), fit.ratio) for i, fit in (fit_exactly if dense else fit_iteratively)(kernel, tasks)}
    return [fits[i] for i in range(len(tasks))]


def _from_factor(kernel: Kernel, snps: np.ndarray, task: Task, counts: Counts, start: float) -> Association:
    cohort, train = kernel.cohort, task.train
    fit = fit_nearby(
        among(kernel, train), start, cohort.weights[train], cohort.design(train).matrix[train], task.y[train]
    )
    if fit is None:
        return exact(kernel, snps, [task])[0]
    ve = fit.rss / fit.dof
    null = _Null(cohort, task, among_all(fit.py, train), ve, _variances(fit.ratio, ve))
    tests = null.tests(counts, *triangular_scores(cohort, snps, train, counts, fit.precision, null.column))
    if not refit_nearby(cohort, snps, tests, fit):
        del fit
        refit_exactly(cohort, snps, tests, next(fit_exactly(kernel, [task]))[1])
    return null.finished(tests)


def nearby(kernel: Kernel, snps: np.ndarray, tasks: list[Task], starts: list[float]) -> list[Association]:
    if len(tasks) >= _TRAITS_TO_DECOMPOSE:
        return exact(kernel, snps, tasks)
    counts = count_calls(kernel.cohort.view(snps)[0], tasks)
    return [_from_factor(kernel, snps, *own) for own in zip(tasks, counts, starts)]


def iterative(kernel: Kernel, snps: np.ndarray, tasks: list[Task]) -> list[Association]:
    cohort, result = kernel.cohort, {}
    counts = count_calls(cohort.view(snps)[0], tasks)
    fitted = fit_iteratively(kernel, tasks, gauges=gauge_snps(cohort, snps)[1])
    for _, together in groupby(fitted, lambda item: item[1].block):
        positions, fits = zip(*together)
        shared, nulls = counts[positions[0]], [_Null.of(cohort, fit) for fit in fits]
        calibrations = Calibration.all_of(fits[0].block, fits[0].ritz, [fit.ratio for fit in fits])
        scores = calibrated_scores(cohort, snps, shared, calibrations, [null.column for null in nulls])
        for i, null, calibration, own in zip(positions, nulls, calibrations, scores):
            null.summary |= calibration.summary
            refit_iteratively(cohort, snps, tests := null.tests(shared, *own), _alone(kernel, null.task))
            result[i] = null.finished(tests)
    return [result[i] for i in range(len(tasks))]


def all_at_once(genome: Genome, parts: list[Part], tasks: list[Task]) -> Iterator[tuple[int, dict, list[Association]]]:
    """Each task's position, summary and tests by part, from one iterative fit on the whole genome."""
    cohort = genome.cohort
    counts = [count_calls(cohort.view(part.snps)[0], tasks) for part in parts]
    for i, fit in fit_iteratively(Kernel(cohort), tasks):
        block, results = _alone(Kernel(cohort), task := tasks[i]), []
        for part, own, (calibration, py) in zip(
            parts, counts, scores_by_part(genome, parts, block, fit.ritz, fit.ratio)
        ):
            ve = float(task.y[task.train] @ py[task.train]) / block.dof
            null = _Null(cohort, task, py, ve, _variances(fit.ratio * genome.share_left(part.group), ve))
            [scores] = calibrated_scores(cohort, part.snps, own[i], [calibration], [null.column])
            tests = null.tests(own[i], *scores)
            refit_iteratively(cohort, part.snps, tests, replace(block, kernel=genome.without(part.group)))
            results.append(null.finished(tests))
        yield i, describe_null(fit) | calibration.summary, results
