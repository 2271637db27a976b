"""Runs jobs along an accelerator's route and prints, as JSON, what crosses between the host and the device."""

import functools
import json
import sys
from collections import Counter
from importlib import import_module

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params

import gpkernels as gpk

SAMPLES, SNPS, CHROMOSOMES = 1536, 2048, 10


def write_grm(geno, _, folder):
    from gpkernels.analysis.grm import grm_to_files  # not before `jax.jit` counts

    grm_to_files(geno, f"{folder}/k")


def predict(geno, y, _):
    with counts_paused():
        model = gpk.GBLUP().fit(geno.subset(samples=slice(100)), y.iloc[:100])
    return model.predict(geno)


# Each with the float64 numbers per sample or SNP that it has reason to move.
JOBS = {
    "grm": (write_grm, 4),
    "exact fit": (lambda geno, y, _: gpk.GBLUP().fit(geno, y, solver="exact"), 8),
    "iterative fit": (lambda geno, y, _: gpk.GBLUP().fit(geno, y, solver="iterative"), 150),
    "cv": (lambda geno, y, _: gpk.cross_validate(geno, y, folds=10), 30),
    "gwas": (lambda geno, y, _: gpk.gwas(geno, y, loco=False), 8),
    # Each chromosome moves what a whole scan does per sample.
    "gwas, chromosomes out": (lambda geno, y, _: gpk.gwas(geno, y), 8 * CHROMOSOMES),
    "binary gwas": (lambda geno, y, _: gpk.gwas(geno, (y > 0).astype(int), loco=False), 40),
    "pca": (lambda geno, y, _: gpk.pca(geno, 3), 8),
    "bayesc": (lambda geno, y, _: gpk.BayesC(iterations=4, chains=1).fit(geno, y), 16),
    "predict": (predict, 4),
}
moved, waits, tf32 = Counter(), {}, set()


class counts_paused:
    def __enter__(self):
        self.before = moved.copy()

    def __exit__(self, *_):
        moved.clear()
        moved.update(self.before)


def count(direction, array):
    moved[direction] += array.nbytes
    moved[f"calls_{direction}"] += array.nbytes * (array.dtype == np.uint32 and array.size > 64)


def count_sent(tree):
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, np.ndarray):
            count("sent", leaf)


def inspect(name, jaxpr, in_loop=False):
    for equation in jaxpr.eqns:
        kind = equation.primitive.name
        # Branches by platform are settled when the program is lowered.
        by_platform = equation.params.get("branches_platforms") is not None
        if kind == "while" or (kind == "cond" and not by_platform):
            waits.setdefault(name, set()).add(kind + " in a loop" * in_loop)
        if (
            kind == "dot_general"
            and equation.outvars[0].aval.dtype == np.float32
            and "HIGHEST" not in str(equation.params["precision"])
        ):
            tf32.add(name)
        for inner in list(jaxprs_in_params(equation.params))[-1 if by_platform else 0 :]:
            inspect(name, inner, in_loop or kind in ("while", "scan"))


def counting_jit(jit, function=None, **options):
    if function is None:
        return functools.partial(counting_jit, jit, **options)
    jitted = jit(function, **options)

    @functools.wraps(function)
    def call(*arguments, **settings):
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
            count_sent(arguments)
            inspect(getattr(function, "__name__", "?"), jitted.trace(*arguments, **settings).jaxpr)
        return jitted(*arguments, **settings)

    return call


def main():
    put, asarray = jax.device_put, np.asarray

    def counting_put(tree, *arguments):
        count_sent(tree)
        return put(tree, *arguments)

    def counting_asarray(array, *arguments, **options):
        if isinstance(array, jax.Array):
            count("fetched", array)
        return asarray(array, *arguments, **options)

    jax.jit, jax.device_put, np.asarray = functools.partial(counting_jit, jax.jit), counting_put, counting_asarray
    jax.default_backend = lambda: "gpu"
    # The small matrices of a Krylov space have room for this many vectors, which here would exceed the samples.
    import_module("gpkernels.analysis.iterative_reml")._MOST_VECTORS = 640
    y = gpk.simulate(SAMPLES, SNPS, chromosomes=CHROMOSOMES, missing_rate=0.01, out=f"{sys.argv[1]}/s").phenotypes[
        "trait1"
    ]
    results = {}
    for name, (job, _) in JOBS.items():
        for record in (moved, waits, tf32):
            record.clear()
        job(gpk.read_plink(f"{sys.argv[1]}/s"), y, sys.argv[1])
        results[name] = {key: int(moved[key]) for key in ("sent", "fetched", "calls_sent", "calls_fetched")}
        results[name] |= {"waits": {program: sorted(kinds) for program, kinds in waits.items()}, "tf32": sorted(tf32)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
