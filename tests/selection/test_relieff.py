import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.analysis.cohort import Cohort, Task
from gpkernels.errors import InputError
from gpkernels.kernels.relief import NEIGHBOURS_PER_ROUND, neighbour_differences
from gpkernels.selection.relieff import ReliefF
from tests.support import lower_for_cuda

N, M = 203, 600


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    states = rng.binomial(2, 0.5, (N, M))
    states[:, 9] = 0
    states[rng.random((N, M)) < 0.02] = 3
    geno = gpk.Genotypes.from_matrix(np.where(states == 3, np.nan, states))
    return Cohort(geno, pd.DataFrame(index=range(N)), np.ones(N)), states


def by_definition(states, y, k):
    scores = np.zeros(states.shape[1])
    for i, row in enumerate(states):
        differs = states != row
        order = np.argsort(differs.sum(axis=1), kind="stable")
        order = order[order != i]
        hits, misses = order[y[order] == y[i]][:k], order[y[order] != y[i]][:k]
        scores += differs[misses].mean(axis=0) - (differs[hits].mean(axis=0) if len(hits) else 0)
    return scores / len(y)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([1, 10, 13]), st.integers(1, 80), st.booleans())
@example(0, 10, 1, False)
@example(0, 10, 10, True)
def test_scores_match_the_definition(data, seed, k, cases, subset):
    cohort, states = data
    y = np.random.default_rng(seed).permutation(np.repeat([1, 0, np.nan], [cases, 170 - cases, N - 170]))
    task = Task("y", y, True, 0, np.arange(100)[::-1] if subset else None)
    (ranking,) = ReliefF(neighbours=k).rank(cohort, [task])
    snps = np.delete(np.arange(100 if subset else M), 9)
    assert sorted(ranking.order) == list(snps)
    expected = by_definition(states[task.train][:, snps], y[task.train], k)
    np.testing.assert_allclose(ranking.score[np.argsort(ranking.order)], expected, atol=1e-6)


def test_finds_a_pure_interaction(data):
    cohort, states = data
    y = ((states[:, 3] == 1) ^ (states[:, 20] == 1)).astype(float)
    (ranking,) = ReliefF().rank(cohort, [Task("y", y, True, 0, np.arange(40))])
    assert set(ranking.top(2)) == {3, 20}


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="--neighbours"):
        ReliefF(neighbours=0)


def test_kernel_lowers_for_cuda():
    pairs = np.zeros((2, NEIGHBOURS_PER_ROUND, 16), np.int32), np.zeros((2, 16), np.float32)
    assert "dot_general" in lower_for_cuda(neighbour_differences, np.zeros((64, 1), np.uint32), *pairs)
