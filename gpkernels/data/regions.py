"""Stretches of chromosomes, from the command line or from a file."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from ..errors import InputError
from .chromosomes import chromosome_names
from .outputs import PathLike
from .text import read_text

Regions = PathLike | Iterable[str]
_UNITS = {None: 1, "kb": 1e3, "mb": 1e6}
_POSITION = r"(\d{0,15}\.?\d{1,15}(?:e\+?\d\d?)?)(kb|mb)?"  # R writes 25000000 as 2.5e+07
_REGION = re.compile(rf"(\S+?)[:\s]\s*{_POSITION}(?:-|\s+){_POSITION}(?:\s.*)?", re.IGNORECASE)
_HEADER = re.compile(r"(chr|chrom|chromosome|seqnames)\s+[a-z]", re.IGNORECASE)


class Region(NamedTuple):
    chromosome: str
    start: int
    end: int  # included

    @classmethod
    def parse(cls, text: str, where: str) -> "Region":
        if found := _REGION.fullmatch(text.strip()):
            first_unit, last_unit = (_UNITS[unit and unit.casefold()] for unit in (found[3] or found[5], found[5]))
            start, end = round(float(found[2]) * first_unit), round(float(found[4]) * last_unit)
            if start <= end < 2**62:
                return cls(chromosome_names([found[1]])[0], start, end)
        raise InputError(
            f"{where}: {text!r} is not a region. Write chromosome, start and end as 6:25000000-35000000 or "
            "6:25-35Mb, without thousands separators or row names, or name a file with one region per line."
        )


def _spaced(line: str) -> str:
    """A line with spaces between its cells. Commas delimit only where nothing else does, so 25,000 is never two."""
    for delimiter in ";,":
        if re.match(rf"[^\s:;,]*{delimiter}", line):
            return " ".join(cell.strip(' "') or "NA" for cell in line.rstrip(delimiter).split(delimiter))
    return line.replace('"', "")


def parse_regions(regions: Regions) -> list[Region]:
    if isinstance(regions, os.PathLike) or (isinstance(regions, str) and os.path.exists(regions)):
        lines = [(k, line.strip()) for k, line in enumerate(read_text(regions).split("\n"), 1)]
        rows = [(k, _spaced(line)) for k, line in lines if line.strip(",;")[:1] not in ("", "#")]
        if rows and _HEADER.match(rows[0][1]):
            (_, header), *rows = rows
            # R's row numbers would pass for chromosomes, and the chromosomes for starts.
            first = rows[0][1].split() if rows else []
            if first[:1] == ["1"] and len(first) > max(len(header.split()), 3) and first[3][0].isdecimal():
                raise InputError(f"{regions} has row numbers. Write it with row.names = FALSE.")
        return [Region.parse(text, f"{regions}, line {k}") for k, text in rows]
    texts = regions.split(",") if isinstance(regions, str) else regions
    parsed = (
        parse_regions(text) if os.path.isfile(text) else [Region.parse(text, "--exclude-region")] for text in texts
    )
    return [region for regions in parsed for region in regions]
