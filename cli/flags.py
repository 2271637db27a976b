"""Flags that several commands share. They follow PLINK 2 wherever it has one."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import typer


def flag(text: str, metavar: str | None = None, panel: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, **settings)


def switch(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def names(text: str | None) -> list[str]:
    """A name that holds a comma goes in double quotes, as in a CSV file."""
    rows = csv.reader((text or "").splitlines(keepends=True), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def listed(items: Iterable[str]) -> str:
    """The inverse of `names`."""
    return ",".join('"' + item.replace('"', '""') + '"' for item in items)


_tables, _run = partial(flag, panel="Phenotypes and covariates"), partial(flag, panel="Run")
_cluster = partial(flag, panel="Clusters")

Kind = Annotated[Literal["standardized", "vanraden", "ibs"], flag("Kind of relationship matrix.")]
MinOverlap = Annotated[float, flag("Least share of the score's variance that the SNPs found must carry.", "SHARE")]


@dataclass
class CovariateFlags:
    covar: Annotated[list[str] | None, _tables("Table of covariates; may be repeated.", "FILE")] = None
    minus_nine: Annotated[Literal["auto", "missing", "value"], _tables("What -9 means in the tables.")] = "auto"
    missing_value: Annotated[str | None, _tables("Further codes for missing; NA says there are no others.", "A,B")] = (
        None
    )


@dataclass
class TableFlags(CovariateFlags):
    pheno: Annotated[list[str] | None, _tables("Table of traits; may be repeated. By default the .fam.", "FILE")] = None
    pheno_name: Annotated[str | None, _tables("Traits to use; by default all.", "A,B")] = None
    covar_name: Annotated[str | None, _tables("Covariates to use; by default all of --covar.", "A,B")] = None
    factor: Annotated[str | None, _tables("Covariates whose numbers are codes for levels.", "A,B")] = None
    pcs: Annotated[int, _tables("Add this many principal components as fixed effects.", "K")] = 0
    weights: Annotated[str | None, _tables("Column of either table; residual variance is ve/w.", "COLUMN")] = None
    trait_type: Annotated[Literal["auto", "quantitative", "binary"], _tables("How to read the traits.")] = "auto"
    case: Annotated[str | None, _tables("The value that marks a case.", "VALUE")] = None
    transform: Annotated[
        Literal["none", "log", "rank"] | None, _tables("Of quantitative traits. Any choice accepts extreme records.")
    ] = None
    solver: Annotated[
        Literal["auto", "exact", "iterative"], _run("Of the mixed model. `iterative` never forms the GRM.")
    ] = "auto"


@dataclass
class RunFlags:
    out: Annotated[str, _run("Prefix of the output files.", "PREFIX")] = "gpk"
    overwrite: Annotated[bool, switch("--overwrite", "Replace files that this command did not write.", "Run")] = False
    seed: Annotated[int, _run("Seed of everything random.", "N", min=0)] = 1
    device: Annotated[Literal["auto", "cpu", "gpu"], _run("Where to compute.")] = "auto"
    threads: Annotated[int | None, _run("CPU threads; by default all that the job was given.", "N", min=1)] = None
    memory: Annotated[int | None, _run("For the whole process; by default 80% of its limit.", "MB", min=1)] = None
    quiet: Annotated[bool, switch("--quiet", "Print only warnings and errors.", "Run")] = False
    distributed: Annotated[bool, switch("--distributed", "Join the other processes of a job.", "Clusters")] = False
    coordinator: Annotated[str | None, _cluster("Process 0; by default from SLURM or Open MPI.", "HOST:PORT")] = None
    processes: Annotated[int | None, _cluster("How many there are.", "N", min=1)] = None
    process_id: Annotated[int | None, _cluster("Which one this is, from 0.", "I", min=0)] = None
