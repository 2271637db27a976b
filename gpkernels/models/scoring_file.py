"""Writing an additive model as weights that other programs can apply."""

import gzip
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import __version__
from ..data.outputs import PathLike, staged, with_suffix, write_rows, write_table
from ..data.pgs_catalog import OWN_ID
from ..errors import InputError, some
from .fitted import FittedModel
from .score import LinearScore

PLINK_SUFFIXES = (".score.tsv", ".afreq")
_PLINK_ID_TEMPLATE = "@:#:$1:$2"
_PLINK_ALLELE_LIMIT = 23  # characters in an ID that it builds, unless told otherwise


def _weights(model: FittedModel, traits: list[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The variants that carry weight, and their weights (variants, traits) per copy of A1."""
    model.require_predictors()
    columns = []
    for trait in traits:
        if not isinstance(predictor := model.predictors[trait], LinearScore):
            what = "A model per ancestry cluster" if predictor.stored_as == "clustered" else f"Model {model.model}"
            raise InputError(
                f"{what} is not one weighted sum of allele counts, so it has no scoring file. "
                "Apply it with `gpk predict`, or fit an additive model such as gblup, bayesc or enet."
            )
        columns.append(predictor.spread(predictor.effects, len(model.variants)))
    weights = np.column_stack(columns)
    # A trait without genetic variance still gets a file, which scores everyone 0.
    used = weights.any(axis=1) if weights.any() else model.variants["A1_FREQ"].between(0, 1, "neither").to_numpy()
    variants = model.variants[used]
    if (unnamed := variants["A1"].isin(["0", "."])).any():
        raise InputError(
            f"{unnamed.sum():,} SNPs of the model have no allele names ({some(variants['ID'][unnamed], 2)}), and a "
            "scoring file must name the counted allele. Train on genotypes that have them."
        )
    return variants, weights[used]


def _constants(variants: pd.DataFrame, weights: np.ndarray) -> list[float]:
    """Exported scores count alleles from 0, and ours from the training mean."""
    return (2 * variants["A1_FREQ"].to_numpy() @ weights).tolist()


def write_pgs(model: FittedModel, path: PathLike, trait: str | None = None, genome_build: str = "NR") -> float:
    """Write one trait as a PGS Catalog scoring file, format 2.0, gzipped if `path` ends in .gz.

    Returns the constant c for which genetic_value = score - c.
    """
    trait = model.one_trait(trait)
    variants, weights = _weights(model, [trait])
    ids, placed = variants["ID"], (variants["POS"] > 0) & (variants["CHROM"] != "0")
    if (lost := ~placed & (ids == ".")).any():
        raise InputError(f"{lost.sum():,} SNPs of the model have neither an ID nor a position. Name them and refit.")
    as_rsid = ids.str.fullmatch(r"rs\d+") | ~placed
    table = pd.DataFrame(
        {
            "rsID": ids.where(as_rsid, ""),
            "chr_name": variants["CHROM"].str.replace(r"^chr(?=.)", "", regex=True, case=False).where(placed, ""),
            "chr_position": variants["POS"].astype(str).where(placed, ""),
            "effect_allele": variants["A1"],
            "other_allele": variants["A2"].replace(["0", "."], ""),
            "effect_weight": weights[:, 0],
            "allelefrequency_effect": variants["A1_FREQ"],
        }
    )
    if (described := ~as_rsid & (ids != ".")).any():
        table["variant_description"] = (OWN_ID + ids).where(described, "")
    (constant,), name = _constants(variants, weights), " ".join(trait.split())
    scale = model.summary[trait].get("scale")
    header = [
        f"###PGS CATALOG SCORING FILE - model {model.model} from gpkernels {__version__}",
        "#format_version=2.0",
        f"##Subtract {constant!r} from the score to get the genetic value" + f" on the {scale} scale" * bool(scale),
        f"#pgs_id={name}",
        f"#pgs_name={name}",
        f"#trait_reported={name}",
        "#weight_type=beta",
        f"#genome_build={' '.join(genome_build.split())}",
        f"#variants_number={len(table)}",
    ]
    opener: Any = partial(gzip.GzipFile, compresslevel=6, mtime=0) if Path(path).suffix == ".gz" else open
    with staged(path) as scratch, opener(scratch, "wb") as file:
        file.write("\n".join([*header, ""]).encode())
        write_rows(file, table)
    return constant


@dataclass
class PlinkScore:
    arguments: list[str]  # for plink2, after those that name the genotypes
    columns: dict[str, str]  # per trait, its column of the .sscore file
    constants: dict[str, float]  # per trait: genetic_value = that column - constant


def _plink_ids(everything: pd.DataFrame, used: pd.Index) -> tuple[pd.Series, list[str]]:
    """PLINK matches by ID alone. Where ours do not tell variants apart, both sides build new ones by one rule."""
    ids = everything["ID"]
    unnamed, repeated = ids == ".", ids.duplicated(keep=False) & (ids != ".")
    if not (unnamed | repeated)[used].any():
        return ids[used], []
    standard = everything["CHROM"].str.upper().str.extract(r"^(?:CHR)?(\d+|XY|X|Y|MT|M)$")[0].replace("M", "MT")
    one, two = everything["A1"], everything["A2"]
    alleles = (one + ":" + two).where(one <= two, two + ":" + one)
    built = standard.fillna(everything["CHROM"]) + ":" + everything["POS"].astype(str) + ":" + alleles
    rename_all = repeated[used].any()
    ids = built if rename_all else ids.mask(unnamed, built)
    if (twins := ids.duplicated(keep=False)[used]).any():
        raise InputError(
            f"PLINK cannot tell apart SNPs without unique IDs that share a position and alleles "
            f"({some(ids[used][twins].unique(), 2)}). Name them and refit, or export with --format pgs."
        )
    arguments = ["--set-all-var-ids" if rename_all else "--set-missing-var-ids", _PLINK_ID_TEMPLATE]
    arguments += ["--output-chr", "MT" if standard.isin(["X", "Y", "XY", "MT"]).any() else "26"]
    if (longest := max(one.str.len().max(), two.str.len().max())) > _PLINK_ALLELE_LIMIT:
        arguments += ["--new-id-max-allele-len", str(longest)]
    return ids[used], arguments


def write_plink_score(model: FittedModel, prefix: PathLike) -> PlinkScore:
    """Write PREFIX.score.tsv, with a column per trait, for `plink2 --score`, and PREFIX.afreq for `--read-freq`."""
    traits = list(model.summary)
    variants, weights = _weights(model, traits)
    ids, renaming = _plink_ids(model.variants, variants.index)
    # PLINK splits its header at spaces.
    names = [re.sub(r"\s", "_", trait) for trait in traits]
    if len({"ID", "A1", *names}) < len(names) + 2:
        names = [f"SCORE{k + 1}" for k in range(len(traits))]
    scores = pd.DataFrame({"ID": ids, "A1": variants["A1"], **dict(zip(names, weights.T))})
    frequencies = {"#ID": ids, "REF": variants["A2"], "ALT": variants["A1"], "ALT_FREQS": variants["A1_FREQ"]}
    with staged(prefix) as scratch:
        for suffix, table in zip(PLINK_SUFFIXES, (scores, pd.DataFrame(frequencies))):
            write_table(with_suffix(scratch, suffix), table)
    score_file, frequency_file = (str(with_suffix(prefix, suffix)) for suffix in PLINK_SUFFIXES)
    arguments = [*renaming, "--read-freq", frequency_file, "--score", score_file, "header-read", "cols=+scoresums"]
    arguments += ["--score-col-nums", f"3-{len(traits) + 2}"] * (len(traits) > 1)
    columns = {trait: f"{name}_SUM" for trait, name in zip(traits, names)}
    return PlinkScore(arguments, columns, dict(zip(traits, _constants(variants, weights))))
