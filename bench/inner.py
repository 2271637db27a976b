"""Jobs timed through the Python API, each in a process of its own. They print `name value` lines."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd


def second_run(job: Callable[[], Any]) -> Any:
    """The first run compiles."""
    for name in ("first", "seconds"):
        started = time.perf_counter()
        result = job()
        print(name, time.perf_counter() - started)
    return result


def _open(prefix: str, table: str) -> tuple[Any, pd.DataFrame]:
    import gpkernels as gpk

    geno = gpk.read_plink(prefix)
    return geno, gpk.read_phenotypes(f"{prefix}.{table}", geno)


def seconds_per_iteration(fit: Callable[[], Any]) -> tuple[Any, float]:
    """Of the Bayes C run in `fit`, after its first stride, which compiles. Convergence checks count."""
    from gpkernels.runtime import show_progress

    marks: list[tuple[float, float]] = []

    @contextmanager
    def listen(label: str, total: float) -> Iterator[Callable[[float], None]]:
        yield lambda amount: marks.append((time.perf_counter(), amount)) if label.startswith("Bayes C") else None

    with show_progress(listen):
        result = fit()
    # The last stride ends with the diagnostics, which are no part of a sweep.
    return result, (marks[-2][0] - marks[0][0]) / sum(amount for _, amount in marks[1:-1])


def bayesc(prefix: str, iterations: str, burn_in: str, share: str, chains: str, *scales: str) -> None:
    import gpkernels as gpk

    geno, y = _open(prefix, "y")
    priors = {"residual_scale": float(scales[0]), "effect_scale": float(scales[1]), "pi_prior": (6, 6)}
    method = gpk.BayesC(None if share == "NA" else float(share), int(iterations), int(burn_in), int(chains), **priors)
    model, seconds = seconds_per_iteration(lambda: method.fit(geno, y))
    print("seconds", seconds / int(chains))
    print("ve", model.summary["y"]["ve"])
    model.tables["trace"].query("kept").to_csv(f"gpk{chains}.trace.tsv", sep="\t")
    values = model.fitted["genetic_value"][y["y"].notna().to_numpy()]
    print("agreement", np.corrcoef(values, pd.read_table("bglr.tsv")["g"])[0, 1])


def prune(prefix: str) -> None:
    from gpkernels import qc, read_plink

    kept = second_run(lambda: qc(read_plink(prefix), indep_pairwise=(50, 10, 0.8)).genotypes.variants)
    kept["ID"].to_csv("gpk.prune.in", index=False, header=False)


def blocks(prefix: str) -> None:
    from gpkernels import haplotype_blocks, read_plink

    second_run(lambda: haplotype_blocks(read_plink(prefix))).to_csv("gpk.tsv", sep="\t")


def enet(prefix: str, family: str) -> None:
    from gpkernels.analysis.elastic_net import elastic_net_path
    from gpkernels.analysis.study import prepare_study

    geno, y = _open(prefix, "case" if family == "binomial" else "y")
    study, penalties = prepare_study(geno, y, {}), pd.read_csv("glmnet.penalties.tsv")["penalty"].to_numpy()
    path = second_run(lambda: elastic_net_path(study.cohort, study.tasks[0], penalties, 0.5))
    np.savetxt("gpk.txt", geno.subset(snps=path.snps).dot(path.effects[:, -1]))


def relieff(prefix: str) -> None:
    import gpkernels as gpk

    geno, y = _open(prefix, "case")
    np.savez("relieff.npz", x=geno.to_numpy(), y=y["y"].to_numpy())
    ranks = second_run(lambda: gpk.select(gpk.read_plink(prefix), y, select="relieff", sizes=1).ranks)
    np.savetxt("gpk.txt", ranks.set_index("ID")["score"].reindex(geno.variants["ID"]).fillna(0))


def shape(name: str, job: str) -> None:
    from .shapes import call

    call(name, job)


def skrebate() -> None:
    from skrebate import ReliefF

    data = np.load("relieff.npz")
    x, y, started = data["x"].astype(float), data["y"], time.perf_counter()
    np.savetxt("skrebate.txt", ReliefF(n_neighbors=10, n_jobs=-1).fit(x, y).feature_importances_)
    print("seconds", time.perf_counter() - started)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
