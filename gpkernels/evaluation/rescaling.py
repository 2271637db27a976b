"""Undoing what supervised selection adds to a model's confidence, alike in `fit` and in each fold of `cv`."""

from dataclasses import replace

import numpy as np
from scipy.special import erfcx, expit

from ..analysis.cohort import Cohort, Task
from ..analysis.inner_splits import needed_for_a_slope
from ..analysis.logistic import calibrate, fit_logistic
from ..models.base import Prediction
from ..models.calibration import HeldOut, learn_calibration, training_level
from ..models.refitting import refitted_offset
from ..models.rescaled import rescale_fit, rescale_values, shifted, snp_part
from .confounders import within_new_levels
from .nested import InnerRun
from .recipes import Cell, Grid

_PRIOR_MEAN, _PRIOR_SD = 0.5, 0.5  # of the slope; it counts only where the inner predictions hardly vary


def _evidence(task: Task, folds: list[HeldOut]) -> tuple[float, float]:
    """The slope of the held-out phenotypes on the SNPs' part of their predictions, and its precision."""

    def centred(column: np.ndarray, fold: HeldOut) -> np.ndarray:
        return within_new_levels(column - column.mean(), fold.values)

    score = np.concatenate([centred(snp_part(fold.values), fold) for fold in folds])
    rests = [fold.values.prediction - snp_part(fold.values) - fold.level for fold in folds]
    if not score.any():
        return 0.0, 0.0
    if folds[0].values.observed_scale:
        left = np.concatenate([centred(task.y[fold.test] - rest, fold) for fold, rest in zip(folds, rests)])
        slope = score @ left / (score @ score)
        return slope, score @ score / max(np.var(left - slope * score), 1e-12 * score.var())
    x = np.column_stack([np.ones(len(score)), np.concatenate(rests), score])
    coefficients = fit_logistic(x, np.concatenate([task.y[fold.test] for fold in folds]), 1e-3)
    risk = expit(x @ coefficients)
    return coefficients[2], risk * (1 - risk) @ score**2


def _positive_slope(estimate: float, precision: float) -> float:
    """The posterior mean, given that it is above 0. Cutting off at 0 would throw away a weak predictor's ranking."""
    variance = 1 / (precision + _PRIOR_SD**-2)
    mean = variance * (precision * estimate + _PRIOR_MEAN / _PRIOR_SD**2)
    return float(mean + np.sqrt(2 * variance / np.pi) / erfcx(-mean / np.sqrt(2 * variance)))


def _calibration(task: Task, folds: list[HeldOut], values: Prediction, slope: float) -> list[float]:
    shrunk = [fold._replace(values=rescale_values(fold.values, slope, None)) for fold in folds]
    if not values.observed_scale:
        return learn_calibration(task, shrunk, training_level(values, task))
    # The inner folds' values were untangled, so only their sum is like the fit's own.
    whole = np.concatenate([fold.values.prediction for fold in shrunk])
    return calibrate(whole, np.concatenate([task.y[fold.test] for fold in folds]))


def rescaled(cohort: Cohort, grid: Grid, runs: list[InnerRun], cell: Cell) -> Cell:
    """`runs` has an entry for each task that the grid was given."""
    if not grid.is_rescaled(cell.recipe):
        return cell
    task, tests = runs[cell.task].task, runs[cell.task].tests[cell.recipe._replace(replicate=1)]
    tests = tests[: needed_for_a_slope(task, [test for test, _ in tests])]
    folds = [HeldOut(test, outcome.test, outcome.level) for test, outcome in tests]
    slope, trained_on = _positive_slope(*_evidence(task, folds)), grid.model_cohort(cohort, cell.recipe)
    values = cell.fit.predictions(trained_on)
    offset = refitted_offset(trained_on, task, values, slope) if values.observed_scale else None
    calibration = _calibration(task, folds, shifted(values, offset, trained_on), slope) if task.binary else None
    fit = rescale_fit(cell.fit, trained_on, slope, calibration, offset)
    summary = dict(fit.summary, rescaled_by=slope)
    if offset is not None and "fixed_effects" in summary:
        changes = offset.describe(trained_on.design(task.train))
        summary["fixed_effects"] = {
            name: {"estimate": effect["estimate"] + changes[name]["estimate"], "se": None}
            for name, effect in fit.summary["fixed_effects"].items()
        }
    seconds = cell.seconds + sum(outcome.train_seconds for _, outcome in tests)
    return cell._replace(fit=replace(fit, summary=summary, reliability=None), seconds=seconds)
