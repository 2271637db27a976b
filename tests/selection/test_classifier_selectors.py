from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import fractional_matrix_power
from sklearn.ensemble import RandomForestRegressor
from sklearn.svm import SVC

import gpkernels as gpk
from gpkernels.selection import forest
from gpkernels.selection.base import Ranking, Selector, candidates
from gpkernels.selection.cat import CatScore
from gpkernels.selection.ensemble import CombinedRanking, Ensemble
from gpkernels.selection.forest import ForestImportance
from gpkernels.selection.svm_rfe import SvmRfe
from gpkernels.selection.two_step import TwoStep
from tests.classifier_support import hide, job, shrunken_classes, standardised, traits
from tests.support import centred

SELECTORS = [CatScore(), SvmRfe(), ForestImportance(trees=60)]
every_selector = pytest.mark.parametrize("selector", SELECTORS, ids=lambda selector: selector.label)


@pytest.mark.parametrize("count", [60, 400])
def test_cat_scores_match_the_full_matrices(small, count):
    _, y, age = traits(small)
    snps = np.flatnonzero(small.genotypes.variances > 0.05)[:count]
    cohort, task = job(small.genotypes, hide(y), covariates=age)
    fixed = np.column_stack([np.ones(len(y)), age])[task.train]
    _, t, _, correlation = shrunken_classes(centred(small.genotypes)[task.train][:, snps], y[task.train], fixed)
    (ranking,) = CatScore().rank(cohort, [task.using(snps)])
    expected = np.abs(fractional_matrix_power(correlation, -0.5) @ t)
    assert_allclose(ranking.score[np.argsort(ranking.order)], expected, atol=1e-4)


def test_svm_rfe_matches_elimination_on_the_dense_matrix(small):
    cohort, task = job(small.genotypes, hide(traits(small)[1]))
    (ranking,) = SvmRfe().rank(cohort, [task])
    z, left = standardised(small.genotypes)[task.train], len(ranking.order)
    while left > 8:
        # Each round starts from our survivors, so that one near-tie cannot derail the rest.
        snps = ranking.order[:left]
        effects = np.abs(SVC(kernel="linear").fit(z[:, snps] / np.sqrt(left), task.y[task.train]).coef_[0])
        left -= left // 2
        assert effects[:left].min() > effects[left:].max() - 2e-3
        assert np.all(np.diff(effects[left:]) < 2e-3)


def test_forest_importance_agrees_with_scikit_learn(small):
    geno = small.genotypes.subset(snps=np.flatnonzero(small.genotypes.variances > 0.2)[::8])
    x = centred(geno)
    y = x[:, :4] @ [2, 1.5, 1, 1] + np.random.default_rng(0).normal(size=len(x))
    cohort, task = job(geno, y)
    (ranking,) = ForestImportance().rank(cohort, [task])
    peer = RandomForestRegressor(200, min_samples_leaf=5, max_features=1 / 3, random_state=0).fit(x, y)
    assert_allclose(ranking.score[np.argsort(ranking.order)] / geno.n_snps, peer.feature_importances_, atol=0.04)


@every_selector
def test_a_planted_locus_is_found_and_a_confounded_one_is_not(small, selector, monkeypatch):
    monkeypatch.setattr(forest, "LARGEST_GROUP", 200)
    x, rng = centred(small.genotypes), np.random.default_rng(5)
    common = np.flatnonzero(small.genotypes.variances > 0.4)
    causal, confounded = common[[0, -1]]
    y = 1.0 * (x[:, causal] + 1.5 * x[:, confounded] + rng.normal(0, 0.3, len(x)) > 0)
    (plain,), (adjusted,) = (
        selector.rank(cohort, [task])
        for cohort, task in (job(small.genotypes, y), job(small.genotypes, y, covariates=x[:, confounded]))
    )
    assert confounded in plain.top(3)
    assert causal in adjusted.top(3)
    assert confounded not in adjusted.top(5)


@every_selector
@pytest.mark.parametrize("snps", [[], [7], [300, 7, 41]])
def test_only_the_candidates_are_ranked(small, selector, snps):
    cohort, task = job(small.genotypes, hide(traits(small)[1]))
    task = task.using(np.array(snps, int))
    (ranking,) = selector.rank(cohort, [task])
    assert_array_equal(np.sort(ranking.order), candidates(cohort, task))
    assert np.all(np.diff(ranking.score) <= 0)


@dataclass(frozen=True)
class Centred(Selector):
    """Scores depend on which SNPs are ranked together."""

    name: ClassVar[str] = "centred"
    supervised: ClassVar[bool] = False
    gives_p_values: ClassVar[bool] = True

    def rank(self, cohort, tasks):
        return [Ranking.by_score(snps, snps - snps.mean()) for snps in (candidates(cohort, task) for task in tasks)]


def test_two_step_pools_the_best_of_each_chromosome(small):
    cohort, task = job(small.genotypes, traits(small)[1])
    selector = TwoStep(Centred(), keep=30)
    whole, part = selector.rank(cohort, [task, task.using(np.arange(20))])
    variants = small.genotypes.variants.assign(position=lambda table: table.index).iloc[candidates(cohort, task)]
    first = variants["position"] - variants.groupby("CHROM")["position"].transform("mean")
    pooled = np.sort(first.nlargest(30).index)
    assert variants["CHROM"][pooled].nunique() == 3
    assert_array_equal(whole.order, pooled[::-1])
    assert_allclose(whole.score, whole.order - pooled.mean())
    assert_array_equal(np.sort(part.order), candidates(cohort, task.using(np.arange(20))))
    assert (selector.label, selector.supervised, selector.gives_p_values) == ("centred", False, True)


@given(
    orders=st.lists(st.lists(st.integers(0, 12), unique=True), min_size=3, max_size=3),
    size=st.integers(1, 8),
    votes=st.integers(1, 3),
)
def test_combinations_are_set_operations(orders, size, votes):
    members = [Ranking(np.array(order, int), np.zeros(len(order))) for order in orders]
    top = CombinedRanking.of(members, votes).top(size)
    if all(len(order) < size for order in orders):
        assert top is None
    else:
        assert sorted(top) == [snp for snp in range(13) if sum(snp in order[:size] for order in orders) >= votes]


def test_ensemble_rules(small):
    cohort, task = job(small.genotypes, traits(small)[1])
    a, b, c = (set(selector.rank(cohort, [task])[0].top(40)) for selector in SELECTORS)
    for rule, expected in {"union": a | b | c, "intersection": a & b & c, "vote": a & b | a & c | b & c}.items():
        ensemble = Ensemble(rule, SELECTORS)
        assert ensemble.label == f"{rule}:cat+svm-rfe+rf"
        assert set(ensemble.rank(cohort, [task])[0].top(40)) == expected


def test_wrappers_refuse_what_their_members_do(small):
    for selector in (TwoStep(CatScore()), Ensemble("union", SELECTORS)):
        with pytest.raises(gpk.InputError, match="cat needs a binary trait"):
            selector.check(*job(small.genotypes, traits(small)[0]))
    with pytest.raises(gpk.InputError, match="at least two"):
        Ensemble("vote", [CatScore()])
