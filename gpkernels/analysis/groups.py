"""Labels of samples, such as families, and dealing samples into parts that keep each group whole."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.frames import align
from ..data.joining import HasSamples, samples_and_left_out
from ..data.traits import label
from ..errors import InputError
from ..runtime import log
from .duplicates import linked

if TYPE_CHECKING:
    from .cohort import Cohort, Task

INNER_FOLDS = 5


def label_codes(labels: Any, cohort: HasSamples | pd.DataFrame, what: str) -> tuple[np.ndarray, list[str]]:
    """Each sample's label as a number, or -1, and the labels in natural order."""
    text = align(labels, cohort, what).iloc[:, 0].astype(object).map(label, na_action="ignore")
    names = sorted(text.dropna().unique(), key=lambda name: (len(name), name))
    return pd.Index(names).get_indexer(text), names


def group_codes(groups: Any, cohort: HasSamples | pd.DataFrame) -> np.ndarray | None:
    """`groups` is "family", for the FID, or a label per sample. A sample without one is its own group."""
    if groups is None:
        return None
    if isinstance(groups, str):
        if groups.lower() not in ("family", "fid"):
            raise InputError(f"Groups must be 'family' or a label per sample; got {groups!r}.")
        groups = samples_and_left_out(cohort)[0]["FID"].replace("0", None).to_numpy(object)
    codes, names = label_codes(groups, cohort, "groups")
    if np.bincount(codes + 1)[1:].max(initial=0) < 2:
        raise InputError("No two samples share a family or group, so --groups would keep nothing together.")
    return np.where(codes < 0, len(names) + np.arange(len(codes)), codes)


def merged(groups: np.ndarray | None, others: np.ndarray | None) -> np.ndarray | None:
    """The smallest groups that divide none of either kind."""
    if groups is None or others is None:
        return others if groups is None else groups
    count = groups.max() + 1
    return linked(count + others.max() + 1, groups, count + others)[groups]


def deal(task: Task, shares: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Each training sample's part, or -1. Parts get their share of the samples, and of each class."""
    members = np.flatnonzero(task.train)
    classes = task.y[members].astype(int) if task.binary else np.zeros(len(members), int)
    rng = np.random.default_rng(seed)
    parts = np.full(len(task.y), -1)
    if groups is None:
        order = np.lexsort((rng.random(len(task.y))[members], classes))
        parts[members[order]] = _turns(len(members), shares, np.zeros(len(shares)))
        return parts
    _, group = np.unique(groups[members], return_inverse=True)
    sizes = np.zeros((group.max() + 1, classes.max() + 1))
    np.add.at(sizes, (group, classes), 1)
    order = np.lexsort((rng.random(len(sizes)), -sizes.sum(axis=1)))
    alone, per_pair = sizes[order].sum(axis=1) == 1, np.maximum(sizes.sum(axis=0), 1) ** -2
    filled, part_of_group = np.zeros((len(shares), sizes.shape[1])), np.empty(len(sizes), int)
    for g in order[~alone]:
        part_of_group[g] = emptiest = np.argmin((filled + sizes[g] / 2) @ (sizes[g] * per_pair) / shares)
        filled[emptiest] += sizes[g]
    # A few duplicates leave nearly all of a biobank in groups of one, too many for that loop.
    for k, held in enumerate(filled.T):
        singles = order[alone & (sizes[order, k] == 1)]
        part_of_group[singles] = _turns(len(singles), shares, held)
    parts[members] = part_of_group[group]
    return parts


def _turns(count: int, shares: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The parts that `count` more samples go to. Each part's turns are evenly spaced, so any run is divided fairly."""
    turns = (held[:, None] + np.arange(count) + 0.5) / shares[:, None]
    return np.argsort(turns.ravel(), kind="stable")[:count] // max(count, 1)


def inner_folds(cohort: Cohort, task: Task, count: int = INNER_FOLDS) -> np.ndarray:
    """A fold per training sample, dealt so that each fold spans the trait; -1 for the others."""
    for groups in (cohort.groups, cohort.individuals):
        if groups is not None:
            # With fewer groups than folds, the spare folds are empty and add nothing to the loss.
            folds = deal(task, np.full(count, 1 / count), groups, task.seed)
            if all(len(np.unique(task.y[task.train & (folds != fold)])) > 1 for fold in range(count)):
                return folds
            message = f"{task.trait} varies in too few groups, so it gets inner folds that divide them"
            cohort.once(message, partial(log.warning, message))
    shuffled = np.random.default_rng(task.seed).permutation(np.flatnonzero(task.train))
    if task.binary:
        shuffled = shuffled[np.argsort(task.y[shuffled], kind="stable")]
    folds = np.full(len(task.y), -1)
    folds[shuffled] = np.arange(len(shuffled)) % count
    return folds
