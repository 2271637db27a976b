"""Logistic scans of a trait with few cases, where a Wald test's tails are too thin."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom, norm

import gpkernels as gpk

N, CASES = 1000, 20


@pytest.mark.parametrize("scanned", [None, "2"])
def test_p_values_lie_where_an_exact_test_puts_them(scanned):
    carriers, affected = np.array([[12, 20, 20, 40, 80], [3, 3, 5, 6, 8]])
    place = np.arange(N)[:, None]
    x = (place < affected) | (place >= N - carriers + affected)
    variants = {"ID": list("abcdefghij"), "CHROM": np.repeat(["1", "2"], 5)}
    geno = gpk.Genotypes.from_matrix(np.c_[x[::-1], x] + 0, variants=pd.DataFrame(variants), coding="0/1/2")
    rows = gpk.gwas(geno, np.arange(N) < CASES, model="logistic", chr=scanned).table[-5:]
    # A smooth approximation of a count's tail falls between the tails with and without the observed count.
    most, least = (hypergeom.sf(count, N, carriers, CASES) for count in (affected - 1, affected))
    assert np.all((least < rows["P"]) & (rows["P"] < most)) and set(rows["STATUS"]) == {"SPA"}
    assert np.all(2 * norm.sf(rows["BETA"] / rows["SE"]) < rows["P"] / 2)
