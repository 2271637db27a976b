"""Phenotype, covariate and label files: from text cells to numbers and factors."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, require_choice, some
from ..runtime import log
from .joining import sample_index
from .lookalikes import two_spellings
from .outputs import PathLike
from .tables import MISSING_WORDS, SampleTable, read_sample_table

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_THOUSANDS_OR_DECIMAL = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_LIKE_A_NUMBER = r"^[<>]?[+-]?\d+([.,]\d|[\pZ']\d{3}\b|\pZ?%$)"
_FORMULA_ERROR = r"^#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|##+)$"
_OTHER_MISSING_CODES = (-9999, -999, -99, 999, 9999)
_MANY_LEVELS = 10


class HasSamples(Protocol):
    samples: pd.DataFrame


def _samples(genotypes: HasSamples) -> pd.DataFrame:
    if isinstance(genotypes, pd.DataFrame | np.ndarray):
        raise InputError("To read a table for a matrix of genotypes, wrap that in `gpk.Genotypes.from_matrix` first.")
    return genotypes.samples


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _absent(text: pa.Array) -> np.ndarray:
    return pc.is_in(pc.utf8_lower(text), pa.array(MISSING_WORDS)).to_numpy(zero_copy_only=False)


def _refuse(table: SampleTable, name: str, rows: np.ndarray, problem: str) -> None:
    if rows.any():
        line, cell = table.lines[rows][0], table.column(name)[rows][0]
        raise InputError(f"{table.path}, line {line}, column {name!r}: {cell!r} {problem}")


def _labels(table: SampleTable, name: str) -> pd.Series:
    text = pa.array(table.column(name), pa.string())
    _refuse(table, name, _matches(text, _FORMULA_ERROR), "is a spreadsheet's error. Correct it, or write NA.")
    labels = pd.Series(table.column(name), dtype="str").str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
    # Programs write a column of codes as 3.0 once it has a missing value.
    labels = labels.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    labels = labels.mask(_absent(text) | (labels == "-9"))
    if pair := two_spellings(labels[table.positions >= 0].dropna().unique()):
        log.warning(f"{table.path}, column {name!r}: {pair[0]!r} and {pair[1]!r} count as different values")
    return labels


def _warn_of_missing_codes(values: np.ndarray, place: str) -> None:
    others = values[~np.isin(values, _OTHER_MISSING_CODES) & ~np.isnan(values)]
    for code in _OTHER_MISSING_CODES:
        if (count := np.sum(values == code)) and others.size > 1 and abs(code - others.mean()) > 6 * others.std():
            log.warning(f"{place}: {code} in {count:,} rows is far from the other values. If it is missing, write NA.")


def _without_minus_nine(values: np.ndarray, place: str, minus_nine: str) -> np.ndarray:
    coded = values == -9
    others = values[~coded & ~np.isnan(values)]
    if minus_nine == "value" or not coded.any():
        return values
    if minus_nine == "auto" and others.size and others.min() < 0 and others.min() + 9 < 2 * others.std():
        raise InputError(
            f"{place} has -9 in {coded.sum():,} rows, among other values down to {others.min():g}, so it may be "
            "real or a code for missing. Say which with --minus-nine value or --minus-nine missing."
        )
    log.info(f"{place}: -9 read as missing in {coded.sum():,} rows")
    return np.where(coded, np.nan, values)


def _typed(table: SampleTable, name: str, minus_nine: str) -> np.ndarray | pd.Series:
    """Numbers if most cells are numbers, otherwise labels."""
    cells = table.column(name)
    text = pc.replace_substring(pa.array(cells, pa.string()), "\N{MINUS SIGN}", "-")
    present, numeric = ~_absent(text), _matches(text, _NUMBER)
    start_like_numbers = _matches(text, _LIKE_A_NUMBER) | numeric
    if 2 * (start_like_numbers & (cells != "-9")).sum() < (present & (cells != "-9")).sum():
        return _labels(table, name)

    refuse = partial(_refuse, table, name)
    refuse(present & ~numeric, "is not a number. Correct it, or write NA; name a column of codes in --factor.")
    commas, points = present & _matches(text, ","), present & _matches(text, r"\.")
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
    values[present] = pc.replace_substring(text.filter(present), ",", ".").cast(pa.float64()).to_numpy()
    refuse(np.abs(values) > 1e30, "is too large to be a measurement. Correct it, or write NA.")
    place = f"{table.path}, column {name!r}"
    values = _without_minus_nine(values, place, minus_nine)
    _warn_of_missing_codes(values, place)
    return values


def _read(
    path: PathLike,
    samples: pd.DataFrame,
    names: Sequence[str],
    factors: Collection[str],
    minus_nine: str,
    stem: str,
) -> pd.DataFrame:
    require_choice("meaning of -9", minus_nine, ("auto", "missing", "value"))
    names, factors = ([given] if isinstance(given, str) else list(given) for given in (names, factors))
    table = read_sample_table(path, samples, names, stem)
    if not table.names:
        raise InputError(f"{path} has sample IDs but no other column.")
    columns = {
        name: _labels(table, name) if name in factors else _typed(table, name, minus_nine)
        for name in [*(names or table.names), *factors]
    }
    return table.by_sample(columns, samples)


def read_phenotypes(
    path: PathLike, genotypes: HasSamples, names: Sequence[str] = (), minus_nine: str = "auto"
) -> pd.DataFrame:
    """The named columns, or all of them, with a row per genotyped sample and NaN for missing."""
    return _read(path, _samples(genotypes), names, (), minus_nine, "PHENO")


def read_covariates(
    path: PathLike,
    genotypes: HasSamples,
    names: Sequence[str] = (),
    factors: Collection[str] = (),
    minus_nine: str = "auto",
) -> pd.DataFrame:
    """Like `read_phenotypes`. Text columns, and the numeric codes named in `factors`, are factors."""
    table = _read(path, _samples(genotypes), names, factors, minus_nine, "COVAR")
    for name, column in table.select_dtypes(exclude="number").items():
        # Measurements with units, percentages and dates all arrive here.
        if name not in factors and (levels := column.nunique()) > _MANY_LEVELS:
            examples = some(column.dropna().unique(), 2)
            log.warning(f"{path}: {name!r} is text ({examples}), so a factor with {levels:,} levels")
    return table


def read_labels(path: PathLike, genotypes: HasSamples, name: str | None = None) -> pd.Series:
    """One column of text labels, such as folds or families; by default the first after the IDs."""
    table = read_sample_table(path, genotypes.samples, [name] if name else [])
    if not table.names:
        raise InputError(f"{path} has sample IDs but no column of labels.")
    if not name and len(table.names) > 1:
        log.info(f"{path}: labels are from the first of its {len(table.names):,} columns, {table.names[0]!r}")
    name = name or table.names[0]
    return table.by_sample({name: _labels(table, name)}, genotypes.samples)[name]


def fam_phenotype(genotypes: HasSamples) -> pd.DataFrame:
    """The sixth column of the .fam file, where -9 is missing, and so is 0 beside 1 and 2."""
    samples = genotypes.samples
    cells, rows = samples[["phenotype"]].to_numpy(object), np.arange(len(samples))
    table = SampleTable("The .fam file", " ", ["PHENO1"], cells, rows + 1, list(samples["IID"]), rows)
    values = pd.Series(_typed(table, "PHENO1", "missing"))
    if set(values.dropna()) in ({0, 1, 2}, {0, 2}, {0}):
        values = values.mask(values == 0)
    if values.isna().all():
        raise InputError("The genotype files hold no phenotypes. Give a table of them with --pheno.")
    return values.set_axis(sample_index(samples)).to_frame("PHENO1")
