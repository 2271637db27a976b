"""Dividing samples into folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..analysis.cohort import Cohort, Task, derive_seed
from ..analysis.groups import deal, group_codes, label_codes
from ..analysis.study import check_task
from ..errors import InputError, require_between, some
from ..runtime import log

HOLDOUT = "holdout"
MIN_TEST_SAMPLES = 3
_HARMLESS_SHARE = 0.01  # of tested samples with a duplicate in training, which can add about as much to r


@dataclass(frozen=True, eq=False)
class Split:
    task: Task  # without the test samples' phenotypes
    test: np.ndarray  # positions in the cohort
    repeat: int
    fold: str
    final: bool = False  # the test of --holdout; a given fold may bear the same name


def _given_folds(labels: Any, cohort: Cohort) -> tuple[np.ndarray, list[str]]:
    """Each sample's fold as a number, or -1, and the folds' names."""
    codes, names = label_codes(labels, cohort.data, "folds")
    if (alone := np.flatnonzero(np.bincount(codes[codes >= 0]) == 1)).size:
        raise InputError(
            f"--folds: the label {names[alone[0]]!r} makes a fold of one sample, "
            f"{some(cohort.samples['IID'][codes == alone[0]])}, among the folds {some(names, 12)}. Correct it, or "
            "write NA to keep that sample in training."
        )
    return codes, names


def _spans_folds(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Per sample, whether its group has members in several folds."""
    return np.bincount(np.unique(np.column_stack([groups, codes]), axis=0)[:, 0])[groups] > 1


def _duplicates_to_hold_out(codes: np.ndarray, individuals: np.ndarray | None) -> np.ndarray | None:
    """The `groups` for given folds. These stay as another program would use them, unless that could flatter them."""
    if individuals is None:
        return None
    if not (divided := np.sum(_spans_folds(individuals, codes) & (codes >= 0))):
        return None
    harmless = divided <= _HARMLESS_SHARE * np.sum(codes >= 0)
    outcome = "That is too few to matter, so the folds stay as given" if harmless else "It leaves that fold's training"
    log.info(f"{divided:,} samples have a duplicate outside their given fold. {outcome}")
    return None if harmless else individuals


@dataclass
class FoldPlan:
    folds: int | tuple[np.ndarray, list[str]]  # how many to draw, or each sample's and their names
    repeats: int = 1
    groups: np.ndarray | None = None  # with given folds, these are an individual's duplicates
    holdout: float | None = None
    seed: int = 1

    def __post_init__(self) -> None:
        require_between("--repeats", self.repeats, 1)
        require_between("--holdout", self.holdout, 0.01, 0.9)
        if isinstance(self.folds, int):
            require_between("--folds", self.folds, 2)

    def splits(self, task: Task) -> list[Split]:
        final = []
        if self.holdout:
            shares = np.array([self.holdout, 1 - self.holdout])
            held = deal(task, shares, self.groups, derive_seed(self.seed, HOLDOUT)) == 0
            task = task.without(held)
            final = [Split(task, np.flatnonzero(held), 1, HOLDOUT, final=True)]
        splits = []
        for repeat in range(1, self.repeats + 1):
            codes, names = self._assign(task, repeat)
            for code in np.unique(codes[task.train & (codes >= 0)]):
                test = task.train & (codes == code)
                # A given fold may divide duplicates. Those outside it are then neither tested nor trained on.
                held = test if self.groups is None else np.isin(self.groups, self.groups[test])
                splits.append(Split(task.without(held), np.flatnonzero(test), repeat, names[code]))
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


def plan_folds(cohort: Cohort, folds: Any, repeats: int, holdout: float | None) -> FoldPlan:
    """`folds` is how many to draw, or a label per sample."""
    if isinstance(folds, int | np.integer):
        return FoldPlan(int(folds), repeats, cohort.groups, holdout, cohort.seed)
    codes, names = _given_folds(folds, cohort)
    if repeats > 1:
        raise InputError("Given folds are fixed, so --repeats cannot apply. Use --folds K with it.")
    labels = group_codes(cohort.group_labels, cohort.data)
    if labels is not None and (divided := _spans_folds(labels, codes)).any():
        raise InputError(
            f"The given folds divide the --groups of {some(cohort.samples['IID'][divided], 3)}. Give each group one "
            "fold, draw them with --folds K, or leave out --groups."
        )
    if unassigned := np.sum(codes < 0):
        log.info(f"{unassigned:,} samples are in no fold, so they are always in training")
    # A holdout is drawn, so then there are no other program's folds to keep to.
    groups = cohort.groups if holdout else _duplicates_to_hold_out(codes, cohort.individuals)
    return FoldPlan((codes, names), repeats, groups, holdout, cohort.seed)
