"""REML against a dense likelihood that shares no algebra with it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from threadpoolctl import threadpool_limits

import gpkernels as gpk
from gpkernels.analysis.logistic import calibrate, fit_logistic
from gpkernels.analysis.mixed import fit_mixed
from gpkernels.analysis.spectrum import Kernel
from gpkernels.analysis.study import prepare_study
from gpkernels.kernels import eigen
from tests.support import centred, cpu_only


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """On matrices this small, threads spend far longer waiting for each other than working."""
    with threadpool_limits(1):
        yield


def dense_at(k, y, x, weights, ratio):
    train = ~np.isnan(y)
    kt, y, x, r = k[np.ix_(train, train)], y[train], x[train], np.diag(1 / weights[train])
    inverse = np.linalg.inv(ratio * kt + r)
    precision, dof = x.T @ inverse @ x, len(y) - x.shape[1]
    p = inverse - inverse @ x @ np.linalg.solve(precision, x.T @ inverse)
    ve = y @ p @ y / dof
    logdets = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(x.T @ x)[1]
    working = np.column_stack([kt @ p @ y, r @ p @ y])
    return SimpleNamespace(
        loglik=-(logdets + dof * (np.log(2 * np.pi * ve) + 1)) / 2,
        vg=ratio * ve,
        ve=ve,
        u=ratio * k[:, train] @ p @ y,
        fixed=np.linalg.solve(precision, x.T @ inverse @ y),
        fixed_se=np.sqrt(ve * np.diag(np.linalg.inv(precision))),
        information=working.T @ p @ working / (2 * ve**3),
        reliability=ratio * np.sum(k[:, train] @ p * k[:, train], axis=1) / np.diag(k),
    )


def assert_matches_dense(model, trait, k, y, x, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    search = minimize_scalar(
        lambda t: -dense_at(k, y, x, weights, np.exp(t)).loglik, bounds=np.array([-6, 6]) - np.log(weights.mean())
    )
    best = dense_at(k, y, x, weights, np.exp(search.x))
    summary, rows = model.summary[trait], model.fitted[model.fitted["trait"] == trait]
    assert summary["converged"] and not summary["boundary"]
    assert summary["loglik"] == pytest.approx(best.loglik, abs=1e-4)
    assert summary["null_loglik"] == pytest.approx(dense_at(k, y, x, weights, 0).loglik, abs=1e-6)
    found = [summary[name] for name in ("vg", "ve", "vg_se", "ve_se")]
    np.testing.assert_allclose(found, [best.vg, best.ve, *np.diag(np.linalg.inv(best.information)) ** 0.5], rtol=1e-4)
    np.testing.assert_allclose(pd.DataFrame(summary["fixed_effects"]), [best.fixed, best.fixed_se], atol=1e-4)
    np.testing.assert_allclose(rows["genetic_value"], best.u, atol=1e-4)
    np.testing.assert_allclose(rows["prediction"], best.u + x @ best.fixed, atol=1e-4)
    np.testing.assert_allclose(rows["reliability"], best.reliability, atol=1e-4)


def standardized(geno):
    z = centred(geno)
    z = z[:, z.any(axis=0)] / np.sqrt(2 * geno.frequencies * (1 - geno.frequencies))[z.any(axis=0)]
    return z @ z.T / z.shape[1]


@pytest.fixture(scope="module")
def study(small):
    rng = np.random.default_rng(0)
    covariates = small.covariates[["sex"]].assign(age=rng.normal(50, 10, 203))
    x = np.column_stack([np.ones(203), covariates["sex"] == "M", covariates["age"]])
    y = small.phenotypes["trait1"].to_numpy() + x @ [3, 1, 0.05]
    y[:7] = np.nan
    return SimpleNamespace(covariates=covariates, x=x, y=y, weights=rng.uniform(0.3, 4, 203))


@pytest.mark.parametrize("weight_scale", [None, 1, 1e8, 1e-8])
@pytest.mark.parametrize("snps", [slice(None), slice(None, None, 10)], ids=["sample space", "SNP space"])
def test_fit_matches_a_dense_likelihood(small, study, snps, weight_scale):
    geno, weights = small.genotypes.subset(snps=snps), weight_scale and study.weights * weight_scale
    model = gpk.GBLUP().fit(geno, study.y, covariates=study.covariates, weights=weights)
    assert_matches_dense(model, "trait", standardized(geno), study.y, study.x, weights)


def test_traits_with_different_missing_values(small, study):
    rng = np.random.default_rng(1)
    traits = pd.DataFrame({f"y{share}": np.where(rng.random(203) < share, np.nan, study.y) for share in (0, 0.05, 0.3)})
    traits.index = small.phenotypes.index
    model = gpk.GBLUP().fit(small.genotypes, traits, covariates=study.covariates, weights=study.weights)
    for name, y in traits.items():
        assert_matches_dense(model, name, standardized(small.genotypes), y.to_numpy(), study.x, study.weights)


@pytest.mark.parametrize("kind", ["standardized", "ibs"])
def test_a_ready_grm(small, study, kind):
    ready = gpk.grm(small.genotypes, kind)
    model = gpk.GBLUP().fit(ready, study.y, covariates=study.covariates)
    assert_matches_dense(model, "trait", ready.matrix, study.y, study.x)
    with pytest.raises(gpk.InputError, match="no SNP effects"):
        model.predict(small.genotypes)


@pytest.fixture(scope="module")
def lines():
    """Inbred lines, a hundred of them twice."""
    sim, rows = gpk.simulate(103, 600, inbred=True, causal=30, h2=0.7), np.r_[:103, :100]
    return gpk.Genotypes.from_matrix(sim.genotypes.to_numpy()[rows]), sim.genetic_values["trait1"].to_numpy()[rows]


def test_identical_lines(lines):
    geno, genetic = lines
    y = genetic + np.random.default_rng(0).normal(0, 0.5, 203)
    y[:7] = np.nan
    assert_matches_dense(gpk.GBLUP().fit(geno, y), "trait", standardized(geno), y, np.ones((203, 1)))


@pytest.fixture
def in_float32(monkeypatch):
    """Decompose even a small GRM as a large one would be. The list gets an entry each time."""
    used, orthogonalised = [], eigen._orthogonalised
    monkeypatch.setattr(eigen, "_SINGLE_FROM", 0)
    monkeypatch.setattr(eigen, "_orthogonalised", lambda vectors: used.append(1) or orthogonalised(vectors))
    return used


@cpu_only
def test_a_float32_decomposition_matches_the_dense_likelihood_unless_weights_forbid_it(small, study, in_float32):
    for weights in (study.weights, np.where(np.arange(203) % 20, 1, 300)):
        model = gpk.GBLUP().fit(small.genotypes, study.y, covariates=study.covariates, weights=weights)
        assert_matches_dense(model, "trait", standardized(small.genotypes), study.y, study.x, weights)
    assert len(in_float32) == 1


def test_float32_eigenvectors_are_made_orthogonal():
    vectors = eigen._orthogonalised(np.linalg.qr(np.random.default_rng(0).normal(size=(600, 600)))[0].astype("f"))
    # One step squares float32's error of 2^-24 an entry, over 600 terms.
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(600), atol=600 * 2.0**-48, rtol=0)


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("h2", [0, 1])
def test_boundaries_are_finite_and_flagged(lines, h2, single, request):
    if single:
        request.getfixturevalue("in_float32")
    geno, genetic = lines
    # Opposite values within each identical pair leave nothing to genetics.
    noise = np.random.default_rng(0).standard_normal(100)
    y = genetic.copy() if h2 else np.r_[noise, 0, 0, 0, -noise]
    y[[0, 103, 104]] = np.nan
    model = gpk.GBLUP().fit(geno, y)
    summary = model.summary["trait"]
    assert summary["boundary"] and summary["converged"] and summary["h2"] == pytest.approx(h2, abs=1e-5)
    assert np.isfinite(model.fitted.select_dtypes("number")).all(axis=None)
    expected = dense_at(standardized(geno), y, np.ones((203, 1)), np.ones(203), summary["vg"] / summary["ve"])
    np.testing.assert_allclose(model.fitted["genetic_value"], expected.u, atol=1e-3)
    np.testing.assert_allclose(model.predict(geno)["prediction"], model.fitted["prediction"], atol=1e-3)


def test_leave_one_out_equals_refitting_at_the_same_variances(small, study):
    prepared = prepare_study(small.genotypes, study.y, {"covariates": study.covariates, "weights": study.weights})
    ((_, fit),) = fit_mixed(Kernel(prepared.cohort), prepared.tasks)
    for i in (7, 100, 202):
        y = np.where(np.arange(203) == i, np.nan, study.y)
        refit = dense_at(standardized(small.genotypes), y, study.x, study.weights, fit.ratio)
        assert fit.leave_one_out()[i - 7] == pytest.approx(refit.u[i] + study.x[i] @ refit.fixed, abs=1e-5)


def test_logistic_regression_matches_scikit_learn():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 3))
    y = (x @ [1, -1, 0] + rng.logistic(size=200) > 0).astype(float)
    expected = LogisticRegression(alpha=2.0, fit_intercept=False, tol=1e-10).fit(x, y).coef_[0]
    np.testing.assert_allclose(fit_logistic(x, y, 2.0), expected, atol=1e-5)
    assert 0 < calibrate(y, y)[1] < 20
    assert calibrate(-y, y)[1] == 0
