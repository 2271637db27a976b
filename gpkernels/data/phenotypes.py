"""Phenotype, covariate and label files, with a row per genotyped sample."""

import os
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..runtime import log
from .cells import as_labels, as_values
from .covariates import refuse_measurements_as_text
from .joining import HasSamples, sample_index
from .merging import cases_coded_alike, merge_tables
from .missing_codes import MissingCodes
from .outputs import PathLike
from .tables import SampleTable, read_sample_table

Paths = PathLike | Sequence[PathLike]


def _as_list(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


class Tables:
    """One or several files that were given for the same purpose."""

    def __init__(
        self, paths: Paths, genotypes: HasSamples, wanted: Sequence[str], stem: str, codes: MissingCodes
    ) -> None:
        if isinstance(genotypes, pd.DataFrame | np.ndarray):
            raise InputError("To read a table for a matrix of genotypes, wrap that in `gpk.Genotypes.from_matrix`.")
        self.samples, self.codes = genotypes.samples, codes
        self.tables = [read_sample_table(path, genotypes, wanted, stem) for path in _as_list(paths)]

    def __str__(self) -> str:
        return ", ".join(str(table.path) for table in self.tables)

    def have(self, name: str) -> bool:
        return any(name in table.names for table in self.tables)

    def _named(self, table: SampleTable, names: Collection[str]) -> list[str]:
        """Those in this table. A name that none has stays too, for the table to refuse."""
        if len(self.tables) > 1 and (absent := [name for name in names if not self.have(name)]):
            columns = (name for table in self.tables for name in table.names)
            raise InputError(f"None of {self} has a column {absent[0]!r}. Their columns are {some(columns, 12)}.")
        return [name for name in names if name in table.names or len(self.tables) == 1]

    def traits(
        self, names: Sequence[str], skip: Collection[str] = (), trait_type: str = "auto", case: str | None = None
    ) -> pd.DataFrame:
        """The named columns, or else all that are not in `skip` or declared as something else."""
        frames = {}
        for table in self.tables:
            unasked = [] if names else [n for n in table.all_names() if table.types.get(n, "trait") == "trait"]
            chosen = self._named(table, names) + [name for name in unasked if name not in skip]
            columns = {name: as_values(table, name, self.codes) for name in chosen}
            frames[str(table.path)] = table.by_sample(columns, self.samples)
        merged = merge_tables(frames, partial(cases_coded_alike, trait_type=trait_type, case=case))
        return merged[list(dict.fromkeys(names))] if names else merged

    def covariates(
        self, names: Sequence[str], factors: Collection[str] = (), skip: Collection[str] = ()
    ) -> pd.DataFrame:
        """The named columns, or else all that are not in `skip` or declared as traits, and the `factors`."""
        frames = {}
        for table in self.tables:
            unasked = [] if names else [n for n in table.all_names() if n not in skip and table.types.get(n) != "trait"]
            chosen = dict.fromkeys(unasked + self._named(table, [*names, *factors]))
            coded = [name for name in chosen if name in factors or table.types.get(name) == "factor"]
            columns = {name: (as_labels if name in coded else as_values)(table, name, self.codes) for name in chosen}
            frames[str(table.path)] = frame = table.by_sample(columns, self.samples)
            for name, column in frame.drop(columns=coded).items():
                refuse_measurements_as_text(column, f"{table.path}, column {name!r}", "name it in --factor")
        return merge_tables(frames)

    def labels(self, name: str) -> pd.Series:
        return self.covariates([name], [name])[name]


def read_phenotypes(
    path: Paths,
    genotypes: HasSamples,
    names: Sequence[str] = (),
    minus_nine: str = "auto",
    missing_value: Any = None,
    trait_type: str = "auto",
    case: str | None = None,
) -> pd.DataFrame:
    """The named columns of one or several files, or all of them, with a row per genotyped sample.

    `missing_value` gives further codes for missing. `trait_type` and `case` matter only where two files code one
    binary trait differently.
    """
    names, codes = _as_list(names), MissingCodes.of(missing_value, minus_nine)
    return Tables(path, genotypes, names, "PHENO", codes).traits(names, (), trait_type, case)


def read_covariates(
    path: Paths,
    genotypes: HasSamples,
    names: Sequence[str] = (),
    factors: Collection[str] = (),
    minus_nine: str = "auto",
    missing_value: Any = None,
) -> pd.DataFrame:
    """Like `read_phenotypes`. Text columns, and the numeric codes named in `factors`, are factors."""
    names, factors = _as_list(names), _as_list(factors)
    tables = Tables(path, genotypes, names, "COVAR", MissingCodes.of(missing_value, minus_nine))
    covariates = tables.covariates(names, factors)
    # The type tells later checks that these were meant as factors.
    return covariates.astype(dict.fromkeys(factors, "category"))


def read_labels(path: PathLike, genotypes: HasSamples, name: str | None = None, missing_value: Any = None) -> pd.Series:
    """One column of text labels, such as folds or families; by default the first after the IDs."""
    tables = Tables(path, genotypes, [name] if name else [], "COLUMN", MissingCodes.of(missing_value))
    if not name:
        name, *others = tables.tables[0].all_names()
        if others:
            log.info(f"{path}: labels are from the first of its {len(others) + 1:,} columns, {name!r}")
    return tables.labels(name)


def fam_phenotype(
    genotypes: HasSamples, trait_type: str = "auto", minus_nine: str = "auto", missing_value: Any = None
) -> pd.DataFrame:
    """The sixth column of the .fam file, where -9 is missing, and so is 0 beside 1 and 2 unless they are a score."""
    samples = genotypes.samples
    cells, rows = samples[["phenotype"]].to_numpy(object), np.arange(len(samples))
    table = SampleTable("The .fam file", " ", ["PHENO1"], cells, rows + 1, list(samples["IID"]), rows)
    codes = MissingCodes.of(missing_value, "missing" if minus_nine == "auto" else minus_nine)
    values = pd.Series(as_values(table, "PHENO1", codes))
    levels = set(values.dropna())
    if levels == {0} or (levels in ({0, 1, 2}, {0, 2}) and trait_type != "quantitative"):
        log.info(f"The .fam file: 0 read as missing in {(values == 0).sum():,} rows, as in PLINK's coding of cases")
        values = values.mask(values == 0)
    if values.isna().all() or levels == {-9}:
        raise InputError("The genotype files hold no phenotypes. Give a table of them with --pheno.")
    return values.set_axis(sample_index(samples)).to_frame("PHENO1")
