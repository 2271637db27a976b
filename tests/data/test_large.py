"""Sizes at which 32-bit offsets overflow, and work that is cut up to fit in memory."""

import numpy as np
import pytest

import gpkernels as gpk
from gpkernels.data import gram
from gpkernels.data.blocks import Grid
from gpkernels.runtime import PROGRAM_MEGABYTES
from tests.support import cpu_only


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    x = rng.binomial(2, rng.uniform(0.1, 0.9, 40), (46_400, 40))
    return gpk.Genotypes.from_matrix(x), x - x.mean(axis=0)


def test_the_last_grm_rows_of_a_cohort_whose_square_overflows(tall):
    geno, x = tall
    grid = Grid(geno.n_samples)
    *_, rows = grid.runs(1)
    blocks, last = gram.centred_triangle(geno, np.ones(40))(rows), grid.span(rows.start)
    found = np.hstack([blocks[rows.start, j] for j in grid.strips])[: 46_400 - last.start, :46_400]
    assert len(rows) == 1 and last.stop >= 46_400
    np.testing.assert_allclose(found[-5:], x[-5:] @ x.T, atol=1e-4)


def test_iterative_fit_of_that_cohort_matches_ridge_regression(tall):
    geno, x = tall
    rng = np.random.default_rng(1)
    y = x @ rng.normal(size=40) / 40 + rng.normal(size=len(x))
    model = gpk.GBLUP("vanraden").fit(geno, y, solver="iterative")
    [summary], p = model.summary.values(), geno.frequencies
    penalty = summary["ve"] / summary["vg"] * np.sum(2 * p * (1 - p))
    expected = x @ np.linalg.solve(x.T @ x + penalty * np.eye(40), x.T @ y)
    np.testing.assert_allclose(model.fitted["genetic_value"], expected, atol=1e-3)


def test_calls_past_four_gigabytes_are_read(tmp_path):
    samples, snps, prefix = 200_000, 90_000, tmp_path / "sparse"
    prefix.with_suffix(".fam").write_text("".join(f"0 s{i} 0 0 0 -9\n" for i in range(samples)))
    prefix.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {j + 1} A G\n" for j in range(snps)))
    with open(prefix.with_suffix(".bed"), "wb") as file:
        file.write(bytes([0x6C, 0x1B, 0x01]))
        file.seek(3 + (snps - 1) * samples // 4)  # the gap takes no disk space, and reads as two copies of A1
        file.write(bytes([0b11_10_01_00]) * (samples // 4))
        assert file.tell() > 2**32
    last = gpk.read_plink(prefix).subset(snps=[snps - 2, snps - 1])
    assert last.frequencies.tolist() == [1, 0.5]
    assert last.missing_rates.tolist() == [0, 0.25]


@pytest.mark.parametrize("kind, missing", [("standardized", "mean"), ("vanraden", "pairwise"), ("ibs", "pairwise")])
@cpu_only
def test_a_grm_written_in_strips_equals_the_whole(cli, kind, missing):
    geno = gpk.simulate(700, 300, missing_rate=0.03, out="sim").genotypes
    with gpk.memory_limit(8), pytest.raises(gpk.InputError, match="would fit"):
        gpk.grm(geno)
    cli(
        "grm",
        "--bfile",
        "sim",
        "--kind",
        kind,
        "--missing",
        missing,
        "--memory",
        PROGRAM_MEGABYTES + 8,
        "--out",
        "strips",
    )
    written, whole = gpk.read_grm("strips"), gpk.grm(geno, kind, missing)
    np.testing.assert_allclose(written.matrix, whole.matrix, atol=2e-6)
    assert np.all(written.counts == whole.counts)
