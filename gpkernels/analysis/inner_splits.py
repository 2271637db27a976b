"""Holding out part of a task's training samples, to see how its model behaves on new ones."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .cohort import Cohort, Task
from .groups import INNER_FOLDS, inner_folds
from .study import check_task

_ENOUGH = 1000  # held-out samples, half of each class; a slope's error then costs about 0.1% of the trait's variance
_MOSTLY = 0.9


class InnerSplit(NamedTuple):
    task: Task
    test: np.ndarray  # positions of the samples held out


def inner_splits(cohort: Cohort, task: Task, folds: int = INNER_FOLDS) -> list[InnerSplit]:
    """Those that can be trained on. They depend on the task alone, so a fold of `cv` gets those that `fit` would."""
    codes, splits = inner_folds(cohort, task, folds), []
    for fold in np.unique(codes[task.train]):
        inner = replace(task.without(codes == fold), calibrate=False)
        with suppress(InputError):
            check_task(cohort, inner)
            splits.append(InnerSplit(inner, np.flatnonzero(codes == fold)))
    return splits


def needed_for_a_slope(task: Task, tests: list[np.ndarray]) -> int:
    """How many of these inner folds to use, so that a large cohort pays for one more fit and not for five."""
    sizes = np.cumsum([len(test) for test in tests])
    if task.binary:
        cases = np.cumsum([task.y[test].sum() for test in tests])
        sizes = 2 * np.minimum(cases, sizes - cases)
    return min(int(np.sum(sizes < _ENOUGH)) + 1, len(tests))


def can_leave_out_singly(cohort: Cohort, task: Task) -> np.ndarray | None:
    """Which training samples are alone in their group, or None if too few are for leave-one-out to stand for all."""
    if cohort.groups is None:
        return np.ones(task.train.sum(), bool)
    groups = cohort.groups[task.train]
    alone = np.bincount(groups)[groups] == 1
    return alone if alone.mean() >= _MOSTLY and np.ptp(task.y[task.train][alone]) else None
