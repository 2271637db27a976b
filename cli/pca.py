from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

import gpkernels as gpk
from gpkernels.errors import InputError

from .command import command
from .flags import MinOverlap, flag, switch
from .genotypes import GenotypeFlags, TrustCoding, load_genotypes
from .run import Run


@dataclass
class PlotFlags:
    groups: Annotated[str | None, flag("Table of labels to colour the samples by.", "FILE", "Plots")] = None
    group_name: Annotated[str | None, flag("Its column; by default the first.", "COLUMN", "Plots")] = None
    no_plots: Annotated[bool, switch("--no-plots", "Draw nothing.", "Plots")] = False


def _read_groups(run: Run, flags: PlotFlags, genotypes: Any) -> Any:
    from gpkernels.data.phenotypes import read_labels

    if flags.groups is None:
        if flags.group_name:
            raise InputError("--group-name needs a table of labels. Give it with --groups FILE.")
        return None
    run.reads(flags.groups)
    return read_labels(flags.groups, genotypes, flags.group_name)


def _write_scores(run: Run, scores: Any) -> None:
    run.write_table(".eigenvec", scores.rename(columns={"FID": "#FID"}))


@command
def pca(
    run: Run,
    genotypes: GenotypeFlags,
    plots: PlotFlags,
    pcs: Annotated[int, flag("Number of principal components.", "K")] = 10,
    method: Annotated[
        Literal["auto", "exact", "randomized"], flag("Decompose the GRM, or iterate without forming it.")
    ] = "auto",
) -> None:
    """Find principal components, plot them, and save the axes for `gpk project`.

    Example: gpk pca --bfile panel --pcs 10 --groups panel.pop --out panel
    """
    run.will_write(".eigenvec", ".eigenval", ".pca", *(() if plots.no_plots else (".scree.png", ".scores.png")))
    geno = load_genotypes(run, genotypes)
    groups = _read_groups(run, plots, geno)
    run.lap("read")
    result = gpk.pca(geno, pcs, method, run.flags.seed)
    run.lap("compute")
    _write_scores(run, result.scores)
    run.path(".eigenval").write_text("".join(f"{value:.8g}\n" for value in result.eigenvalues))
    result.save(run.path(".pca"))
    if not plots.no_plots:
        from gpkernels.report.pca_plots import plot_scores, plot_scree

        plot_scree(result, run.path(".scree.png"))
        plot_scores(result, run.path(".scores.png"), groups)
    skipped, shares = int((geno.variances == 0).sum()), result.variance_explained
    run.record["counts"].update(snps_used=geno.n_snps - skipped, snps_without_variance=skipped)
    run.record.update(result.summary, eigenvalues=result.eigenvalues, variance_explained=shares)
    route = "exact"
    if result.summary["method"] == "randomized":
        route = "randomised, {passes} passes, relative residual {residual:.0e}".format(**result.summary)
    run.say(f"{pcs} PCs of {geno.n_samples:,} samples ({route}) explain {shares.sum():.1%} of the variance")
    run.say(f"{geno.n_snps - skipped:,} SNPs used, {skipped:,} skipped for having no variance")
    lines = [f"PC{k + 1:<3} eigenvalue {value:9.4f} {shares[k]:8.2%}" for k, value in enumerate(result.eigenvalues)]
    run.say_some(lines, ".eigenval", 10)


@command
def project(
    run: Run,
    pca_file: Annotated[str, typer.Argument(help="A .pca file from `gpk pca`.", metavar="PCA_FILE")],
    genotypes: GenotypeFlags,
    plots: PlotFlags,
    min_overlap: MinOverlap = 0.75,
    trust_coding: TrustCoding = False,
    no_correction: Annotated[bool, switch("--no-correction", "Leave the scores shrunk towards zero.")] = False,
) -> None:
    """Place other samples on saved principal axes, matching variants, alleles and strand.

    Example: gpk project panel.pca --bfile study --out study
    """
    run.reads(pca_file)
    run.will_write(".eigenvec", *(() if plots.no_plots else (".scores.png",)))
    axes, geno = gpk.load_pca(pca_file), load_genotypes(run, genotypes)
    groups = _read_groups(run, plots, geno)
    run.lap("read")
    scores = axes.project(geno, not no_correction, min_overlap, trust_coding=trust_coding)
    run.lap("compute")
    _write_scores(run, scores)
    if not plots.no_plots:
        from gpkernels.report.pca_plots import plot_scores

        plot_scores(axes, run.path(".scores.png"), groups, scores)
    run.record.update(scores.attrs)
    shrinkage = "not corrected" if no_correction else "corrected"
    run.say(f"Projected {geno.n_samples:,} sample(s) onto {len(axes.eigenvalues)} PCs; shrinkage {shrinkage}")
