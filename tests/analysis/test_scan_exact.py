import numpy as np
import pytest

import gpkernels as gpk
from gpkernels.analysis import scan_exact
from tests.support import centred, cpu_only, generalised_least_squares


@pytest.mark.parametrize(
    ("snps", "missing_rate", "in_bytes"), [(20_000, 0.001, True), (1500, 0, True), (1500, 0.003, False)]
)
@cpu_only
def test_the_int8_scan_equals_generalised_least_squares(monkeypatch, snps, missing_rate, in_bytes):
    """With few SNPs, each is well predicted by the GRM, and rounding its missing calls would matter."""
    cohort, rng = gpk.simulate(1100, snps, h2=0.7, populations=2, missing_rate=missing_rate), np.random.default_rng(0)
    x, y = cohort.genotypes.to_numpy(), cohort.phenotypes["trait1"].to_numpy().copy()
    x[:, 0], x[5, 0], x[20:40, 0] = 0, 1, np.nan  # a singleton
    x[::3, 1], y[:60] = np.nan, np.nan
    geno, weights, again = gpk.Genotypes.from_matrix(x), rng.uniform(0.5, 2, 1100), []
    z, by_bytes = centred(geno, slice(60, None)), scan_exact._by_bytes
    monkeypatch.setattr(scan_exact, "_BYTES_WORTHWHILE", 0)
    monkeypatch.setattr(scan_exact, "multiplies_bytes", lambda: True)
    monkeypatch.setattr(scan_exact, "_by_bytes", lambda *given: again.append(by_bytes(*given)) or again[-1])
    scan = gpk.gwas(geno, y, covariates=z[:, 2:3], weights=weights, loco=False)

    [null], train = scan.summary.values(), slice(60, None)
    covariance = null["vg"] * gpk.grm(geno).matrix[train, train] + np.diag(null["ve"] / weights[train])
    fixed = np.column_stack([np.ones(1100), z[:, 2]])[train]
    tested = ((scan.table["STATUS"] == "OK") & (scan.table["P"] > 0.0011)).to_numpy()  # hits are refitted
    beta, se, _ = generalised_least_squares(z[train][:, tested], y[train], fixed, covariance)
    assert scan.table["STATUS"][2] == "COLLINEAR" and tested.sum() > 0.95 * snps
    assert ({0, 2} <= set(again[0][1]) and len(again[0][1]) < 0.35 * snps) if in_bytes else again == [None]
    # The scan allows x'Px a standard deviation of 3e-5, so its root 1.5e-5; these are four of them.
    np.testing.assert_allclose(scan.table["SE"][tested], se, rtol=6e-5)
    np.testing.assert_allclose((scan.table["BETA"] / scan.table["SE"])[tested], beta / se, rtol=6e-5, atol=1e-5)
