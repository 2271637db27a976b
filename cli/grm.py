from typing import Annotated, Literal

from .command import command
from .flags import Kind, flag
from .genotypes import GenotypeFlags, load_genotypes
from .run import Run


@command
def grm(
    run: Run,
    genotypes: GenotypeFlags,
    kind: Kind = "standardized",
    missing: Annotated[
        Literal["mean", "pairwise"], flag("Impute the mean, or divide by the SNPs called in both samples.")
    ] = "mean",
) -> None:
    """Compute a genomic relationship matrix, in GCTA's format.

    Example: gpk grm --bfile mice --maf 0.01 --out mice
    """
    from gpkernels.analysis.grm import grm_to_files
    from gpkernels.data.gcta import SUFFIXES

    run.will_write(*SUFFIXES)
    geno = load_genotypes(run, genotypes)
    run.lap("read")
    diagonal = grm_to_files(geno, run.scratch, kind, missing).mean()
    run.lap("compute")
    used = int((geno.variances > 0).sum())
    run.record["counts"].update(snps_used=used, snps_without_variance=geno.n_snps - used)
    run.record["mean_grm_diagonal"] = diagonal
    run.say(f"GRM ({kind}) of {geno.n_samples:,} samples; mean diagonal {diagonal:.4f}")
    run.say(f"{used:,} SNPs used, {geno.n_snps - used:,} skipped for having no variance")
