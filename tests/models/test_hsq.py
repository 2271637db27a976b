import json
from pathlib import Path

import numpy as np
import pytest
from gpkernels_cli.fit import _describe
from scipy.stats import norm

import gpkernels as gpk
from gpkernels.models.liability import liability_factor


def read_hsq(path):
    rows = [line.split("\t") for line in Path(path).read_text().splitlines()[1:]]
    return {name: list(map(float, values)) for name, *values in rows if values}


def test_logl_is_the_dense_likelihood_without_constants(small, tmp_path):
    geno, y = small.genotypes, small.phenotypes["trait1"].to_numpy().copy()
    rng = np.random.default_rng(0)
    age, weights, train = rng.normal(50, 12, 203), rng.uniform(1, 3, 203), np.arange(203) >= 5
    model = gpk.GBLUP().fit(geno, np.where(train, y, np.nan), covariates=age, weights=weights, pcs=2)
    gpk.write_hsq(model, tmp_path / "out.hsq")
    found = read_hsq(tmp_path / "out.hsq")
    assert " ".join(found) == "V(G) V(e) Vp V(G)/Vp logL logL0 LRT df Pval n"

    x = np.column_stack([np.ones(203), age, gpk.pca(geno, 2).scores[["PC1", "PC2"]]])[train]
    v = (found["V(G)"][0] * gpk.grm(geno).matrix + np.diag(found["V(e)"][0] / weights))[train][:, train]
    vx = np.linalg.solve(v, x)
    p = np.linalg.inv(v) - vx @ np.linalg.solve(x.T @ vx, vx.T)
    dense = -(np.linalg.slogdet(v)[1] + np.linalg.slogdet(x.T @ vx)[1] + y[train] @ p @ y[train]) / 2
    assert found["logL"][0] == pytest.approx(dense, abs=1e-3)
    assert found["LRT"][0] == pytest.approx(2 * (found["logL"][0] - found["logL0"][0]))
    assert found["n"] == [198]


@pytest.mark.parametrize(("prevalence", "case_share"), [(0.1, 0.1), (0.05, 0.5)])
def test_the_liability_factor_recovers_a_simulated_heritability(prevalence, case_share):
    rng, h2 = np.random.default_rng(1), 0.05
    genetic = rng.normal(0, h2**0.5, 2_000_000)
    case = genetic + rng.normal(0, (1 - h2) ** 0.5, len(genetic)) > norm.isf(prevalence)
    sampling = np.where(case, case_share / prevalence, (1 - case_share) / (1 - prevalence))
    (gg, gy), (_, yy) = np.cov(genetic, case, aweights=sampling)
    assert gy**2 / (gg * yy) * liability_factor(prevalence, case_share) == pytest.approx(h2, rel=0.06)


def test_fit_writes_a_file_per_trait_with_the_liability_scale(cli, small, small_prefix):
    small.phenotypes.assign(trait2=(small.phenotypes["trait2"].rank() > 140).astype(int)).to_csv("p.csv")
    fit = "fit", "--bfile", small_prefix, "--pheno", "p.csv", "--out", "f"
    output = cli(*fit, "--prevalence", 0.02)
    found, summary = read_hsq("f.trait2.hsq"), json.loads(Path("f.json").read_text())["traits"]["trait2"]
    factor = (0.02 * 0.98 / norm.pdf(norm.isf(0.02))) ** 2 / (63 / 203 * 140 / 203)
    np.testing.assert_allclose(found["V(G)/Vp_L"], np.multiply(found["V(G)/Vp"], factor))
    assert f"liability-scale h2 = {summary['h2_liability']:.3f}" in output
    assert "V(G)/Vp_L" not in read_hsq("f.trait1.hsq")
    for flags, message in [
        (["--prevalence", 5], "below 1"),
        (["--prevalence", "2%"], "must be a number"),
        (["--prevalence", "trait1=0.1"], "binary traits are 'trait2'"),
        (["--prevalence", 0.1, "--pheno-name", "trait1"], "needs a binary trait"),
    ]:
        assert message in cli(*fit, *flags, status=2)


def test_the_monte_carlo_error_is_shown_beside_the_standard_error():
    summary = {"n": 9, "h2": 0.5, "h2_se": 0.02, "h2_mc_se": 0.004, "vg": 1, "ve": 1}
    assert "h2 = 0.500 (SE 0.020, Monte Carlo error 0.004)" in _describe("t", summary)
