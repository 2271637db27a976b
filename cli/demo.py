import gpkernels as gpk

from .command import command
from .cv import publish
from .run import Run
from .simulate import SIMULATED


@command
def demo(run: Run) -> None:
    """Simulate two populations, and run a small SNP-selection study on one with the other as replication.

    Example: gpk demo --out demo/demo
    """
    from gpkernels.report.page import write_figure
    from gpkernels.selection.spaced import Spaced

    run.will_write(*SIMULATED, ".html", ".svg", ".pred.tsv")
    seed = run.flags.seed
    data = gpk.simulate(
        1500, 20_000, h2=0.6, causal=300, major_loci=8, populations=3, fst=0.05, seed=seed, out=run.scratch
    )
    abroad = (data.covariates["population"] == "pop3").to_numpy()
    home, away = (data.genotypes.subset(samples=chosen) for chosen in (~abroad, abroad))
    run.record["counts"].update(samples=home.n_samples, snps=home.n_snps)
    result = gpk.cross_validate(
        home,
        data.phenotypes,
        select=[Spaced(replicates=3, seed=seed), "pvalue", "conditional-block"],
        sizes="10,30,100,1000,10000,all",
        folds=5,
        inner_folds=2,
        replication=gpk.Replication(away, data.phenotypes),
        leak_audit=True,
        seed=seed,
    )
    write_figure(result, "trait1", run.path(".svg"))
    publish(run, result)
