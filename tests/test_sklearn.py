import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpkernels as gpk
from gpkernels.sklearn import GenomicClassifier, GenomicRegressor, SnpSelector


@pytest.fixture(scope="module")
def data(small):
    return small.genotypes.to_numpy(), small.phenotypes["trait1"].to_numpy()


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([GenomicRegressor(), GenomicClassifier(), SnpSelector(size=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_genotypes_are_read_as_the_library_reads_them(small, data):
    x, y = data
    expected = gpk.GBLUP("vanraden").fit(small.genotypes, y).fitted["prediction"]
    regressor = GenomicRegressor().set_params(model__kind="vanraden").fit(x, y)
    np.testing.assert_allclose(regressor.predict(x), expected, atol=1e-4)
    with pytest.raises(gpk.InputError, match="from 0 to 2"):
        regressor.predict(x * 2)

    (listed,) = gpk.select(small.genotypes, y, select="conditional-window", sizes=20).lists.values()
    selector = SnpSelector("conditional-window", 20, variants=small.genotypes.variants).fit(x, y)
    assert list(selector.selected_) == list(listed.index)


def test_other_codes_are_never_read_silently(data):
    x, y = data
    for miscoded, value in [(np.nan_to_num(x, nan=-9), -9), (np.nan_to_num(x, nan=3), 3), (x - 1, -1)]:
        with pytest.raises(gpk.InputError, match=f"has the value {value}"):
            GenomicRegressor().fit(miscoded, y)
    with pytest.warns(UserWarning, match="rescaled"):
        warned = GenomicRegressor().fit(10 * x - 3, y)
    scaled = GenomicRegressor(coding="scaled").fit(x, y)
    np.testing.assert_allclose(warned.predict(10 * x - 3), scaled.predict(x), atol=1e-4)


def test_a_search_reaches_the_settings_of_both_steps(data):
    x, y = data
    steps = Pipeline([("snps", SnpSelector("spaced")), ("model", GenomicRegressor())])
    grid = {"snps__size": [2, 100], "snps__selector__seed": [7], "model__model__kind": ["vanraden"]}
    best = GridSearchCV(steps, grid, cv=2, error_score="raise").fit(x, y).best_estimator_
    assert best["snps"].get_support().sum() == 100 and best["snps"].selector.seed == 7
    assert best["model"].model_.settings == {"kind": "vanraden"}


def test_a_classifier_returns_the_users_labels(data):
    x, y = data
    labels = np.where(y > np.median(y), "tall", "short")
    classifier = GenomicClassifier().fit(x, labels)
    assert classifier.model_.summary["trait"]["case_share"] == np.mean(labels == "tall")
    assert np.mean(classifier.predict(x) == labels) > 0.7


def test_selector_settings_reach_members_and_misspellings_are_refused():
    forest, machine = (step.selector for step in gpk.selector("union:rf+svm-rfe", two_step=50, trees=7).selectors)
    assert (forest.trees, machine) == (7, gpk.selector("svm-rfe"))
    with pytest.raises(gpk.InputError, match=r"no setting 'tree'\. Its settings: trees"):
        gpk.selector("rf", tree=7)


def test_gblup_on_the_command_line_does_not_import_scikit_learn(small, small_prefix, tmp_path):
    code = f"""
import sys
from gpkernels_cli.main import app
genotypes = ["--bfile", {str(small_prefix)!r}]
tables = ["--pheno", {f"{small_prefix}.pheno"!r}, "--pheno-name", "trait1"]
for arguments in (["fit", *genotypes, *tables], ["predict", "gpk.model", *genotypes, "--out", "new"]):
    assert not app(arguments, standalone_mode=False)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_labelled_rows_in_another_order_and_slips_in_y_are_refused(small, data):
    x, y = pd.DataFrame(data[0], small.phenotypes.index), small.phenotypes["trait1"]
    with pytest.raises(gpk.InputError, match="another order"):
        GenomicRegressor().fit(x, y[::-1])
    with pytest.raises(gpk.InputError, match="184 for sample"):
        GenomicRegressor().fit(x, slipped := y.mask(y.index == "id7", 184))
    assert GenomicRegressor(check_y=False).fit(x, slipped).model_.summary["trait"]["n"] == 203
