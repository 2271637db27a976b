"""Small cohorts, and writing them as other programs do."""

from pathlib import Path

import numpy as np
import pandas as pd

import gpkernels as gpk


def cohort(samples, snps, counts=None, **columns):
    """Unrelated samples at G/A SNPs, with G the rarer allele."""
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, rng.uniform(0.1, 0.4, snps), (samples, snps)) if counts is None else counts
    variants = {"CHROM": "1", "ID": [f"rs{k}" for k in range(snps)], "POS": 10 * np.arange(1, snps + 1)}
    table = pd.DataFrame(variants | {"A1": "G", "A2": "A"} | columns)
    names = pd.DataFrame({"IID": [f"s{k}" for k in range(samples)]})
    return gpk.Genotypes.from_matrix(counts, names, table, coding="0/1/2")


def as_calls(counts):
    return np.array(["0/0", "0/1", "1/1", "./."])[np.nan_to_num(counts, nan=3).astype(int)]


def write_vcf(path, records, fields="GT"):
    """Each record is its chromosome, position, REF, ALT, calls between spaces, and perhaps INFO."""
    names = " ".join(f"s{k}" for k in range(len(records[0][4].split())))
    lines = [
        "##fileformat=VCFv4.2",
        '##INFO=<ID=END,Number=1,Type=Integer,Description="">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {names}",
        *(
            f"{chromosome} {position} . {ref} {alt} . . {''.join(info) or '.'} {fields} {calls}"
            for chromosome, position, ref, alt, calls, *info in records
        ),
    ]
    Path(path).write_text("\n".join([*lines, ""]).replace(" ", "\t"))
    return Path(path)
