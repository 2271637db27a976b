"""VCF, gzipped VCF and BCF, through cyvcf2."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..kernels.decode import MISSING
from ..runtime import log, progress
from .call_coding import CallCoding
from .extras import import_extra
from .genotypes import ANY_OTHER_ALLELE, SAMPLE_DEFAULTS, VARIANT_DEFAULTS, Genotypes, complete
from .outputs import PathLike
from .scratch import as_floats, block_rows, store
from .sources import Encoded
from .text import reading
from .vcf_calls import DosageCheck, Ploidies, require_reference_calls
from .vcf_check import Layout, check_vcf, write_tidied

_UNCALLED, _NO_ALLELE = -1, -2  # cyvcf2's `.`, and its filler after a call's last allele
_HTSLIB_SILENT, _HTSLIB_DEFAULT = 0, 3
_MOST_RECORDS_IN_BLOCK = 2**12
_RULES = {
    "multi-allelic": "multi-allelic records split into one SNP per ALT allele",
    "haploid": "haploid calls counted as homozygous",
    "half-missing": "half-missing calls set to missing",
    "absent": "absent calls read as homozygous reference",
    "with DS": "records read from DS",
    "without DS": "records without DS read from GT",
    "filled": "calls without a DS value read from GT",
    "empty": "records without genotypes set to missing",
}


class _Row(NamedTuple):
    """One ALT allele of one record."""

    RECORD: int  # from 1
    END: int  # of a stretch that is reference wherever it is called, or 0 for a variant
    CHROM: str
    POS: int
    ID: str
    A1: str
    A2: str
    allele: int
    alts: int
    calls: np.ndarray  # (samples, 3) two allele numbers and the phase
    dosages: np.ndarray | None


@dataclass
class _Reader:
    path: PathLike
    layout: Layout | None
    samples: list[str]
    hard_calls: bool
    absent_as_ref: bool
    ploidies: Ploidies
    counts: Counter[str] = field(default_factory=Counter)
    variants: list[pd.DataFrame] = field(default_factory=list)
    records: int = 0

    def __post_init__(self) -> None:
        self.tally, self.dosage_check = np.zeros((3, len(self.samples)), int), DosageCheck(self.path)

    def _place(self, record: int) -> str:
        return f"{self.path}, " + (f"line {self.layout.header_lines + record}" if self.layout else f"record {record}")

    def _refuse(self, record: int, chromosome: str, position: int, sample: Any, problem: str) -> InputError:
        return InputError(f"{self._place(record)} ({chromosome}:{position}): sample {self.samples[sample]!r} {problem}")

    def _calls(self, record: Any) -> np.ndarray:
        calls = record.genotype.array()
        if calls.shape[1] == 3:
            return calls
        if calls.shape[1] == 2:
            return np.column_stack([calls[:, 0], np.full(len(calls), _NO_ALLELE, calls.dtype), calls[:, 1]])
        ploidy = np.sum(calls[:, :-1] != _NO_ALLELE, axis=1)
        if ploidy.max() > 2:
            problem = (
                f"has a polyploid call, with {ploidy.max()} alleles. Only haploid and diploid calls can be read; "
                "scale the allele counts to run from 0 to 2, and give them with --marker-table."
            )
            raise self._refuse(self.records, record.CHROM, record.start + 1, ploidy.argmax(), problem)
        return calls[:, :3]

    def _dosages(self, record: Any, alts: int) -> np.ndarray | None:
        dosages = record.format("DS")
        if dosages.dtype.kind == "i":  # the lowest integers stand for missing
            dosages = np.where(dosages < -(2**30), np.nan, dosages).astype(np.float32)
        if dosages.dtype.kind != "f":
            problem = "the header does not declare DS as Type=Float"
        elif dosages.shape[1] == alts:
            return dosages
        elif np.isnan(dosages).all():
            return None
        else:
            problem = f"DS has {dosages.shape[1]} values a sample, but there are {alts} ALT alleles"
        raise InputError(f"{self._place(self.records)}: {problem}. Correct it, or read GT with --hard-calls.")

    def _rows(self, record: Any) -> list[_Row]:
        fields, alts = record.FORMAT, record.ALT
        if "GT" in fields[1:]:  # there it may have no values, and htslib would end the process
            raise InputError(f"{self._place(self.records)}: FORMAT is {':'.join(fields)!r}. Put GT first, as VCF asks.")
        calls = self._calls(record) if "GT" in fields else np.full((len(self.samples), 3), _UNCALLED, np.int16)
        dosages = self._dosages(record, len(alts) or 1) if "DS" in fields and not self.hard_calls else None
        self.counts["with DS" if dosages is not None else "without DS" if "GT" in fields else "empty"] += 1
        named = [alt for alt in alts if alt not in ANY_OTHER_ALLELE]
        self.counts["multi-allelic"] += len(named) > 1
        position, ref = record.start + 1, record.REF  # cyvcf2's POS has only 32 bits
        if not alts and record.end >= position + len(ref):
            alts = [ANY_OTHER_ALLELE[0]]  # a reference block, in its other spelling
        site = self.records, 0 if named else record.end, record.CHROM, position, record.ID or "."
        return [
            _Row(*site, alt, ref, k + 1, len(alts), calls, None if dosages is None else dosages[:, k])
            for k, alt in enumerate(alts or ["."])
        ]

    def _all_rows(self, vcf: Any) -> Iterator[_Row]:
        # Stopping at the last record keeps any blank lines after it from cyvcf2.
        records = islice(vcf, self.layout.records if self.layout else None)
        while True:
            self.records += 1
            try:
                if (record := next(records, None)) is None:
                    break
                rows = self._rows(record)
            except InputError:
                raise
            except Exception:  # cyvcf2 raises nothing more specific
                raise self._unreadable() from None
            yield from rows
        if self.layout and self.records <= self.layout.records:
            raise self._unreadable()

    def _unreadable(self) -> InputError:
        return InputError(
            f"{self._place(self.records)} cannot be read: it is damaged, or has a value of the wrong type, such as "
            "a letter in POS, GT or DS. `bcftools view` will name the field; correct it or write the file again."
        )

    def _require_none(self, wrong: np.ndarray, rows: list[_Row], values: np.ndarray, problem: str) -> None:
        if wrong.any():
            k, sample = np.argwhere(wrong)[0]
            row = rows[k]
            raise self._refuse(row.RECORD, row.CHROM, row.POS, sample, problem.format(values[k, sample]))

    def _counts(self, rows: list[_Row]) -> np.ndarray:
        """A1 counts (rows, samples), as `store` takes them."""
        calls = np.stack([row.calls for row in rows])
        first, second = calls[:, :, 0].copy(), calls[:, :, 1].copy()
        allele, alts = np.array([(row.allele, row.alts) for row in rows], calls.dtype).T[:, :, None]
        once = allele[:, 0] == 1  # the rows of a split record share its calls
        single = second == _NO_ALLELE
        np.copyto(second, first, where=single)
        lowest, highest = np.minimum(first, second), np.maximum(first, second)
        self._require_none(highest > alts, rows, highest, "has allele {}, which ALT does not list. Correct the record.")
        missing = lowest < 0
        haploid = single & ~missing
        self.counts["haploid"] += int(np.count_nonzero(haploid[once]))
        imputed = [k for k, row in enumerate(rows) if row.dosages is not None]
        from_gt = once & np.array([row.dosages is None for row in rows])
        for kind, calls_of_kind in enumerate((highest == 0, highest > 0, highest < 0)):
            self.tally[kind] += np.count_nonzero(calls_of_kind[from_gt], axis=0)
        counts = (first == allele).view(np.uint8) + (second == allele).view(np.uint8)
        if self.absent_as_ref:
            self.counts["absent"] += int(np.count_nonzero(missing[from_gt]))
        else:
            self.counts["half-missing"] += int(np.count_nonzero((missing & (highest >= 0))[once]))
            counts |= missing * np.uint8(MISSING)
        blocks = [k for k, row in enumerate(rows) if row.END]
        counts[blocks] = np.where(counts[blocks], MISSING, 0)  # an allele with no name is not the one scored
        if not imputed and not haploid.any():
            return counts

        dosages = np.full(counts.shape, np.nan, np.float32)
        for k in imputed:
            dosages[k] = rows[k].dosages
        absent = np.isnan(dosages)
        dosages[absent] = 0  # htslib's NaNs are of the signalling kind
        ploidy = np.where(missing, np.int8(0), np.int8(2) - haploid)
        ploidy = self.ploidies.fill(np.array([row.CHROM for row in rows]), ploidy, ~absent)
        if not imputed:
            return counts
        # Without a call to say otherwise, a dosage above 1 can only be diploid.
        most = np.where((ploidy == 1) & (haploid | (dosages <= 1)), np.float32(1), np.float32(2))
        problem = "has DS {:g}, outside 0 to 2 (0 to 1 in a haploid call). Correct it, or read GT with --hard-calls."
        self._require_none((dosages < 0) | (dosages > most), rows, dosages, problem)
        dosages *= 2 / most
        values = as_floats(counts)
        places = [f"{self._place(row.RECORD)} ({row.CHROM}:{row.POS})" for row in rows]
        self.dosage_check.add(np.where(absent | missing, np.float32(np.nan), values), dosages, places)
        self.counts["filled"] += int(np.count_nonzero((absent & ~missing)[once & ~from_gt]))
        return np.where(absent, values, dosages)

    def blocks(self, vcf: Any) -> Iterator[np.ndarray]:
        remaining, size = self._all_rows(vcf), min(block_rows(len(self.samples)), _MOST_RECORDS_IN_BLOCK)
        while rows := list(islice(remaining, size)):
            self.variants.append(pd.DataFrame([row[:7] for row in rows], columns=_Row._fields[:7]))
            yield self._counts(rows)
        if not self.variants:
            raise InputError(f"{self.path} has no variants.")
        if not self.counts["with DS"] and not self.counts["without DS"]:
            wanted = "GT, which --hard-calls reads" if self.hard_calls else "GT or DS"
            raise InputError(f"{self.path}: no record has {wanted}.")
        self.dosage_check.finish()
        if not self.absent_as_ref and not self.counts["with DS"]:
            require_reference_calls(self.path, self.samples, self.tally)

    def convert(self, vcf: Any, descriptor: int) -> Encoded:
        with progress(f"Reading {os.path.basename(self.path)}", os.fstat(descriptor).st_size) as advance:

            def blocks() -> Iterator[np.ndarray]:
                done = 0
                for block in self.blocks(vcf):
                    yield block
                    advance((position := os.lseek(descriptor, 0, os.SEEK_CUR)) - done)
                    done = position

            return store(blocks())

    def report(self) -> None:
        for rule, text in _RULES.items():
            if self.counts[rule] and (rule != "without DS" or self.counts["with DS"]):
                log.info(f"{self.path}: {self.counts[rule]:,} {text}")


def _open(cyvcf2: Any, descriptor: int, path: PathLike, chromosomes: list[str]) -> Any:
    os.lseek(descriptor, 0, os.SEEK_SET)
    try:
        vcf = cyvcf2.VCF(descriptor)
        named = bool(vcf.samples)
        # Left undeclared, DS would be read as text. A declaration in the file takes precedence.
        vcf.add_format_to_header({"ID": "DS", "Number": "A", "Type": "Float", "Description": "Dosage"})
        # cyvcf2 overlooks a parsing error in the first record of an undeclared chromosome, and may then crash.
        for name in set(chromosomes) - {line["ID"] for line in vcf.header_iter() if line.type == "CONTIG"}:
            vcf.add_to_header(f"##contig=<ID={name}>")
    except Exception:  # cyvcf2 raises nothing more specific
        raise InputError(f"{path}: its header is damaged. `bcftools view -h` will say where; correct it.") from None
    if not named:
        raise InputError(f"{path} lists variants but no samples. Give a file with a column of genotypes per sample.")
    return vcf


def read_vcf(path: PathLike, *, hard_calls: bool = False, absent_as_ref: bool = False) -> Genotypes:
    """Read a local VCF, gzipped VCF or BCF file, counting ALT. The calls go to a memory-mapped scratch file.

    Dosages (DS) are used where present, unless `hard_calls` asks for GT alone. A multi-allelic record becomes
    one SNP per ALT allele, a haploid call is homozygous, and a half-missing call is missing. A file without
    reference calls is refused, unless `absent_as_ref` says that whatever it does not call is reference.
    """
    cyvcf2 = import_extra("cyvcf2", "vcf", path)
    # htslib gets an open file and never its name, which it might take for a URL.
    with reading(path), open(path, "rb") as file, ExitStack() as stack:
        layout, descriptor = check_vcf(file, path), file.fileno()
        if layout and layout.untidy:
            write_tidied(file, copy := stack.enter_context(tempfile.TemporaryFile(prefix="gpk-")))
            descriptor = copy.fileno()
        cyvcf2.cyvcf2.set_htslib_log_level(_HTSLIB_SILENT)
        stack.callback(cyvcf2.cyvcf2.set_htslib_log_level, _HTSLIB_DEFAULT)
        ploidies = Ploidies()
        while True:
            vcf = _open(cyvcf2, descriptor, path, layout.chromosomes if layout else [])
            reader = _Reader(path, layout, vcf.samples, hard_calls, absent_as_ref, ploidies)
            source = reader.convert(vcf, descriptor)
            if not ploidies.misjudged:
                break
            ploidies = Ploidies(ploidies.first)  # a second pass knows each first call from the start
    reader.report()
    samples, rows = complete(pd.DataFrame({"IID": reader.samples}), SAMPLE_DEFAULTS), pd.concat(reader.variants)
    if layout and layout.negative:
        rows["POS"] = rows["RECORD"].map(layout.negative).fillna(rows["POS"])
    # PLINK declares PR when it writes alleles that may not be the genome's as REF.
    provisional = any(line.type == "INFO" and line["ID"] == "PR" for line in vcf.header_iter())
    coding = CallCoding(None, not provisional, reader.counts["haploid"], absent_as_ref)
    records = rows[["RECORD", "END"]].reset_index(drop=True)
    return Genotypes.from_file(path, source, samples, complete(rows, VARIANT_DEFAULTS), coding, records)
