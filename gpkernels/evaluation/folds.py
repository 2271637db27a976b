"""Dividing samples into folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..analysis.cohort import Cohort, Task, derive_seed
from ..analysis.groups import deal, label_codes
from ..analysis.study import check_task
from ..errors import InputError, require_between, some

HOLDOUT = "holdout"
MIN_TEST_SAMPLES = 3


@dataclass(frozen=True, eq=False)
class Split:
    task: Task  # without the test samples' phenotypes
    test: np.ndarray  # positions in the cohort
    repeat: int
    fold: str
    final: bool = False  # the test of --holdout; a given fold may bear the same name


def given_folds(labels: Any, cohort: Cohort) -> tuple[np.ndarray, list[str]]:
    """Each sample's fold as a number, or -1, and the folds' names."""
    codes, names = label_codes(labels, cohort.data, "folds")
    if (alone := np.flatnonzero(np.bincount(codes[codes >= 0]) == 1)).size:
        raise InputError(
            f"--folds: the label {names[alone[0]]!r} makes a fold of one sample, "
            f"{some(cohort.samples['IID'][codes == alone[0]])}, among the folds {some(names, 12)}. Correct it, or "
            "write NA to keep that sample in training."
        )
    return codes, names


@dataclass
class FoldPlan:
    folds: int | tuple[np.ndarray, list[str]]  # how many to draw, or the output of `given_folds`
    repeats: int = 1
    groups: np.ndarray | None = None
    holdout: float | None = None
    seed: int = 1

    def __post_init__(self) -> None:
        require_between("--repeats", self.repeats, 1)
        require_between("--holdout", self.holdout, 0.01, 0.9)
        if isinstance(self.folds, int):
            require_between("--folds", self.folds, 2)
        elif self.repeats > 1 or self.groups is not None:
            raise InputError("Given folds are fixed, so --repeats and --groups cannot apply. Use --folds K with them.")

    def splits(self, task: Task) -> list[Split]:
        final = []
        if self.holdout:
            shares = np.array([self.holdout, 1 - self.holdout])
            held = deal(task, shares, self.groups, derive_seed(self.seed, HOLDOUT)) == 0
            task = task.without(held, HOLDOUT)
            final = [Split(task, np.flatnonzero(held), 1, HOLDOUT, final=True)]
        splits = []
        for repeat in range(1, self.repeats + 1):
            codes, names = self._assign(task, repeat)
            for code in np.unique(codes[task.train & (codes >= 0)]):
                test = task.train & (codes == code)
                splits.append(Split(task.without(test, repeat, names[code]), np.flatnonzero(test), repeat, names[code]))
        if not any(len(split.test) >= MIN_TEST_SAMPLES for split in splits):
            raise InputError(f"No fold holds {MIN_TEST_SAMPLES} samples with trait {task.trait!r}. Use fewer folds.")
        return splits + final

    def checked_splits(self, cohort: Cohort, task: Task) -> list[Split]:
        """`splits`, unless one of them leaves a training set that no method could learn from."""
        splits = self.splits(task)
        for split in splits:
            try:
                check_task(cohort, split.task)
            except InputError as error:
                raise InputError(f"Without fold {split.fold}: {error}") from None
        return splits

    def _assign(self, task: Task, repeat: int) -> tuple[np.ndarray, list[str]]:
        if not isinstance(self.folds, int):
            return self.folds
        samples = int(task.train.sum())
        most, units = samples // MIN_TEST_SAMPLES, f"{samples:,} samples"
        if self.groups is not None and (groups := len(np.unique(self.groups[task.train]))) < most:
            most, units = groups, f"{groups:,} groups"
        if self.folds > most:
            raise InputError(
                f"The {units} of trait {task.trait!r} make at most {most:,} folds, not {self.folds:,}. Ask for fewer."
            )
        codes = deal(task, np.full(self.folds, 1 / self.folds), self.groups, derive_seed(self.seed, repeat))
        return codes, [str(fold + 1) for fold in range(self.folds)]
