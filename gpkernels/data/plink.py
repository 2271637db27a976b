"""PLINK 1 filesets: .bed, .bim and .fam."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from ..kernels import decode
from .genotypes import SAMPLE_DEFAULTS, Genotypes, complete
from .outputs import PathLike, staged, with_suffix, write_table
from .sources import BedRows
from .text import read_fields, reading

SUFFIXES = (".bed", ".bim", ".fam")
MISSING_COUNT = -127  # a missing call among int8 counts
_MAGIC = bytes([0x6C, 0x1B, 0x01])
_PADDING_ROWS, _STRAY_PADDING = 256, 0.03


def fileset_paths(prefix: PathLike, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """The three files of a prefix. The name of one of them, as tab completion leaves it, works too."""
    if not with_suffix(prefix, suffixes[0]).exists():
        for suffix in (*suffixes, "."):
            prefix = os.fspath(prefix).removesuffix(suffix)
    return [with_suffix(prefix, suffix) for suffix in suffixes]


def require_unique_samples(samples: pd.DataFrame, path: PathLike) -> pd.DataFrame:
    repeated = samples[samples.duplicated(["FID", "IID"])]
    if len(repeated):
        fid, iid = repeated.iloc[0][["FID", "IID"]]
        raise InputError(f"{path}: sample {iid!r} of family {fid!r} appears twice. Give each its own ID.")
    return samples


def _read_fam(path: Path) -> pd.DataFrame:
    columns, _ = read_fields(path, at_least=5)
    samples = pa.table(dict(zip(SAMPLE_DEFAULTS, columns))).to_pandas()
    return require_unique_samples(complete(samples, SAMPLE_DEFAULTS), path)


def parse_numbers(column: pa.Array, lines: np.ndarray, path: Path, meaning: str) -> np.ndarray:
    try:
        values = column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        text = column.to_pandas()
        values = pd.to_numeric(text.mask(text.isin(["NA", "."]), "0"), errors="coerce").to_numpy(float)
    if (bad := np.flatnonzero(~(np.abs(values) < 2**62))).size:
        raise InputError(f"{path}, line {lines[bad[0]]}: {meaning} {column[bad[0]].as_py()!r} is not a number.")
    return values


def _read_bim(path: Path) -> pd.DataFrame:
    (chromosome, name, *distance, position, a1, a2), lines = read_fields(path, at_least=5)
    cm = parse_numbers(distance[0], lines, path, "the map distance") if distance else np.zeros(len(lines))
    bp = parse_numbers(position, lines, path, "the position").astype(np.int64)
    return pa.table({"CHROM": chromosome, "ID": name, "CM": cm, "POS": bp, "A1": a1, "A2": a2}).to_pandas()


def check_padding(bed: Path, fam: Path, samples: int, snps: int) -> None:
    """Four samples share a byte, so a .fam can lose up to three lines and still fit the length of its .bed."""
    if not (used := samples % 4):
        return
    length, last_bytes = -(-samples // 4), bytearray()
    with reading(bed), open(bed, "rb", buffering=0) as file:
        for row in np.unique(np.linspace(1, snps, _PADDING_ROWS).astype(int)).tolist():
            file.seek(len(_MAGIC) + row * length - 1)
            last_bytes += file.read(1)
    # Most programs pad with zeros, and the rest with some other constant. No sample is nearly always homozygous A1.
    padding = np.frombuffer(last_bytes, np.uint8) >> 2 * used
    if np.ptp(padding) and np.mean(padding > 0) > _STRAY_PADDING:
        raise InputError(
            f"{bed} has calls for more than the {samples:,} samples in {fam}: the bits after the last sample vary "
            f"from SNP to SNP. If {fam} lost a line, later samples would get their neighbours' genotypes. Restore "
            "it, and leave samples out with --remove. If it is whole, write the fileset again with PLINK's --make-bed."
        )


def read_plink(prefix: PathLike) -> Genotypes:
    """Open PREFIX.bed, .bim and .fam. The calls are memory-mapped, not read."""
    bed, bim, fam = fileset_paths(prefix)
    with reading(bed), open(bed, "rb") as file:
        magic, size = file.read(3), bed.stat().st_size
    if magic != _MAGIC:
        sample_major = magic == _MAGIC[:2] + b"\0"
        cause = "It is in the old sample-major layout" if sample_major else "It is not a PLINK 1 .bed file"
        raise InputError(
            f"{bed} starts with bytes {magic.hex(' ')!r}, expected {_MAGIC.hex(' ')!r}. "
            f"{cause}; write it again with PLINK's --make-bed."
        )
    samples, variants = _read_fam(fam), _read_bim(bim)
    shape = len(variants), -(-len(samples) // 4)
    if size != (expected := 3 + shape[0] * shape[1]):
        raise InputError(
            f"{bed} has {size:,} bytes, but {len(samples):,} samples in {fam} and {len(variants):,} variants "
            f"in {bim} need {expected:,}. Check that the three files are complete and belong together."
        )
    check_padding(bed, fam, len(samples), len(variants))
    return Genotypes.from_file(bim, BedRows(bed, len(samples)), samples, variants)


def _write_packed(
    prefix: PathLike, samples: pd.DataFrame, variants: pd.DataFrame, blocks: Iterable[np.ndarray]
) -> None:
    for name, column in (("sample", samples["IID"]), ("family", samples["FID"]), ("variant", variants["ID"])):
        if len(spaced := column[column.str.contains(r"\s")]):
            raise InputError(
                f"The {name} ID {spaced.iloc[0]!r} has a space, which a PLINK fileset cannot hold. "
                "Rename it, or have `gpk qc --no-bed` write only the lists."
            )
    with staged(prefix) as scratch:
        bed, bim, fam = (with_suffix(scratch, suffix) for suffix in SUFFIXES)
        with open(bed, "wb") as file:
            file.write(_MAGIC)
            for calls in blocks:
                rows = calls.view(np.uint8)[:, : -(-len(samples) // 4)].copy()
                rows[:, -1] &= 0xFF >> 2 * (-len(samples) % 4)  # a .bed pads with zeros
                file.write(rows.data)
        write_table(bim, variants, header=False)
        write_table(fam, samples, header=False)


def write_fileset(
    prefix: PathLike, samples: pd.DataFrame, variants: pd.DataFrame, blocks: Iterable[np.ndarray]
) -> None:
    """Stream int8 `blocks` (SNPs, samples) of A1 counts into a fileset."""
    _write_packed(prefix, samples, variants, (decode.encode(block.view(np.uint8), packed=True) for block in blocks))


def write_plink(genotypes: Genotypes, prefix: PathLike) -> None:
    """Write PREFIX.bed, .bim and .fam."""
    genotypes.require_hard_calls("A .bed file")
    source, index, step = genotypes.stream.source, genotypes.stream.index, genotypes.stream.chunk_rows
    blocks = (source.rows(index[start : start + step]) for start in range(0, len(index), step))
    _write_packed(prefix, genotypes.samples, genotypes.variants, blocks)
