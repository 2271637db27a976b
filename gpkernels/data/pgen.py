"""PLINK 2 filesets: .pgen, .pvar and .psam. pgenlib reads the calls as they are needed."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from ..kernels import decode
from ..runtime import log, progress
from .call_coding import CallCoding
from .extras import import_extra
from .genotypes import SAMPLE_DEFAULTS, VARIANT_DEFAULTS, Genotypes, complete, has_fractions
from .outputs import PathLike
from .plink import check_padding, fileset_paths, parse_numbers, require_unique_samples
from .scratch import block_rows
from .text import reading

SUFFIXES = (".pgen", ".pvar", ".psam")
_MAGIC = bytes([0x6C, 0x1B])
_MOST_ALLELES = 255
_PSAM = {"FID": "FID", "IID": "IID", "PAT": "father", "MAT": "mother", "SEX": "sex"}
# The columns of a file with no header, by their number.
_AS_FAM = {5: [*_PSAM], 6: [*_PSAM, "PHENO1"]}
_AS_BIM = {5: ["CHROM", "ID", "POS", "ALT", "REF"], 6: ["CHROM", "ID", "CM", "POS", "ALT", "REF"]}


def pgen_paths(prefix: PathLike) -> list[Path]:
    """The three files of a prefix, with .pvar.zst where there is no .pvar."""
    pgen, pvar, psam = fileset_paths(os.fspath(prefix).removesuffix(".pvar.zst"), SUFFIXES)
    compressed = Path(f"{pvar}.zst")
    return [pgen, compressed if compressed.exists() and not pvar.exists() else pvar, psam]


def _read_columns(
    path: Path, required: list[str], headless: dict[int, list[str]]
) -> tuple[dict[str, pa.Array], np.ndarray]:
    """The columns by name, and the numbers of their lines."""
    with reading(path), open(path, "rb") as file:
        text = pa.input_stream(file, compression="zstd" if path.suffix == ".zst" else None).read().decode("utf-8-sig")
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten())
    numbers = np.flatnonzero(pc.binary_length(lines).to_numpy())
    body = pc.index(pc.starts_with(lines.take(numbers), "#"), False).as_py()
    if body < 0:
        raise InputError(f"{path} is empty, or has only a header.")
    header, numbers = lines[numbers[body - 1]].as_py() if body else "", numbers[body:]
    rows = pc.ascii_split_whitespace(lines.take(numbers))
    widths = pc.list_value_length(rows).to_numpy()
    if header.startswith(("#CHROM", "#FID", "#IID")):
        names = header[1:].split()
        names = names[: names.index("FORMAT")] if "FORMAT" in names and "CHROM" in required else names
    else:
        names = headless[6 if widths.max() > 5 else 5]
    if absent := [name for name in required if name not in names]:
        raise InputError(f"{path}: its header has no {absent[0]} column. Write it again with PLINK 2's --make-pgen.")
    if (short := np.flatnonzero(widths < len(names))).size:
        line, found = numbers[short[0]] + 1, widths[short[0]]
        raise InputError(f"{path}, line {line}: found {found} fields, expected {len(names)}.")
    return {name: pc.list_element(rows, k) for k, name in enumerate(names)}, numbers + 1


def _read_psam(path: Path) -> pd.DataFrame:
    columns, _ = _read_columns(path, ["IID"], _AS_FAM)
    table = {_PSAM[name]: column for name, column in columns.items() if name in _PSAM}
    if traits := [name for name in columns if name not in (*_PSAM, "SID")]:
        table["phenotype"] = columns[traits[0]]
    samples = complete(pa.table(table).to_pandas(), SAMPLE_DEFAULTS)
    return require_unique_samples(samples.replace({"sex": {"NA": "0"}}), path)


def _read_pvar(path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """A row per ALT allele, and how many of them each record has."""
    columns, lines = _read_columns(path, _AS_BIM[5], _AS_BIM)
    table = {"CHROM": columns["CHROM"], "ID": columns["ID"], "A2": columns["REF"]}
    table["POS"] = parse_numbers(columns["POS"], lines, path, "the position").astype(np.int64)
    if "CM" in columns:
        table["CM"] = parse_numbers(columns["CM"], lines, path, "the map distance")
    alts = pc.split_pattern(columns["ALT"], ",")
    counts = pc.list_value_length(alts).to_numpy()
    if counts.max() >= _MOST_ALLELES:
        raise InputError(f"{path}, line {lines[counts.argmax()]}: {counts.max()} ALT alleles are too many for a .pgen.")
    variants = pa.table(table).take(pc.list_parent_indices(alts)).append_column("A1", alts.flatten())
    return complete(variants.to_pandas(), VARIANT_DEFAULTS), counts


@contextmanager
def _through_pgenlib(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, AssertionError, UnicodeDecodeError) as error:
        raise InputError(
            f"Cannot read {path} (pgenlib: {str(error).strip()}). It is damaged, cut short, or does not belong "
            "with its .pvar and .psam. Copy or write the three files again."
        ) from None


@dataclass
class PgenRows:
    """The calls of a .pgen file, a row per ALT allele."""

    path: Path
    reader: Any
    records: np.ndarray  # of each row
    alleles: np.ndarray  # of each row, from 1
    samples: int
    packed: bool = True
    _lock: threading.Lock = field(default_factory=threading.Lock)  # the reader has one file position

    def read(self, index: np.ndarray, dosages: bool) -> np.ndarray:
        """Dosages with NaN for missing, or hard calls as uint8 with a value above 2."""
        values = np.empty((len(index), self.samples), np.float32 if dosages else np.int8)
        read_list = self.reader.read_dosages_list if dosages else self.reader.read_list
        records, alleles = self.records[index], self.alleles[index]
        with self._lock, _through_pgenlib(self.path):
            read_list(records, values)
            for k in np.flatnonzero(alleles > 1):
                read_list(records[k : k + 1], values[k : k + 1], alleles[k])
        if not dosages:
            return values.view(np.uint8)
        if np.any(values > 2):
            raise InputError(f"{self.path} holds a dosage of {values.max():g}. It is damaged; copy or write it again.")
        return np.where(values < 0, np.float32(np.nan), values)

    def rows(self, index: np.ndarray) -> np.ndarray:
        calls, step = decode.missing_calls(len(index), self.samples, self.packed), block_rows(self.samples)
        for start in range(0, len(index), step):
            part = slice(start, start + step)
            calls[part] = decode.encode(self.read(index[part], dosages=not self.packed), self.packed)
        return calls

    def has_dosages(self) -> bool:
        rows, step = np.arange(len(self.records)), block_rows(self.samples)
        with progress("Looking for dosages", len(rows)) as advance:
            for start in range(0, len(rows), step):
                if has_fractions(self.read(part := rows[start : start + step], dosages=True)):
                    return True
                advance(len(part))
        return False


def _has_room_for_dosages(header: bytes) -> bool:
    """From the storage mode, and in the usual mode from whether a record's type takes more than four bits."""
    mode = header[2]
    return mode not in (0x01, 0x02) and not (mode == 0x10 and header[11] & 0x0F < 4)


def read_pgen(prefix: PathLike, *, hard_calls: bool = False) -> Genotypes:
    """Open PREFIX.pgen, .pvar (or .pvar.zst) and .psam, counting ALT. The calls are read as they are needed.

    Dosages are used if the file has any, unless `hard_calls` asks for the calls stored beside them.
    A multi-allelic variant becomes one SNP per ALT allele.
    """
    pgen, pvar, psam = pgen_paths(prefix)
    pgenlib = import_extra("pgenlib", "pgen", pgen)
    with reading(pgen), open(pgen, "rb") as file:
        header = file.read(12)
    if not header.startswith(_MAGIC):
        raise InputError(f"{pgen} is not a PLINK 2 .pgen file. Write it again with PLINK 2's --make-pgen.")
    samples, (variants, alts) = _read_psam(psam), _read_pvar(pvar)
    if len(header) == 12 and header[2] != 0x01:  # the mode of a .bed file, which stores no counts
        stored_variants, stored_samples = np.frombuffer(header[3:11], "<u4")
        if (stored_samples, stored_variants) != (len(samples), len(alts)):
            raise InputError(
                f"{pgen} holds {stored_samples:,} samples and {stored_variants:,} variants, but {psam} lists "
                f"{len(samples):,} and {pvar} {len(alts):,}. Check that the files are complete and belong together."
            )
    offsets = np.r_[0, np.cumsum(alts + 1)].astype(np.uintp) if alts.max() > 1 else None
    with _through_pgenlib(pgen):
        reader = pgenlib.PgenReader(os.fsencode(pgen), len(samples), len(alts), allele_idx_offsets=offsets)
    records = np.repeat(np.arange(len(alts), dtype=np.uint32), alts)
    alleles = np.arange(len(records)) - (np.cumsum(alts) - alts)[records] + 1
    source = PgenRows(pgen, reader, records, alleles, len(samples))
    source.read(np.array([-1]), dosages=False)  # a file cut short fails now, rather than after the work
    if header[2] == 0x01:
        check_padding(pgen, psam, len(samples), len(alts))
    source.packed = hard_calls or not (_has_room_for_dosages(header) and source.has_dosages())
    if split := np.count_nonzero(alts > 1):
        log.info(f"{pvar}: {split:,} multi-allelic records split into one SNP per ALT allele")
    # PLINK 2 notes in the header whether every REF is trusted, or only provisional as after reading a .bed.
    coding = CallCoding(a2_is_ref=header[2] != 0x01 and header[11] >> 6 == 1)
    return Genotypes.from_file(pvar, source, samples, variants, coding, pd.DataFrame({"RECORD": records, "END": 0}))
