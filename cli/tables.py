"""From flags to a study's phenotypes, covariates and weights."""

from collections.abc import Collection, Sequence
from typing import Any

from gpkernels.errors import InputError, some
from gpkernels.runtime import log

from .flags import CovariateFlags, TableFlags, names
from .run import Run


def _open(paths: Sequence[str], flags: CovariateFlags, genotypes: Any, wanted: Sequence[str], stem: str) -> Any:
    from gpkernels.data.missing_codes import MissingCodes
    from gpkernels.data.phenotypes import Tables

    return Tables(paths, genotypes, wanted, stem, MissingCodes.of(names(flags.missing_value), flags.minus_nine))


def find_column(column: str, flags: TableFlags, genotypes: Any) -> Any:
    """The tables of whichever of --pheno and --covar has this column, or None."""
    opened = (_open(paths, flags, genotypes, [column], "COLUMN") for paths in (flags.pheno, flags.covar) if paths)
    return next((tables for tables in opened if tables.have(column)), None)


def tables_with(column: str, flag: str, flags: TableFlags, genotypes: Any) -> Any:
    if (tables := find_column(column, flags, genotypes)) is None:
        raise InputError(f"{flag} {column}: neither --pheno nor --covar has a column of that name.")
    return tables


def load_labels(run: Run, path: str, flags: TableFlags, genotypes: Any) -> Any:
    from gpkernels.data.phenotypes import read_labels

    run.reads(path)
    return read_labels(path, genotypes, missing_value=names(flags.missing_value))


def load_model_covariates(flags: CovariateFlags, genotypes: Any, is_factor: dict[str, bool]) -> Any:
    """The covariates that a saved model was trained with."""
    wanted, factors = list(is_factor), [name for name, factor in is_factor.items() if factor]
    return _open(flags.covar or [], flags, genotypes, wanted, "COVAR").covariates(wanted, factors)


def _load_covariates(flags: TableFlags, genotypes: Any, skip: Collection[str]) -> Any:
    from gpkernels.data.covariates import is_factor, refuse_empty

    wanted, factors = names(flags.covar_name), names(flags.factor)
    if not (paths := flags.covar or flags.pheno):
        raise InputError("--covar-name and --factor need a table. Give it with --covar FILE.")
    chosen = wanted if flags.covar else wanted or factors
    table = _open(paths, flags, genotypes, chosen, "COVAR").covariates(chosen, factors, skip)
    refuse_empty(table, ", ".join(paths))
    # Herds and batches coded by numbers get a slope unless they are named in --factor.
    levels = [f"{name!r} ({column.nunique():,} levels)" for name, column in table.items() if is_factor(column)]
    if numbers := [name for name, column in table.items() if not is_factor(column)]:
        log.info(f"Covariates with one slope each: {some(numbers, 12)}")
    if levels:
        log.info(f"Covariates as factors: {', '.join(levels)}")
    return table


def load_study(run: Run, flags: TableFlags, genotypes: Any, *reserved: str | None) -> tuple[Any, dict[str, Any]]:
    """The phenotypes, and the options that go with them. `reserved` columns are neither traits nor covariates."""
    from gpkernels.data.missing_codes import NO_CODES
    from gpkernels.data.phenotypes import fam_phenotype

    run.reads(*flags.pheno or [], *flags.covar or [])
    if not flags.pheno and flags.pheno_name:
        raise InputError("--pheno-name needs a table of traits. Give it with --pheno FILE.")
    options = {name: getattr(flags, name) for name in ("pcs", "trait_type", "case", "transform", "solver")}
    options.update(seed=run.flags.seed, missing_value=NO_CODES)  # the readers have dealt with codes
    traits, special = names(flags.pheno_name), [name for name in (flags.weights, *reserved) if name]

    if flags.covar or flags.covar_name or flags.factor:
        options["covariates"] = _load_covariates(flags, genotypes, special + traits)
        if not flags.covar or set(flags.covar) & set(flags.pheno or []):
            special += list(options["covariates"])
    if flags.weights:
        options["weights"] = tables_with(flags.weights, "--weights", flags, genotypes).covariates([flags.weights])
    if flags.pheno:
        tables = _open(flags.pheno, flags, genotypes, traits, "PHENO")
        phenotypes = tables.traits(traits, special, flags.trait_type, flags.case)
    else:
        phenotypes = fam_phenotype(genotypes, flags.trait_type, flags.minus_nine, names(flags.missing_value))
    run.lap("read")
    return phenotypes, options
