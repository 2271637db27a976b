from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, Literal

from .command import command
from .flags import TableFlags, flag, switch
from .genotypes import GenotypeFlags, load_genotypes
from .run import Run
from .tables import load_study


def _describe(trait: str, summary: dict[str, Any]) -> str:
    scale = f", {summary['scale']} scale" if "scale" in summary else ""
    parts = [f"{trait} ({summary['model']}{', LOCO' * summary['loco']}{scale}): n = {summary['n']:,}"]
    if "h2" in summary:
        parts.append(f"h2 = {summary['h2']:.3f}")
    parts.append(f"{summary['snps_tested']:,} SNPs tested")
    if top := summary.get("top"):
        parts += [f"inflation {summary['inflation']:.2f}", f"{summary['genome_wide_hits']:,} below 5e-8"]
        place = f" at {top['CHROM']}:{top['POS']}" if top["POS"] > 0 else ""
        parts.append(f"top {top['ID']}{place} with -log10 p = {top['NEG_LOG10_P']:.1f}")
    return ", ".join(parts)


def _plot(run: Run, variants: Any, chosen: Iterable[Any]) -> None:
    from gpkernels.report.gwas_plots import plot_manhattan, plot_qq

    for tests in chosen:
        trait, scores = tests.task.trait, tests.neg_log10_p()
        name = run.file_name(trait)
        model = run.record["traits"][trait]["model"]
        plot_manhattan(run.path(f".{name}.manhattan.png"), variants, scores, f"{trait} ({model})")
        plot_qq(run.path(f".{name}.qq.png"), scores, f"{trait}: inflation {tests.inflation:.2f}")


@command
def gwas(
    run: Run,
    genotypes: GenotypeFlags,
    tables: TableFlags,
    model: Annotated[
        Literal["lmm", "glmm", "grammar", "linear", "logistic"] | None,
        flag("The test; by default lmm, or glmm for a binary trait."),
    ] = None,
    loco: Annotated[
        bool | None,
        switch("--loco/--no-loco", "Leave each SNP's chromosome out of the GRM; by default if there are several."),
    ] = None,
    pfilter: Annotated[float | None, flag("Write only the rows with at most this p-value.", "P")] = None,
    max_plots: Annotated[int, flag("Plot this many traits, those with the strongest hits.", "N", min=0)] = 10,
    no_plots: Annotated[bool, switch("--no-plots", "Draw no Manhattan or QQ plots.")] = False,
) -> None:
    """Test every SNP for association with every trait.

    Example: gpk gwas --bfile mice --pheno mice.pheno --pheno-name HDL --covar mice.covar --covar-name sex --out hdl
    """
    from gpkernels.analysis.gwas import Scans
    from gpkernels.data.outputs import write_rows

    run.will_write(".gwas.tsv")
    geno = load_genotypes(run, replace(genotypes, chr=None))  # the GRM and PCs need the other chromosomes
    phenotypes, options = load_study(run, tables, geno)
    if max_plots and not no_plots:
        run.will_write(*run.per_trait(phenotypes, ".manhattan.png", ".qq.png"))
    scans = Scans.prepare(geno, phenotypes, model, loco, pfilter, genotypes.chr, options)
    to_plot: list[Any] = []
    with open(run.path(".gwas.tsv"), "wb") as file:
        for position, tests in enumerate(scans):
            write_rows(file, scans.rows(tests), header=position == 0)
            if not no_plots and "top" in scans.summary[tests.task.trait]:
                to_plot.append(tests)
                to_plot.sort(key=lambda kept: -scans.summary[kept.task.trait]["top"]["NEG_LOG10_P"])
                del to_plot[max_plots:]
    run.lap("compute")
    run.record["traits"], run.failures = scans.summary, scans.study.failures
    run.say_some([_describe(trait, summary) for trait, summary in scans.summary.items()], ".json")
    if to_plot:
        _plot(run, scans.variants, scans.with_every_snp(to_plot))
        if len(scans.summary) > max_plots:
            run.say(f"Plotted the {len(to_plot):,} traits with the strongest hits; see --max-plots")
