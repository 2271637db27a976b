"""Large cohorts on this machine: python -m bench.scale [accuracy] [bolt] [growth]"""

import json
import re
from pathlib import Path

import pandas as pd

from . import cohorts
from .harness import GPK, Bench, correlated, installed, run_jobs, run_once, within


def _fit(data: str, solver: str) -> str:
    inputs = f"--bfile {data} --pheno {data}.y"
    return f"JAX_ENABLE_COMPILATION_CACHE=false {GPK} fit {inputs} --solver {solver} --out {solver} --quiet"


def _h2(solver: str) -> float:
    return json.loads(Path(f"{solver}.json").read_text())["traits"]["y"]["h2"]


def accuracy(bench: Bench) -> None:
    data = cohorts.large(8000, 50_000)
    iterative, exact = (run_once(_fit(data, solver)) for solver in ("iterative", "exact"))
    values = [pd.read_csv(f"{solver}.pred.tsv", sep="\t")["genetic_value"] for solver in ("iterative", "exact")]
    texts, verdicts = zip(
        within("h2", abs(_h2("iterative") - _h2("exact")), 0.01),
        correlated("genetic values", values[0].corr(values[1]), 0.999),
    )
    bench.compare("Iterative fit, 8,000 x 50,000", iterative, "gpk, exact", exact, ("; ".join(texts), all(verdicts)))


def bolt(bench: Bench) -> None:
    if installed("bolt"):
        data = cohorts.large(20_000, 50_000)
        ours = bench.gpk(f"fit --bfile {data} --pheno {data}.y")
        h2 = json.loads(Path("gpk.json").read_text())["traits"]["y"]["h2"]
        # Its quickest case: BLAS threads on top of its own make it four times slower, and refining adds more passes.
        inputs = f"--bfile={data} --phenoFile={data}.y --phenoCol=y"
        theirs = run_once(f"OPENBLAS_NUM_THREADS=1 bolt {inputs} --reml --remlNoRefine --numThreads=$(nproc)")
        error = abs(h2 - float(re.findall(r"h2g \(1,1\): (\S+)", theirs.output)[-1]))
        bench.compare("REML and BLUP, 20,000 x 50,000", ours, "BOLT-REML", theirs, within("h2", error, 0.015))


def growth(bench: Bench) -> None:
    base = bench.typical(_fit(cohorts.large(10_000, 50_000), "iterative"))
    for samples, snps in ((100_000, 50_000), (10_000, 500_000)):
        timing = run_once(_fit(cohorts.large(samples, snps), "iterative"))
        spare = timing.megabytes - samples * snps / 4 / 2**20
        check = f"packed size + {spare:,.0f} MB", spare < 2048
        bench.compare(f"Iterative fit, {samples:,} x {snps:,}", timing, "gpk, 10,000 x 50,000", base, check)


if __name__ == "__main__":
    run_jobs("scale", __doc__, accuracy, bolt, growth)
