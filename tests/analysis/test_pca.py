from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes

import gpkernels as gpk
from gpkernels.analysis.eigenpairs import krylov_eigenpairs
from gpkernels.analysis.pca import principal_axes
from gpkernels.analysis.projection import augment_and_align
from tests.support import centred, cpu_only


def values(scores):
    return scores.iloc[:, 2:].to_numpy()


@pytest.fixture(scope="module")
def axes(small):
    return gpk.pca(small.genotypes.subset(samples=slice(0, 195)), 4)


@pytest.mark.parametrize("method", ["exact", "randomized"])
def test_axes_are_the_svd_of_the_standardised_matrix(small, method):
    geno = small.genotypes
    x, p = centred(geno), geno.frequencies
    varies = x.any(axis=0)
    u, d, _ = np.linalg.svd(x[:, varies] / np.sqrt(2 * p * (1 - p) * varies.sum())[varies], full_matrices=False)
    found = principal_axes(geno, 4, method=method)
    np.testing.assert_allclose(found.eigenvalues, d[:4] ** 2, rtol=1e-5)
    np.testing.assert_allclose(found.scores, (u * np.sign(u[np.abs(u).argmax(0), range(len(d))]))[:, :4], atol=1e-3)
    np.testing.assert_allclose(x @ found.loadings, found.scores, atol=1e-4)
    assert found.total_variance == pytest.approx(np.sum(d**2))


@pytest.mark.parametrize(("name", "method"), [("human/chr2", "randomized"), ("human/genes", "exact")])
def test_agrees_with_plink(reference, name, method):
    result, stem = gpk.pca(gpk.read_plink(reference / name), method=method), name.split("/")[1]
    expected = values(pd.read_csv(reference / f"reference/{stem}.pca.eigenvec.gz", sep="\t"))
    np.testing.assert_allclose(result.eigenvalues, np.loadtxt(reference / f"reference/{stem}.pca.eigenval"), rtol=1e-5)
    np.testing.assert_allclose(np.abs(np.sum(values(result.scores) * expected, axis=0)), 1, atol=1e-4)


@given(st.integers(5, 400), st.integers(1, 400), st.integers(1, 5))
def test_krylov_recovers_a_planted_spectrum_of_any_rank(size, rank, count):
    rng = np.random.default_rng(size)
    spectrum = np.sort(rng.uniform(1, 2, size))[::-1] * (np.arange(size) < rank)
    basis = np.linalg.qr(rng.standard_normal((size, size)))[0]
    pairs = krylov_eigenpairs(partial(np.matmul, basis * spectrum @ basis.T), size, count, 1e-7)
    np.testing.assert_allclose(pairs.values, spectrum[:count], atol=1e-7)
    np.testing.assert_allclose(pairs.vectors.T @ pairs.vectors, np.eye(count), atol=1e-8)


@cpu_only
def test_a_small_budget_takes_the_route_without_a_grm():
    geno = gpk.simulate(700, 300, populations=2).genotypes
    with gpk.memory_limit(8):
        assert principal_axes(geno, 1).summary["method"] == "randomized"


@pytest.mark.parametrize("method", ["exact", "randomized"])
def test_more_pcs_than_the_rank_are_refused(small, method):
    with pytest.raises(gpk.InputError, match="only 2"):
        gpk.pca(small.genotypes.subset(snps=[0, 300, 0, 300]), 4, method)


def test_alignment_equals_a_new_svd_and_procrustes_fit():
    rng = np.random.default_rng(1)
    raw = rng.standard_normal((30, 3))
    eigenvalues, sample = np.array([9.0, 4, 2]), np.array([0.5, -0.3, 0.2, 1])
    old = np.linalg.qr(raw - raw.mean(axis=0))[0] * np.sqrt(eigenvalues)
    u, d, _ = np.linalg.svd(np.vstack([np.pad(old, ((0, 0), (0, 1))), sample]), full_matrices=False)
    new = (u * d)[:, :3]
    rotation, agreement = orthogonal_procrustes(new[:-1], old)
    expected = new[-1] @ rotation * agreement / np.sum(new[:-1] ** 2)
    np.testing.assert_allclose(augment_and_align(sample[None], eigenvalues)[0], expected)


def test_held_out_samples_land_on_their_own_population():
    rng = np.random.default_rng(2)
    side = np.resize([-1, 1], 400)
    x = rng.binomial(2, 0.5 + side[:, None] * rng.normal(0, 0.025, 6000)).astype(float)
    result, new = gpk.pca(x[:200], 2), np.vstack([x[200:], x[200:]])
    new[200:][rng.random((200, 6000)) < 0.3] = np.nan
    target = result.scores["PC1"] @ side[:200]

    def reached(correct):
        return result.project(new, correct)["PC1"].to_numpy().reshape(2, -1) @ side[200:] / target

    assert (reached(False) < 0.6).all()
    complete, gappy = reached(True)
    assert complete == pytest.approx(1, abs=0.08) and gappy == pytest.approx(complete, abs=0.03)


def test_held_out_europeans_land_on_their_own_population(reference):
    geno, held = gpk.read_plink(reference / "human/chr2"), np.arange(503) % 4 == 3
    population = pd.read_csv(reference / "human/human.pop", sep="\t", index_col="IID")["population"]
    result = gpk.pca(geno.subset(samples=~held))
    tables = [result.scores, *(result.project(geno.subset(samples=held), correct) for correct in (False, True))]
    own, *projected = (table.groupby(table["IID"].map(population))[["PC1", "PC2"]].mean() for table in tables)
    plain, corrected = ((own * means).sum() / (own**2).sum() for means in projected)
    assert (plain < 0.7).all() and corrected.between(0.88, 1.05).all()


def test_projection_ignores_batch_order_and_counted_allele(small, axes, tmp_path):
    geno = small.genotypes
    axes.save(tmp_path / "a.pca")
    together = gpk.load_pca(tmp_path / "a.pca").project(geno)
    assert together.attrs["samples_in_reference"] == 195
    np.testing.assert_allclose(values(together)[:195], values(axes.scores), atol=1e-5)
    variants = geno.variants.rename(columns={"A1": "A2", "A2": "A1"})[::-1]
    alone = gpk.Genotypes.from_matrix(2 - geno.to_numpy()[-1:, ::-1], variants=variants)
    np.testing.assert_allclose(values(axes.project(alone)), values(together)[-1:], atol=1e-5)


def test_projection_without_enough_calls(small, axes):
    with pytest.raises(gpk.InputError, match="uncalled"):
        axes.project(np.full((1, 600), np.nan))
    with pytest.raises(gpk.InputError, match="min-overlap"):
        axes.project(small.genotypes.subset(snps=slice(0, 100)))


def test_a_model_with_pcs_predicts_with_nothing_more(small, tmp_path):
    geno, y = small.genotypes, small.phenotypes.iloc[:, 0]
    model = gpk.GBLUP().fit(geno, y, pcs=4)
    given_by_hand = gpk.GBLUP().fit(geno, y, covariates=values(gpk.pca(geno, 4).scores))
    np.testing.assert_allclose(model.fitted["prediction"], given_by_hand.fitted["prediction"], atol=1e-4)
    model.save(tmp_path / "m.model")
    columns = ["genetic_value", "prediction"]
    predicted = gpk.load_model(tmp_path / "m.model").predict(geno)
    np.testing.assert_allclose(predicted[columns], model.fitted[columns], atol=1e-4)
    means = gpk.cross_validate(geno, y, folds=3, pcs=4).metrics.groupby("metric")["value"].mean()
    assert means["r"] > 0.1 and means["r_within"] != means["r"]
