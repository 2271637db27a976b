import logging

import jax
import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data.phenotypes import read_labels
from tests.support import read_tsv

FOLDS = np.arange(203) % 5
COLUMNS = ["genetic_value", "prediction"]


def test_folds_agree_with_gaston(mice, reference):
    geno, phenotypes, sex = mice
    folds = read_labels(reference / "mice/mice.folds", geno)
    result = gpk.cross_validate(geno, phenotypes[["BMI", "HDL"]], covariates=sex, folds=folds)
    both = result.metrics.query("metric == 'r'").merge(read_tsv(reference / "reference/mice.cv.tsv"))
    assert len(both) == 20
    np.testing.assert_allclose(both["value"], both["r_adjusted"], atol=1e-4, rtol=0)
    assert result.summary.query("metric == 'r'")["mean"].round(4).tolist() == [0.2725, 0.5781]
    expected = read_tsv(reference / "reference/mice.cv_predictions.tsv.gz", index_col="IID")
    for trait, rows in result.predictions.groupby("trait"):
        np.testing.assert_allclose(rows[COLUMNS], expected.loc[rows["IID"], [f"{trait}_u", f"{trait}_yhat"]], atol=1e-4)


def held_out(small, y, **options):
    result = gpk.cross_validate(small.genotypes, y, covariates=small.covariates[["sex"]], folds=FOLDS, **options)
    return result.predictions.filter([*COLUMNS, "probability"]), result.predictions["fold"] == "0"


@pytest.mark.parametrize("binary", [False, True])
def test_held_out_phenotypes_change_nothing_in_their_fold(small, binary):
    y = small.phenotypes["trait1"]
    y = (y > 0) * 1 if binary else y
    (before, first), (after, _) = held_out(small, y), held_out(small, y.mask(FOLDS == 0, 1 - y))
    assert after[first].equals(before[first])
    assert not np.allclose(after[~first], before[~first], atol=0.01)


def test_a_fold_equals_a_fit_without_it(small):
    y, weights = small.phenotypes["trait1"], np.linspace(0.5, 2, 203)
    predictions, first = held_out(small, y, weights=weights)
    model = gpk.GBLUP().fit(small.genotypes, y[FOLDS != 0], covariates=small.covariates[["sex"]], weights=weights)
    np.testing.assert_allclose(predictions[first], model.fitted[COLUMNS][FOLDS == 0], atol=1e-5)


def test_covariates_and_snps_that_are_constant_within_a_fold(small, caplog):
    x = small.genotypes.to_numpy()
    x[:, 0] = FOLDS == 0
    covariates = pd.DataFrame({"only_in_first": (FOLDS == 0) * 1.0, "batch": FOLDS.astype(str)})
    with caplog.at_level(logging.INFO, "gpkernels"):
        result = gpk.cross_validate(x, small.phenotypes["trait1"].to_numpy(), covariates=covariates, folds=FOLDS)
    assert "in one fold or more: 'only_in_first'" in caplog.text
    assert np.isfinite(result.metrics["value"]).all() and len(result.predictions) == 203


def test_a_given_fold_may_be_called_holdout(small):
    def summary(name):
        return gpk.cross_validate(small.genotypes, small.phenotypes, folds=np.where(FOLDS == 0, name, None)).summary

    pd.testing.assert_frame_equal(summary("holdout"), summary("test"))


@pytest.mark.parametrize(("inner_folds", "message"), [(1, "--inner-folds must be"), (np.int64(2), "too few to fit on")])
def test_impossible_inner_folds_are_refused(small, inner_folds, message):
    five = small.phenotypes["trait1"].iloc[:5]
    with pytest.raises(gpk.InputError, match=message):
        gpk.fit(small.genotypes, five, select="pvalue", sizes=5, inner_folds=inner_folds)


def test_nothing_compiles_per_fold(small, caplog, as_gpu):
    as_gpu()
    with jax.log_compiles():
        gpk.cross_validate(small.genotypes, small.phenotypes, folds=7, repeats=2)
    compiled = [record.getMessage().split()[1] for record in caplog.records if record.msg.startswith("Compiling")]
    assert compiled.count("jit(solve_at)") == 1 and len(compiled) == len(set(compiled))


def test_intervals_cover_zero_on_noise_and_constant_folds_count(small):
    noise = np.random.default_rng(0).standard_normal((203, 100))
    summary = gpk.cross_validate(small.genotypes, noise).summary.query("metric == 'r'")
    assert ((summary["low"] <= 0) & (summary["high"] >= 0)).mean() >= 0.9
    assert (summary["folds"] == 10).all() and 3 < summary["constant_folds"].mean() < 7
