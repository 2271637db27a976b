from typing import Annotated

import gpkernels as gpk
from gpkernels.errors import InputError

from .command import command
from .flags import flag, switch
from .genotypes import GenotypeFlags, filters_of, open_genotypes
from .run import Run

_FILESET = (".bed", ".bim", ".fam")


@command
def qc(
    run: Run,
    genotypes: GenotypeFlags,
    exclude_region: Annotated[
        str | None, flag("Leave out these regions, or those in this file.", "6:25-35Mb,8:7-13Mb")
    ] = None,
    hwe: Annotated[float | None, flag("Least exact Hardy-Weinberg p-value.", "P")] = None,
    indep_pairwise: Annotated[
        tuple[str, str, str] | None, flag("Prune for LD. The window is in SNPs, or as 200kb.", "WINDOW STEP R2")
    ] = None,
    pca_outliers: Annotated[
        float | None, flag("Remove samples beyond this many standard deviations on a top PC.", "SD")
    ] = None,
    pcs: Annotated[int, flag("PCs on which to look for outliers.", "K")] = 10,
    outlier_rounds: Annotated[int, flag("Most rounds of outlier removal.", "N")] = 5,
    no_bed: Annotated[bool, switch("--no-bed", "Write only the lists, and no fileset.")] = False,
) -> None:
    """Filter samples and SNPs, write a clean fileset, and say what each step removed.

    Example: gpk qc --bfile raw --maf 0.01 --geno 0.05 --hwe 1e-6 --indep-pairwise 50 10 0.8 --out clean
    """
    geno, filters = open_genotypes(run, genotypes), filters_of(run, genotypes)
    if not (no_bed or geno.hard_calls):
        raise InputError(
            "A .bed file needs hard calls (0, 1 or 2), but these genotypes are dosages. "
            "Add --no-bed to write only the lists, or --hard-calls to use the calls of a VCF or .pgen."
        )
    run.reads(*filter(None, [exclude_region]))
    run.will_write(".removed_samples.tsv", ".removed_snps.tsv", *(() if no_bed else _FILESET))
    run.will_write(*((".prune.in", ".prune.out") if indep_pairwise else ()))
    run.lap("read")
    result = gpk.qc(
        geno,
        exclude_region=exclude_region,
        hwe=hwe,
        indep_pairwise=indep_pairwise,
        pca_outliers=pca_outliers,
        pcs=pcs,
        outlier_rounds=outlier_rounds,
        seed=run.flags.seed,
        **filters,
    )
    run.lap("compute")
    clean = result.genotypes
    if not no_bed:
        gpk.write_plink(clean, run.scratch)
    run.write_table(".removed_samples.tsv", result.removed_samples)
    run.write_table(".removed_snps.tsv", result.removed_snps)
    if indep_pairwise:
        run.write_table(".prune.in", result.kept_snps.to_frame(), header=False)
        run.write_table(".prune.out", result.pruned_out.to_frame(), header=False)
    run.record["counts"].update(samples=clean.n_samples, snps=clean.n_snps)
    run.record["steps"] = result.steps.to_dict("records")
    run.say(result.steps.to_string(index=False) if len(result.steps) else "No filter was asked for")
    run.say(f"Kept {clean.n_samples:,} of {geno.n_samples:,} samples and {clean.n_snps:,} of {geno.n_snps:,} SNPs")
