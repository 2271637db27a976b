"""The flags that name and filter genotypes, and opening them."""

from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import gpkernels as gpk
from gpkernels.errors import InputError
from gpkernels.runtime import log

from .flags import flag, switch
from .run import Run

_FORMATS = ("bfile", "pfile", "vcf", "marker_table")
_ID_LISTS = ("keep", "remove", "extract", "exclude")
_FILES_OF_NAMES = ("pheno", "model_file", "pca_file")
_genotypes, _filters = partial(flag, panel="Genotypes"), partial(flag, panel="Filters")
TrustCoding = Annotated[
    bool, switch("--trust-coding", "A marker table counts the training alleles, whatever its frequencies.", "Genotypes")
]


@dataclass
class GenotypeFlags:
    bfile: Annotated[str | None, _genotypes("PLINK 1 fileset: .bed, .bim and .fam.", "PREFIX")] = None
    pfile: Annotated[str | None, _genotypes("PLINK 2 fileset: .pgen, .pvar and .psam.", "PREFIX")] = None
    vcf: Annotated[str | None, _genotypes("VCF, gzipped VCF or BCF.", "FILE")] = None
    marker_table: Annotated[str | None, _genotypes("A row per sample: its ID, then a value per marker.", "FILE")] = None
    marker_coding: Annotated[
        Literal["auto", "0/1/2", "-1/0/1", "0/1"], _genotypes("Of the marker table. `0/1` is for inbred lines.")
    ] = "auto"
    hard_calls: Annotated[
        bool, switch("--hard-calls", "Use the calls of a VCF or .pgen, and not its dosages.", "Genotypes")
    ] = False
    absent_as_ref: Annotated[
        bool, switch("--absent-as-ref", "Read what a VCF of variant sites does not call as 0/0.", "Genotypes")
    ] = False
    samples_in_rows: Annotated[
        bool, switch("--samples-in-rows", "The marker table is not transposed, though it looks so.", "Genotypes")
    ] = False
    keep: Annotated[list[Path] | None, _filters("Use only the samples listed.", "FILE")] = None
    remove: Annotated[list[Path] | None, _filters("Leave out the samples listed.", "FILE")] = None
    extract: Annotated[list[Path] | None, _filters("Use only the variants listed.", "FILE")] = None
    exclude: Annotated[list[Path] | None, _filters("Leave out the variants listed.", "FILE")] = None
    chr: Annotated[str | None, _filters("Use only these chromosomes.", "1-5,X")] = None
    not_chr: Annotated[str | None, _filters("Leave out these chromosomes.", "X,Y")] = None
    maf: Annotated[float | None, _filters("Least minor allele frequency.", "FREQ")] = None
    geno: Annotated[float | None, _filters("Largest share of missing calls at a SNP.", "SHARE")] = None
    mind: Annotated[float | None, _filters("Largest share of missing calls in a sample.", "SHARE")] = None


def _open(run: Run, kind: str, name: str, flags: GenotypeFlags, trained_coding: str | None) -> "gpk.Genotypes":
    from gpkernels.data.formats import input_files

    run.reads(*input_files(kind, name))
    if kind == "bfile":
        genotypes = gpk.read_plink(name)
    elif kind == "pfile":
        genotypes = gpk.read_pgen(name, hard_calls=flags.hard_calls)
    elif kind == "vcf":
        genotypes = gpk.read_vcf(name, hard_calls=flags.hard_calls, absent_as_ref=flags.absent_as_ref)
    else:
        # Another file's names, which must match the table's, show better than its looks which way round it is.
        upright = flags.samples_in_rows or any(map(run.record["arguments"].get, _FILES_OF_NAMES))
        genotypes = gpk.read_marker_table(
            name, coding=flags.marker_coding, trained_coding=trained_coding, samples_in_rows=upright
        )
        if flags.hard_calls and not genotypes.hard_calls:
            raise InputError(f"--hard-calls: {name} has fractions, which are never rounded. Round them or write NA.")
    dosages = "" if genotypes.hard_calls else ", as dosages"
    log.info(f"{name}: {genotypes.n_samples:,} samples, {genotypes.n_snps:,} SNPs{dosages}")
    return genotypes


def open_genotypes(run: Run, flags: GenotypeFlags, trained_coding: str | None = None) -> "gpk.Genotypes":
    given = [(kind, name) for kind in _FORMATS if (name := getattr(flags, kind)) is not None]
    if len(given) != 1:
        raise InputError(
            f"Give the genotypes with {'only ' if given else ''}one of "
            "--bfile PREFIX, --pfile PREFIX, --vcf FILE and --marker-table FILE."
        )
    if flags.absent_as_ref and flags.vcf is None and not run.record["arguments"].get("replication"):
        raise InputError("--absent-as-ref needs the genotypes as --vcf FILE, which says which allele is the reference.")
    genotypes = _open(run, *given[0], flags, trained_coding)
    run.record["genotype_coding"] = genotypes.coding.describe()
    return genotypes


def filters_of(run: Run, flags: GenotypeFlags) -> dict[str, Any]:
    from gpkernels.data.filters import Filters

    filters = {f.name: getattr(flags, f.name) for f in fields(flags) if f.name in Filters.__annotations__}
    run.reads(*(path for name in _ID_LISTS for path in filters[name] or []))
    return {name: value for name, value in filters.items() if value is not None}


def _filtered(run: Run, genotypes: "gpk.Genotypes", filters: dict[str, Any]) -> "gpk.Genotypes":
    genotypes = gpk.filter_genotypes(genotypes, **filters)
    run.record["counts"].update(samples=genotypes.n_samples, snps=genotypes.n_snps)
    return genotypes


def load_genotypes(run: Run, flags: GenotypeFlags, trained_coding: str | None = None) -> "gpk.Genotypes":
    """`trained_coding` is that of a model, for a marker table that does not show its own."""
    return _filtered(run, open_genotypes(run, flags, trained_coding), filters_of(run, flags))


def load_two_cohorts(run: Run, flags: GenotypeFlags, name: str) -> tuple["gpk.Genotypes", "gpk.Genotypes"]:
    """The main genotypes, and those at a path, read with the same settings. Only --remove filters both."""
    from gpkernels.data.filters import listed_in_each
    from gpkernels.data.formats import detect_format

    first, filters = open_genotypes(run, flags), filters_of(run, flags)
    kind = detect_format(name, prefer="pfile" if flags.pfile else "bfile")
    second = _open(run, kind, name, flags, first.coding.values)
    if "remove" in filters:
        filters["remove"], from_second = listed_in_each([first.samples, second.samples], filters["remove"])
        second = gpk.filter_genotypes(second, remove=from_second)
    return _filtered(run, first, filters), second
