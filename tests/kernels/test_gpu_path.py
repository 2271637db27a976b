"""The products and block sizes chosen for a GPU. Integer products are the same on any device."""

import re

import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.kernels import association, decode, products
from gpkernels.kernels.operand import Indicators
from gpkernels.kernels.precision import float64
from gpkernels.models import bayesc
from tests.support import lower_for_cuda


@float64
@jax.jit
def by_indicators(calls, table, u, v):
    x = Indicators(calls, table)
    return x.t_dot(u), x.squares_t_dot(u), x.dot(v)


@given(st.integers(0, 10**6), st.integers(-15, 15))
def test_integer_products_are_right_to_float32_rounding(seed, exponent):
    rng = np.random.default_rng(seed)
    codes, table = rng.integers(4, size=(24, 4000)), rng.normal(size=(24, 4)).astype(np.float32)
    u, v = ((rng.normal(size=(rows, 3)) * [10.0**exponent, 1, 0]).astype(np.float32) for rows in (4000, 24))
    x = np.take_along_axis(table, codes, axis=1).astype(float)
    found = by_indicators(decode.encode(np.where(codes == 3, np.nan, codes), True), table, u, v)
    for ours, exact in zip(found, (x @ u, x**2 @ u, x.T @ v)):
        ours = ours if ours.shape == exact.shape else ours.T
        assert np.all(np.abs(ours - exact) <= 1e-7 * np.abs(exact).max(axis=0))


def test_genotype_products_lower_to_int8(as_gpu):
    as_gpu()
    calls, table, u = decode.missing_calls(8, 32, True), np.ones((8, 4), np.float32), np.ones((32, 3), np.float32)
    for kernel, *arguments in [
        (products.xt_u, calls, table, u),
        (products.add_x_v, np.zeros((3, 32)), calls, table, u[:8]),
        (products.add_x_xt_u, np.zeros((1, 3, 32)), calls, table, u[None]),
        (association.weighted_sums, calls, table, u, u[:1, :1], u[:, :1]),
    ]:
        lines = [line for line in lower_for_cuda(kernel, *arguments).splitlines() if "stablehlo.dot_general" in line]
        over_samples = [line for line in lines if re.search(r"[<x]32x", line.split(" : ")[1])]
        assert over_samples and all(
            re.search(r"xi8>, tensor<\w+xi8>\) -> tensor<\w+xi32>", line) for line in over_samples
        )


def test_jobs_give_the_same_results_by_the_gpu_route(small, as_gpu, monkeypatch):
    monkeypatch.setattr(bayesc, "tile_size", lambda _: 128)  # or the padding would shift the random numbers

    def run():
        geno, y = small.genotypes.subset(snps=slice(None)), small.phenotypes["trait1"]
        model = gpk.GBLUP().fit(geno, y, solver="iterative")
        bayes = gpk.BayesC(iterations=6, chains=1).fit(geno, y).effects["BETA"]
        return model.predict(geno)["genetic_value"], gpk.gwas(geno, y).table["BETA"], gpk.grm(geno).matrix, bayes

    with gpk.memory_limit(64):
        expected = run()
        as_gpu()
        for ours, theirs in zip(run(), expected):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)
