"""Reading a PGS Catalog scoring file."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, some
from ..runtime import log
from .genotypes import VARIANT_DEFAULTS, complete
from .outputs import PathLike
from .text import read_text

# `rsID` is for dbSNP names alone, so any other is kept in `variant_description`, after this.
OWN_ID = "variant_id="
_EMPTY = ["", ".", "NA", "NR"]
_NOT_ADDITIVE = (
    *(f"is_{kind}" for kind in ("dominant", "recessive", "haplotype", "diplotype", "interaction")),
    *(f"dosage_{count}_weight" for count in range(3)),
)
_RATIO = re.compile(r"\b(OR|HR|RR)\b|(?i:odds|hazard|relative risk|^(or|hr)$)")
_LOGARITHM = re.compile(r"log|\bln|beta", re.IGNORECASE)
_LEAST_TYPICAL_RATIO = 0.7
_LARGEST_WEIGHT = 1e20  # sums are in float32


@dataclass
class _Table:
    path: PathLike
    names: list[str]
    rows: pa.Array
    lines: np.ndarray

    def text(self, name: str) -> pd.Series:
        """NaN where the column is absent or the cell is empty. A row may end before its last, empty cells."""
        if name not in self.names:
            return pd.Series(np.nan, range(len(self.rows)), "str")
        offsets = self.rows.offsets.to_numpy()
        cells = offsets[:-1] + self.names.index(name)
        column = pd.Series(self.rows.values.take(pa.array(cells, mask=cells >= offsets[1:])), dtype="str").str.strip()
        return column.mask(column.isin(_EMPTY))

    def refuse(self, bad: np.ndarray | pd.Series, name: str, advice: str) -> None:
        if (rows := np.flatnonzero(bad)).size:
            found = self.text(name).iloc[rows[0]]
            shown = "empty" if pd.isna(found) else repr(found)
            raise InputError(f"{self.path}, line {self.lines[rows[0]]}: {name} is {shown}. {advice}")

    def numbers(self, name: str, valid: Callable[[np.ndarray], np.ndarray], expected: str) -> np.ndarray:
        text = self.text(name)
        values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
        self.refuse(text.notna() & ~valid(values), name, f"It must be {expected}.")
        return values


def _split(path: PathLike) -> tuple[dict[str, str], _Table]:
    lines = pc.split_pattern(pa.array([read_text(path)], pa.large_string()), "\n").flatten()
    comment = pc.starts_with(lines, "#")
    pairs = (line[1:].partition("=") for line in lines.filter(comment).to_pylist() if not line.startswith("##"))
    metadata = {key.strip(): " ".join(value.split()) for key, _, value in pairs if value.strip() not in _EMPTY}
    filled = pc.binary_length(pc.ascii_trim_whitespace(lines)).to_numpy() > 0
    kept = np.flatnonzero(filled & ~comment.to_numpy(zero_copy_only=False))
    if len(kept) < 2:
        raise InputError(f"{path} has no variants. A scoring file has a line of column names and a line per variant.")
    names = [name.strip() for name in lines[kept[0]].as_py().split("\t")]
    if repeated := [name for name in pd.Index(names)[pd.Index(names).duplicated()] if name]:
        raise InputError(f"{path}, line {kept[0] + 1}: two columns are named {some(repeated, 1)}. Remove one.")
    rows = pc.split_pattern(pc.ascii_rtrim_whitespace(lines.take(kept[1:])), "\t")
    widths, numbers = pc.list_value_length(rows).to_numpy(), kept[1:] + 1
    if (long := np.flatnonzero(widths > len(names))).size:
        raise InputError(
            f"{path}, line {kept[1 + long[0]] + 1}: found {widths[long[0]]} fields, expected {len(names)}."
        )
    return metadata, _Table(path, names, rows, numbers)


def _identities(table: _Table) -> dict[str, pd.Series | np.ndarray]:
    # A harmonised file's two positions may be on different builds, so one never stands in for the other.
    chromosome, position = ("hm_chr", "hm_pos") if "hm_pos" in table.names else ("chr_name", "chr_position")
    places = table.numbers(position, lambda x: (x == np.floor(x)) & (abs(x) < 2**36), "a whole number")
    described = table.text("variant_description")
    own = described.where(described.str.startswith(OWN_ID)).str.removeprefix(OWN_ID)
    names = table.text("hm_rsID").fillna(table.text("rsID")).fillna(own)
    if not (names.notna() | (table.text(chromosome).notna() & (places > 0))).any():
        raise InputError(f"{table.path}: no variant has an rsID, or {chromosome} with {position}. Add either.")
    return {"CHROM": table.text(chromosome).fillna("0"), "POS": np.nan_to_num(places), "ID": names.fillna(".")}


def _log_scale(table: _Table, weights: np.ndarray, metadata: dict[str, str]) -> np.ndarray:
    """Ratios multiply, so it is their logarithms that add up. Authors also state OR where they give its logarithm."""
    kind = metadata.get("weight_type", "")
    if weights.min() <= 0 or _LOGARITHM.search(kind):
        return weights
    copied = any(np.array_equal(pd.to_numeric(table.text(name), errors="coerce"), weights) for name in ("OR", "HR"))
    low, middle = np.quantile(weights, [0.1, 0.5])
    if copied or (_RATIO.search(kind) and middle > _LEAST_TYPICAL_RATIO):
        log.info(f"{table.path}: the weights are odds or hazard ratios, so their logarithms are used")
        return np.log(weights)
    around_one = len(np.unique(weights)) >= 10 and low > _LEAST_TYPICAL_RATIO and middle < 1.5
    if _RATIO.search(kind) or (not kind and around_one):
        raise InputError(
            f"{table.path} has weight_type {kind or 'NR'} and weights from {weights.min():g} to {weights.max():g}, "
            "which may be odds ratios or their logarithms. Write #weight_type=beta in its header to sum them as they "
            "are, or copy them to a column named OR if they are ratios."
        )
    return weights


def read_scoring_file(path: PathLike) -> tuple[dict[str, str], pd.DataFrame]:
    """The header's keys, and variants with the effect allele as A1, BETA, and A1_FREQ or NaN."""
    metadata, table = _split(path)
    if (stated := metadata.get("variants_number", "")).isdecimal() and int(stated) > len(table.rows):
        raise InputError(
            f"{path} has {len(table.rows):,} variants, but its header says {stated}. It was cut short; download it "
            "again. If you removed rows on purpose, correct the line #variants_number."
        )
    for name in filter(table.names.__contains__, _NOT_ADDITIVE):
        unset = ["false", "f", "0"] if name.startswith("is_") else []
        values = table.text(name).str.lower()
        table.refuse(values.notna() & ~values.isin(unset), name, "Only additive scores can be applied.")
    for name in ("effect_allele", "effect_weight"):
        if name not in table.names:
            raise InputError(
                f"{path} has no column {name}; found {some(table.names)}. Give a tab-separated PGS Catalog file."
            )
        table.refuse(table.text(name).isna(), name, "Fill it in, or remove the line.")
    weights = table.numbers("effect_weight", lambda x: abs(x) < _LARGEST_WEIGHT, f"a number below {_LARGEST_WEIGHT:g}")
    frequencies = table.numbers("allelefrequency_effect", lambda x: (x >= 0) & (x <= 1), "between 0 and 1")
    other = table.text("other_allele").fillna(table.text("hm_inferOtherAllele"))
    # A/G lists several candidates, so the allele is not known.
    alleles = {"A1": table.text("effect_allele"), "A2": other.mask(other.str.contains("/")).fillna("0")}
    variants = complete(pd.DataFrame(_identities(table) | alleles), VARIANT_DEFAULTS)

    return metadata, variants.assign(A1_FREQ=frequencies, BETA=_log_scale(table, weights, metadata))
