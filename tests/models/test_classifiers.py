import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

import gpkernels as gpk
from gpkernels.analysis.logistic import calibrate
from gpkernels.analysis.margin_newton import solve_margins
from gpkernels.kernels import decode
from gpkernels.kernels.adjusted import adjusted_moments
from gpkernels.kernels.cross import CrossProducts, add_cross_products
from gpkernels.models.base import Need
from gpkernels.models.forest import RandomForest
from gpkernels.models.gbm import GBM
from gpkernels.models.lda import LDA
from gpkernels.models.linear import Linear
from gpkernels.models.logistic import Logistic
from gpkernels.models.svm import SVM
from gpkernels.models.svm_linear import LinearSVM
from tests.classifier_support import hide, job, shrunken_classes, standardised, traits
from tests.support import centred, lower_for_cuda

MODELS = [Linear(), Logistic(), LDA(), SVM(), LinearSVM(), RandomForest(trees=20), GBM(trees=20)]
every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


@pytest.fixture(scope="module")
def few(small):
    geno = small.genotypes
    return geno.subset(snps=np.flatnonzero(np.abs(geno.frequencies - 0.5) < 0.3)[::20][:12])


@pytest.fixture(scope="module")
def weights(small):
    return np.random.default_rng(1).uniform(0.5, 2, small.genotypes.n_samples)


def test_linear_is_weighted_least_squares(small, few, weights):
    y, _, age = traits(small)
    fit = Linear().fit(few, hide(y), covariates=age, weights=weights)
    x = np.column_stack([np.ones(len(y)), age, centred(few)])
    expected = sm.WLS(hide(y), x, weights, missing="drop").fit()
    assert_allclose(fit.effects["BETA"], expected.params[2:], atol=1e-9)
    assert_allclose(fit.effects["SE"], expected.bse[2:], atol=1e-9)
    assert_allclose(fit.fitted["prediction"], x @ expected.params, atol=1e-9)


def test_linear_calibrates_on_leave_one_out_predictions(small, few):
    _, y, _ = traits(small)
    expected = sm.OLS(y, sm.add_constant(centred(few))).fit()
    (score,) = Linear().fit(few, y).predictors.values()
    assert_allclose(score.calibration, calibrate(y - expected.get_influence().resid_press, y), atol=1e-7)


def test_linear_refuses_more_snps_than_samples(small):
    with pytest.raises(gpk.InputError, match="at most 201 SNPs"):
        Linear().fit(small.genotypes, traits(small)[0])


def test_linear_takes_the_shortest_solution_when_a_selection_outgrows_the_samples(small, weights):
    y, z = traits(small)[0], standardised(small.genotypes)
    cohort, task = job(small.genotypes, hide(y), weights=weights)
    train = task.train
    z, mean = z - np.average(z[train], 0, weights[train]), np.average(y[train], 0, weights[train])
    expected = mean + z @ np.linalg.lstsq(z[train], y[train] - mean, rcond=1e-8)[0]
    assert_allclose(Linear().fit_task(cohort, task, Need.EVERYTHING).fitted.prediction, expected, atol=1e-3)


def test_logistic_is_maximum_likelihood(small, few, weights):
    _, y, age = traits(small)
    fit = Logistic().fit(few, hide(y), covariates=age, weights=weights)
    x, train = np.column_stack([np.ones(len(y)), age, centred(few)]), ~np.isnan(hide(y))
    expected = sm.GLM(y[train], x[train], sm.families.Binomial(), var_weights=weights[train]).fit()
    assert_allclose(fit.effects["BETA"], expected.params[2:], atol=1e-6)
    assert_allclose(expit(fit.fitted["prediction"]), expected.predict(x), atol=1e-6)


@pytest.mark.parametrize("snps", [150, 600])
def test_separated_logistic_is_ridge(small, snps):
    geno, y = small.genotypes.subset(snps=slice(snps)), traits(small)[1]
    fit, z = Logistic().fit(geno, y), standardised(geno)
    expected = LogisticRegression(alpha=np.sum(geno.variances > 0) / 2.5**2, tol=1e-10, max_iter=1000).fit(z, y)
    assert next(iter(fit.summary.values()))["separated"]
    assert_allclose(expit(fit.fitted["prediction"]), expected.predict_proba(z)[:, 1], atol=1e-4)


@pytest.mark.parametrize("model", [Linear(), Logistic(), LDA(ld_shrinkage=0)], ids=lambda model: model.name)
def test_duplicated_snps_share_their_effect(small, few, model):
    y = traits(small)[1]
    single = model.fit(few, y).effects["BETA"].to_numpy()
    double = model.fit(few.to_numpy()[:, [*range(12), 0]], y).effects["BETA"]
    assert_allclose(double, [single[0] / 2, *single[1:], single[0] / 2], atol=1e-4)


def test_unshrunken_lda_matches_scikit_learn(small, few):
    y, x = traits(small)[1], centred(few)
    prior = np.log(y.mean() / (1 - y.mean()))
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).decision_function(x)
    # It divides the pooled covariance by n, not n - 2.
    expected = prior + (expected - prior) * (len(y) - 2) / len(y)
    assert_allclose(LDA(ld_shrinkage=0).fit(few, y).fitted["prediction"], expected, atol=1e-4)


def test_lda_adds_the_likelihood_ratio_to_the_log_odds_from_covariates(small, few):
    (_, y, age), x = traits(small), centred(few)
    design = np.column_stack([np.ones(len(y)), age, y])
    coefficients = np.linalg.lstsq(design, x)[0]
    normal = multivariate_normal(cov=np.cov((x - design @ coefficients).T, ddof=3))
    control = x - design[:, :2] @ coefficients[:2]
    prior = sm.Logit(y, design[:, :2]).fit(disp=False).fittedvalues
    expected = prior + normal.logpdf(control - coefficients[2]) - normal.logpdf(control)
    assert_allclose(LDA(ld_shrinkage=0).fit(few, y, covariates=age).fitted["prediction"], expected, atol=1e-3)


@pytest.mark.parametrize("snps", [60, 400])
def test_shrunken_lda_matches_the_full_matrices(small, snps):
    _, y, age = traits(small)
    geno = small.genotypes.subset(snps=np.flatnonzero(small.genotypes.variances > 0.05)[:snps])
    train, fixed = ~np.isnan(hide(y)), np.column_stack([np.ones(len(y)), age])
    difference, _, sd, correlation = shrunken_classes(centred(geno)[train], y[train], fixed[train])
    effects = LDA().fit(geno, hide(y), covariates=age).effects["BETA"]
    assert_allclose(effects, np.linalg.solve(correlation * np.outer(sd, sd), difference), atol=2e-4)


@pytest.mark.parametrize("snps", [40, 600])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(("model", "kernel"), [(SVM(svm_cost=2), "rbf"), (LinearSVM(svm_cost=2), "linear")])
@pytest.mark.parametrize("quick_kernel", [0, 3000])
def test_svms_match_scikit_learn_on_the_dense_matrix(
    small, weights, model, kernel, binary, snps, quick_kernel, monkeypatch
):
    monkeypatch.setattr("gpkernels.analysis.support_vectors._QUICK_KERNEL", quick_kernel)
    geno, y = small.genotypes.subset(snps=slice(snps)), traits(small)[binary]
    z, train = standardised(geno) / np.sqrt(np.sum(geno.variances > 0)), ~np.isnan(hide(y))
    costs = weights[train] / weights[train].mean()
    if binary:
        expected = SVC(C=2, kernel=kernel, gamma=1).fit(z[train], y[train], costs).decision_function(z)
    else:
        mean, sd = y[train].mean(), y[train].std()
        expected = mean + sd * SVR(C=2, kernel=kernel, gamma=1).fit(z[train], (y[train] - mean) / sd, costs).predict(z)
    assert_allclose(model.fit(geno, hide(y), weights=weights).fitted["prediction"], expected, atol=1e-2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**16), st.integers(1, 40), st.sampled_from([0.05, 1.0, 20.0]), st.booleans())
@example(0, 1300, 1.0, True)
@example(1, 1300, 1.0, False)
def test_newton_solver_closes_the_duality_gap(seed, columns, cost, binary):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(80), rng.integers(3, size=(80, columns)) / columns**0.5])
    y, costs = x[:, 1] - x[:, 1].mean() + rng.normal(0, 0.3, 80), cost * rng.integers(3, size=80)
    y, tube = (np.sign(y), 0.0) if binary else (y, 0.1)
    low, high = (-costs * (y < 0), costs * (y > 0)) if binary else (-costs, costs)
    dual, intercept = solve_margins(x, y, low, high, tube)
    w = dual @ x[:, 1:]
    fitted = x[:, 1:] @ w + intercept
    losses = np.maximum(1 - y * fitted if binary else np.abs(y - fitted) - tube, 0)
    assert np.all((low <= dual) & (dual <= high)) and abs(dual.sum()) < 1e-3
    assert_allclose(w @ w / 2 + costs @ losses, dual @ y - tube * np.abs(dual).sum() - w @ w / 2, rtol=2e-3)


def test_linear_svm_on_few_snps_needs_no_square_matrix():
    cohort = gpk.simulate(samples=3000, snps=20, causal=5)
    y = cohort.phenotypes["trait1"]
    with gpk.memory_limit(40):
        assert np.corrcoef(LinearSVM().fit(cohort.genotypes, y).fitted["prediction"], y)[0, 1] > 0.5
        with pytest.raises(gpk.InputError, match="memory"):
            SVM().fit(cohort.genotypes, y)


def test_svm_adds_a_linear_kernel_for_covariates(small, few):
    _, y, age = traits(small)
    column = (age - age.mean()) / age.std()
    kernel = rbf_kernel(standardised(few)) + np.outer(column, column)
    expected = SVC(kernel="precomputed").fit(kernel, y).decision_function(kernel)
    assert_allclose(SVM().fit(few, y, covariates=age).fitted["prediction"], expected, atol=1e-2)


def test_svm_is_not_confident_about_noise_that_it_memorised(small):
    y = np.random.default_rng(3).permutation(traits(small)[1])
    fitted = SVM(svm_cost=100).fit(small.genotypes, y).fitted
    assert_array_equal(fitted["prediction"] > 0, y == 1)
    assert fitted["probability"].between(0.1, 0.8).all()


def planted(few):
    x = centred(few)
    y = 2 * x[:, 3] + 2 * (x[:, 7] > 0) * (x[:, 9] > 0) + np.random.default_rng(2).normal(0, 0.5, len(x))
    return x, y, ~np.isnan(hide(y))


@pytest.mark.parametrize("binary", [False, True])
def test_gbm_agrees_with_scikit_learn(few, binary):
    x, y, train = planted(few)
    y = (y > np.median(y)) * 1.0 if binary else y
    fit = GBM().fit(few, hide(y))
    peer = (GradientBoostingClassifier if binary else GradientBoostingRegressor)(
        n_estimators=train.sum(), learning_rate=0.01, max_leaf_nodes=6, max_depth=None, min_samples_leaf=10
    )
    peer.set_params(subsample=0.8, random_state=0).fit(x[train], y[train])
    expected = peer.decision_function(x) if binary else peer.predict(x)
    assert next(iter(fit.summary.values()))["trees"] == train.sum()
    assert np.std(fit.fitted["prediction"] - expected) < 0.1 * expected.std()
    assert_allclose(fit.effects["INFLUENCE"], 100 * peer.feature_importances_, atol=4)


@pytest.mark.parametrize("binary", [False, True])
def test_forest_agrees_with_scikit_learn(few, binary):
    x, y, train = planted(few)
    y = (y > np.median(y)) * 1.0 if binary else y
    peer = RandomForestRegressor(200, min_samples_leaf=5, max_features=3 if binary else 5, random_state=0)
    expected = peer.fit(x[train], y[train]).predict(x)
    assert_allclose(RandomForest().fit(few, hide(y)).fitted["prediction"], expected, atol=0.3 * y.std())


@pytest.mark.parametrize("model", [RandomForest(trees=50), GBM()], ids=lambda model: model.name)
def test_trees_follow_the_samples_with_weight(few, model):
    x, trusted = centred(few), np.arange(few.n_samples) % 2 == 0
    fit = model.fit(few, np.where(trusted, x[:, 3], -x[:, 3]), weights=np.where(trusted, 100, 1))
    assert np.corrcoef(fit.fitted["prediction"], x[:, 3])[0, 1] > 0.9


def test_forest_favours_no_column_on_noise():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.integers(0, 3, (203, 256)), np.zeros((203, 4))])
    influence = RandomForest(trees=200).fit(x, rng.integers(0, 2, 203)).effects["INFLUENCE"].to_numpy()
    assert_allclose(influence.reshape(-1, 4).sum(axis=0), 25, atol=5)


@every_model
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("pcs", [0, 2])
def test_saved_models_predict_as_they_fitted(small, model, binary, pcs, tmp_path):
    if model.binary_only and not binary:
        with pytest.raises(gpk.InputError, match="binary"):
            model.fit(small.genotypes, traits(small)[0])
        return
    geno = small.genotypes.subset(snps=slice(30)) if model.name == "linear" else small.genotypes
    y, age = hide(traits(small)[binary]), traits(small)[2]
    fit = model.fit(geno, y, covariates=age, pcs=pcs)
    fit.save(tmp_path / "m.model", with_genotypes=True)
    predicted = fit.predict(geno, age, min_overlap=0)
    assert predicted.equals(gpk.load_model(tmp_path / "m.model").predict(geno, age, min_overlap=0))
    assert fit.fitted.equals(model.fit(geno, y, covariates=age, pcs=pcs).fitted)
    for column in ["genetic_value", "prediction"] + ["probability"] * binary:
        assert_allclose(predicted[column], fit.fitted[column], rtol=1e-4, atol=1e-3)
    # The genetic value does not depend on covariates, though the prediction does.
    older = fit.predict(geno, age + 20, min_overlap=0)
    assert_array_equal(older["genetic_value"], predicted["genetic_value"])
    assert np.mean(older["prediction"] - predicted["prediction"]) > 0


@every_model
def test_dosages_and_single_samples_are_predicted_alike(small, few, model):
    y = traits(small)[1]
    dosages = np.clip(few.to_numpy() + np.random.default_rng(4).normal(0, 0.1, (len(y), 12)), 0, 2)
    fit = model.fit(dosages, y)
    assert_allclose(fit.predict(dosages[5:6])["probability"], fit.fitted["probability"][5], atol=1e-5)
    # Hard calls are packed when alone, and held as dosages when among them.
    mixed = fit.predict(np.vstack([few.to_numpy()[:-1], dosages[-1]]))["probability"]
    assert_allclose(fit.predict(few.to_numpy())["probability"][:-1], mixed[:-1], atol=1e-5)


@every_model
@settings(max_examples=5)
@given(seed=st.integers(0, 1000), cases=st.sampled_from([1, 2, 40, 200]))
def test_degenerate_snps_and_rare_classes_give_probabilities(few, model, seed, cases):
    y = 1.0 * (np.random.default_rng(seed).permutation(few.n_samples) < cases)
    x = few.to_numpy()
    # Separating, duplicated, constant, never called, and varying outside the training samples only.
    x[:, 0], x[:, 1], x[:, 2], x[:, 3], x[:, 4] = 2 * y, x[:, 5], 1, np.nan, 0
    outside = np.flatnonzero(y == (cases > 100))[0]
    x[outside, 4], y[outside] = 2, np.nan
    fit = model.fit(x, y)
    probability = fit.predict(x, min_overlap=0)["probability"]
    assert probability.between(0, 1).all()
    assert np.isfinite(fit.fitted["prediction"]).all()
    if cases == 40:
        assert probability[y == 1].mean() > probability[y == 0].mean()


@every_model
def test_snps_that_do_not_vary_in_training_predict_a_constant(small, model):
    y = hide(traits(small)[1])
    x = np.isnan(y)[:, None] * np.ones(2)
    fit = model.fit(x, y)
    assert np.ptp(fit.predict(x)["probability"][~np.isnan(y)]) < 1e-9
    assert_allclose(fit.predict(x)["probability"], np.nanmean(y), atol=0.1)


@every_model
def test_jobs_past_the_memory_budget_are_refused(model):
    x = np.random.default_rng(0).integers(0, 3, (400, 300))
    with gpk.memory_limit(2), pytest.raises(gpk.InputError, match=f"Model {model.name} on 400 samples"):
        model.fit(x, np.arange(400) % 2)


@pytest.mark.parametrize(
    ("model", "setting"),
    [(GBM, "leaves"), (GBM, "learning_rate"), (RandomForest, "trees"), (SVM, "svm_cost"), (LDA, "ld_shrinkage")],
)
def test_bad_settings_name_their_flag(model, setting):
    with pytest.raises(gpk.InputError, match=f"--{setting.replace('_', '-')}"):
        model(**{setting: -1})


@pytest.mark.parametrize("packed", [False, True])
def test_kernels_lower_for_cuda(packed):
    calls, table, n = decode.missing_calls(64, 50, packed), np.zeros((64, 4), np.float32), decode.padded(50)
    lower_for_cuda(adjusted_moments, calls, table, np.zeros((n, 3), np.float32), np.ones((n, 1), np.float32))
    lower_for_cuda(add_cross_products, CrossProducts(np.zeros((n, n)), np.zeros(n)), calls, table, calls)
