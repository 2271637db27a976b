"""The benchmark's inputs, written once into the working folder."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import gpkernels as gpk
from gpkernels.data.genotypes import SAMPLE_DEFAULTS, VARIANT_DEFAULTS
from gpkernels.data.genotypes import complete as with_defaults
from gpkernels.data.sources import Encoded
from gpkernels.kernels import decode
from gpkernels.runtime import in_threads

from .harness import reference_data


def _simulate(name: str, samples: int, snps: int, missing_rate: float, traits: int = 100) -> str:
    if Path(f"{name}.done").exists():
        return name
    settings = {"traits": traits, "populations": 4, "chromosomes": 22, "major_loci": 5, "major_share": 0.2}
    cohort = gpk.simulate(samples, snps, missing_rate=missing_rate, out=name, **settings)
    ids, y = cohort.genotypes.samples[["FID", "IID"]], cohort.phenotypes["trait1"]
    covariates = pd.DataFrame(np.random.default_rng(0).normal(size=(samples, 24)), y.index).add_prefix("c")
    tables = {"y": y.to_frame("y"), "case": (y > y.quantile(0.6)).astype(int).to_frame("y"), "c24": covariates}
    for suffix, table in tables.items():
        ids.join(table, on="IID").to_csv(f"{name}.{suffix}", sep="\t", index=False)
        table.to_csv(f"{name}.{suffix}.jx", sep="\t")
    Path(f"{name}.done").touch()
    return name


def chip() -> str:
    """A cohort on a dense SNP chip, near the size of Bermingham et al.'s."""
    return _simulate("chip", 2500, 200_000, 0.003)


def cooper() -> str:
    return _simulate("cooper", 1411, 312_318, 0.015)


def complete(samples: int, snps: int) -> str:
    """With no missing calls, for peers that cannot take them."""
    return _simulate(f"complete{samples}x{snps}", samples, snps, 0)


def large(samples: int, snps: int) -> str:
    return _simulate(f"large{samples}x{snps}", samples, snps, 0.003, traits=1)


@partial(jax.jit, static_argnums=(1, 2))
def _random_calls(key: jax.Array, snps: int, words: int) -> jax.Array:
    keys = jax.random.split(key, 16)
    draw = partial(jax.random.bits, shape=(snps, words), dtype=np.uint32)
    # Each binary digit of a SNP's frequency halves the chance of an allele, or of its absence.
    digits, alleles = jax.random.randint(keys[0], (snps, 1), 4, 61), np.uint32(0)
    for k in range(6):
        alleles = jax.numpy.where(digits >> k & 1, alleles | draw(keys[1 + k]), alleles & draw(keys[1 + k]))
    first, second = alleles & decode.LOW_BITS, alleles >> 1 & decode.LOW_BITS
    lost = draw(keys[7]) & draw(keys[8]) & draw(keys[9]) & draw(keys[10])
    lost = lost & lost >> 1 & decode.LOW_BITS
    return (first & second | lost) | ((first | second) & ~lost) << 1


def unlinked(samples: int, snps: int) -> gpk.Genotypes:
    """Unrelated samples without LD and with 0.4% missing calls, drawn on the device so that billions are quick."""
    samples = decode.padded(samples)
    calls = np.empty((snps, samples // decode.SAMPLES_PER_WORD), np.uint32)
    step = min(snps, 2**25 // calls.shape[1])

    def fill(start: int) -> None:
        drawn = _random_calls(jax.random.key(start), step, calls.shape[1])
        calls[start : start + step] = np.asarray(drawn)[: snps - start]

    fill(0)  # which compiles
    list(in_threads(fill, zip(range(step, snps, step))))
    names = pd.DataFrame({"IID": range(1, samples + 1)}), pd.DataFrame({"ID": range(snps)})
    return gpk.Genotypes(Encoded(calls), *map(with_defaults, names, (SAMPLE_DEFAULTS, VARIANT_DEFAULTS)))


def mice() -> str | None:
    """Real LD. The trait is HDL."""
    if (reference := reference_data()) is None:
        return None
    geno = gpk.read_plink(reference / "mice/mice")
    gpk.write_plink(geno, "mice")
    y = gpk.read_phenotypes(reference / "mice/mice.pheno", geno, ["HDL"]).set_axis(["y"], axis=1)
    geno.samples[["FID", "IID"]].join(y, on="IID").to_csv("mice.y", sep="\t", index=False, na_rep="NA")
    y.to_csv("mice.y.jx", sep="\t", na_rep="NA")
    return "mice"
