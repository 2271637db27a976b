"""Probabilities that hold for new samples, learnt from inner folds, for any model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from ..analysis.cohort import Cohort, Task
from ..analysis.inner_splits import inner_splits, needed_for_a_slope
from ..analysis.logistic import ROUNDING, calibrate
from .base import Fit, Model, Need, Prediction
from .rescaled import rescale_fit


class HeldOut(NamedTuple):
    """An inner fold's predictions."""

    test: np.ndarray
    values: Prediction
    level: float  # the `training_level` of its fit


def training_level(values: Prediction, task: Task) -> float:
    """The prediction for a genetic value of zero, at the average covariates."""
    return float(np.mean((values.prediction - values.genetic_value)[task.train]))


def learn_calibration(task: Task, folds: list[HeldOut], level: float) -> list[float]:
    """A `calibration` for the fit to all of `task`, whose `training_level` is `level`.

    An overfitted model's intercept depends on how many samples it had, so each fit's own is set aside. Its
    covariates are far less overfitted than its SNPs, so they get a slope of their own.
    """
    if not folds:
        return calibrate(np.zeros(task.train.sum()), task.y[task.train])
    y = np.concatenate([task.y[fold.test] for fold in folds])
    genetic = np.concatenate([fold.values.genetic_value for fold in folds])
    covariates = np.concatenate([fold.values.prediction - fold.level for fold in folds]) - genetic
    intercept, of_genetic, of_covariates = calibrate(np.column_stack([genetic, covariates]), y)
    # Only some folds are used in a large cohort, and they may hold more or fewer than their share of the cases.
    if 0 < y.mean() < 1:
        intercept += float(logit(task.y[task.train].mean()) - logit(y.mean()))
    if covariates.std() <= ROUNDING:
        return [intercept - of_genetic * level, of_genetic]
    return [intercept - of_covariates * level, of_covariates, of_genetic - of_covariates]


def calibrated_fits(model: Model, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
    """The inner folds of all tasks go to the model together, so that it can batch them."""
    held_out: dict[int, list[HeldOut]] = {}
    owned = []
    for i, task in enumerate(tasks):
        if task.binary and task.calibrate and not model.calibrates_itself(cohort, task):
            splits, held_out[i] = inner_splits(cohort, task), []
            owned += [(i, split) for split in splits[: needed_for_a_slope(task, [test for _, test in splits])]]
    if owned:
        for k, fit in model.fit_tasks(cohort, [split.task for _, split in owned], Need.PREDICTIONS):
            (i, (inner, test)), values = owned[k], fit.predictions(cohort)
            held_out[i].append(HeldOut(test, values.take(test), training_level(values, inner)))
    for i, fit in model.fit_tasks(cohort, tasks, need):
        if i in held_out:
            level = training_level(fit.predictions(cohort), tasks[i])
            fit = rescale_fit(fit, cohort, 1.0, learn_calibration(tasks[i], held_out[i], level))
        yield i, fit
