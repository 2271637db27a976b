"""Allele frequencies from PLINK 2's .afreq or PLINK 1's .frq."""

import io

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .outputs import PathLike
from .text import read_text

_FROM_PLINK_1 = {"SNP": "ID", "A1": "ALT", "A2": "REF", "MAF": "ALT_FREQS"}
_COLUMNS = ["ID", "REF", "ALT", "ALT_FREQS"]
_ADVICE = "Give a file from PLINK's --freq, or from `gpk export`."


def read_frequencies(path: PathLike) -> pd.Series:
    """The frequency of every allele, REF included, indexed by variant ID and allele."""
    try:
        table = pd.read_csv(io.StringIO(read_text(path)), sep=r"\s+", dtype="str", na_filter=False, index_col=False)
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"{path}: {str(error).strip()}. {_ADVICE}") from None
    table = table.rename(columns=lambda name: _FROM_PLINK_1.get(name, name.lstrip("#")))
    if absent := [name for name in _COLUMNS if name not in table]:
        raise InputError(f"{path} has no column {absent[0]}; found {some(table.columns, 8)}. {_ADVICE}")
    alleles, texts = (table[name].str.split(",") for name in ("ALT", "ALT_FREQS"))
    values = pd.to_numeric(texts.explode(), errors="coerce")
    bad = ~(values.between(0, 1) | texts.explode().isin(["NA", "nan"]))
    if (rows := np.flatnonzero(bad.groupby(level=0).any() | (alleles.str.len() != texts.str.len()))).size:
        variant = table.iloc[rows[0]]
        raise InputError(
            f"{path}: variant {variant['ID']!r} has {variant['ALT_FREQS']!r}, which is not a frequency from 0 to 1 "
            f"for each ALT allele. {_ADVICE}"
        )
    rest = (1 - values.groupby(level=0).sum(min_count=1)).clip(0)
    names = pd.concat([alleles.explode(), table["REF"]]).str.upper()
    result = pd.Series(np.r_[values, rest], pd.MultiIndex.from_arrays([table["ID"][names.index], names]))
    return result[~result.index.duplicated(keep=False)].drop(".", level=0, errors="ignore")
