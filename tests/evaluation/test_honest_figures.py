"""`cv` judges the predictor that `fit` ships, and neither ancestry nor covariates pass for its accuracy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import gpkernels as gpk
from gpkernels.evaluation import binary
from gpkernels.evaluation.methods import make_model
from gpkernels.models.registry import MODELS
from tests.classifier_support import QUICK, traits

FOLDS = np.arange(203) % 3
LAST = np.where(FOLDS == 2, "last", None)


def means(result, metric):
    return result.summary.query(f"metric == '{metric}'").set_index("model")["mean"]


@pytest.mark.parametrize(
    ("name", "binary", "options"),
    [
        ("gblup", False, {"select": "pvalue", "sizes": 40, "pcs": 2}),
        ("gblup", True, {"select": "pvalue", "sizes": 40, "ancestry": "adjust"}),
        ("svm", True, {"select": "cat", "sizes": 40}),
        ("rf", False, {"select": "pvalue", "sizes": 40}),
        ("nb", True, {}),
        ("lda", True, {}),
    ],
)
def test_a_fold_predicts_as_the_saved_fit_to_its_training_samples(small, name, binary, options):
    geno, y, age = small.genotypes, traits(small)[binary], traits(small)[2]
    model, options = make_model(name, QUICK), {**options, "covariates": age}
    tested = gpk.cross_validate(geno, y, models=model, folds=LAST, **options).predictions
    shipped = gpk.fit(geno, np.where(FOLDS == 2, np.nan, y), model=model, **options).predict(geno, age)
    columns = ["genetic_value", "prediction", "probability"][: 2 + binary]
    assert_allclose(tested[columns], shipped.loc[FOLDS == 2, columns], atol=1e-4)


def test_a_nested_choice_is_the_one_that_fit_makes(small):
    geno, y = small.genotypes, traits(small)[0]
    grid = {"select": "pvalue", "sizes": [5, 40], "groups": np.arange(203) // 3}
    tested = gpk.cross_validate(geno, y, folds=2, nested=True, **grid).predictions
    tested = tested.query("selector == 'nested' and fold == '1'")
    held_out = geno.samples["IID"].isin(tested["IID"]).to_numpy()
    shipped = gpk.fit(geno, np.where(held_out, np.nan, y), **grid).fitted[held_out]
    assert_allclose(tested["prediction"], shipped["prediction"], atol=1e-4)


def test_probabilities_after_selection_on_noise_are_no_worse_than_the_share_of_cases(small):
    y, models = np.random.default_rng(0).permutation(203) % 2, ["gblup", "logistic", "lda", "nb", "svm"]
    result = gpk.cross_validate(small.genotypes, y, models=models, select="pvalue", sizes=40, folds=FOLDS)
    # A slope learnt from n samples of noise costs a quarter of chi-square(1) / n, and chi-square(1) stays below 9.
    assert means(result, "brier").max() < 0.25 * (1 + 9 / 135)


@pytest.fixture(scope="module")
def populations():
    """Three populations that differ in their risk, and for no reason in their genes."""
    rng, population = np.random.default_rng(0), np.arange(450) // 150
    frequencies = np.clip(rng.uniform(0.3, 0.7, 120) + rng.normal(0, 0.3, (3, 120)), 0.05, 0.95)
    y = rng.random(450) < np.array([0.15, 0.5, 0.85])[population]
    return rng.binomial(2, frequencies[population]), y, pd.Categorical(population)


@pytest.mark.parametrize("by", ["ancestry", "covariate"])
def test_a_trait_that_differs_only_between_populations_scores_at_chance(populations, by):
    x, y, population = populations
    options = (
        {"ancestry": "adjust"}
        if by == "ancestry"
        else {"covariates": pd.DataFrame({"p": population}).rename(index=str)}
    )
    models = [make_model(name, QUICK) for name in MODELS if name != "bayesc"]
    if by == "covariate":
        models.remove(gpk.Linear())  # unshrunken on so many SNPs, it cannot estimate the covariate's effect
    half = np.where(np.arange(450) % 2, "half", None)
    result = gpk.cross_validate(x, y, models=models, folds=half, **options)
    # Three standard errors on noise: 1 / sqrt(3 n) for an AUC, and 1 / sqrt(n) for r.
    assert means(result, "auc").max() < 0.5 + 3 / np.sqrt(3 * 225)
    assert means(result, "r").max() < 3 / np.sqrt(225)
    assert result.binary["pooled_auc"].max() < 0.5 + 3 / np.sqrt(3 * 225)
    assert means(gpk.cross_validate(x, y, folds=half), "auc").item() > 0.7


def test_a_covariate_that_relatives_share_does_not_make_selected_noise_predict_itself():
    geno = gpk.simulate(400, 600, family_size=4).genotypes
    pen = pd.DataFrame({"pen": pd.Categorical(np.arange(400) // 4)}, geno.samples["IID"])
    y, last = np.random.default_rng(0).normal(size=(400, 4)), np.where(np.arange(400) % 4, None, "last")
    result = gpk.cross_validate(geno, y, covariates=pen, select="pvalue", sizes=40, folds=last)
    assert means(result, "r").mean() < 3 / np.sqrt(4 * 100)


def test_adjusting_for_ancestry_keeps_what_is_predicted_within_populations(small):
    result = gpk.cross_validate(small.genotypes, traits(small)[0], ancestry="adjust", folds=FOLDS)
    within = means(gpk.cross_validate(small.genotypes, traits(small)[0], pcs=4, folds=FOLDS), "r_within").item()
    assert means(result, "r").item() == pytest.approx(within) and within > 3 / np.sqrt(203)


@pytest.mark.parametrize("binary", [False, True])
def test_samples_of_a_new_level_are_compared_only_with_one_another(small, binary):
    herd = np.where(FOLDS == 2, np.arange(203) % 4 + 1, np.arange(203) % 2)  # herd 1 is known, and 2 to 4 are new
    y = traits(small)[0] + np.array([0, 1, 3, -2, 0])[herd]
    y = 1.0 * (y > np.median(y)) if binary else y
    herds = pd.DataFrame({"herd": pd.Categorical(herd)}, small.genotypes.samples["IID"])
    result = gpk.cross_validate(small.genotypes, y, covariates=herds, folds=LAST)
    rows = result.predictions.assign(herd=herd[FOLDS == 2])
    if binary:
        both = [own for _, own in rows.groupby("herd") if own["observed"].nunique() == 2]
        pairs = [own["observed"].sum() * (1 - own["observed"]).sum() for own in both]
        expected = np.average([roc_auc_score(own["observed"], own["genetic_value"]) for own in both], weights=pairs)
        assert result.binary["pooled_auc"].item() == pytest.approx(expected)
    else:
        columns = rows[["genetic_value", "observed"]]
        expected = (columns - columns.groupby(rows["herd"]).transform("mean")).corr().iloc[0, 1]
    assert means(result, "auc" if binary else "r").item() == pytest.approx(expected)


@pytest.mark.parametrize("signal", [False, True])
def test_a_best_cell_and_a_smallest_size_are_named_only_where_there_is_signal(small, signal, tmp_path):
    y = small.phenotypes["trait1"].to_numpy()
    y = y if signal else np.random.default_rng(0).permutation(y)
    result = gpk.cross_validate(small.genotypes, y, select="spaced", sizes="40,all", folds=5, margin=0.9)
    gpk.write_report(result, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert {"Smallest size" in page, 'class="best"' in page, "no accuracy beyond chance" not in page} == {signal}


def test_copies_in_one_group_do_not_narrow_delong_s_interval():
    rng = np.random.default_rng(0)
    risk = rng.random(400)
    once = binary.Pooled((rng.random(400) < risk) * 1.0, risk, risk)
    thrice = binary.Pooled(*(np.tile(column, 3) for column in once[:3]), groups=np.arange(1200) % 400)
    width, same, doubled = (np.ptp(binary.delong(p)[0]) for p in (once, thrice, once._replace(overlap=4.0)))
    assert same == pytest.approx(width, rel=1 / 200) and doubled == pytest.approx(2 * width)


def test_the_brier_interval_of_a_rare_disease_has_the_error_of_its_prevalence(small):
    """Without signal, the score is p (1 - p), whose error is (1 - 2p) times that of p."""
    case = np.arange(203) % 20 == 7
    [scores] = gpk.cross_validate(small.genotypes, case, folds=5).scores
    mean, _, high = scores.interval("brier")
    assert high - mean > 1.96 * (1 - 2 * case.mean()) * case.std() / 203**0.5


def test_a_given_test_set_is_resampled_by_group(small):
    y, family = small.phenotypes["trait1"].to_numpy(), np.arange(203) // 7
    folds = np.where(family < 8, 1, np.nan)
    [scores] = gpk.cross_validate(small.genotypes, y, folds=folds, groups=family).scores
    assert len(set(scores.groups[scores.tests[0].samples])) == 8
    with pytest.raises(gpk.InputError, match="divide the --groups"):
        gpk.cross_validate(small.genotypes, y, folds=np.arange(203) % 2, groups=family)
