import numpy as np
import pytest

import gpkernels as gpk
from gpkernels.analysis.duplicates import find_individuals
from gpkernels.analysis.groups import inner_folds
from tests.classifier_support import job

ORIGINAL = np.r_[np.arange(150), np.arange(50), 0, 0, 1]


def copied(inbred=False, errors=0.0, missing=0.0, snps=600):
    rng = np.random.default_rng(0)
    p = rng.uniform(0.05, 0.95, snps)

    def draw(samples):
        return 2.0 * rng.binomial(1, p, (samples, snps)) if inbred else 1.0 * rng.binomial(2, p, (samples, snps))

    x = draw(150)[ORIGINAL]
    x = np.where(rng.random(x.shape) < errors, draw(203), x)
    return np.where(rng.random(x.shape) < missing, np.nan, x)


def together(labels):
    return np.equal.outer(labels, labels)


@pytest.mark.parametrize(
    "kind",
    [{}, {"errors": 0.01, "missing": 0.2}, {"inbred": True, "errors": 0.003}, {"snps": 96}, {"snps": 3000}],
    ids=str,
)
def test_copies_are_found_and_nothing_else(kind):
    found = find_individuals(gpk.Genotypes.from_matrix(copied(**kind)))
    np.testing.assert_array_equal(together(found), together(ORIGINAL))


def test_copies_are_found_in_dosages_and_in_a_ready_grm():
    dosages = np.clip(copied() + np.random.default_rng(1).normal(0, 0.1, (203, 600)), 0, 2)
    for data in (gpk.Genotypes.from_matrix(dosages), gpk.grm(dosages)):
        np.testing.assert_array_equal(together(find_individuals(data)), together(ORIGINAL))


def test_sibs_sister_lines_and_samples_alike_at_a_few_snps_are_no_duplicates():
    rng = np.random.default_rng(2)
    line = 2 * rng.integers(2, size=(29, 600))
    sisters = np.where(rng.random((203, 600)) < 0.05, 2 - line.repeat(7, axis=0), line.repeat(7, axis=0))
    two_populations = np.repeat([[0], [2]], [100, 103], axis=0) * np.ones(600)
    cohorts = [gpk.Genotypes.from_matrix(x) for x in (sisters, copied(snps=12), two_populations)]
    sibs = [gpk.simulate(203, 600, family_size=20, chromosomes=count).genotypes for count in (1, 10)]
    for geno in (*cohorts, *sibs):
        assert find_individuals(geno) is None


def test_the_mice_hold_the_duplicates_that_their_grm_shows(mice):
    relationships = gpk.grm(mice[0]).matrix
    scale = np.sqrt(relationships.diagonal())
    expected = relationships / np.outer(scale, scale) > 0.95
    assert expected.sum() == len(expected) + 2 * 8
    np.testing.assert_array_equal(together(find_individuals(mice[0])), expected)


NOISE = np.random.default_rng(3).normal(size=150)[ORIGINAL]


@pytest.mark.parametrize("groups", [None, np.arange(203) // 2])
def test_outer_and_inner_folds_keep_duplicates_and_groups_together(groups):
    rows = gpk.cross_validate(copied(), NOISE, folds=4, groups=groups, holdout=0.2).predictions
    outer = rows.set_index(rows["IID"].astype(int))["fold"].sort_index().to_numpy(str)
    cohort, task = job(copied(), NOISE)
    cohort.group_labels = groups
    for folds in (outer, inner_folds(cohort, task)):
        assert together(folds)[together(ORIGINAL)].all()
        assert groups is None or together(folds)[together(groups)].all()


def test_a_given_fold_is_not_trained_on_its_duplicates():
    young = np.arange(203) >= 150
    found = gpk.cross_validate(copied(), NOISE, models="svm", folds=np.where(young, "young", None)).predictions
    expected = gpk.SVM().fit(copied(), np.where(ORIGINAL < 50, np.nan, NOISE)).fitted
    np.testing.assert_allclose(found["prediction"], expected["prediction"][young], atol=1e-6)


def test_a_replication_sample_that_is_in_training_under_another_id_is_left_out():
    geno = gpk.Genotypes.from_matrix(copied())
    home, away = geno.subset(samples=slice(100)), geno.subset(samples=slice(100, None))
    rows = gpk.cross_validate(home, NOISE[:100], folds=2, replication=gpk.Replication(away, NOISE[100:])).predictions
    assert set(rows.query("cohort == 'replication'")["IID"].astype(int)) == set(range(100, 150))
