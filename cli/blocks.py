from typing import Annotated

import gpkernels as gpk

from .command import command
from .flags import flag
from .genotypes import GenotypeFlags, load_genotypes
from .run import Run


@command
def blocks(
    run: Run,
    genotypes: GenotypeFlags,
    blocks_max_kb: Annotated[float, flag("Longest block.", "KB")] = 200.0,
    blocks_min_maf: Annotated[float, flag("Ignore SNPs rarer than this.", "FREQ")] = 0.05,
) -> None:
    """Find haplotype blocks by Gabriel's rule, as Haploview and PLINK 1.9 do.

    Example: gpk blocks --bfile panel --out panel
    """
    run.will_write(".blocks.det")
    geno = load_genotypes(run, genotypes)
    run.lap("read")
    table = gpk.haplotype_blocks(geno, blocks_max_kb, blocks_min_maf)
    run.lap("compute")
    run.write_table(".blocks.det", table)
    inside = int(table["NSNPS"].sum())
    run.record["counts"].update(blocks=len(table), snps_in_blocks=inside)
    run.say(f"{len(table):,} blocks hold {inside:,} of the {geno.n_snps:,} SNPs")
    if len(table):
        lengths, sizes = table["KB"], table["NSNPS"]
        run.say(f"Median {lengths.median():,.1f} kb and {sizes.median():g} SNPs; longest {lengths.max():,.1f} kb")
