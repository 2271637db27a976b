"""What a scan does about missing calls, rare alleles, hits and a SNP's own chromosome."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import gpkernels as gpk
from gpkernels.analysis import chromosomes_out, scan_glmm, scan_lmm, scan_mixed
from gpkernels.analysis import gwas as scans
from gpkernels.analysis.p_values import neg_log10_p, statistic_of
from gpkernels.analysis.study import prepare_study
from gpkernels.data import plan
from tests.support import centred, generalised_least_squares, projection

N, M = 640, 1600


@pytest.fixture(scope="module")
def herd():
    """Sixteen families on eight chromosomes, and a trait with a major gene at SNP 0."""
    rng = np.random.default_rng(0)
    parents = rng.random((16, 2, 2, M)) < rng.uniform(0.15, 0.85, M)
    picks = rng.integers(2, size=(N, 2, 1, M // 20)).repeat(20, axis=3)
    x = np.take_along_axis(parents[np.arange(N) % 16], picks, axis=2).sum(axis=(1, 2)).astype(float)
    genetic = x @ rng.normal(size=M)
    y = genetic / genetic.std() + rng.normal(size=N) + 0.8 * x[:, 0]
    x[rng.random(x.shape) < 0.01], y[::40] = np.nan, np.nan
    variants = pd.DataFrame({"CHROM": 1 + np.arange(M) // 200, "ID": np.arange(M)})
    return gpk.Genotypes.from_matrix(x, variants=variants), y


@pytest.fixture(scope="module")
def scan(herd):
    return gpk.gwas(*herd)


def refitted(x, y, k):
    """The effect and its error at the REML ratio of the model with the SNP, from dense matrices."""
    design = np.column_stack([np.ones(len(y)), x])

    def covariance(h2):
        return h2 * k + (1 - h2) * np.eye(len(y))

    def deviance(h2):
        v = covariance(h2)
        logs = np.linalg.slogdet(v)[1] + np.linalg.slogdet(design.T @ np.linalg.solve(v, design))[1]
        return logs + (len(y) - 2) * np.log(y @ projection(v, design) @ y)

    best = optimize.minimize_scalar(deviance, bounds=(0, 1), options={"xatol": 1e-4}).x
    beta, se, _ = generalised_least_squares(x[:, None], y, design[:, :1], covariance(best))
    return beta[0], se[0]


@pytest.mark.parametrize(
    ("loco", "solver"), [(False, "exact"), (True, "exact"), (False, "iterative"), (True, "iterative")]
)
def test_a_hit_has_its_variances_refitted(herd, loco, solver):
    geno, y = herd
    row, train = gpk.gwas(geno, y, loco=loco, solver=solver, chr=[1]).table.iloc[0], ~np.isnan(y)
    k = gpk.grm(geno.subset(snps=slice(200 * loco, None))).matrix[train][:, train]
    beta, se = refitted(centred(geno, train)[train, 0], y[train], k)
    # Iterating leaves an eighth of a standard error in the ratio.
    # A first-order step leaves 5% squared of the statistic, and half that of its root.
    tolerance = 0.02 if solver == "iterative" else 2e-3
    assert row["P"] < 1e-10
    assert (row["BETA"], row["SE"]) == pytest.approx((beta, se), rel=tolerance)


@pytest.mark.parametrize("binary", [False, True])
def test_chromosomes_fitted_from_the_whole_genome_equal_those_fitted_afresh(herd, monkeypatch, binary):
    geno, y = herd
    y = np.where(np.isnan(y), np.nan, y > np.nanquantile(y, 0.7)) if binary else y
    quick, iterative = (gpk.gwas(geno, y, solver=solver).table for solver in ("exact", "iterative"))
    monkeypatch.setattr(scan_mixed, "_QUICK_SAMPLES", N)
    afresh = gpk.gwas(geno, y).table
    # The quick fits stop at a change of 0.5% in a typical statistic, or of 0.03 in one sample's probability.
    np.testing.assert_allclose(quick["BETA"] / quick["SE"], afresh["BETA"] / afresh["SE"], atol=0.05)
    assert iterative["NEG_LOG10_P"].corr(afresh["NEG_LOG10_P"]) > 0.98
    assert (iterative["SE"] / afresh["SE"]).median() == pytest.approx(1, abs=0.04)


def test_a_first_order_step_serves_ordinary_hits(herd, monkeypatch):
    verdicts, refit = [], scan_lmm.refit_nearby
    monkeypatch.setattr(scan_lmm, "refit_nearby", lambda *given: verdicts.append(refit(*given)) or verdicts[-1])
    hits = gpk.gwas(*herd).table.query("P < 9e-4")
    monkeypatch.setattr(scan_lmm, "refit_nearby", lambda *given: False)
    decomposed = gpk.gwas(*herd).table.loc[hits.index]
    assert np.sum(np.array(verdicts)[hits["CHROM"].astype(int) - 1]) >= 3
    np.testing.assert_allclose(hits["NEG_LOG10_P"], decomposed["NEG_LOG10_P"], rtol=5e-3)


@pytest.mark.parametrize("model", ["lmm", "grammar", "linear"])
def test_a_scan_of_some_chromosomes_is_part_of_the_whole_scan(herd, model):
    whole, part = (gpk.gwas(*herd, model=model, pcs=2, chr=chosen).table for chosen in (None, "2,5"))
    assert len(part) == 400
    pd.testing.assert_frame_equal(part, whole[whole["CHROM"].isin(["2", "5"])].reset_index(drop=True), atol=1e-4)


def test_pieces_that_do_not_fit_are_computed_again(herd, scan, monkeypatch):
    monkeypatch.setattr(chromosomes_out, "algebra_budget", lambda: 0)
    pd.testing.assert_frame_equal(gpk.gwas(*herd).table, scan.table, atol=1e-4)


@pytest.mark.parametrize(
    ("labels", "groups", "always_in"),
    [
        (np.arange(M) % 800 + 1, 20, 0),
        (np.where(np.arange(M) % 2, "chr1", np.where(np.arange(M) < 800, "1", "0")), 1, 400),
        (np.where(np.arange(M) < 1500, "1", "MT"), 1, 1500),
    ],
)
def test_scaffolds_are_pooled_and_a_grm_is_always_left(herd, labels, groups, always_in):
    geno = gpk.Genotypes.from_matrix(herd[0].to_numpy(), variants=pd.DataFrame({"CHROM": labels}))
    found = chromosomes_out.Genome(prepare_study(geno, herd[1], {}).cohort).groups
    assert np.sum(found < 0) == always_in and len(np.unique(found[found >= 0])) == groups
    assert pd.Series(found).groupby(labels).nunique().max() == 1


@pytest.fixture(scope="module")
def poorly_called():
    """Calls of the first 20 SNPs fail with high values. The unphenotyped samples are of another breed."""
    rng = np.random.default_rng(1)
    x = rng.binomial(2, np.where(np.arange(N) < 300, 0.15, 0.9)[:, None], (N, M)).astype(float)
    y = np.where(np.arange(N) < 300, rng.normal(size=N), np.nan)
    x[:, :20][(y[:, None] > 0.3) & (rng.random((N, 20)) < 0.7)] = np.nan
    assert stats.linregress(centred(gpk.Genotypes.from_matrix(x))[:300, 0], y[:300]).pvalue < 1e-10
    return x, np.column_stack([y, np.where(np.arange(N) < 20, np.nan, y)])


@pytest.mark.parametrize("model", ["linear", "grammar", "lmm", "glmm"])
def test_calls_that_fail_with_the_trait_are_no_association(poorly_called, model):
    x, traits = poorly_called
    traits = np.where(np.isnan(traits), np.nan, traits > 0.3) if model == "glmm" else traits
    table = gpk.gwas(x, traits, model=model).table
    assert table["P"][table["ID"].astype(int) < 20].min() > 1e-3 / 40


@pytest.mark.parametrize("selector", ["pvalue", "conditional-window"])
def test_nor_are_they_selected(poorly_called, selector):
    ranks = gpk.select(*poorly_called, select=selector, sizes=10).ranks
    assert ranks["score"][ranks["ID"].astype(int) < 20].max() < -np.log10(1e-3 / 40)


@given(st.floats(0.3, 3000), st.sampled_from([5, 200, 500_000]))
def test_a_p_value_gives_back_its_statistic(score, dof):
    score = min(score, 3 * dof)
    assert neg_log10_p(statistic_of(np.array(score), dof), dof) == pytest.approx(score, rel=1e-4)


@pytest.mark.parametrize("dose", [1.0, 2.0, 0.8])
def test_rare_alleles_get_the_p_values_of_permutations(dose):
    rng = np.random.default_rng(2)
    y, carriers = (
        np.sort(np.exp(rng.normal(size=N)))[::-1],
        [[0], [0, 3], [1, 2, 40, 300], [0, 5, 9, *range(30, 600, 80)]],
    )
    x = rng.binomial(2, 0.3, (N, 64)).astype(float)
    for column, rows in enumerate(carriers):
        x[:, column] = dose * np.isin(np.arange(N), rows)
    table = gpk.gwas(x, y, model="linear").table
    for column, rows in enumerate(carriers):
        exact = np.mean(y[rng.integers(N, size=(400_000, len(rows)))].sum(axis=1) >= y[rows].sum())
        assert stats.linregress(x[:, column], y).pvalue < exact / 10
        # A saddlepoint smooths over the steps of so few values, and half of a step is a factor of 2.
        assert table["STATUS"][column] == "SPA" and exact / 3 < table["P"][column] < exact * 3


@pytest.mark.parametrize("model", ["linear", "grammar", "lmm"])
def test_singletons_are_no_hits_and_a_real_rare_effect_still_is(model):
    rng = np.random.default_rng(3)
    x = np.hstack([np.arange(N)[:, None] < 20, np.eye(N), rng.binomial(2, 0.3, (N, M - N - 1))])
    skewed, shifted = np.exp(rng.normal(size=N)), rng.normal(size=N) + 2 * x[:, 0]
    p = gpk.gwas(x, np.column_stack([skewed, shifted]), model=model).table["P"].to_numpy().reshape(2, M)
    assert p[0, 1 : N + 1].min() > 0.1 / N and p[1, 0] < 5e-8


def test_the_mixed_scan_estimates_a_rare_allele_s_odds_ratio():
    rng = np.random.default_rng(4)
    x = rng.binomial(2, 0.3, (N, M)).astype(float)
    x[:, 0] = np.arange(N) < 24
    case = np.where(x[:, 0], np.arange(N) % 2, np.arange(N) % 25 == 0)
    variants = pd.DataFrame({"CHROM": 1 + np.arange(M) // 400})
    row = gpk.gwas(gpk.Genotypes.from_matrix(x, variants=variants), case).table.iloc[0]
    # Firth's estimate for a 2 x 2 table adds a half to each cell.
    cells = pd.crosstab(x[:, 0], case).to_numpy() + 0.5
    error = np.sqrt(np.sum(1 / cells))
    assert row["BETA"] == pytest.approx(np.log(cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0]), abs=error / 4)
    assert row["SE"] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("complete", [True, False])
def test_hits_sifted_on_the_device_are_those_of_the_whole_scan(small, as_gpu, monkeypatch, complete):
    rng, geno = np.random.default_rng(5), small.genotypes
    y = np.exp(rng.normal(size=(203, 32)) / 2) + np.nan_to_num(geno.to_numpy()[:, 100:132])
    y[:30, ::3] *= 1 if complete else np.nan
    whole = gpk.gwas(geno, y, model="linear")
    as_gpu()
    monkeypatch.setattr(plan, "chunk_rows", lambda _: 256)
    monkeypatch.setattr(scans, "scan_linear", None)
    hits = gpk.gwas(
        gpk.Genotypes.from_matrix(geno.to_numpy(), variants=geno.variants), y, model="linear", pfilter=0.005
    )
    assert {"OK", "SPA"} == set(hits.table["STATUS"])
    pd.testing.assert_frame_equal(hits.table, whole.table.query("P <= 0.005").reset_index(drop=True), rtol=1e-3)
    for found, expected in zip(hits.summary.values(), whole.summary.values(), strict=True):
        assert found["top"]["ID"] == expected["top"]["ID"]
        assert all(found[name] == expected[name] for name in ("status", "snps_tested", "genome_wide_hits"))
    # The histogram's median lies within a bin of one of the middle statistics.
    for trait, p in whole.table.groupby("trait")["P"]:
        middle = stats.chi2.isf(np.sort(p.dropna())[p.count() // 2 + np.array([1, -1])], 1) / stats.chi2.median(1)
        assert 0.998 * middle[0] <= hits.summary[trait]["inflation"] <= 1.002 * middle[1]


def test_many_small_herds_leave_a_binary_scan_converged_and_its_hit_estimated(herd, monkeypatch):
    """Some herds have no case, so their weights vanish."""
    geno, y = herd
    case = np.where(np.isnan(y), np.nan, y > np.nanquantile(y, 0.75))
    herds = pd.DataFrame({"herd": (np.arange(N) // 12).astype(str)}, geno.samples["IID"])
    assert (pd.Series(case).groupby(np.arange(N) // 12).sum() == 0).any()
    scan = gpk.gwas(geno, case, covariates=herds, chr=[1])
    assert scan.summary["trait"]["without_chromosome"]["1"]["converged"] and scan.table["P"][0] < 1e-4
    monkeypatch.setattr(scan_glmm, "_MOST_REFITTED", N)
    refitted_too = gpk.gwas(geno, case, covariates=herds, chr=[1]).table.iloc[0]
    assert scan.table["BETA"][0] == pytest.approx(refitted_too["BETA"], abs=float(refitted_too["SE"]) / 2)
