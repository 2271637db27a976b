"""Checks on a VCF or BCF file before htslib sees it.

htslib drops surplus columns, accepts a file that stops between two blocks or inside its last call, and
follows the links in some files that are not VCF at all. A blank line crashes cyvcf2.
"""

import gzip
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import IO, NamedTuple

from ..errors import InputError
from ..runtime import progress
from .outputs import PathLike

_GZIP, _BGZF_FIELD = b"\x1f\x8b", b"BC\x02\x00"
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_VCF, _BCF = b"##fileformat=VCF", b"BCF\x02"
_FIXED_COLUMNS = 9
_CHROMOSOME = re.compile(rb'[^\s,"<>\[\]]+')
_NEGATIVE = re.compile(rb"^([^\t#]*\t)(-\d{1,18})(?=\t)")
_UNTIDY_ENDS = (b" \n", b"\t\n", b" \r\n", b"\t\r\n", b"\r\r\n")
_CUT_SHORT = "The file was cut short; copy or write it again."


class Layout(NamedTuple):
    header_lines: int
    records: int
    chromosomes: list[str]
    negative: dict[int, int]  # positions below zero, by record
    untidy: bool  # htslib can read it only after `write_tidied`


def _content(file: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    file.seek(0)
    compressed = file.read(2) == _GZIP
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if compressed else file


def is_vcf(file: IO[bytes]) -> bool:
    return _content(file).read(len(_VCF)).startswith((_VCF, _BCF))


def _sample_names(line: bytes, path: PathLike, number: int) -> list[str]:
    if not line.startswith(b"#CHROM\t"):
        raise InputError(f"{path}, line {number}: expected the #CHROM line, with tabs between its columns.")
    names = line.decode().rstrip("\r\n").split("\t")[_FIXED_COLUMNS:]
    if names and (repeated := Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(f"{path}, line {number}: sample {repeated[0]!r} appears twice. Give each its own ID.")
    return names


def _check_lines(lines: Iterable[bytes], path: PathLike) -> Layout:
    header_lines = records = columns = 0
    chromosomes: set[bytes] = set()
    negative, untidy = {}, False
    for number, line in enumerate(lines, 1):
        if header_lines and line.isspace():
            continue
        if number == 1 and b"\r#" in line:
            raise InputError(
                f"{path}: its lines end in carriage returns alone. Save it with Unix or Windows line ends."
            )
        if line.endswith(_UNTIDY_ENDS):
            line, untidy = line.rstrip() + b"\n", True
        if not line.endswith(b"\n"):
            raise InputError(f"{path} stops in the middle of line {number}. {_CUT_SHORT} If whole, add a newline.")
        if b"\0" in line:
            raise InputError(f"{path}, line {number}: found a zero byte. The file is damaged; copy or write it again.")
        if not header_lines:
            if not line.startswith(b"##"):
                header_lines, columns = number, _FIXED_COLUMNS + len(_sample_names(line, path, number))
                if columns == _FIXED_COLUMNS:
                    break
            continue
        records += 1
        if number != header_lines + records:
            raise InputError(f"{path}, line {header_lines + records}: found a blank line among the records. Remove it.")
        if (found := line.count(b"\t") + 1) != columns:
            raise InputError(
                f"{path}, line {number}: found {found:,} tab-separated columns, but the #CHROM line has {columns:,}. "
                "Write the file again."
            )
        if (chromosome := line[: line.index(b"\t")]) not in chromosomes:
            if not _CHROMOSOME.fullmatch(chromosome):
                name = chromosome.decode(errors="replace")
                raise InputError(f"{path}, line {number}: {name!r} cannot name a chromosome in a VCF. Rename it.")
            chromosomes.add(chromosome)
        if below_zero := _NEGATIVE.match(line):
            negative[records], untidy = int(below_zero[2]), True
    if not header_lines:
        raise InputError(f"{path} has no #CHROM line. {_CUT_SHORT}")
    return Layout(header_lines, records, [name.decode() for name in chromosomes], negative, untidy)


def write_tidied(file: IO[bytes], copy: IO[bytes]) -> None:
    """Copy a text VCF without white space at the ends of lines, and with 0 for each negative position."""
    copy.writelines(_NEGATIVE.sub(rb"\g<1>0", line.rstrip(), 1) + b"\n" for line in _content(file))
    copy.flush()


def check_vcf(file: IO[bytes], path: PathLike) -> Layout | None:
    """Refuse a damaged file. Returns where the records of a text file are, or None for BCF."""
    if not file.seekable():
        raise InputError(f"{path} is a pipe, but a VCF is read twice. Save it to a file first.")
    start, size = file.read(16), file.seek(0, os.SEEK_END)
    if start.startswith(_GZIP) and start.endswith(_BGZF_FIELD):
        file.seek(max(size - len(_BGZF_END), 0))
        if file.read() != _BGZF_END:
            raise InputError(f"{path} lacks the block that ends every bgzip and BCF file. {_CUT_SHORT}")
    if not is_vcf(file):
        raise InputError(f"{path} is not VCF, gzipped VCF or BCF. A VCF starts with the line ##fileformat=VCFv4.2.")
    if _content(file).read(len(_BCF)) == _BCF:
        return None

    def lines() -> Iterable[bytes]:
        content, done = _content(file), 0
        with progress(f"Checking {os.path.basename(path)}", size) as advance:
            while batch := content.readlines(2**22):
                yield from batch
                advance(file.tell() - done)
                done = file.tell()

    return _check_lines(lines(), path)
