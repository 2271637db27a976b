"""Probabilities and genetic values mean the same for every model."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import gpkernels as gpk
from gpkernels.analysis.cohort import Task
from gpkernels.analysis.inner_splits import needed_for_a_slope
from gpkernels.evaluation.methods import make_model
from gpkernels.models.registry import MODELS
from tests.classifier_support import QUICK, hide, traits

every_model = pytest.mark.parametrize("model", [make_model(name, QUICK) for name in MODELS], ids=list(MODELS))


@pytest.mark.parametrize("model", ["lda", "nb", "logistic"])
def test_probabilities_of_overfitted_models_hold_for_new_samples_and_keep_the_covariates(model):
    rng = np.random.default_rng(0)
    x, age = rng.binomial(2, 0.3, (3000, 100)), rng.normal(size=3000)
    genetic = (x - 0.6) @ rng.normal(0, 0.2, 100)
    y = 1.0 * (rng.random(3000) < expit(genetic + age - 1))
    new = np.arange(3000) >= 600
    fitted = gpk.fit(x.repeat(3, axis=1), np.where(new, np.nan, y), model=model, covariates=age).fitted[new]
    odds = logit(fitted["probability"].to_numpy())
    line = sm.Logit(y[new], sm.add_constant(odds)).fit(disp=False)
    # The line's own error, and that of one learnt from a quarter as many samples.
    assert np.all(np.abs(line.params - [0, 1]) < 3 * np.sqrt(1 + 4) * line.bse)
    with_age = sm.Logit(y[new], sm.add_constant(np.column_stack([odds, age[new]]))).fit(disp=False)
    assert abs(with_age.tvalues[2]) < 3 * np.sqrt(1 + 4)


@pytest.mark.parametrize("name", ["gblup", "linear", "lda", "logistic", "nb", "rf", "gbm"])
def test_calibration_keeps_groups_together(name):
    """The trait is noise that a family shares, so it predicts relatives and tells nothing about strangers."""
    rng, family = np.random.default_rng(1), np.arange(203) // 4
    founders, strangers = rng.binomial(2, 0.4, (2, 203, 100))
    x, y = np.where(rng.random((203, 100)) < 0.15, founders, founders[family]), family % 2
    plain, grouped = (make_model(name, QUICK).fit(x, y, groups=g).predict(strangers) for g in (None, family))
    # With 51 families, noise passes for a correlation of up to 2 / sqrt(51), and the trait's deviation is 0.5.
    assert grouped["probability"].std() < 0.5 * 2 / np.sqrt(51) < plain["probability"].std()


def test_a_large_cohort_needs_one_inner_fold_unless_its_cases_are_few():
    tests, y = np.split(np.arange(20_000), 5), 1.0 * (np.arange(20_000) % 10 == 0)
    assert [needed_for_a_slope(Task("y", y, binary, 1), tests) for binary in (False, True)] == [1, 2]


@every_model
def test_saved_models_give_centred_genetic_values_and_the_odds_of_the_population(small, model, tmp_path):
    _, y, age = traits(small)
    geno, y = small.genotypes.subset(snps=slice(None, None, 6)), hide(y)
    in_sample = model.fit(geno, y, covariates=age, pcs=2)
    in_sample.with_prevalence(0.3).with_prevalence(0.05).save(tmp_path / "m.model", with_genotypes=True)
    predicted = gpk.load_model(tmp_path / "m.model").predict(geno, age, min_overlap=0)
    assert predicted["genetic_value"].mean() == pytest.approx(0, abs=1e-5)
    assert_allclose(predicted["genetic_value"], in_sample.fitted["genetic_value"], atol=1e-3)
    # Bayes' rule, where cases and controls are sampled at different rates.
    risk, share = in_sample.fitted["probability"], np.nanmean(y)
    case, control = risk * 0.05 / share, (1 - risk) * 0.95 / (1 - share)
    for table in (predicted, in_sample.with_prevalence(0.3).with_prevalence(0.05).fitted):
        assert_allclose(table["probability"], case / (case + control), atol=1e-4)


@pytest.mark.parametrize("name", ["gblup", "linear", "enet", "rf", "gbm"])
def test_the_mean_and_a_covariates_effect_stay_out_of_the_genetic_value(small, name):
    y, _, age = traits(small)
    geno, model = small.genotypes.subset(snps=slice(None, None, 6)), make_model(name, QUICK)
    plain, shifted = (model.fit(geno, trait, covariates=age).fitted for trait in (y, y + 100 + age))
    assert_allclose(shifted["genetic_value"], plain["genetic_value"], atol=0.01)
    assert_allclose(shifted["prediction"], plain["prediction"] + 100 + age, atol=0.01)
