"""Phenotype, covariate and label files: from text cells to numbers and factors."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..runtime import log
from .covariates import refuse_measurements_as_text
from .joining import HasSamples, sample_index
from .lookalikes import one_spelling
from .missing_codes import MissingCodes
from .outputs import PathLike
from .tables import MISSING_WORDS, SampleTable, read_sample_table

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LIKE_A_NUMBER = r"^[<>]?[+-]?\d+([.,]\d|[\pZ']\d{3}\b|\pZ?%$)"
_FORMULA_ERROR = r"^#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|##+)$"


def _samples(genotypes: HasSamples) -> pd.DataFrame:
    if isinstance(genotypes, pd.DataFrame | np.ndarray):
        raise InputError("To read a table for a matrix of genotypes, wrap that in `gpk.Genotypes.from_matrix` first.")
    return genotypes.samples


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _absent(text: pa.Array, further: list[str]) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(text), pa.array([*MISSING_WORDS, *further])).to_numpy(zero_copy_only=False)


def _refuse(table: SampleTable, name: str, rows: np.ndarray, problem: str) -> None:
    if rows.any():
        line, cell = table.lines[rows][0], table.column(name)[rows][0]
        raise InputError(f"{table.path}, line {line}, column {name!r}: {cell!r} {problem}")


def _labels(table: SampleTable, name: str, codes: MissingCodes) -> pd.Series:
    text = pa.array(table.column(name), pa.string())
    _refuse(table, name, _matches(text, _FORMULA_ERROR), "is a spreadsheet's error. Correct it, or write NA.")
    labels = pd.Series(table.column(name), dtype="str").str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
    # Programs write a column of codes as 3.0 once it has a missing value.
    labels = labels.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    labels = labels.mask(_absent(pa.array(labels, pa.string()), codes.labels))
    return one_spelling(labels, f"{table.path}, column {name!r}")


def _typed(table: SampleTable, name: str, codes: MissingCodes) -> np.ndarray | pd.Series:
    """Numbers if most cells are numbers, otherwise labels."""
    cells = table.column(name)
    text = pc.replace_substring(pa.array(cells, pa.string()), "\N{MINUS SIGN}", "-")
    numeric, telling = _matches(text, _NUMBER), ~_absent(text, codes.labels)
    if 2 * ((_matches(text, _LIKE_A_NUMBER) | numeric) & telling).sum() < telling.sum():
        return _labels(table, name, codes)

    refuse = partial(_refuse, table, name)
    refuse(telling & ~numeric, 
        "is not a number. Correct it, or write NA. Name a word for missing in --missing-value, "
        "and a column of codes in --factor.")
    commas, points = telling & _matches(text, ","), telling & _matches(text, r"\.")
    if commas.any():
        if points.any():
            refuse(commas, "has a comma, but other values have a point. Use one decimal mark and no separators.")
        if table.delimiter != ";" and _matches(text, _THOUSANDS_OR_DECIMAL)[commas].all():
            refuse(commas, "may have a decimal comma or a thousands separator. Write it with neither.")
    # Where semicolons separate cells, 7.850 beside 950 or beside a decimal comma is likely to be in thousands.
    grouped = table.delimiter == ";" and points.any() and _matches(text, _THOUSANDS_OR_DECIMAL)[points].all()
    if grouped and (_matches(text, r"^\d{3}$").any() or table.has_decimal_commas):
        refuse(points, "may have a decimal point or a thousands separator. Use a decimal comma and no separators.")
    values = np.full(len(cells), np.nan)
    values[numeric] = pc.replace_substring(text.filter(numeric), ",", ".").cast(pa.float64()).to_numpy()
    refuse(np.abs(values) > 1e30, "is too large to be a measurement. Correct it, or write NA.")
    return codes.blank(values, f"{table.path}, column {name!r}")


def _as_list(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def table_traits(
    table: SampleTable, samples: pd.DataFrame, names: Sequence[str], codes: MissingCodes, skip: Collection[str] = ()
) -> pd.DataFrame:
    """The named columns, or all that are not in `skip` or declared as something else."""
    names = names or [n for n in table.all_names() if n not in skip and table.types.get(n, "trait") == "trait"]
    return table.by_sample({name: _typed(table, name, codes) for name in names}, samples)


def table_covariates(
    table: SampleTable,
    samples: pd.DataFrame,
    names: Sequence[str],
    factors: Collection[str],
    codes: MissingCodes,
    skip: Collection[str] = (),
) -> pd.DataFrame:
    """The named columns, or all that are not in `skip` or declared as traits, and the `factors`."""
    names = names or [name for name in table.all_names() if name not in skip and table.types.get(name) != "trait"]
    declared = {*factors, *(name for name, kind in table.types.items() if kind == "factor")}
    columns = {name: (_labels if name in declared else _typed)(table, name, codes) for name in [*names, *factors]}
    frame = table.by_sample(columns, samples)
    for name in frame.columns.difference(list(declared), sort=False):
        refuse_measurements_as_text(frame[name], f"{table.path}, column {name!r}", "name it in --factor")
    return frame


def read_phenotypes(
    path: PathLike, genotypes: HasSamples, names: Sequence[str] = (), minus_nine: str = "auto", missing_value: Any = None
) -> pd.DataFrame:
    """The named columns, or all of them, with a row per genotyped sample and NaN for missing.

    `missing_value` gives one or several further codes for missing.
    """
    samples, names, codes = _samples(genotypes), _as_list(names), MissingCodes.of(missing_value, minus_nine)
    return table_traits(read_sample_table(path, genotypes, names, "PHENO"), samples, names, codes)


def read_covariates(
    path: PathLike,
    genotypes: HasSamples,
    names: Sequence[str] = (),
    factors: Collection[str] = (),
    minus_nine: str = "auto",
    missing_value: Any = None,
) -> pd.DataFrame:
    """Like `read_phenotypes`. Text columns, and the numeric codes named in `factors`, are factors."""
    samples, names, codes = _samples(genotypes), _as_list(names), MissingCodes.of(missing_value, minus_nine)
    return table_covariates(read_sample_table(path, genotypes, names, "COVAR"), samples, names, _as_list(factors), codes)


def read_labels(
    path: PathLike, genotypes: HasSamples, name: str | None = None, missing_value: Any = None
) -> pd.Series:
    """One column of text labels, such as folds or families; by default the first after the IDs."""
    table = read_sample_table(path, genotypes, [name] if name else [])
    if not name and len(table.all_names()) > 1:
        log.info(f"{path}: labels are from the first of its {len(table.names):,} columns, {table.names[0]!r}")
    name = name or table.names[0]
    return table.by_sample({name: _labels(table, name, MissingCodes.of(missing_value))}, genotypes.samples)[name]


def fam_phenotype(
    genotypes: HasSamples, trait_type: str = "auto", minus_nine: str = "auto", missing_value: Any = None
) -> pd.DataFrame:
    """The sixth column of the .fam file, where -9 is missing, and so is 0 beside 1 and 2 unless they are a score."""
    samples = genotypes.samples
    cells, rows = samples[["phenotype"]].to_numpy(object), np.arange(len(samples))
    table = SampleTable("The .fam file", " ", ["PHENO1"], cells, rows + 1, list(samples["IID"]), rows)
    codes = MissingCodes.of(missing_value, "missing" if minus_nine == "auto" else minus_nine)
    values = pd.Series(_typed(table, "PHENO1", codes))
    levels = set(values.dropna())
    if levels == {0} or (levels in ({0, 1, 2}, {0, 2}) and trait_type != "quantitative"):
        log.info(f"The .fam file: 0 read as missing in {(values == 0).sum():,} rows, as in PLINK's coding of cases")
        values = values.mask(values == 0)
    if values.isna().all() or levels == {-9}:
        raise InputError("The genotype files hold no phenotypes. Give a table of them with --pheno.")
    return values.set_axis(sample_index(samples)).to_frame("PHENO1")
