"""Applying a published additive score."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.alleles import candidate_pairs
from ..data.coverage import variance_shares
from ..data.frequency_file import read_frequencies
from ..data.genotypes import Genotypes, centred_table
from ..data.matching import MIN_OVERLAP, Match, match_variants
from ..data.outputs import PathLike
from ..data.pairing import Wanted
from ..data.pgs_catalog import read_scoring_file
from ..data.reference_calls import LEAST_COHORT
from ..errors import InputError, some
from ..runtime import log
from .base import Prediction
from .fitted import prediction_table, with_coverage


@dataclass
class PolygenicScore:
    name: str
    metadata: dict[str, str]  # the keys of the file's header
    variants: pd.DataFrame  # A1 is the effect allele, with BETA, and A1_FREQ where the file gives it

    def __repr__(self) -> str:
        return f"PolygenicScore({self.name!r}, {len(self.variants):,} variants)"

    def predict(
        self, genotypes: Genotypes, min_overlap: float = MIN_OVERLAP, *, read_freq: PathLike | None = None
    ) -> pd.DataFrame:
        """`prediction` is the sum of weight times dosage; `genetic_value` centres it on the known frequencies.

        A missing call or absent variant counts as twice its frequency in the PLINK file `read_freq`, or else in the
        scoring file. With neither, a missing call takes the mean of these genotypes, if there are 50 samples or more.
        """
        if not isinstance(genotypes, Genotypes):
            raise InputError("A scoring file is matched by alleles, which a matrix lacks. Use Genotypes.from_matrix.")
        weights, stated = self.variants["BETA"].to_numpy(), self.variants["A1_FREQ"].to_numpy()
        if read_freq is not None:
            stated = self._frequencies_from(read_freq, genotypes)
        importance = weights**2 * np.where(np.isnan(stated), 0.5, 2 * stated * (1 - stated))
        match = match_variants(Wanted(self.variants, stated, importance, published=True), genotypes, min_overlap)
        frequencies = self._filled(stated, match)
        score = match.genotypes.dot(weights, centred_table(frequencies)) + 2 * frequencies @ weights
        values = Prediction(score - 2 * np.nan_to_num(stated) @ weights, score)
        coverage, sparse = match.coverage(variance_shares(importance), min_overlap, "get NA")
        table = with_coverage(prediction_table(genotypes.samples, self.name, values), coverage, sparse)
        table.attrs.update(matching=match.report, samples_with_few_calls=int(sparse.sum()))
        return table

    def _frequencies_from(self, path: PathLike, genotypes: Genotypes) -> np.ndarray:
        """Look up each effect allele under the score's ID, or else under the ID and strand of the genotypes."""
        listed, own = read_frequencies(path), self.variants
        pairs = candidate_pairs(own, genotypes.variants).query("agree").sort_values(["named", "placed"])
        pairs = pairs.drop_duplicates("row", keep="last")
        theirs = genotypes.variants.iloc[pairs["found"]].set_axis(pd.Index(pairs["row"]))
        theirs = theirs.assign(A1=theirs["A1"].mask(pairs["swapped"].to_numpy(), theirs["A2"]))

        def look_up(table: pd.DataFrame) -> pd.Series:
            keys = pd.MultiIndex.from_arrays([table["ID"], table["A1"].str.upper()])
            return listed.reindex(keys).set_axis(table.index)

        found = look_up(own).fillna(look_up(theirs))
        if found.isna().all():
            raise InputError(
                f"{path}: none of its variants ({some(listed.index.unique(0), 2)}) has the ID and effect allele of one "
                "in the score. Give frequencies under the IDs of the score or of the genotypes."
            )
        log.info(f"{path}: frequencies for {found.notna().sum():,} of the {len(own):,} weights")
        return found.fillna(own["A1_FREQ"]).to_numpy()

    def _filled(self, stated: np.ndarray, match: Match) -> np.ndarray:
        aligned, unstated = match.genotypes, np.isnan(stated)
        weighted = self.variants["BETA"].to_numpy() != 0
        if not (gaps := unstated & weighted & (match.pairing.rows >= 0) & (match.calls < aligned.n_samples)).any():
            return np.nan_to_num(stated)
        found = f"{gaps.sum():,} variants of {self.name} have missing calls and no allele frequency"
        if aligned.n_samples < LEAST_COHORT:
            raise InputError(
                f"{found} to fill them with, and {aligned.n_samples:,} samples are too few to estimate one. Give "
                f"--read-freq FILE, from PLINK's --freq in a larger cohort, or score {LEAST_COHORT} or more together."
            )
        log.info(f"{found}, so they take the mean of these {aligned.n_samples:,} samples")
        return np.where(unstated, aligned.frequencies, stated)


def read_pgs(path: PathLike) -> PolygenicScore:
    """Read an additive PGS Catalog scoring file, harmonised or not, and gzipped if its name says so."""
    metadata, variants = read_scoring_file(path)
    name = metadata.get("pgs_id") or metadata.get("pgs_name") or Path(path).name.partition(".")[0] or "score"
    return PolygenicScore(name, metadata, variants)
