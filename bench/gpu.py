"""Every kernel on whatever device JAX finds, checked against float64: python -m bench.gpu

It makes its own data, needs no peers or network, and starts no job that could take it past 8 minutes.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm

import gpkernels as gpk
from gpkernels.analysis.grm import snp_weights
from gpkernels.analysis.mcmc import load_tiles, tile_size
from gpkernels.data import gram, plan
from gpkernels.data.blocks import Grid
from gpkernels.data.genotypes import centred_table
from gpkernels.data.stream import pad_rows
from gpkernels.kernels.algebra import algebra, fetch
from gpkernels.kernels.bayesc import conditional_draws
from gpkernels.kernels.compiling import jit
from gpkernels.kernels.precision import float64
from gpkernels.kernels.sweep import Unpacking, sweep

from .cohorts import unlinked
from .inner import seconds_per_iteration

LIMIT_SECONDS = 480


class Row(NamedTuple):
    job: str
    measured: str
    target: str
    check: str
    error: float
    allowed: float


def timed(job: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def centred(geno: gpk.Genotypes, samples: Any = None, snps: Any = slice(None)) -> np.ndarray:
    return np.nan_to_num(geno.subset(samples, snps).to_numpy(dtype=float) - 2 * geno.frequencies[snps])


def spread_over(count: int, chosen: int = 32) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, chosen).astype(int))


def shape(geno: gpk.Genotypes) -> str:
    return f"{geno.n_samples:,} x {geno.n_snps:,}"


def trait(geno: gpk.Genotypes) -> np.ndarray:
    rng, causal = np.random.default_rng(0), geno.subset(snps=spread_over(geno.n_snps, 2000))
    genetic = causal.dot(rng.normal(size=causal.n_snps))
    return genetic / genetic.std() + rng.normal(size=geno.n_samples)


def blup_error(geno: gpk.Genotypes, y: np.ndarray, model: gpk.FittedModel) -> float:
    """A BLUP's effect is vg / ve times the SNP's weight times its product with the residuals."""
    snps, [summary] = spread_over(geno.n_snps), model.summary.values()
    products = (y - model.fitted["prediction"].to_numpy()) @ centred(geno, snps=snps)
    expected = products * snp_weights(geno)[snps] * summary["vg"] / summary["ve"]
    return np.abs(model.effects["BETA"].to_numpy()[snps] - expected).max() / expected.std()


@algebra
def _entries(xp: Any, block: Any, places: Any) -> Any:
    return block[xp.ix_(places, places)]


def biobank(size: Callable[[int], int]) -> Iterator[Row]:
    geno = unlinked(size(50_000), size(500_000))
    weights, few = snp_weights(geno), spread_over(geno.n_samples)

    def compute() -> np.ndarray:
        grid, triangle, found = Grid(geno.n_samples), gram.centred_triangle(geno, weights), np.zeros((len(few),) * 2)
        strips, places = np.divmod(few, grid.side)
        for rows in grid.runs(plan.algebra_budget() // 32):
            for (i, j), block in triangle(rows).items():
                wanted = np.ix_(strips == i, strips == j)
                found[wanted] = fetch(_entries(block, places))[wanted]
        return found

    (found, seconds), x = timed(compute), centred(geno, few)
    error = np.abs(np.tril(found - (x * weights) @ x.T)).max()
    yield Row(f"GRM, {shape(geno)}, on the device", f"{seconds:.1f} s", "10 s", "entries", error, 1e-5)

    y = trait(geno)
    with tempfile.TemporaryDirectory() as folder:
        gpk.write_plink(geno, prefix := Path(folder, "cohort"))
        model, seconds = timed(lambda: gpk.GBLUP().fit(gpk.read_plink(prefix), y))
    job = f"REML and G-BLUP, {shape(geno)}, from the file"
    yield Row(job, f"{seconds:.1f} s", "60 s", "effects, in SDs", blup_error(geno, y, model), 1e-2)


def sweep_error(geno: gpk.Genotypes, y: np.ndarray) -> float:
    """One sweep over two tiles against the plain sequential sampler, with the same random numbers."""
    size = tile_size(geno.n_snps)
    geno, rng = geno.subset(snps=slice(2 * size)), np.random.default_rng(0)
    tiles = load_tiles(geno, centred_table(geno.frequencies), np.ones(geno.n_samples), size, Unpacking())
    luck = rng.random((1, 2, size), np.float32), rng.standard_normal((1, 2, size), np.float32)
    draws = conditional_draws(tiles.diagonal[None], *np.float32([1, 1e-3, 0.3]), *luck)
    state = pad_rows(np.float32(y), len(tiles.weights))[None], np.zeros_like(luck[0])
    found = np.ravel(
        float64(jit(partial(sweep, products=Unpacking())))(tiles, *state, draws, np.float32([3e-4]), False)[1]
    )
    residual, expected = y.copy(), []
    for x, precision, threshold, noise in zip(centred(geno).T, *(np.ravel(d).astype(float) for d in draws)):
        q = x @ residual
        expected.append(q / precision + noise if q * q > threshold else 0)
        residual -= x * expected[-1]
    return np.abs(found - expected).max() / np.abs(expected).max()


def sweep_row(geno: gpk.Genotypes, chains: int, target: str) -> Row:
    method, y = gpk.BayesC(pi=0.01, iterations=170, burn_in=20, chains=chains), trait(geno)

    def sample() -> None:
        # The diagnostics come after the last sweep, and need a library that a GPU host may lack.
        with suppress(ModuleNotFoundError):
            method.fit(geno, y)

    job, seconds = f"Bayes C sweep, {shape(geno)}, {chains} chain(s)", seconds_per_iteration(sample)[1]
    return Row(job, f"{1000 * seconds:.0f} ms", target, "effects, relative", sweep_error(geno, y), 1e-4)


@cache
def paper(size: Callable[[int], int]) -> gpk.Genotypes:
    return gpk.simulate(
        max(size(2186), 200), size(263_357), populations=4, missing_rate=0.003, chromosomes=22
    ).genotypes


def bayes(size: Callable[[int], int]) -> Iterator[Row]:
    yield sweep_row(unlinked(size(50_000), size(100_000)), 1, "50 ms")
    yield sweep_row(paper(size), 40, "100 ms")


def many_traits(size: Callable[[int], int]) -> Iterator[Row]:
    geno = unlinked(size(23_000), size(2_000_000))
    y = pd.DataFrame(np.random.default_rng(0).normal(size=(geno.n_samples, size(2048)))).add_prefix("t")
    y.index = geno.samples["IID"]
    scan, seconds = timed(lambda: gpk.gwas(geno, y, model="linear", pfilter=20 / geno.n_snps))
    hits = scan.table.query("trait == 't0'")
    x = centred(geno, snps=hits["ID"].astype(int).to_numpy())
    error = np.abs((y["t0"].to_numpy() @ x / np.sum(x**2, axis=0) - hits["BETA"]) / hits["SE"]).max()
    job, rate = f"Linear GWAS, {shape(geno)}, {y.shape[1]:,} traits", geno.n_snps / seconds
    yield Row(job, f"{rate:,.0f} SNPs/s", "100,000 SNPs/s", "effects, in SEs", error, 1e-3)


def matrix_free(size: Callable[[int], int]) -> Iterator[Row]:
    geno = unlinked(size(500_000), size(100_000))
    y = trait(geno)
    model, seconds = timed(lambda: gpk.GBLUP().fit(geno, y, solver="iterative"))
    job = f"G-BLUP, {shape(geno)}, matrix-free"
    yield Row(job, f"{seconds:.1f} s", "300 s", "effects, in SDs", blup_error(geno, y, model), 1e-2)


def scans(size: Callable[[int], int]) -> Iterator[Row]:
    geno = paper(size)
    y, snps = trait(geno), np.flatnonzero(geno.variances > 0.1)[:8]
    k, case, x = gpk.grm(geno).matrix, (y > 0).astype(int), centred(geno, snps=snps)

    axes, seconds = timed(lambda: gpk.pca(geno, 3, "randomized"))
    error = np.abs(axes.eigenvalues / np.linalg.eigvalsh(k)[::-1][:3] - 1).max()
    yield Row(f"3 PCs, randomised, {shape(geno)}", f"{seconds:.1f} s", "", "eigenvalues", error, 1e-4)
    for model, values in (("lmm", y), ("logistic", case)):
        scan, seconds = timed(partial(gpk.gwas, geno, values, model=model, loco=False))
        [null] = scan.summary.values()
        if model == "lmm":
            fits = [sm.GLS(y, sm.add_constant(one), null["vg"] * k + null["ve"] * np.eye(len(k))).fit() for one in x.T]
        else:
            calls = geno.subset(snps=snps).to_numpy(dtype=float)
            fits = [sm.Logit(case, sm.add_constant(one), missing="drop").fit(disp=0) for one in calls.T]
        rows = scan.table.iloc[snps]
        error = np.abs((rows["BETA"] - [fit.params[1] for fit in fits]) / rows["SE"]).max()
        yield Row(f"GWAS, {model}, {shape(geno)}", f"{seconds:.1f} s", "", "effects, in SEs", error, 1e-3)

    scan, seconds = timed(partial(gpk.gwas, geno, y))
    [nulls], own = (summary["without_chromosome"] for summary in scan.summary.values()), geno.variants["CHROM"]
    null, k = nulls[own[snps[0]]], gpk.grm(geno.subset(snps=(own != own[snps[0]]).to_numpy())).matrix
    fit = sm.GLS(y, sm.add_constant(x[:, 0]), null["vg"] * k + null["ve"] * np.eye(len(k))).fit()
    error = abs(scan.table["BETA"][snps[0]] - fit.params[1]) / fit.bse[1]
    job = f"GWAS, lmm, each of {len(nulls)} chromosomes left out, {shape(geno)}"
    yield Row(job, f"{seconds:.1f} s", "", "effects, in SEs", error, 1e-3)


def _study(geno: gpk.Genotypes, y: np.ndarray) -> Any:
    return gpk.cross_validate(geno, y, select="conditional-block", sizes="100,all").predictions["genetic_value"]


OTHERS: dict[str, Callable[[gpk.Genotypes, np.ndarray], Any]] = {
    "LD pruning": lambda geno, y: gpk.qc(geno, indep_pairwise=(50, 10, 0.8)).genotypes.stream.index,
    "Haplotype blocks": lambda geno, y: gpk.haplotype_blocks(geno)[["BP1", "BP2"]],
    "10-fold selection study": _study,
    "ReliefF": lambda geno, y: gpk.select(geno, 1 * (y > 0), select="relieff", sizes=1).ranks["score"],
    "EBMC": lambda geno, y: gpk.EBMC().fit(geno, 1 * (y > 0)).fitted["probability"],
    "Elastic net": lambda geno, y: gpk.ElasticNet(0.1, 0.5).fit(geno, y).fitted["prediction"],
}


def others(size: Callable[[int], int]) -> Iterator[Row]:
    """The tests hold these to float64 formulas on a CPU, so here the device is held to the CPU."""
    geno = paper(size)
    y = trait(geno)
    for name, job in OTHERS.items():
        seconds, error = timed(partial(job, geno, y))[1], np.nan
        if jax.default_backend() != "cpu" and jax.device_count() == 1:
            ours = np.asarray(job(geno.subset(snps=slice(1000)), y))
            with jax.default_device(jax.devices("cpu")[0]):
                theirs = np.asarray(job(geno.subset(snps=slice(1000)), y))
            error = np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf
        yield Row(f"{name}, {shape(geno)}", f"{seconds:.1f} s", "", "the CPU's result", error, 1e-2)


# With the seconds that must be left for each to start.
JOBS = {biobank: 150, bayes: 90, many_traits: 60, matrix_free: 180, scans: 45, others: 90}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all: {', '.join(job.__name__ for job in JOBS)}")
    parser.add_argument("--scale", type=float, help="of every dimension; by default 1 on a GPU and 0.02 on a CPU")
    parser.add_argument("--out", type=Path, default=Path("build/bench/gpu.md"))
    arguments, started = parser.parse_args(), time.perf_counter()
    scale = arguments.scale or (0.02 if jax.default_backend() == "cpu" else 1)
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    failed = False

    def size(full: int) -> int:
        return round(full * scale)

    with open(arguments.out, "w", buffering=1) as file:

        def say(line: str) -> None:
            print(line, flush=True)
            print(line, file=file)

        device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
        say(f"{device}, JAX {jax.__version__}, scale {scale:g}. Times include compilation; sweeps do not.\n")
        say("| Job | Measured | H100 target at scale 1 | Check | Error |\n|---|---|---|---|---|")
        for job, reserve in JOBS.items():
            if arguments.jobs and job.__name__ not in arguments.jobs:
                continue
            if time.perf_counter() - started + reserve > LIMIT_SECONDS:
                say(f"| {job.__name__} | not run, for lack of time | | | |")
                continue
            for row in job(size):
                unchecked = row.check == "the CPU's result" and np.isnan(row.error)
                failed |= (wrong := not (unchecked or row.error <= row.allowed))
                error = "not compared" if unchecked else f"{row.error:.1g}" + " FAILED" * wrong
                say(f"| {row.job} | {row.measured} | {row.target} | {row.check} | {error} |")
    sys.exit("A check failed." if failed else 0)


if __name__ == "__main__":
    main()
