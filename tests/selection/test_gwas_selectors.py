import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm

import gpkernels as gpk
from gpkernels.analysis import conditional
from gpkernels.analysis.blocks import block_labels
from gpkernels.analysis.positions import genome_coordinates, median_interval, window_leads
from gpkernels.analysis.scan_linear import regressions, scan_grammar
from gpkernels.analysis.study import prepare_study
from gpkernels.selection import grammar
from gpkernels.selection.registry import selector_class
from tests.support import centred

N, M = 203, 600
SUPERVISED = ["pvalue", "pruned", "conditional-window", "conditional-block"]
AGE = np.random.default_rng(0).normal(size=N)


def folds(geno, y, **options):
    study = prepare_study(geno, y, {"covariates": AGE, **options})
    return study.cohort, [study.tasks[0].without(np.arange(N) % 5 == k, k) for k in range(3)]


@pytest.fixture(scope="module")
def study(small):
    """SNP 11 repeats SNP 10, and SNP 20 varies only in the first held-out fold."""
    x, variants = small.genotypes.to_numpy(), small.genotypes.variants.copy()
    x[:, 10] = x[:, 11] = x[:, small.genotypes.variances.argmax()]
    x[:, 20], x[:, 30] = np.arange(N) % 5 == 0, 2
    variants["POS"] = np.cumsum(np.random.default_rng(1).integers(1, 2000, M))
    variants.loc[11, "POS"] = variants["POS"][10]
    return folds(gpk.Genotypes.from_matrix(x, variants=variants), small.phenotypes.iloc[:, 0].to_numpy())


def rank(name, cohort, tasks):
    return selector_class(name)().rank(cohort, tasks)


def greedy_leads(coordinates, distance):
    leads = np.full(len(coordinates), -1)
    for i, here in enumerate(coordinates):
        if leads[i] < 0:
            leads[(leads < 0) & (np.abs(coordinates - here) <= distance)] = i
    return leads


def anova(x, y, train, snps):
    names = [f"x{j}" for j in snps]
    data = pd.DataFrame(x[:, snps], columns=names).assign(y=y, age=AGE)[train]
    return anova_lm(smf.ols(f"y ~ age + {' + '.join(names)}", data).fit(), typ=1).loc[names]


@given(st.lists(st.integers(0, 60), max_size=40), st.integers(0, 8))
def test_windows_match_the_greedy_loop(positions, distance):
    coordinates = np.array(positions, int)
    np.testing.assert_array_equal(window_leads(coordinates, distance), greedy_leads(coordinates, distance))


def test_windows_never_span_chromosomes_or_unplaced_snps():
    variants = pd.DataFrame({"CHROM": list("1211100"), "POS": [10, 10, 14, 0, -9, 10, 10]})
    coordinates = genome_coordinates(variants)
    assert median_interval(coordinates) == 4
    assert list(window_leads(coordinates, 4)) == [0, 1, 0, 3, 4, 5, 6]


def test_pvalue_is_the_gwas_of_each_fold_alone(study):
    cohort, tasks = study
    for task, ranking in zip(tasks, rank("pvalue", cohort, tasks)):
        table = gpk.gwas(cohort.geno, task.y, covariates=AGE, model="grammar").table
        assert set(ranking.order) == set(table.dropna().index) and np.all(np.diff(ranking.score) <= 0)
        np.testing.assert_allclose(ranking.score, table["NEG_LOG10_P"][ranking.order], atol=1e-4)
        assert (20 in ranking.order) == (task is not tasks[0])


def test_pruned_keeps_the_leads(study):
    cohort, tasks = study
    variants = cohort.geno.variants
    distance = variants.groupby("CHROM")["POS"].diff().median()
    coordinates = (variants["POS"] + variants["CHROM"].astype(int) * 10**9).to_numpy()
    for ranked, pruned in zip(rank("pvalue", cohort, tasks), rank("pruned", cohort, tasks)):
        leads = np.unique(greedy_leads(coordinates[ranked.order], distance))
        np.testing.assert_array_equal(pruned.order, ranked.order[leads])
        assert pruned.top(len(leads) + 1) is None


@pytest.mark.parametrize("size", [1, 5, 40])
def test_conditional_p_values_match_sequential_anova(study, size):
    cohort, tasks = study
    rng, x = np.random.default_rng(size), centred(cohort.geno)
    orders = [rng.permutation(np.arange(40, M)) for _ in tasks]
    groups = [conditional.Groups(order, (order + k) // size) for k, order in enumerate(orders)]
    fits = regressions(cohort, tasks, [task.y for task in tasks])
    scores = conditional.conditional_scores(cohort, fits, groups, np.arange(M), [1, 1, 1])
    checked = 0
    for task, (order, labels), score in zip(tasks, groups, scores):
        for members in (labels == label for label in labels[:3]):
            if np.linalg.matrix_rank(x[task.train][:, order[members]]) == members.sum():
                expected = anova(x, task.y, task.train, order[members])["PR(>F)"]
                np.testing.assert_allclose(score[members], -np.log10(expected), atol=1e-3)
                checked += 1
    assert checked > 3


def test_little_memory_and_groups_larger_than_the_sample(study):
    cohort, tasks = study
    order = np.random.default_rng(2).permutation(np.arange(40, M))
    arguments = regressions(cohort, tasks, [task.y for task in tasks]), [conditional.Groups(order, order // 7)] * 3
    expected = conditional.conditional_scores(cohort, *arguments, np.arange(M), [1, 1, 1])
    with gpk.memory_limit(1):
        np.testing.assert_allclose(
            conditional.conditional_scores(cohort, *arguments, np.arange(M), [1, 1, 1]), expected, atol=1e-4
        )
    whole = [conditional.Groups(order, 0 * order)] * 3
    for fit, score in zip(
        arguments[0], conditional.conditional_scores(cohort, arguments[0], whole, np.arange(M), [1] * 3)
    ):
        first_run = order < 40 + conditional.MAX_GROUP
        assert np.isfinite(score).all() and 0 < np.count_nonzero(score[first_run]) < fit.dof
        assert np.count_nonzero(score[~first_run]) > 40


@pytest.mark.parametrize("name", ["conditional-window", "conditional-block"])
def test_conditional_selectors_fit_their_groups_in_gwas_order(study, name):
    cohort, tasks = study
    plain, ranking = rank("pvalue", cohort, tasks)[1], rank(name, cohort, tasks)[1]
    assert set(ranking.order) == set(plain.order) and np.all(np.diff(ranking.score) <= 0)
    score = pd.Series(ranking.score, ranking.order)
    labels = grammar.windows(cohort, plain.order) if "window" in name else block_labels(cohort.geno)[plain.order]
    sizes = pd.Series(labels).value_counts().drop(-1, errors="ignore")
    alone = np.isin(labels, [-1, *sizes.index[sizes == 1]])
    assert score[11] == 0 and 11 in ranking.order[-10:]

    scan = next(scan_grammar(cohort, tasks[1:2]))
    together = next(plain.order[labels == label] for label in sizes.index if 11 not in plain.order[labels == label])
    assert len(together) > 1 and alone.sum() > 50
    for snps in (together, *plain.order[alone][::10, None]):
        table = anova(centred(cohort.geno), scan.regression.residual, tasks[1].train, snps)
        expected = conditional.neg_log10_p(table["F"] * scan.correction, scan.regression.dof - len(snps))
        np.testing.assert_allclose(score[snps], expected, atol=1e-3 if len(snps) > 1 else 1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", [*SUPERVISED, "spaced", "logistic"])
def test_only_candidates_are_ranked(study, name):
    cohort, tasks = folds(study[0].geno, np.arange(N) % 3 == 0)
    common = np.flatnonzero(cohort.geno.variances > 0.1)
    allowed = [np.append(common[130:25:-1], 30), common[300:320], np.array([30])]
    for snps, ranking in zip(allowed, rank(name, cohort, [task.using(s) for task, s in zip(tasks, allowed)])):
        expected = set(snps) - {30}
        assert set(ranking.order) <= expected
        assert len(ranking.order) >= len(expected) / (3 if name == "pruned" else 1)


def test_selectors_share_one_scan(study, monkeypatch):
    cohort, tasks = study
    rank("pvalue", cohort, tasks)
    scanned = []
    monkeypatch.setattr(grammar, "scan_grammar", lambda cohort, tasks: scanned.extend(tasks) or [])
    for name in SUPERVISED:
        rank(name, cohort, [task.using(None) for task in tasks])
    assert not scanned


def test_logistic_ranks_by_the_logistic_gwas(small):
    cohort, tasks = folds(small.genotypes, small.phenotypes.iloc[:, 0] > 0)
    for task, ranking in zip(tasks, rank("logistic", cohort, tasks)):
        table = gpk.gwas(cohort.geno, task.y, covariates=AGE, model="logistic").table
        np.testing.assert_allclose(ranking.score, table["NEG_LOG10_P"][ranking.order], atol=1e-4)
        assert set(ranking.below(0.05)) == set(table.index[table["P"] < 0.05])


@pytest.mark.parametrize("size", [1, 38, 400])
def test_spaced_sets_are_even_and_shared_by_folds(study, size):
    first, *others = (ranking.top(size, 3) for ranking in rank("spaced", *study))
    varying = np.flatnonzero(study[0].geno.variances)
    assert len(set(first) & set(varying)) == size
    assert np.all(np.abs(np.diff(np.searchsorted(varying, first)) - len(varying) / size) < 1)
    assert all(np.array_equal(first, other) for other in others)


def test_spaced_replicates_differ_and_follow_the_seed(study):
    one, other = (selector_class("spaced")(seed=seed).rank(*study)[0] for seed in (1, 2))
    assert len({tuple(one.top(10, replicate)) for replicate in range(10)}) > 7
    assert not np.array_equal(one.top(10), other.top(10)) and one.top(M) is None


def test_both_spellings_of_a_chromosome_share_an_axis():
    places = genome_coordinates(pd.DataFrame({"CHROM": ["1", "chr1", "2", "chr0"], "POS": [100, 150, 100, 100]}))
    assert places[1] - places[0] == 50 and np.diff(places)[1:].min() > 1e9
