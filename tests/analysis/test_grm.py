import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.analysis.relationship import Relationships
from gpkernels.data import gram, gram_int8
from gpkernels.data.blocks import Grid
from gpkernels.kernels import decode, ternary
from tests.support import centred, cpu_only


def by_formula(x, kind="standardized", missing="mean"):
    x = x[:, [len(np.unique(column[~np.isnan(column)])) > 1 for column in x.T]].astype(float)
    called, p = (~np.isnan(x)).astype(float), np.nanmean(x, axis=0) / 2
    counts = called @ called.T if missing == "pairwise" else x.shape[1]
    if kind == "ibs":
        chances = [np.where(called, x == k, (missing == "mean") * (x == k).sum(0) / called.sum(0)) for k in range(3)]
        return sum((1 - abs(a - b) / 2) * chances[a] @ chances[b].T for a in range(3) for b in range(3)) / counts
    expected = 2 * p * (1 - p)
    z = np.nan_to_num(x - 2 * p) / np.sqrt(expected if kind == "standardized" else expected.mean())
    return z @ z.T / counts


@pytest.fixture(scope="module")
def awkward(small):
    """With a monomorphic, an uncalled and an all-heterozygous SNP."""
    x = small.genotypes.to_numpy()
    x[:, :3] = [2, np.nan, 1]
    return x


@pytest.mark.parametrize("missing", ["mean", "pairwise"])
@pytest.mark.parametrize("kind", ["standardized", "vanraden", "ibs"])
def test_kinds_match_their_formulas(awkward, kind, missing):
    np.testing.assert_allclose(gpk.grm(awkward, kind, missing).matrix, by_formula(awkward, kind, missing), atol=2e-6)


def test_dosages(awkward):
    dosages = awkward * 0.9 + np.linspace(0, 0.2, 600, dtype=np.float32)
    expected = by_formula(dosages, missing="pairwise")
    np.testing.assert_allclose(gpk.grm(dosages, missing="pairwise").matrix, expected, atol=2e-6)
    with pytest.raises(gpk.InputError, match="hard calls"):
        gpk.grm(dosages, "ibs")


@pytest.fixture
def use_product(monkeypatch):
    """Force one integer product, whatever this CPU has. Returns a list that will hold what was planned."""

    def use(name):
        planned, function = [], "int8_triangle" if name == "int8" else "plan_ternary"
        plan = getattr(gram, function)
        monkeypatch.setattr(gram, "_INTEGER_WORTHWHILE", 0)
        monkeypatch.setattr(gram, "plan_ternary", lambda *_: None)
        monkeypatch.setattr(gram, function, lambda *arguments: planned.append(plan(*arguments)) or planned[-1])
        monkeypatch.setattr(gram, "_INT8_COST", {True: 1.0, False: 1.0})
        monkeypatch.setattr(ternary, "counts_bits", lambda: name == "counting")
        return planned

    return use


PRODUCTS = ["int8", *(pytest.param(name, marks=cpu_only) for name in ("counting", "lookup"))]


def assert_used(name, planned):
    if name == "int8":
        assert planned[0][0] is not None, "fell back to float32"
    else:
        assert type(planned[0].product).__name__.lower() == name


@pytest.mark.parametrize("product", PRODUCTS)
@pytest.mark.parametrize(("kind", "missing_rate"), [("standardized", 0), ("standardized", 5e-4), ("vanraden", 1e-3)])
def test_integer_products_stay_within_tolerance(use_product, product, kind, missing_rate):
    rng = np.random.default_rng(3)
    frequencies = np.r_[rng.uniform(0.1, 0.9, 58_000), rng.uniform(0.002, 0.03, 2000)]
    x = rng.binomial(2, frequencies, (100, 60_000)).astype(np.float32)
    rates = np.r_[[100 * missing_rate] * 3, [missing_rate] * 97]
    x[rng.random(x.shape) < rates[:, None]] = np.nan
    planned = use_product(product)
    matrix = gpk.grm(x, kind).matrix
    assert_used(product, planned)
    np.testing.assert_allclose(matrix, by_formula(x, kind), atol=1e-5, rtol=0)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-7, rtol=0)


@pytest.mark.parametrize("product", PRODUCTS)
def test_integer_products_by_strips_with_poorly_called_samples(use_product, product, monkeypatch):
    """The 30 samples that lack half their calls fill more than one page of them."""
    x = gpk.simulate(700, 16_000 if product != "int8" else 3000, inbred=product == "lookup").genotypes.to_numpy()
    x[[5, 400, 690] if product == "int8" else np.r_[5:10, 400:423, 690, 699], ::2] = np.nan
    geno, planned = gpk.Genotypes.from_matrix(x), use_product(product)
    monkeypatch.setattr(gram, "_TYPICAL_ERROR", 1.0 if product == "int8" else 1e-6)
    monkeypatch.setattr(gram_int8, "_WORST_SAMPLE", 1.5e-6)
    weights, grid = (geno.variances > 0) / geno.variances.sum(), Grid(700)
    triangle, expected = gram.centred_triangle(geno, weights), (centred(geno) * weights) @ centred(geno).T
    assert_used(product, planned)
    for rows in grid.runs(1):
        for (i, j), block in triangle(rows).items():
            part = expected[grid.span(i), grid.span(j)]
            np.testing.assert_allclose(
                block[: len(part), : part.shape[1]], part, atol=3e-5 if product == "int8" else 1e-6
            )


@given(st.integers(0, 10**6), st.sampled_from([ternary.Counting(32), ternary.Counting(16), ternary.Lookup(120)]))
def test_ternary_products_are_exact_at_the_largest_weights(seed, product):
    rng = np.random.default_rng(seed)
    x = rng.choice([0, 1, 2, np.nan], (ternary.SNPS, 256), p=rng.dirichlet([1, 1, 1, 0.2]))
    x[:, :2] = [2, 0]  # the largest sums of either sign
    weights = np.int32(ternary.LARGEST_WEIGHT - rng.integers(3, size=ternary.SNPS // product.group))
    strip, _ = ternary.prepare(type(product), decode.encode(x, packed=True))
    settings = np.uint32(1), strip, ternary.Weights(weights, np.uint32(ternary.SNPS))
    t = np.nan_to_num(x - 1)
    found = ternary.products(product, [strip] * product.strips_at_once, *settings)[0]
    np.testing.assert_array_equal(found, (t.T * np.repeat(weights, product.group)) @ t)


@pytest.mark.parametrize("kind", ["standardized", "vanraden", "ibs"])
def test_subsets_are_right_from_any_starting_point(awkward, kind):
    relationships = Relationships(gpk.Genotypes.from_matrix(awkward))
    order = np.random.default_rng(0).permutation(600)
    for snps in (order[:20], order[:200], order[20:220], None, order[:570], order[30:], order[:5]):
        expected = by_formula(awkward if snps is None else awkward[:, snps], kind)
        np.testing.assert_allclose(relationships.matrix(kind, snps), expected, atol=1e-5)


def test_gcta_files(small, tmp_path):
    result = gpk.grm(small.genotypes, missing="pairwise")
    gpk.write_grm(result, tmp_path / "k")
    for suffix, values in (("bin", result.matrix), ("N.bin", result.counts)):
        written = np.fromfile(tmp_path / f"k.grm.{suffix}", np.float32)
        np.testing.assert_array_equal(written, values[np.tril_indices(203)].astype(np.float32))
    again = gpk.read_grm(tmp_path / "k")
    np.testing.assert_allclose(again.matrix, result.matrix, atol=1e-6)
    assert again.samples.equals(result.samples)
    (tmp_path / "k.grm.id").write_text("f\ta\n")
    with pytest.raises(gpk.InputError, match="82,824 bytes"):
        gpk.read_grm(tmp_path / "k")


@pytest.mark.parametrize(
    ("name", "fileset", "not_chr", "missing"),
    [
        ("mice.grm", "mice/mice", None, "mean"),
        ("mice.grm_autosomes", "mice/mice", "X", "mean"),
        ("genes.grm_meanimpute", "human/genes", None, "mean"),
        ("genes.grm_pairwise", "human/genes", None, "pairwise"),
    ],
)
def test_agrees_with_plink2(reference, name, fileset, not_chr, missing):
    matrix = gpk.grm(gpk.filter_genotypes(gpk.read_plink(reference / fileset), not_chr=not_chr), missing=missing).matrix
    folder = reference / "reference"
    np.testing.assert_allclose(matrix[:20, :20], np.loadtxt(folder / f"{name}.corner.tsv"), atol=1e-5, rtol=0)
    np.testing.assert_allclose(matrix.diagonal(), pd.read_table(folder / f"{name}.diag.tsv")["diag"], atol=1e-5, rtol=0)
    summary = pd.read_table(folder / "grm.summary.tsv", index_col=0).loc[name]
    assert np.sum(matrix**2) == pytest.approx(summary["sum_squares"], rel=1e-6)
    assert matrix.mean() == pytest.approx(summary["sum"] / matrix.size, abs=1e-7)
