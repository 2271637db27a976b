from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, special, stats

import gpkernels as gpk
from gpkernels.analysis.association import batches
from gpkernels.analysis.cohort import Task
from gpkernels.analysis.p_values import least_statistic, neg_log10_p
from gpkernels.analysis.pql import dense_step, fit_pql
from tests.support import centred, cpu_only, generalised_least_squares, projection, read_tsv

N, M = 203, 600


@pytest.fixture(scope="module")
def small(small):
    """With a carrier added at the rarest SNPs, so that all of them can be tested."""
    x = small.genotypes.to_numpy()
    rare = np.flatnonzero(np.nanstd(x, axis=0) < 0.15)
    x[1 + rare % 22 * 9, rare] = 1
    return replace(small, genotypes=gpk.Genotypes.from_matrix(x, small.genotypes.samples, small.genotypes.variants))


@pytest.fixture(scope="module")
def fixed():
    """An intercept and two covariates."""
    rng = np.random.default_rng(0)
    return np.column_stack([np.ones(N), rng.normal(size=N), rng.random(N) < 0.5])


@pytest.fixture(scope="module")
def y(small, fixed):
    values = small.phenotypes.iloc[:, 0].to_numpy() + fixed[:, 1]
    values[::9] = np.nan
    return values


@pytest.fixture(scope="module")
def weights():
    return np.random.default_rng(1).uniform(0.5, 3, N)


def run(geno, y, fixed, model, **options):
    result = gpk.gwas(geno, y, model=model, covariates=fixed[:, 1:], **options)
    return result.table, next(iter(result.summary.values()))


def edited(small, **columns):
    """The same shape, with the first few SNPs replaced."""
    x = small.genotypes.to_numpy()
    x[:, : len(columns)] = np.column_stack(list(columns.values()))
    return gpk.Genotypes.from_matrix(x, variants=small.genotypes.variants)


def assert_effects(table, beta, se, tolerance=1e-3):
    assert np.max(np.abs(table["BETA"].to_numpy() - np.asarray(beta)) / np.asarray(se)) < tolerance
    np.testing.assert_allclose(table["SE"], se, rtol=tolerance)


def assert_gls(table, x, y, fixed, k, null, weights):
    train = ~np.isnan(y)
    covariance = (null["vg"] * k + np.diag(null["ve"] / weights))[train][:, train]
    beta, se, dof = generalised_least_squares(x[train], y[train], fixed[train], covariance)
    p = 2 * stats.t.sf(np.abs(beta / se), dof)
    usual = (table["STATUS"] == "OK").to_numpy() & (p > 0.0011)  # hits are refitted
    assert usual.mean() > 0.8
    assert_effects(table[usual], beta[usual], se[usual], 1e-4)
    np.testing.assert_allclose(table["P"][usual], p[usual], rtol=1e-3)


@given(st.floats(0, 35), st.sampled_from([1, 2, 7, 200, 2160, 500_000]))
def test_p_values_match_scipy(t, dof):
    assert neg_log10_p(t * t, dof) == pytest.approx(-np.log10(2 * stats.t.sf(t, dof)), abs=2e-6)
    assert least_statistic(2 * stats.t.sf(t, dof), dof) <= t * t + 1e-12


@pytest.mark.parametrize(("t", "dof"), [(60, 2160), (300, 2160), (45, 500_000), (2000, 200)])
def test_p_values_stay_right_below_the_smallest_float(t, dof):
    peak = stats.t.logpdf(t, dof)
    area = integrate.quad(lambda u: np.exp(stats.t.logpdf(u, dof) - peak), t, 2 * t)[0]
    expected = -(peak + np.log(2 * area)) / np.log(10)
    assert expected > 308
    assert neg_log10_p(t * t, dof) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_linear_matches_statsmodels_for_traits_with_their_own_samples(small, y, fixed, weights, weighted):
    traits = pd.DataFrame({"a": y, "b": small.phenotypes.iloc[:, 1].to_numpy()}, index=small.phenotypes.index)
    traits, w = (traits, weights) if weighted else (traits[["b"]], np.ones(N))
    table, _ = run(small.genotypes, traits, fixed, "linear", weights=w)
    raw = small.genotypes.to_numpy()
    for name, values in traits.items():
        train, rows = values.notna().to_numpy(), table[table["trait"] == name].iloc[::20]
        x = centred(small.genotypes, train)
        fits = [sm.WLS(values[train].to_numpy(), np.c_[fixed, column][train], w[train]).fit() for column in x.T[::20]]
        assert_effects(rows, [fit.params[-1] for fit in fits], [fit.bse[-1] for fit in fits], 1e-4)
        usual, p = rows["STATUS"] == "OK", np.array([fit.pvalues[-1] for fit in fits])
        np.testing.assert_allclose(rows["P"][usual], p[usual], rtol=1e-4)
        assert usual.mean() > 0.9 and np.all(rows["P"][~usual] > p[~usual])
        np.testing.assert_array_equal(rows["N"], np.sum(~np.isnan(raw[train, ::20]), axis=0))
        np.testing.assert_allclose(rows["A1_FREQ"], np.nanmean(raw[train, ::20], axis=0) / 2, rtol=1e-6)


@pytest.mark.parametrize("traits", [1, 3])
def test_lmm_is_generalised_least_squares(small, y, fixed, weights, traits):
    values = y[:, None] + np.random.default_rng(2).normal(size=(N, traits)) * np.arange(traits) / 2
    result = gpk.gwas(small.genotypes, values, covariates=fixed[:, 1:], weights=weights, loco=False)
    x, k = centred(small.genotypes, ~np.isnan(y)), gpk.grm(small.genotypes).matrix
    for column, (name, null) in zip(values.T, result.summary.items(), strict=True):
        assert_gls(result.table[result.table["trait"] == name], x, column, fixed, k, null, weights)


def test_loco_on_unsorted_variants(small, y, fixed):
    geno = small.genotypes.subset(snps=np.random.default_rng(3).permutation(M))
    table, summary = run(geno, y, fixed, "lmm")
    assert list(table["ID"]) == list(geno.variants["ID"]) and len(summary["without_chromosome"]) == 3
    x = centred(geno, ~np.isnan(y))
    z = centred(geno) / np.sqrt(2 * geno.frequencies * (1 - geno.frequencies))
    for name, null in summary["without_chromosome"].items():
        on = (table["CHROM"] == name).to_numpy()
        assert_gls(table[on], x[:, on], y, fixed, z[:, ~on] @ z[:, ~on].T / np.sum(~on), null, np.ones(N))


def test_grammar_gamma_is_the_ratio_of_traces(small, y, fixed, weights):
    table, null = run(small.genotypes, y, fixed, "grammar", weights=weights)
    train = ~np.isnan(y)
    k, x = gpk.grm(small.genotypes).matrix[train][:, train], centred(small.genotypes, train)[train]
    plain = projection(np.diag(1 / weights[train]), fixed[train])
    mixed = projection(np.diag(1 / weights[train]) + null["vg"] / null["ve"] * k, fixed[train])
    gamma = np.sum(mixed * k) / np.sum(plain * k)
    assert gamma < 0.9 and null["gamma"] == pytest.approx(gamma, rel=1e-4)
    information = gamma * np.einsum("ij,ij->j", x, plain @ x)
    np.testing.assert_allclose(table["BETA"], x.T @ mixed @ y[train] / information, atol=1e-4)
    assert np.median(table["SE"] / np.sqrt(null["ve"] / information)) == pytest.approx(1, abs=0.01)


def test_grammar_without_genetic_variance_is_least_squares(small, y, fixed):
    train = ~np.isnan(y)
    vectors = np.linalg.eigh(gpk.grm(small.genotypes).matrix[train][:, train])[1]
    noise = y.copy()
    noise[train] = vectors[:, 1:40].sum(axis=1)
    table, null = run(small.genotypes, noise, fixed, "grammar")
    linear, _ = run(small.genotypes, noise, fixed, "linear")
    assert null["vg"] == 0
    assert_effects(table, linear["BETA"], linear["SE"], 1e-5)
    np.testing.assert_allclose(table["P"], linear["P"], rtol=1e-4)


def as_binary(y, share):
    return np.where(np.isnan(y), np.nan, y > np.nanquantile(y, 1 - share))


def test_logistic_matches_statsmodels_on_the_called_samples(small, y, fixed):
    case = as_binary(y, 0.3)
    table, _ = run(small.genotypes, case, fixed, "logistic")
    rows = table[table["STATUS"] == "OK"].sort_values("P").iloc[np.r_[:15, 15:560:15]]
    columns = small.genotypes.to_numpy().T[rows.index]
    fits = [sm.Logit(case, np.c_[fixed, column], missing="drop").fit(disp=0) for column in columns]
    assert_effects(rows, [fit.params[-1] for fit in fits], [fit.bse[-1] for fit in fits])
    np.testing.assert_allclose(rows["P"], [fit.pvalues[-1] for fit in fits], rtol=0.01)
    assert list(rows["N"]) == [fit.nobs for fit in fits]


def test_separation_gives_firth_estimates_and_likelihood_ratio_tests(small, y, fixed):
    case = np.nan_to_num(as_binary(y, 0.3))
    rare = case * (np.cumsum(case) <= 4)
    nearly = np.where(np.isin(np.arange(N), [*np.flatnonzero(case)[:3], *np.flatnonzero(1 - case)[:3]]), 1 - case, case)
    table, _ = run(edited(small, perfect=2 * case, rare=rare, nearly=nearly), case, fixed, "logistic")
    assert list(table["STATUS"][:3]) == ["FIRTH", "FIRTH", "LRT"]

    def loss(b, design):
        mu = special.expit(design @ np.append(b, [0] * (4 - len(b))))
        return -stats.bernoulli.logpmf(case, mu).sum() - np.linalg.slogdet(design.T * mu * (1 - mu) @ design)[1] / 2

    for row, x in zip(table.itertuples(), (2 * case, rare)):
        full, null = (optimize.minimize(loss, np.zeros(size), (np.c_[fixed, x],), tol=1e-8) for size in (4, 3))
        assert abs(row.BETA - full.x[-1]) < 1e-3 * row.SE
        assert -np.log10(stats.chi2.sf(2 * (null.fun - full.fun), 1)) == pytest.approx(row.NEG_LOG10_P, rel=1e-4)
    full, null = (sm.Logit(case, design).fit(disp=0) for design in (np.c_[fixed, nearly], fixed))
    assert table["BETA"][2] == pytest.approx(full.params[-1], rel=1e-4)
    assert table["P"][2] == pytest.approx(stats.chi2.sf(2 * (full.llf - null.llf), 1), rel=1e-3, abs=0)


def test_glmm_solves_the_pql_equations_and_tests_the_score(small, y, fixed):
    case, train = as_binary(y, 0.4), ~np.isnan(y)
    table, null = run(small.genotypes, case, fixed, None, loco=False)
    k, x, c = gpk.grm(small.genotypes).matrix[train][:, train], centred(small.genotypes, train)[train], fixed[train]
    logit = fit_pql(lambda *state: dense_step(k, c, *state), c, case[train]).logit
    mu = special.expit(logit)
    residual, p = case[train] - mu, projection(np.diag(1 / (mu * (1 - mu))) + null["tau"] * k, c)
    assert null["model"] == "glmm" and null["tau"] > 0.1
    np.testing.assert_allclose(p @ (logit + residual / (mu * (1 - mu))), residual, atol=1e-4)
    assert residual @ k @ residual == pytest.approx(np.sum(p * k), rel=1e-3)
    information = np.einsum("ij,ij->j", x, p @ x)
    near = (table["STATUS"] == "OK").to_numpy()  # the others may have Firth's estimates
    assert_effects(table[near], (x.T @ residual / information)[near], information[near] ** -0.5)


def test_saddlepoint_tails_are_near_the_exact_ones_for_an_unbalanced_trait(small):
    """With no genetic variance or covariates, the score's distribution can be simulated exactly."""
    rng = np.random.default_rng(4)
    case = np.zeros(N)
    case[::17] = 1
    x = rng.binomial(2, 0.04 + 0.18 * case) * rng.uniform(0.6, 1, N)
    matrix = small.genotypes.to_numpy()
    matrix[1::17] = matrix[2::17] = matrix[::17]  # each case has identical controls
    matrix[:, 0] = x
    result = gpk.gwas(matrix, case)
    row, x = result.table.iloc[0], x - x.mean()
    assert row["STATUS"] == "SPA" and next(iter(result.summary.values()))["tau"] == 0
    scores = np.concatenate([(rng.random((50_000, N), np.float32) < case.mean()) @ x for _ in range(4)])
    exact = np.mean(np.abs(scores) >= abs(x @ case))
    assert stats.chi2.sf((x @ case) ** 2 / (x @ x * case.var()), 1) < exact / 3
    assert row["P"] == pytest.approx(exact, rel=0.25)


def test_one_case_carrying_an_allele_is_no_hit(small, y, fixed):
    case = as_binary(y + 2 * np.random.default_rng(7).normal(size=N), 0.06)
    singletons = {f"s{i}": np.arange(N) == i for i in np.flatnonzero(case == 1)}
    table, null = run(edited(small, **singletons), case, fixed[:, ::2], "glmm")
    rows = table[: len(singletons)]
    assert null["tau"] > 0 and "SPA" in set(rows["STATUS"])
    assert set(rows["STATUS"]) <= {"OK", "SPA"} and rows["P"].min() > np.nanmean(case) / 2


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_dosages(small, y, fixed, model):
    x = small.genotypes.to_numpy() * np.random.default_rng(6).uniform(0.8, 1, (N, M)).astype(np.float32)
    x[:, 0], case = 0.3, as_binary(y, 0.4)
    geno = gpk.Genotypes.from_matrix(x)
    table, _ = run(geno, case, fixed, model)
    common = np.flatnonzero(geno.variances > 0.2)[:10]
    method, x = (sm.OLS, centred(geno, ~np.isnan(y))) if model == "linear" else (sm.Logit, x)
    fits = [method(case, np.c_[fixed, column], missing="drop").fit() for column in x.T[common]]
    assert_effects(table.iloc[common], [fit.params[-1] for fit in fits], [fit.bse[-1] for fit in fits])
    assert table["STATUS"][0] == "NO_VARIANCE"


@pytest.mark.parametrize("model", ["linear", "grammar", "lmm", "logistic", "glmm"])
def test_untestable_snps_are_flagged(small, y, fixed, model):
    only_held_out = np.isnan(y).astype(float)
    geno = edited(small, fixed=np.ones(N), absent=np.full(N, np.nan), fold=only_held_out, covariate=fixed[:, 2])
    table, summary = run(geno, as_binary(y, 0.4), fixed, model)
    assert list(table["STATUS"][:4]) == ["NO_VARIANCE"] * 3 + ["COLLINEAR"]
    results = table[["BETA", "SE", "P", "NEG_LOG10_P"]].to_numpy(float)
    assert np.isnan(results[:4]).all() and np.isfinite(results[4:]).all()
    assert summary["snps_tested"] == M - 4


@pytest.mark.parametrize("model", ["logistic", "glmm"])
def test_a_covariate_that_separates_some_samples(small, y, fixed, model):
    case = as_binary(y, 0.4)
    level = (case == 0) & (np.arange(N) < 30)
    table, _ = run(small.genotypes, case, np.c_[fixed[:, :2], level], model)
    assert np.isfinite(table["P"]).all()
    if model == "logistic":
        without, _ = run(small.genotypes, np.where(level, np.nan, case), fixed[:, :2], model)
        plain = (table["STATUS"] == "OK") & (without["STATUS"] == "OK")
        assert plain.mean() > 0.9
        assert_effects(table[plain], without["BETA"][plain], without["SE"][plain])


def test_identical_inbred_lines_and_a_fully_heritable_trait():
    lines = gpk.simulate(N, M, inbred=True, h2=1.0, causal=M)
    order = np.arange(N) % 150
    result = gpk.gwas(lines.genotypes.to_numpy()[order], lines.phenotypes.to_numpy()[order])
    tested = result.table[result.table["STATUS"] == "OK"]
    assert next(iter(result.summary.values()))["boundary"]
    assert len(tested) > 0.9 * M and np.isfinite(tested["NEG_LOG10_P"]).all()


@pytest.mark.parametrize("model", ["linear", "grammar", "lmm", "logistic", "glmm"])
def test_p_values_are_uniform_on_noise(small, model):
    noise = np.random.default_rng(5).normal(size=(N, 12))
    p = gpk.gwas(small.genotypes, noise > 0.3 if model in ("logistic", "glmm") else noise, model=model).table["P"]
    for level, tolerance in ((0.5, 0.04), (0.1, 0.025), (0.01, 0.007)):
        assert np.mean(p < level) == pytest.approx(level, abs=tolerance)


def test_pfilter_keeps_exactly_the_hits_and_the_summary(small, y, fixed):
    everything, summary = run(small.genotypes, y, fixed, "linear")
    hits, same = run(small.genotypes, y, fixed, "linear", pfilter=0.02)
    pd.testing.assert_frame_equal(hits, everything[everything["P"] <= 0.02].reset_index(drop=True))
    assert len(hits) and same == summary
    expected = stats.chi2.isf(everything["P"].median(), 1) / stats.chi2.median(1)
    assert summary["inflation"] == pytest.approx(expected, rel=1e-3)


def test_batches_keep_every_task_within_the_budget():
    tasks = [Task(str(i), np.zeros(3), False, 0) for i in range(50)]
    with gpk.memory_limit(100):
        split = list(batches(tasks, 500_000, 4))
    assert [task for batch in split for task in batch] == tasks and max(map(len, split)) == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "anova"}, "Unknown GWAS model"),
        ({"model": "linear", "loco": True}, "lmm and glmm"),
        ({"model": "logistic"}, "needs a binary trait"),
        ({"pfilter": 0}, "--pfilter"),
        ({"loco": True}, "is on chromosome '0'"),
    ],
)
def test_refusals(small, y, options, message):
    with pytest.raises(gpk.InputError, match=message):
        gpk.gwas(small.genotypes.to_numpy(), y, **options)


@cpu_only
def test_too_many_samples_for_memory(small, y):
    with gpk.memory_limit(1), pytest.raises(gpk.InputError, match="would fit"):
        gpk.gwas(small.genotypes, y)


@pytest.mark.parametrize(("trait", "model"), [("HDL", "linear"), ("albino", "logistic"), ("black", "logistic")])
def test_mice_against_plink(mice, reference, trait, model):
    geno, phenotypes, sex = mice
    table = gpk.gwas(geno, phenotypes[trait], covariates=sex, model=model).table
    plink = read_tsv(reference / f"reference/mice.{trait}.glm_{model}.tsv.gz")
    plain = ~table["STATUS"].isin(["FIRTH"]) & (plink.get("FIRTH?", "N") == "N")
    assert np.sum(~plain) <= 11
    assert_effects(table[plain], plink["BETA"][plain], plink["SE"][plain])
    wald = plain & (table["STATUS"] == "OK")
    np.testing.assert_allclose(table["NEG_LOG10_P"][wald], -np.log10(plink["P"][wald]), atol=0.002, rtol=1e-3)
    np.testing.assert_allclose(table["A1_FREQ"], plink["A1_FREQ"], atol=1e-6)
    if trait == "albino":
        assert table["ID"][table["NEG_LOG10_P"].idxmax()] == "rs6180537"


@pytest.mark.parametrize(("model", "least"), [("lmm", 0.99), ("grammar", 0.98)])
def test_mice_against_gemma(mice, reference, model, least):
    geno, phenotypes, sex = mice
    result = gpk.gwas(geno, phenotypes["HDL"], covariates=sex, model=model, loco=False)
    gemma = read_tsv(reference / "reference/mice.HDL.gemma_lmm.tsv.gz")
    assert np.corrcoef(result.table["NEG_LOG10_P"], -np.log10(gemma["p_wald"]))[0, 1] > least
    if model == "lmm":
        hits = gemma["p_wald"] < 9e-4
        assert hits.sum() > 10
        assert_effects(result.table[hits], gemma["beta"][hits], gemma["se"][hits])
    assert result.summary["HDL"]["top"]["ID"] == "rs13476237"
    assert 0.85 < result.summary["HDL"]["inflation"] < 1.1
