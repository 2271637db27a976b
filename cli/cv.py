import shlex
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import gpkernels as gpk
from gpkernels.errors import InputError

from .command import command
from .flags import MinOverlap, TableFlags, flag, listed, switch
from .genotypes import GenotypeFlags, TrustCoding, load_genotypes, load_two_cohorts
from .methods import Groups, ModelFlags, SelectionFlags, build_methods, load_groups, resumable
from .run import Run
from .tables import find_column, load_labels, load_study

_TABLES = {
    ".cv.tsv": "metrics",
    ".pred.tsv": "predictions",
    ".summary.tsv": "summary",
    ".compare.tsv": "comparisons",
    ".binary.tsv": "binary",
    ".leak-audit.tsv": "leak_audit",
    ".samples.tsv": "samples",
}
_replication = partial(flag, panel="Replication")


@dataclass
class ReplicationFlags:
    replication: Annotated[str | None, _replication("A second cohort, which every fold predicts.", "GENOTYPES")] = None
    replication_pheno: Annotated[list[str] | None, _replication("Its traits; by default --pheno.", "FILE")] = None
    replication_covar: Annotated[list[str] | None, _replication("Its covariates; by default --covar.", "FILE")] = None
    replication_groups: Annotated[str | None, _replication("What its bootstrap resamples, as --groups.", "WHAT")] = None
    min_overlap: MinOverlap = 0.75
    trust_coding: TrustCoding = False


def _load_replication(
    run: Run, flags: ReplicationFlags, geno: Any, tables: TableFlags, phenotypes: Any, covariates: Any
) -> Any:
    from gpkernels.data.covariates import is_factor

    if flags.replication is None:
        if flags != ReplicationFlags():
            raise InputError("The replication flags need a cohort. Give it with --replication GENOTYPES.")
        return None
    columns = {} if covariates is None else dict(covariates.items())
    own = replace(
        tables,
        pheno=(pheno := flags.replication_pheno or tables.pheno),
        pheno_name=listed(phenotypes) if tables.pheno else None,
        covar=(flags.replication_covar or tables.covar or pheno) if columns else None,
        covar_name=listed(columns),
        factor=listed(name for name, column in columns.items() if is_factor(column)),
        weights=None,
    )
    observed, options = load_study(run, own, geno)
    groups = load_groups(run, flags.replication_groups, own, geno)
    return gpk.Replication(geno, observed, options.get("covariates"), groups, flags.min_overlap, flags.trust_coding)


def _load_folds(run: Run, name: str, tables: TableFlags, genotypes: Any) -> Any:
    if not Path(name).exists() and (found := find_column(name, tables, genotypes)):
        return found.labels(name)
    return load_labels(run, name, tables, genotypes)


def publish(run: Run, result: "gpk.CrossValidation") -> None:
    from gpkernels.report.conclusions import conclusion

    run.lap("compute")
    for suffix, name in _TABLES.items():
        if len(table := getattr(result, name)):
            run.write_table(suffix, table)
    gpk.write_report(result, run.path(".html"), shlex.join(["gpk", *sys.argv[1:]]))
    run.record.update(study=result.settings, traits=result.traits, methods=result.timings.to_dict("records"))
    run.failures = result.failures
    run.say_some([str(conclusion(result, trait)) for trait in result.traits], ".html")


@command
def cv(
    run: Run,
    genotypes: GenotypeFlags,
    tables: TableFlags,
    method: ModelFlags,
    selection: SelectionFlags,
    second: ReplicationFlags,
    folds: Annotated[str, flag("Number of folds, or a column or file that gives each sample's.", "K|WHAT")] = "10",
    repeats: Annotated[int, flag("Draw the folds this many times.", "N")] = 1,
    groups: Groups = None,
    holdout: Annotated[float | None, flag("Keep this share out of all folds, for a final test.", "SHARE")] = None,
    nested: Annotated[bool, switch("--nested", "Also choose selector and size in inner folds.", "Selection")] = False,
    leak_audit: Annotated[
        bool, switch("--leak-audit", "Also select on all samples, to show the inflation.", "Selection")
    ] = False,
    margin: Annotated[float, flag("Loss against all SNPs that counts as no worse.", "R", "Selection")] = 0.02,
    ceiling_b: Annotated[str | None, flag("b of the accuracy ceiling; by default estimated.", "WITHIN,ACROSS")] = None,
) -> None:
    """Estimate accuracy by cross-validation, with everything that uses phenotypes inside the folds.

    Example: gpk cv --bfile mice --pheno mice.pheno --pheno-name HDL --select pvalue --sizes 100,1000,all --out hdl
    """
    run.will_write(*_TABLES, ".html")
    models, methods = build_methods(run, method, selection)
    if second.replication is None:
        geno, other = load_genotypes(run, genotypes), None
    else:
        geno, other = load_two_cohorts(run, genotypes, second.replication)
    drawn = folds.removeprefix("-").isdecimal()
    phenotypes, options = load_study(run, tables, geno, groups, None if drawn else folds)
    options.update(
        folds=int(folds) if drawn else _load_folds(run, folds, tables, geno),
        groups=load_groups(run, groups, tables, geno),
        replication=_load_replication(run, second, other, tables, phenotypes, options.get("covariates")),
    )
    options.update(repeats=repeats, holdout=holdout, nested=nested, leak_audit=leak_audit, margin=margin)
    with resumable(run, method.resume):
        result = gpk.cross_validate(geno, phenotypes, models=models, ceiling_b=ceiling_b, **methods, **options)
    publish(run, result)
