import gpkernels as gpk

from .command import command
from .flags import TableFlags, names
from .genotypes import GenotypeFlags, load_genotypes
from .methods import Groups, SelectionFlags, build_selection, load_groups
from .run import Run
from .tables import load_study


@command
def select(
    run: Run, genotypes: GenotypeFlags, tables: TableFlags, selection: SelectionFlags, groups: Groups = None
) -> None:
    """Rank SNPs on all samples, and write an --extract list for each size.

    Example: gpk select --bfile mice --pheno mice.pheno --pheno-name HDL --select conditional-block --sizes 500
    """
    run.will_write(".rank.tsv")
    methods, geno = build_selection(run, selection), load_genotypes(run, genotypes)
    phenotypes, options = load_study(run, tables, geno, groups)
    sizes = [
        f".{run.file_name(s.label)}.{size}.snps" for s in methods["select"] or [] for size in names(selection.sizes)
    ]
    run.will_write(*run.per_trait(phenotypes, *sizes))
    result = gpk.select(geno, phenotypes, groups=load_groups(run, groups, tables, geno), **methods, **options)
    run.lap("compute")
    run.write_table(".rank.tsv", result.ranks)
    for (trait, recipe), ids in result.lists.items():
        amount = f"p{recipe.threshold}" if recipe.threshold else recipe.size
        run.write_table(
            f".{run.file_name(trait)}.{run.file_name(recipe.selector)}.{amount}.snps", ids.to_frame(), False
        )
    run.failures = result.failures
    run.say("These lists have seen every phenotype. To estimate their accuracy use `gpk cv --select`, not --extract.")
