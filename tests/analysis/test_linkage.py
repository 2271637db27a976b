"""LD pruning, haplotype blocks and the kernels they share."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.analysis import blocks
from gpkernels.analysis.pruning import Pruning, _by_screening, independent_snps
from gpkernels.data.filters import minor_allele_frequencies
from gpkernels.kernels import decode, dprime, linkage
from tests.support import lower_for_cuda


def whole_table(table):
    return table


@pytest.mark.parametrize("samples", [5, 1001])
def test_joint_counts(samples):
    x = np.random.default_rng(1).choice([0, 1, 2, np.nan], (11, samples))
    calls, is_genotype = decode.encode(x, packed=True), (x[:, None] == np.arange(3)[:, None]).astype(int)
    expected = [np.einsum("ian,ibn->abi", is_genotype[:8], is_genotype[lag : lag + 8]) for lag in range(4)]
    np.testing.assert_array_equal(linkage.scan_band(whole_table, calls[:8], calls, 4), expected)


def test_kernels_lower_for_cuda():
    calls = np.zeros((40, 3), np.uint32)
    lower_for_cuda(partial(linkage.scan_band, linkage.r2_exceeds), calls[:32], calls, 4, 0.8)
    lower_for_cuda(partial(linkage.scan_band, dprime.screen_pairs), calls[:32], calls, 4)
    lower_for_cuda(dprime.grade_pairs, np.zeros((5, 32), np.uint32))


@pytest.fixture(scope="module")
def r2(small):
    return pd.DataFrame(small.genotypes.to_numpy(dtype=float)).corr().to_numpy() ** 2


def prune_by_the_book(geno, r2, pruning):
    maf, alive, positions = minor_allele_frequencies(geno), geno.variances > 0, geno.variants["POS"].to_numpy()
    for snps in geno.variants.groupby("CHROM").indices.values():
        for start in range(0, len(snps), pruning.step):
            ahead = snps[start:]
            distance = positions[ahead] - positions[ahead[0]]
            window = ahead[distance <= 1000 * pruning.window] if pruning.in_kb else ahead[: int(pruning.window)]
            before = None
            while before != (before := alive.sum()):
                for i in window[alive[window]]:
                    later = window[(window > i) & alive[window] & (r2[i, window] > pruning.r2)]
                    if alive[i] and len(later):
                        alive[i if maf[i] < maf[later[0]] else later[0]] = False
    return alive


@given(st.sampled_from([10, 25, 150, "30kb", "0.5kb"]), st.integers(1, 10), st.sampled_from([0.05, 0.2, 0.8]))
def test_pruning_follows_the_sequential_rule(small, r2, window, step, threshold):
    pruning = Pruning.parse(window, step, threshold)
    expected = prune_by_the_book(small.genotypes, r2, pruning)
    for most_missing in (0, 1):
        with patch("gpkernels.analysis.pruning._MOST_MISSING_TO_SCREEN", most_missing):
            np.testing.assert_array_equal(independent_snps(small.genotypes, pruning), expected)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.01, 0.2, 0.7]), st.sampled_from([0, 0.1, 0.5, 0.95, 1]))
def test_screening_never_changes_the_verdict_of_the_exact_r2(seed, missing, threshold):
    """Rare alleles, both signs of LD, and calls that go missing in carriers are the hard cases for its bounds."""
    rng = np.random.default_rng(seed)
    x = rng.binomial(2, np.repeat(rng.beta(0.4, 0.4, 10), 6)[:, None], (60, 90)).astype(float)
    x = np.where(rng.random(x.shape) < rng.beta(3, 0.5, (60, 1)), np.repeat(x[::6], 6, axis=0), x)
    x[rng.random(x.shape) < missing * np.where(x > 0, 1.4, rng.random((60, 1)))] = np.nan
    x[1::2] = 2 - x[1::2]
    exact = pd.DataFrame(x.T).corr().to_numpy() ** 2
    found = np.zeros((60, 60), bool)
    for pairs in _by_screening(gpk.Genotypes.from_matrix(x.T), np.arange(60), 59 - np.arange(60), threshold, id):
        found[*pairs] = True
    clear = ~(np.abs(exact - threshold) < 1e-9)
    np.testing.assert_array_equal(found[clear], np.triu(exact > threshold, 1)[clear])


def test_pruning_by_the_route_of_an_accelerator(small, r2, as_gpu, monkeypatch):
    as_gpu()
    monkeypatch.setattr("gpkernels.analysis.pruning._MOST_MISSING_TO_SCREEN", 1)
    pruning = Pruning.parse(150, 5, 0.2)
    expected = prune_by_the_book(small.genotypes, r2, pruning)
    np.testing.assert_array_equal(independent_snps(small.genotypes, pruning), expected)


def test_pruning_and_blocks_equal_plink(reference):
    geno = gpk.read_plink(reference / "human/genes")
    kept = gpk.qc(geno, indep_pairwise=(50, 10, 0.8)).genotypes.variants["ID"]
    assert kept.tolist() == (reference / "reference/genes.prune.in").read_text().split()
    expected = pd.read_csv(reference / "reference/genes.blocks.tsv", sep="\t", dtype={"CHR": str})
    pd.testing.assert_frame_equal(gpk.haplotype_blocks(geno), expected)


@pytest.mark.parametrize("samples", [80, 2000, 400_000])
def test_the_screen_agrees_with_the_full_grid(samples):
    rng = np.random.default_rng(samples)
    h = rng.dirichlet([2, 0.2, 0.5, 0.7], 4096).reshape(-1, 2, 2)
    cells = np.zeros((len(h), 3, 3))
    for a, b in np.ndindex(2, 2):
        cells[:, a : a + 2, b : b + 2] += h[:, a, b, None, None] * h
    table = rng.multinomial(samples, cells.reshape(-1, 9) * (1 - 1e-12)).T.reshape(3, 3, -1).astype(np.uint32)
    screened, counts = map(np.asarray, dprime.screen_pairs(table))
    decided = screened != dprime.UNDECIDED
    assert set(screened[decided]) == {dprime.RECOMBINED, dprime.VERY_STRONG}
    np.testing.assert_array_equal(screened[decided], np.asarray(dprime.grade_pairs(counts))[decided])


def copies_of_loci(sizes, spacing=1000):
    loci = np.random.default_rng(3).binomial(2, 0.4, (203, len(sizes))).astype(float)
    variants = pd.DataFrame({"CHROM": "1", "POS": spacing * (1 + np.arange(sum(sizes)))})
    return np.repeat(loci, sizes, axis=1), variants


def test_planted_blocks_and_what_cannot_join_them():
    x, variants = copies_of_loci([6, 1, 2, 5, 4])
    x[:, 2], x[:, 10], x[:, 3] = 0, np.nan, 2 - x[:, 3]
    variants.loc[11, "POS"], variants.loc[16:, "CHROM"] = 0, "2"
    labels = blocks.block_labels(gpk.Genotypes.from_matrix(x, variants=variants))
    assert labels.tolist() == [0, 0, -1, 0, 0, 0, -1, 1, 1, 2, -1, -1, 2, 2, 3, 3, 4, 4]


def test_small_blocks_must_be_short():
    x, variants = copies_of_loci([2, 3, 4], spacing=21_000)
    assert blocks.block_labels(gpk.Genotypes.from_matrix(x, variants=variants)).tolist() == [-1] * 5 + [0] * 4


def test_blocks_depend_on_neither_file_order_nor_batching(small, monkeypatch):
    expected = gpk.haplotype_blocks(small.genotypes).sort_values(["CHR", "BP1"], ignore_index=True)
    monkeypatch.setattr(blocks, "_SNPS_PER_STRETCH", 10)
    shuffled = gpk.haplotype_blocks(small.genotypes.subset(snps=np.random.default_rng(1).permutation(600)))
    assert len(expected) > 10
    pd.testing.assert_frame_equal(shuffled.sort_values(["CHR", "BP1"], ignore_index=True), expected)


def test_snps_without_a_map_are_left_alone():
    x, _ = copies_of_loci([5])
    x[:, 1] = 1
    assert gpk.haplotype_blocks(x).empty
    assert gpk.qc(x, indep_pairwise=(50, 10, 0.8)).pruned_out.tolist() == ["1"]
    with pytest.raises(gpk.InputError, match="hard calls"):
        gpk.haplotype_blocks(x / 3)
