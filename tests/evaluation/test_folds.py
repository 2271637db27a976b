import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpkernels.analysis.cohort import Task
from gpkernels.analysis.groups import group_codes, label_codes
from gpkernels.errors import InputError
from gpkernels.evaluation.folds import HOLDOUT, FoldPlan

SEEDS = st.integers(0, 2**16)


def binary_task(samples, seed):
    return Task("y", np.random.default_rng(seed).choice([0, 1, np.nan], samples, p=[0.7, 0.2, 0.1]), True, 1)


@given(st.integers(50, 200), st.integers(2, 10), SEEDS)
def test_folds_partition_the_samples_and_each_class_evenly(samples, folds, seed):
    task = binary_task(samples, seed)
    splits = FoldPlan(folds, seed=seed).splits(task)
    assert sorted(np.concatenate([split.test for split in splits])) == list(np.flatnonzero(task.train))
    assert np.ptp([len(split.test) for split in splits]) <= 1
    assert np.ptp([task.y[split.test].sum() for split in splits]) <= 1
    for split in splits:
        assert np.isnan(split.task.y[split.test]).all()
        assert split.task.train.sum() + len(split.test) == task.train.sum()


@given(st.integers(2, 6), SEEDS)
def test_groups_stay_together_in_folds_and_holdout(folds, seed):
    task, groups = binary_task(200, seed), np.random.default_rng(seed).integers(40, size=200)
    *splits, final = FoldPlan(folds, groups=groups, holdout=0.2, seed=seed).splits(task)
    assert len(splits) == folds and final.fold == HOLDOUT
    assert len(final.test) == pytest.approx(0.2 * task.train.sum(), abs=10)
    for split in [*splits, final]:
        assert set(groups[split.task.train]).isdisjoint(groups[np.r_[split.test, final.test]])


def test_repeats_and_seeds_draw_other_folds():
    def tests(seed):
        return [tuple(split.test) for split in FoldPlan(3, repeats=2, seed=seed).splits(binary_task(60, 0))]

    assert tests(1) == tests(1)
    assert len({*tests(1), *tests(2)}) == 12


def test_given_folds_keep_their_names_and_unlisted_samples_always_train():
    samples, task = pd.DataFrame({"FID": "0", "IID": list("abcdefg")}), Task("y", np.arange(7.0), False, 1)
    splits = FoldPlan(label_codes(pd.Series([10, 2] * 3, list("abcdef")), samples, "folds")).splits(task)
    assert [(split.fold, list(split.test)) for split in splits] == [("2", [1, 3, 5]), ("10", [0, 2, 4])]
    assert all(split.task.train[6] for split in splits)


def test_impossible_plans_are_refused():
    with pytest.raises(InputError, match="at most 2 folds"):
        FoldPlan(3, groups=np.arange(60) % 2).splits(binary_task(60, 0))
    with pytest.raises(InputError, match="No two samples share"):
        group_codes("family", pd.DataFrame({"FID": "0", "IID": list("abc")}))
