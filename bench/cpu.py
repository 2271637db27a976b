"""gpk beside the installed peers, on the same input: python -m bench.cpu [JOB ...]"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from . import cohorts
from .harness import Bench, Timing, correlated, in_process, installed, r_peer, run_jobs, run_once, within

STUDY_SIZES = [100, 500, 1000, 5000, 10_000, 50_000, 100_000, 125_000, 150_000, 175_000]


def _table(path: str | Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", low_memory=False)


def _newest(pattern: str) -> Path:
    return max(Path().glob(pattern), key=lambda path: path.stat().st_mtime)


def grm(bench: Bench) -> None:
    data = cohorts.chip()
    for kind, method in (("standardized", 2), ("vanraden", 1)):
        job, ours = f"GRM, {kind}", bench.gpk(f"grm --bfile {data} --kind {kind}")
        triangle = np.fromfile("gpk.grm.bin", np.float32)
        if method == 2 and installed("plink2"):
            theirs = bench.typical(f"plink2 --bfile {data} --mac 1 --make-rel meanimpute triangle bin4")
            error = np.abs(triangle - np.fromfile("plink2.rel.bin", np.float32)).max()
            bench.compare(job, ours, "PLINK 2", theirs, within("entries", error, 1e-5))
        if installed("jx"):
            theirs, matrix = bench.janusx(f"grm -bfile {data} -m {method} -maf 0"), np.load(_newest("jx/*GRM.npy"))
            error = np.abs(triangle - matrix[np.tril_indices(len(matrix))]).max()
            bench.compare(job, ours, "JanusX", theirs, within("entries", error, 1e-3))


def gblup(bench: Bench) -> None:
    for data in filter(None, (cohorts.chip(), cohorts.mice())) if installed("jx") else ():
        ours = bench.gpk(f"cv --bfile {data} --pheno {data}.y")
        theirs = bench.janusx(f"gs -bfile {data} -p {data}.y.jx -n y -BLUP -cv 10")
        # The two programs draw different folds.
        folds = [
            float(line.split()[2])
            for line in theirs.output.splitlines()
            if line.split()[1:2] == ["BLUP"] and line[0].isdigit()
        ]
        error = abs(np.mean(folds) - _table("gpk.cv.tsv").query("metric == 'r'")["value"].mean())
        bench.compare(f"10-fold G-BLUP, {data}", ours, "JanusX", theirs, within("mean r", error, 0.03))


def pca(bench: Bench) -> None:
    data = cohorts.chip()
    ours = bench.gpk(f"pca --bfile {data} --pcs 24 --no-plots")
    if installed("plink2"):
        theirs = bench.typical(f"plink2 --bfile {data} --mac 1 --pca 24 meanimpute")
        error = np.abs(np.loadtxt("gpk.eigenval") / np.loadtxt("plink2.eigenval") - 1).max()
        bench.compare("24 PCs", ours, "PLINK 2", theirs, within("eigenvalues", error, 1e-4))
    if installed("jx"):
        theirs = bench.janusx(f"pca -bfile {data} -dim 24")
        first = pd.read_csv(_newest("jx/*.eigenvec"), sep=r"\s+", header=None).iloc[-2500:, 1].astype(float)
        bench.compare(
            "24 PCs",
            ours,
            "JanusX",
            theirs,
            correlated("PC1", abs(np.corrcoef(first, _table("gpk.eigenvec")["PC1"])[0, 1]), 0.95),
        )


def _same_p_values(theirs: pd.DataFrame, key: str, p_value: str) -> tuple[str, bool]:
    both = _table("gpk.gwas.tsv").merge(theirs.rename(columns={key: "ID", p_value: "theirs"})[["ID", "theirs"]])
    return correlated("-log10 p", both["NEG_LOG10_P"].corr(-np.log10(both["theirs"])), 0.98)


def _janusx_scan(bench: Bench, job: str, ours: Timing, data: str, arguments: str) -> None:
    if installed("jx"):
        theirs = bench.janusx(f"gwas -bfile {data} -p {data}.y.jx {arguments}")
        bench.compare(job, ours, "JanusX", theirs, _same_p_values(_table(_newest("jx/*lm*.tsv")), "snp", "pwald"))


def linear(bench: Bench) -> None:
    data, job = cohorts.chip(), "Linear GWAS, 24 covariates"
    scan = f"gwas --bfile {data} --covar {data}.c24 --model linear --no-plots"
    ours = bench.gpk(f"{scan} --pheno {data}.y")
    if installed("Rscript"):
        theirs = bench.typical(r_peer("linear", data)).inner()
        bench.compare(job, ours, "gaston, scan alone", theirs, _same_p_values(_table("gaston.tsv"), "id", "p"))
    _janusx_scan(bench, job, ours, data, f"-c {data}.c24.jx -lm")
    many = bench.gpk(f"{scan} --pheno {data}.pheno --pfilter 1e-4 --out many")
    hits = _table("many.gwas.tsv").query("trait == 'trait1'")
    bench.compare("100 traits, writing hits", many, "gpk, one trait", ours, _same_p_values(hits, "ID", "P"))


def logistic(bench: Bench) -> None:
    if installed("plink2"):
        data = cohorts.chip()
        inputs = f"--bfile {data} --pheno {data}.case --covar {data}.c24"
        ours = bench.gpk(f"gwas {inputs} --model logistic --no-plots")
        theirs = bench.typical(f"OPENBLAS_NUM_THREADS=1 plink2 {inputs} --1 --glm hide-covar omit-ref")
        check = _same_p_values(_table("plink2.y.glm.logistic.hybrid"), "ID", "P")
        bench.compare("Logistic GWAS, 24 covariates", ours, "PLINK 2", theirs, check)


def lmm(bench: Bench) -> None:
    data = cohorts.chip()
    ours = bench.gpk(f"gwas --bfile {data} --pheno {data}.y --no-loco --no-plots")
    _janusx_scan(bench, "Mixed-model GWAS", ours, data, "-fvlmm")
    without = bench.gpk(f"gwas --bfile {data} --pheno {data}.y --no-plots")
    bench.compare("The same, leaving 22 chromosomes out", without, "gpk, --no-loco", ours)


def linkage(bench: Bench) -> None:
    data = cohorts.chip()
    if installed("plink2"):
        ours = bench.typical(in_process("prune", data))
        theirs = bench.typical(f"plink2 --bfile {data} --indep-pairwise 50 10 0.8")
        kept = [set(Path(f"{name}.prune.in").read_text().split()) for name in ("gpk", "plink2")]
        check = within("share of SNPs kept", len(kept[0] ^ kept[1]) / len(kept[1]), 0.01)
        bench.compare("LD pruning, without start-up", ours.compiling(), "PLINK 2", theirs, check)
    if installed("plink1.9"):
        ours = bench.typical(in_process("blocks", data)).compiling()
        theirs = bench.typical(f"plink1.9 --bfile {data} --blocks no-pheno-req")
        same = list(_table("gpk.tsv")["SNPS"]) == list(pd.read_csv("plink.blocks.det", sep=r"\s+")["SNPS"])
        bench.compare("Haplotype blocks, without start-up", ours, "PLINK 1.9", theirs, ("the same blocks", same))


def _bayesc_pair(data: str, iterations: int, burn_in: int, share: object, chains: list[int]) -> list[Timing]:
    """BGLR's run, then ours with its priors."""
    theirs = run_once(r_peer("bayesc", data, iterations, burn_in, share)).inner()
    scales = theirs.reported("residual_scale"), theirs.reported("effect_scale")
    return [
        theirs,
        *(run_once(in_process("bayesc", data, iterations, burn_in, share, k, *scales)).inner() for k in chains),
    ]


def bayesc(bench: Bench) -> None:
    if installed("Rscript"):
        data, length = cohorts.complete(1410, 10_000), "--iterations 4000 --burn-in 1000"
        ours = bench.gpk(f"fit --bfile {data} --pheno {data}.y --model bayesc --chains 1 {length}")
        theirs = run_once(r_peer("bayesc", data, 4000, 1000, "free"))
        check = correlated(
            "genetic values", _table("gpk.pred.tsv")["genetic_value"].corr(_table("bglr.tsv")["g"]), 0.98
        )
        bench.compare("Bayes C, one chain of 4,000 sweeps, 1,410 x 10,000", ours, "BGLR", theirs, check)


def sweeps(bench: Bench) -> None:
    for data in filter(None, (cohorts.mice(), cohorts.chip())) if installed("Rscript") else ():
        for share in (0.01, 0.5):
            theirs, *runs = _bayesc_pair(data, *((400, 100) if data == "mice" else (50, 20)), share, [1, 10])
            for ours, label in zip(runs, ("one chain", "per chain of ten")):
                check = correlated("genetic values", ours.reported("agreement"), 0.8)
                # On the large cohort, BGLR's ve is still far from REML's after 600 sweeps.
                if data == "mice" and abs(ours.reported("ve") / theirs.reported("ve") - 1) > 0.3:
                    check = "ve within 30%", False
                bench.compare(f"Bayes C sweep, {data}, {share:.0%} in, {label}", ours, "BGLR", theirs, check)


def mixing(bench: Bench) -> None:
    from arviz_stats.base import array_stats

    def cost(per_sweep: Timing, who: str, name: str, chains: int) -> Timing:
        draws = _table(f"{who}.trace.tsv")[name].to_numpy().reshape(chains, -1)
        return Timing(100 * per_sweep.seconds * draws.size / array_stats.ess(draws), per_sweep.megabytes, "")

    if installed("Rscript") and (data := cohorts.mice()):
        theirs, *runs = _bayesc_pair(data, 7000, 1000, "NA", [4, 1])
        for ours, chains in zip(runs, (4, 1)):
            check = correlated("genetic values", ours.reported("agreement"), 0.995)
            for name in ("h2", "pi"):
                job = f"Bayes C, mice, 100 effective samples of {name}, {'four chains' if chains > 1 else 'one chain'}"
                mine, peer = cost(ours, f"gpk{chains}", name, chains), cost(theirs, "bglr", name, 1)
                bench.compare(job, mine, "BGLR", peer, check)


def study(bench: Bench) -> None:
    if installed("Rscript") and installed("plink2"):
        data = cohorts.chip()
        folds = _table(f"{data}.y").assign(y=lambda table: np.random.default_rng(0).permutation(len(table)) % 10 + 1)
        folds.to_csv(f"{data}.folds", sep="\t", index=False)
        sizes = ",".join(map(str, STUDY_SIZES))
        ours = bench.gpk(f"cv --bfile {data} --pheno {data}.y --folds {data}.folds --select pvalue --sizes {sizes},all")
        theirs = run_once(r_peer("study", data, *STUDY_SIZES))
        theirs.seconds = theirs.reported("once") + 10 * theirs.reported("per_fold")
        both = _table("gpk.cv.tsv").query("metric == 'r' and fold == 1").merge(_table("script.tsv"), on="size")
        check = within("r", (both["value"] - both["r"]).abs().max(), 0.03)
        bench.compare("Selection study, 10 folds x 10 sizes", ours, "PLINK 2 and gaston, 10 x one fold", theirs, check)


def cooper(bench: Bench) -> None:
    data = cohorts.cooper()
    unit, inputs = bench.gpk(f"grm --bfile {data}"), f"--bfile {data} --pheno {data}.case"
    for job, command in (
        ("ReliefF", f"select {inputs} --select relieff --sizes 500"),
        ("EBMC", f"fit {inputs} --model ebmc"),
    ):
        bench.compare(f"{job}, 1,411 x 312,318", bench.gpk(command), "gpk grm", unit)


def relieff(bench: Bench) -> None:
    if python := os.environ.get("SKREBATE_PYTHON"):
        ours = run_once(in_process("relieff", cohorts.complete(1411, 2000))).compiling()
        theirs = run_once(in_process("skrebate", python=python)).inner()
        check = correlated("scores", np.corrcoef(np.loadtxt("gpk.txt"), np.loadtxt("skrebate.txt"))[0, 1], 0.95)
        bench.compare("ReliefF, 1,411 x 2,000, without start-up", ours, "skrebate", theirs, check)


def enet(bench: Bench) -> None:
    for family in ("gaussian", "binomial") if installed("Rscript") else ():
        data = cohorts.cooper()
        theirs, ours = (
            run_once(r_peer("glmnet", data, family)).inner(),
            run_once(in_process("enet", data, family)).compiling(),
        )
        check = correlated("scores", np.corrcoef(np.loadtxt("gpk.txt"), _table("glmnet.tsv")["score"])[0, 1], 0.999)
        bench.compare(f"Elastic-net path, {family}, 1,411 x 312,318, without start-up", ours, "glmnet", theirs, check)


if __name__ == "__main__":
    run_jobs(
        "cpu",
        __doc__,
        grm,
        gblup,
        pca,
        linear,
        logistic,
        lmm,
        linkage,
        bayesc,
        sweeps,
        mixing,
        study,
        cooper,
        relieff,
        enet,
    )
