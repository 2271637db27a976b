"""From flags to a study's phenotypes, covariates and weights."""

from typing import Any

import gpkernels as gpk
from gpkernels.errors import InputError, some
from gpkernels.runtime import log

from .flags import TableFlags, names
from .run import Run


def find_column(column: str, flags: TableFlags, genotypes: Any) -> str | None:
    """Whichever of --pheno and --covar has this column."""
    from gpkernels.data.tables import read_sample_table

    for path in filter(None, (flags.pheno, flags.covar)):
        if column in read_sample_table(path, genotypes.samples, [column]).names:
            return path
    return None


def table_with(column: str, flag: str, flags: TableFlags, genotypes: Any) -> str:
    if (path := find_column(column, flags, genotypes)) is None:
        raise InputError(f"{flag} {column}: neither --pheno nor --covar has a column of that name.")
    return path


def _describe_covariates(table: Any) -> None:
    """Herds and batches coded by numbers get a slope unless they are named in --factor."""
    from gpkernels.data.covariates import is_factor

    factors = [f"{name!r} ({column.nunique():,} levels)" for name, column in table.items() if is_factor(column)]
    if numbers := [name for name, column in table.items() if not is_factor(column)]:
        log.info(f"Covariates with one slope each: {some(numbers, 12)}")
    if factors:
        log.info(f"Covariates as factors: {', '.join(factors)}")


def load_study(run: Run, flags: TableFlags, genotypes: Any, *reserved: str | None) -> tuple[Any, dict[str, Any]]:
    """The phenotypes, and the options that go with them. `reserved` columns are neither traits nor covariates."""
    from gpkernels.data.phenotypes import fam_phenotype

    run.reads(*filter(None, (flags.pheno, flags.covar)))
    if flags.pheno is None and flags.pheno_name:
        raise InputError("--pheno-name needs a table of traits. Give it with --pheno FILE.")
    traits, wanted, factors = names(flags.pheno_name), names(flags.covar_name), names(flags.factor)
    options: dict[str, Any] = {
        "pcs": flags.pcs,
        "trait_type": flags.trait_type,
        "case": flags.case,
        "solver": flags.solver,
        "seed": run.flags.seed,
    }
    special = [name for name in (flags.weights, *reserved) if name and name not in traits + wanted + factors]

    if flags.covar or wanted or factors:
        if (path := flags.covar or flags.pheno) is None:
            raise InputError("--covar-name and --factor need a table. Give it with --covar FILE.")
        chosen = wanted if flags.covar else wanted or factors
        table = gpk.read_covariates(path, genotypes, chosen, factors, flags.minus_nine)
        options["covariates"] = table.drop(columns=special + ([] if wanted else traits), errors="ignore")
        _describe_covariates(options["covariates"])
        if path == flags.pheno:
            special += [name for name in options["covariates"] if name not in traits]
    if flags.weights:
        path = table_with(flags.weights, "--weights", flags, genotypes)
        options["weights"] = gpk.read_phenotypes(path, genotypes, [flags.weights], flags.minus_nine)
    if flags.pheno is None:
        phenotypes = fam_phenotype(genotypes)
    else:
        phenotypes = gpk.read_phenotypes(flags.pheno, genotypes, traits, flags.minus_nine)
    run.lap("read")
    return phenotypes.drop(columns=special, errors="ignore"), options
