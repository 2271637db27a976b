import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import gpkernels as gpk
from gpkernels.analysis import mcmc
from gpkernels.data.genotypes import centred_table
from gpkernels.data.stream import pad_rows
from gpkernels.kernels import bayesc, sweep
from gpkernels.kernels.decode import padded
from gpkernels.kernels.fused import Fused
from tests.support import centred, lower_for_cuda

DECODED = sweep.Unpacking()
PROGRAM = bayesc.Program(any_binary=True, products=DECODED)


def pad(geno, values, dtype=np.float32):
    return pad_rows(np.asarray(values, dtype), padded(geno.n_samples))


def sequential_sweep(x, weights, e, b, ve, vb, pi, uniform, normal, order):
    """The textbook single-site sampler."""
    e, b = e.copy(), b.copy()
    for j in order:
        column = x[:, j]
        squares = weights @ column**2
        e += column * b[j]
        q = column @ (weights * e)
        log_bayes_factor = stats.norm.logpdf(q, 0, np.sqrt(squares * (ve + squares * vb))) if squares else 0
        log_bayes_factor -= stats.norm.logpdf(q, 0, np.sqrt(squares * ve)) if squares else np.inf
        precision = squares + ve / vb
        inside = uniform[j] < expit(logit(pi) + log_bayes_factor)
        b[j] = inside * (q / precision + normal[j] * np.sqrt(ve / precision))
        e -= column * b[j]
    return e, b


@partial(jax.jit, static_argnums=0)
def vectorised_sweep(products, tiles, backward, e, b, ve, vb, pi, uniform, normal):
    draws = jax.vmap(bayesc.conditional_draws, (None, 0, 0, 0, 0, 0))(tiles.diagonal, ve, vb, pi, uniform, normal)
    return sweep.sweep(tiles, e * tiles.weights, b, draws, pi * vb / ve, backward, products)


def check_sweep(geno, products):
    """Sparse and dense chains, with weak and with strong coupling, in both directions."""
    rng = np.random.default_rng(1)
    x, (n, m) = centred(geno), (geno.n_samples, geno.n_snps)
    weights = rng.uniform(0.5, 2, n) * (rng.random(n) > 0.1)
    pi, vb, ve = np.array([0.04, 0.5, 0.1, 0.95]), np.array([1e-4, 1e-6, 1e-2, 1.0]), np.ones(4)
    b = rng.normal(size=(4, m)) * np.sqrt(vb)[:, None] * (rng.random((4, m)) < pi[:, None])
    e, uniform, normal = rng.normal(size=(4, n)), rng.random((4, m)), rng.normal(size=(4, m))
    tiles = mcmc.load_tiles(geno, centred_table(geno.frequencies), weights, 128, DECODED)
    table = pad_rows(centred_table(geno.frequencies), tiles.diagonal.size).reshape(tiles.table.shape)

    def tiled(values):
        return pad_rows(values.T, tiles.diagonal.size).T.reshape(4, *tiles.diagonal.shape)

    chains = pad(geno, e.T, float).T, tiled(b), ve, vb, pi, tiled(uniform), tiled(normal)
    shares = [slice(4)] if products == DECODED else [slice(k, k + 1) for k in range(4)]
    for backward in (False, True):
        with jax.enable_x64(True):
            exact = sweep.prepare_tiles(tiles.calls, table, pad(geno, weights, float), products)
            parts = [vectorised_sweep(products, exact, backward, *(a[share] for a in chains)) for share in shares]
        found = [np.concatenate(part) for part in zip(*parts)]
        order = range(m)[::-1] if backward else range(m)
        for k, chain in enumerate(zip(e, b, ve, vb, pi, uniform, normal)):
            residual, effects = sequential_sweep(x, weights, *chain, order)
            assert np.count_nonzero(effects) > 3
            np.testing.assert_allclose(found[1][k].ravel()[:m], effects, atol=1e-8)
            np.testing.assert_allclose(found[0][k, :n], residual * weights, atol=1e-7)


@pytest.mark.parametrize("products", [DECODED, Fused(complete=False)])
def test_sweep_equals_the_sequential_sampler(small, products):
    assert small.genotypes.missing_rates.any()
    check_sweep(small.genotypes, products)


def test_sweep_without_branches_equals_the_sequential_sampler(small, as_gpu):
    as_gpu()
    # Each SNP six times over is LD that takes a tile several turns to settle.
    check_sweep(small.genotypes.subset(snps=np.repeat(np.arange(100), 6)), DECODED)


@pytest.mark.parametrize("df", [0.05, 1, 2.5, 30, 1e6])
def test_chi_square_draws_have_their_distribution(df):
    with jax.enable_x64(True):
        [luck] = bayesc._draw(np.uint32([1, 2]), 3, [(bayesc._CANDIDATES + 1, 20_000)])
        assert stats.kstest(bayesc._chi_square(luck, df), stats.chi2(df).cdf).pvalue > 1e-3


def test_sweep_equals_the_sequential_sampler_without_missing_calls():
    check_sweep(gpk.simulate(150, 200, missing_rate=0).genotypes, Fused(complete=True))


@pytest.mark.parametrize("products", [DECODED, Fused(complete=True)])
def test_sweep_equals_the_sequential_sampler_on_mice_with_repeated_snps(mice, products):
    geno = mice[0].subset(snps=slice(0, 1500))
    assert len(np.unique(geno.to_numpy(), axis=1).T) < 1450
    check_sweep(geno, products)


def tiny_problem(x, y, chains, prior, binary=False, train=None, basis=None):
    geno = gpk.Genotypes.from_matrix(x)
    n, m = x.shape
    with jax.enable_x64(True):
        calls = geno.stream.source.rows(np.arange(m))[None]
        table = centred_table(geno.frequencies)[None].astype("f")
        tiles = sweep.prepare_tiles(calls, table, pad(geno, np.ones(n)), DECODED)
    train = pad(geno, np.ones(n) if train is None else train, bool)

    def each(value):
        return np.broadcast_to(value, (chains, *np.shape(value)))

    keys = np.random.default_rng(5).integers(2**32, size=(chains, 2), dtype=np.uint32)
    y = pad(geno, np.broadcast_to(y, (chains, n)).T, float).T * train
    basis = each(np.zeros((1, len(train))) if basis is None else pad(geno, basis, float)[None])
    prior = bayesc.Prior(*(each(float(value)) for value in prior), each(True))
    return tiles, bayesc.Problem(keys, y, each(train), basis, each(binary), each(np.arange(1)), prior), centred(geno)


def test_inclusion_probabilities_match_exact_enumeration():
    rng = np.random.default_rng(2)
    n, m, chains, ve, vb = 40, 10, 200, 1.0, 0.3
    x = np.where(rng.random((n, m)) < 0.7, rng.integers(3, size=(n, 1)), rng.integers(3, size=(n, m)))
    y = 0.8 * x[:, 2] + rng.normal(size=n) + 3
    # So many degrees of freedom pin the variances; pi stays free, and its Beta prior integrates exactly.
    tiles, problem, z = tiny_problem(x, y, chains, (1e9, 1e9 * ve, 1e9, 1e9 * vb, 0, 2, 4), basis=np.full(n, n**-0.5))
    models = np.array(list(itertools.product([0, 1], repeat=m)))
    log_posterior = [
        stats.multivariate_normal.logpdf(y - y.mean(), cov=vb * (z * inside) @ z.T + ve * np.eye(n))
        + stats.betabinom.logpmf(inside.sum(), m, 2, 4)
        - stats.binom.logpmf(inside.sum(), m, 0.5)
        for inside in models
    ]
    exact = np.average(models, axis=0, weights=np.exp(log_posterior - np.max(log_posterior)))

    ones = np.ones(chains)
    state = bayesc.State(
        np.zeros((chains, 1, m), "f"),
        0 * problem.y,
        np.zeros((chains, 1)),
        ones,
        vb * ones,
        ones / 2,
        0 * ones,
    )

    def iterate(state, iteration):
        state = bayesc.step(tiles, problem, state, iteration, 0.0, PROGRAM)
        return state, state.effects[:, 0] != 0

    with jax.enable_x64(True):
        inside = np.asarray(jax.lax.scan(iterate, state, jnp.arange(400))[1])[50:].mean(axis=0)
    assert np.ptp(exact) > 0.3
    assert np.all(np.abs(inside.mean(axis=0) - exact) < 4 * inside.std(axis=0) / np.sqrt(chains))


def test_joint_distribution_is_invariant():
    """Geweke's test: from a draw of the prior and the data, iterations must leave the parameters' prior intact.

    Half the chains are probit, half tie the scale of vb to pi, and half estimate pi.
    """
    rng = np.random.default_rng(3)
    n, m, chains = 16, 12, 16_000
    x = np.where(rng.random((n, m)) < 0.6, rng.integers(3, size=(n, 1)), rng.integers(3, size=(n, m)))
    kind = np.arange(chains) % 8
    binary, tied, free = kind % 2 == 1, kind // 2 % 2, kind >= 4
    pi = rng.beta(2, 3, chains)
    vb, ve = 0.8 / pi**tied / rng.chisquare(6, chains), np.where(binary, 1, 4 / rng.chisquare(7, chains))
    b = rng.normal(size=(chains, m)) * np.sqrt(vb)[:, None] * (rng.random((chains, m)) < pi[:, None])
    tiles, problem, z = tiny_problem(x, 0, chains, (7, 4, 6, 0.8, 0, 2, 3), train=np.arange(n) > 2)
    problem = problem._replace(binary=binary, prior=problem.prior._replace(tied=tied * 1.0, pi_free=free))
    heading = rng.choice([-0.7, 0.7], chains)
    state = bayesc.State(b[:, None].astype("f"), b @ z.T, np.zeros((chains, 1)), ve, vb, pi, heading)

    def iterate(state, iteration):
        y = state.genetic + jnp.sqrt(state.ve)[:, None] * jax.random.normal(jax.random.key(iteration), (chains, n))
        y = jnp.where(binary[:, None], y > 0, y) * problem.train
        return bayesc.step(tiles, problem._replace(y=y), state, iteration, 0.0, PROGRAM), None

    with jax.enable_x64(True):
        end = jax.device_get(jax.lax.scan(iterate, state, jnp.arange(100, 160))[0])
    assert np.corrcoef(pi[free], end.pi[free])[0, 1] < 0.1 and np.array_equal(pi[~free], end.pi[~free])
    np.testing.assert_allclose(end.genetic, end.effects[:, 0] @ z.T, atol=1e-3)
    for group in (np.flatnonzero(kind == k) for k in range(8)):
        effects = end.effects[group, 0] / np.sqrt(end.vb[group, None])
        checks = [
            stats.kstest(end.pi[group], stats.beta(2, 3).cdf),
            stats.kstest((0.8 / end.pi**tied / end.vb)[group], stats.chi2(6).cdf),
            stats.kstest(effects[effects != 0], stats.norm.cdf),
            stats.ttest_1samp((effects != 0).mean(axis=1) - end.pi[group], 0),
        ]
        if not binary[group[0]]:
            checks.append(stats.kstest(4 / end.ve[group], stats.chi2(7).cdf))
        assert min(check.pvalue for check in checks) > 1e-3


def test_sampler_lowers_for_cuda(as_gpu):
    as_gpu()
    x = np.random.default_rng(0).integers(3, size=(16, 8))
    tiles, problem, _ = tiny_problem(x, 0, 2, (5, 1, 5, 1, 1, 1, 1))
    ones = np.ones(2)
    state = bayesc.State(np.zeros((2, 1, 8), "f"), problem.y, np.zeros((2, 1)), ones, ones, ones / 2, ones)
    sums = bayesc.Sums(state.effects, np.zeros((2, 1, 8), "i"), np.zeros((2, 1), "i"), state.fixed)
    stride, place = bayesc.Stride(state, sums, np.zeros((2, 5, 6))), bayesc.Place(tiles, np.zeros((1, 8), "i"), 0, 1.0)
    assert "triangular_solve" in lower_for_cuda(lambda *a: bayesc.iterate(PROGRAM, *a, 0), problem, stride, place)
    assert "dot_general" in lower_for_cuda(partial(sweep.prepare_tiles, products=DECODED), *tiles[:3])
