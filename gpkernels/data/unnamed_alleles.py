"""Predicting from matrices and marker tables, where no allele names vouch for what is counted."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .call_coding import CODINGS
from .genotypes import Genotypes, frame_values
from .pairing import Wanted

_BEYOND_CHANCE, _CODING_RATIO = 4.0, 1.6  # standard errors; a ratio of mean frequencies
_OPPOSED = 0.4  # heterotic groups of one crop can have frequencies that correlate a little below 0
_LEAST_REVERSED, _DRIFT = 3, 0.05
_GO_ON = "If they do, and the populations differ so much, give --trust-coding."


def matrix_as_cohort(matrix: Any, wanted: Wanted) -> Genotypes:
    """Named columns are matched by name, and others must be the wanted variants in order. Both count the wanted A1."""
    variants = wanted.variants
    if isinstance(matrix, pd.DataFrame) and not isinstance(matrix.columns, pd.RangeIndex):
        matrix = matrix.rename(columns=str)
        if not matrix.columns.equals(pd.Index(variants["ID"])):
            known = variants.drop_duplicates("ID", keep=False).set_index("ID")
            variants = known.loc[matrix.columns.intersection(known.index)].rename_axis("ID").reset_index()
            if variants.empty:
                raise InputError(
                    f"None of the columns ({some(matrix, 2)}) is a SNP of the model ({some(wanted.variants['ID'], 2)})."
                )
            matrix = matrix[variants["ID"]]
    values = frame_values(matrix) if isinstance(matrix, pd.DataFrame) else np.asarray(matrix)
    if values.ndim == 2 and values.shape[1] != len(variants):
        raise InputError(f"The matrix has {values.shape[1]:,} SNPs, but the model has {len(variants):,}.")
    coding = wanted.coding.values or "0/1/2"
    if values.dtype.kind in "iuf":
        low, high = CODINGS[coding]
        coding = "0/1/2" if np.any(values < low) or np.any(values > high) else coding
    return Genotypes.from_matrix(matrix, variants=variants, coding=coding)


def require_same_coding(wanted: Wanted, aligned: Genotypes) -> None:
    """Drift and selection move frequencies both ways. Another coding halves or doubles them, or mirrors them."""
    called = aligned.sums[0] > 0
    before, now = wanted.frequencies[called], aligned.frequencies[called]
    if len(before) < 2:
        return
    opposed = max(_OPPOSED, _BEYOND_CHANCE / len(now) ** 0.5)
    if np.cov(before, now)[0, 1] < -opposed * before.std() * now.std() - 1e-9:
        raise InputError(
            f"Alleles that were common in training are rare in these genotypes (the frequencies correlate at "
            f"{np.corrcoef(before, now)[0, 1]:.2f}). Make both count the same allele: 2 - x reverses 0/1/2. {_GO_ON}"
        )
    # Some markers alone are reversed when each table counts its own minor allele. Drift would leave many in between.
    slack = _DRIFT + 3 * np.sqrt(np.maximum(before * (1 - before), 0.01) / aligned.sums[0][called])
    moved = np.abs(now - before) > 2 * slack
    mirrored = moved & (np.abs(1 - now - before) < slack / 2)
    if mirrored.sum() >= max(_LEAST_REVERSED, 0.8 * np.sum(np.abs(now - before) > slack)):
        raise InputError(
            f"{mirrored.sum():,} markers ({some(wanted.variants['ID'][called][mirrored], 3)}) have the frequency that "
            f"their other allele had in training. Make both count the same allele: 2 - x reverses 0/1/2. {_GO_ON}"
        )
    ratios = np.array([now.mean(), 1 - now.mean()]) / np.maximum([before.mean(), 1 - before.mean()], 1e-9)
    chance = max(np.std(now - before), np.sqrt(np.mean(before * (1 - before) / aligned.sums[0][called])))
    shifted = abs(now.mean() - before.mean()) * len(now) ** 0.5 > _BEYOND_CHANCE * chance
    if shifted and (ratios.max() > _CODING_RATIO or ratios.min() < 1 / _CODING_RATIO):
        trained = f", coded {wanted.coding.values}" if wanted.coding.values else ""
        raise InputError(
            f"The mean allele count is {2 * now.mean():.2f} in these genotypes but was {2 * before.mean():.2f} in "
            f"training{trained}. Give their coding with --marker-coding, and make both count the same allele. {_GO_ON}"
        )
