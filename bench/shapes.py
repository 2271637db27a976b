"""Every command, selector and model on awkward shapes, through the CLI or the Python API.

    python -m bench.shapes [--shapes tiny,wide] [--jobs 'grm|select'] [--api] [--limit SECONDS]

There are no peers here. The table shows where one job is out of line with its neighbours.
"""

import argparse
import os
import re
import shlex
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpkernels as gpk
from gpkernels.models.registry import MODELS
from gpkernels.selection.registry import SELECTORS

from .harness import GPK, in_process, run_once

SHAPES: dict[str, dict[str, Any]] = {
    "tiny": {"samples": 600, "snps": 1300, "inbred": True},
    "wide": {"samples": 400, "snps": 1_000_000},
    "tall": {"samples": 20_000, "snps": 5000},
    "missing": {"samples": 2000, "snps": 20_000, "missing_rate": 0.1},
    "traits": {"samples": 2000, "snps": 20_000, "traits": 200},
    "levels": {"samples": 2000, "snps": 20_000},
}
_FUNCTIONS = {"cv": "cross_validate", "blocks": "haplotype_blocks"}
_SAVED = {"predict": "model", "export": "model", "project": "pca"}  # they open what `fit` and `pca` wrote

# Name: command, phenotype file and options.
JOBS: dict[str, tuple[str, str | None, dict[str, Any]]] = {
    "grm": ("grm", None, {}),
    "pca": ("pca", None, {}),
    "project": ("project", None, {}),
    "qc": ("qc", None, {"hwe": 1e-300, "indep_pairwise": (50, 10, 0.8)}),
    "blocks": ("blocks", None, {}),
    "fit": ("fit", "pheno", {}),
    "predict": ("predict", "pheno", {}),
    "export": ("export", "pheno", {"format": "plink"}),
    "cv": ("cv", "pheno", {}),
    "gwas": ("gwas", "pheno", {"pfilter": 0.001}),
    "gwas, binary": ("gwas", "case", {"pfilter": 0.001}),
    **{f"select {name}": ("select", "case", {"select": name, "sizes": 100}) for name in SELECTORS},
    **{f"fit {name}": ("fit", "case", {"model": name, "extract": "snps"}) for name in MODELS if name != "gblup"},
}


def prepare(shape: str) -> None:
    if Path(f"{shape}.case").exists():
        return
    cohort = gpk.simulate(**SHAPES[shape], populations=2, major_loci=3, out=shape)
    ids, y = cohort.genotypes.samples[["FID", "IID"]], cohort.phenotypes["trait1"].to_numpy()
    herds = np.random.default_rng(0).integers(500 if shape == "levels" else 2, size=len(ids))
    ids.assign(herd="h" + pd.Series(herds).astype(str)).to_csv(f"{shape}.herd", sep="\t", index=False)
    cohort.genotypes.variants["ID"].sample(300, random_state=0).to_csv(f"{shape}.snps", index=False, header=False)
    ids.assign(y=(y > np.median(y)).astype(int)).to_csv(f"{shape}.case", sep="\t", index=False)


def command_line(shape: str, job: str) -> str:
    command, pheno, options = JOBS[job]
    saved = _SAVED.get(command)
    flags = {"out": f"{shape}-{'saved' if job in ('fit', 'pca') else 'out'}", **options}
    flags |= {"bfile": shape} if command != "export" else {}
    flags |= {"pheno": f"{shape}.{pheno}"} if pheno and not saved else {}
    flags |= {"covar": f"{shape}.herd"} if pheno and command != "export" else {}
    flags |= {"extract": f"{shape}.snps"} if "extract" in options else {}
    words = [f"{shape}-saved.{saved}"] if saved else []
    words += [
        f"--{name.replace('_', '-')} {' '.join(map(str, np.array([value], object).ravel()))}"
        for name, value in flags.items()
    ]
    return f"exec {GPK} {command} {' '.join(words)} --overwrite --quiet"


def call(shape: str, job: str) -> None:
    """Print the seconds of a first call in a fresh process, reading and compiling included."""
    (command, pheno, options), started = JOBS[job], time.perf_counter()
    geno, options, saved = gpk.read_plink(shape), dict(options), f"{shape}-saved"
    if options.pop("extract", None):
        geno = geno.subset(snps=geno.variants["ID"].isin(Path(f"{shape}.snps").read_text().split()))
    if pheno:
        options["covariates"] = gpk.read_covariates(f"{shape}.herd", geno)
    if command == "predict":
        gpk.load_model(f"{saved}.model").predict(geno, **options)
    elif command == "export":
        gpk.write_plink_score(gpk.load_model(f"{saved}.model"), f"{shape}-out")
    elif command == "project":
        gpk.load_pca(f"{saved}.pca").project(geno)
    else:
        options |= {"phenotypes": gpk.read_phenotypes(f"{shape}.{pheno}", geno)} if pheno else {}
        result = getattr(gpk, _FUNCTIONS.get(command, command))(geno, **options)
        if job in ("fit", "pca"):
            result.save(f"{saved}.{'model' if job == 'fit' else job}")
    print("seconds", time.perf_counter() - started)


def measure(shape: str, job: str, api: bool, limit: float) -> str:
    command = f"exec env {in_process('shape', shape, shlex.quote(job))}" if api else command_line(shape, job)
    try:
        timing = run_once(f"export JAX_ENABLE_COMPILATION_CACHE=false; {command}", limit)
    except TimeoutError:
        return f"> {limit:g}"
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return "failed"
    return f"{(timing.inner() if api else timing).seconds:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", default=",".join(SHAPES))
    parser.add_argument("--jobs", default="", help="a regular expression")
    parser.add_argument("--api", action="store_true")
    parser.add_argument("--limit", type=float, default=120)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    for shape in (shapes := arguments.shapes.split(",")):
        prepare(shape)
    print(f"| Job | {' | '.join(shapes)} |\n|" + "---|" * (1 + len(shapes)))
    for job in filter(re.compile(arguments.jobs).search, JOBS):
        # Jobs with another phenotype file, or none, would not see the 200 traits.
        cells = [
            "" if shape == "traits" and JOBS[job][1] != "pheno" else measure(shape, job, arguments.api, arguments.limit)
            for shape in shapes
        ]
        print(f"| {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
