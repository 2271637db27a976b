import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.analysis.hardy_weinberg import hardy_weinberg
from gpkernels.data.filters import minor_allele_frequencies
from gpkernels.data.ploidy import find_haploids

N, M = 203, 600
SEX = np.resize(["1", "2", "1", "2", "0"], N)
LABELS = np.repeat(["1", "X", "23", "chr30"], 150)  # here X and 23 are autosomes
LAST = LABELS == "chr30"


def calls(single=None, seed=0):
    """`single` marks the samples with one copy of the last chromosome, 3% of whose calls are wrongly heterozygous."""
    rng = np.random.default_rng(seed)
    frequencies = rng.uniform(0.05, 0.6, M)
    x = rng.binomial(2, frequencies, (N, M)).astype(float)
    if single is not None:
        haploid = np.where(rng.random((N, M)) < 0.03, 1, 2 * rng.binomial(1, frequencies, (N, M)))
        x = np.where(single[:, None] & LAST, haploid, x)
    return np.where(rng.random((N, M)) < 0.02, np.nan, x)


def genotypes(x, sex=SEX, labels=LABELS):
    samples = pd.DataFrame({"IID": range(len(x)), "sex": sex})
    return gpk.Genotypes.from_matrix(x, samples, pd.DataFrame({"ID": range(M), "CHROM": labels}))


def haploid(geno):
    return {found.sex: found.chromosomes for found in find_haploids(geno)}


@pytest.mark.parametrize(("code", "other", "sex"), [("1", "2", "males"), ("2", "1", "females")])
def test_the_haploid_sex_counts_once_and_is_not_tested(code, other, sex):
    geno = genotypes(x := calls(code == SEX))
    assert haploid(geno) == {sex: ["30"]}
    copies = np.where((code == SEX)[:, None] & LAST, 1, 2) * ~np.isnan(x)
    frequencies = np.nansum(x / 2 * copies, axis=0) / copies.sum(axis=0)
    np.testing.assert_allclose(minor_allele_frequencies(geno), np.minimum(frequencies, 1 - frequencies))
    everyone, diploids = (hardy_weinberg(genotypes(part, "0")) for part in (x, x[other == SEX]))
    np.testing.assert_allclose(hardy_weinberg(geno), np.where(LAST, diploids, everyone))


def test_a_fault_in_the_females_is_still_found():
    x = calls(SEX == "1")
    x[SEX == "2", -1] = 1
    assert gpk.qc(genotypes(x), hwe=1e-6).removed_snps["ID"].tolist() == [str(M - 1)]


def test_without_calls_in_females_the_rest_of_the_genome_is_the_reference():
    x = calls(SEX == "1")
    bulls, with_y = (
        genotypes(x, SEX).subset(samples=SEX == "1"),
        genotypes(np.where((SEX != "1")[:, None] & LAST, np.nan, x)),
    )
    for geno in (bulls, with_y):
        assert haploid(geno) == {"males": ["30"]}
        assert np.all(hardy_weinberg(geno)[LAST] == 1)


def test_dosages_and_small_cohorts_show_it_too():
    x = calls(SEX == "1")
    assert haploid(genotypes(0.02 + 0.98 * x)) == haploid(genotypes(x[:20], SEX[:20])) == {"males": ["30"]}


def test_a_large_cohort_is_judged_from_some_of_its_samples():
    x, rows = calls(SEX == "1"), np.arange(5 * N) // 5
    assert haploid(genotypes(x[rows], SEX[rows])) == {"males": ["30"]}


def test_inbreeding_bad_calls_and_chance_are_not_haploidy():
    assert not haploid(genotypes(2 * (calls() > 0)))
    assert not haploid(genotypes(calls(np.ones(N, bool))))
    for samples in (4, 10, 30, N):
        assert not haploid(genotypes(calls()[:samples], SEX[:samples], labels=np.arange(M)))


def test_the_mice_have_one_haploid_chromosome_despite_heterozygous_calls(mice):
    assert haploid(mice[0]) == {"males": ["X"]}
