from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.analysis.krylov import block_lanczos, conjugate_gradients, in_lockstep
from tests.support import cpu_only


@pytest.fixture(scope="module")
def cohort():
    return gpk.simulate(900, 2000, h2=0.5, traits=2, populations=3, missing_rate=0.02, chromosomes=2, seed=4)


def product(columns):
    return (yield columns)


@given(st.integers(0, 10**6), st.integers(1, 60), st.floats(0, 50), st.integers(1, 4))
def test_conjugate_gradients_solve_from_any_lanczos_space(seed, rank, ratio, steps):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(60, rank)) * rng.pareto(3, rank) / 8
    matrix, right = factor @ factor.T, rng.normal(size=(60, 3))
    right[:, 2] = right[:, 0]
    [ritz] = in_lockstep(partial(np.matmul, matrix), [block_lanczos(product, right, 3 * steps, lambda _: False)])
    ratios = np.array([ratio, 1.0])
    [(found, converged)] = in_lockstep(
        partial(np.matmul, matrix),
        [conjugate_gradients(product, ritz, right[:, :2], ritz.vectors(ritz.solved(ratios, slice(2))), ratios, 1e-6)],
    )
    expected = [np.linalg.solve(np.eye(60) + r * matrix, b) for r, b in zip(ratios, right.T)]
    assert converged.all()
    np.testing.assert_allclose(found.T, expected, atol=1e-4)


@pytest.mark.parametrize("snps, kind", [(2000, "standardized"), (150, "vanraden"), (2000, "ibs")])
def test_iterative_fit_agrees_with_exact(cohort, snps, kind):
    rng, y = np.random.default_rng(0), cohort.phenotypes.copy()
    y.iloc[:150, 1] = np.nan
    options = {"covariates": cohort.covariates[["sex"]], "weights": rng.uniform(0.5, 2, 900), "pcs": 2}
    geno = cohort.genotypes.subset(snps=slice(snps))
    exact, iterative = (gpk.GBLUP(kind).fit(geno, y, solver=name, **options) for name in ("exact", "iterative"))
    for trait, ours in iterative.summary.items():
        theirs = exact.summary[trait]
        assert (ours["solver"], theirs["solver"], ours["converged"]) == ("iterative", "exact", True)
        assert abs(ours["h2"] - theirs["h2"]) < 4 * ours["h2_mc_se"] < theirs["h2_se"]
        assert ours["h2_se"] == pytest.approx(theirs["h2_se"], rel=0.1)
        assert ours["null_loglik"] == pytest.approx(theirs["null_loglik"], abs=1e-3)
        assert ours["loglik"] == pytest.approx(theirs["loglik"], abs=4)
        np.testing.assert_allclose(*(pd.DataFrame(s["fixed_effects"]) for s in (ours, theirs)), rtol=0.05, atol=0.003)
    assert iterative.fitted["genetic_value"].corr(exact.fitted["genetic_value"]) > 0.999
    assert (iterative.fitted["reliability"] - exact.fitted["reliability"]).abs().mean() < 0.04


def test_the_monte_carlo_error_is_the_spread_between_seeds(cohort):
    y = cohort.phenotypes["trait1"]
    fits = [gpk.GBLUP().fit(cohort.genotypes, y, solver="iterative", seed=seed).summary["trait1"] for seed in range(12)]
    table = pd.DataFrame(fits)
    assert 0.5 < table["h2"].std() / table["h2_mc_se"].mean() < 1.7


def test_boundaries_give_finite_results(cohort):
    geno = cohort.genotypes.subset(snps=slice(150))
    x, rng = np.nan_to_num(geno.to_numpy() - 2 * geno.frequencies), np.random.default_rng(1)
    noise = rng.normal(size=900)
    y = pd.DataFrame({"none": noise - x @ np.linalg.lstsq(x, noise)[0], "all": x @ rng.normal(size=150)})
    model = gpk.GBLUP().fit(geno, y.set_index(geno.samples["IID"]), solver="iterative")
    assert [round(item["h2"], 3) for item in model.summary.values()] == [0, 1]
    assert np.isfinite(model.fitted[["genetic_value", "reliability"]]).all(axis=None)


def test_cross_validation_agrees_with_exact_and_never_sees_held_out_phenotypes(cohort):
    y, folds = cohort.phenotypes["trait1"], np.arange(900) % 3
    options = {"folds": folds, "select": "pvalue", "sizes": "150,all"}
    exact = gpk.cross_validate(cohort.genotypes, y, **options)
    before, after = (
        gpk.cross_validate(cohort.genotypes, values, solver="iterative", **options).predictions
        for values in (y, y.where(folds != 0, -3 * y))
    )
    everything = before["size"] == "all"
    assert before["genetic_value"][everything].corr(exact.predictions["genetic_value"][everything]) > 0.999
    first = before["IID"].isin(y.index[folds == 0])
    assert before["prediction"][first].equals(after["prediction"][first])
    assert not before["prediction"][~first].equals(after["prediction"][~first])


def test_binary_probabilities_agree_with_exact(cohort):
    case = (cohort.phenotypes["trait1"] > 0.5).astype(int)
    exact, iterative = (gpk.GBLUP().fit(cohort.genotypes, case, solver=name).fitted for name in ("exact", "iterative"))
    np.testing.assert_allclose(iterative["probability"], exact["probability"], atol=0.03)


@pytest.mark.parametrize("binary, loco", [(False, False), (False, True), (True, False), (True, True)])
def test_calibrated_scans_follow_the_exact_ones(cohort, binary, loco):
    y = (cohort.phenotypes["trait1"] > 0.5).astype(int) if binary else cohort.phenotypes["trait1"]
    exact, iterative = (gpk.gwas(cohort.genotypes, y, solver=s, loco=loco, pcs=2) for s in ("exact", "iterative"))
    assert "calibration" in str(iterative.summary) and "calibration" not in str(exact.summary)
    assert ("tau" if binary else "h2") in iterative.summary["trait1"]
    assert iterative.table["NEG_LOG10_P"].corr(exact.table["NEG_LOG10_P"]) > 0.98
    assert (iterative.table["SE"] / exact.table["SE"]).median() == pytest.approx(1, abs=0.04)


@cpu_only
def test_auto_iterates_when_the_grm_would_not_fit_and_exact_refuses(cohort):
    with gpk.memory_limit(30):
        assert gpk.GBLUP().fit(cohort.genotypes, cohort.phenotypes["trait1"]).summary["trait1"]["solver"] == "iterative"
        with pytest.raises(gpk.InputError, match="--solver iterative"):
            gpk.GBLUP().fit(cohort.genotypes, cohort.phenotypes, solver="exact")
