"""Reading a matrix of any numbers as dosages, by a rule learnt from training samples."""

import warnings
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from ..errors import InputError, require_choice
from .call_coding import refuse_inbred_codes, refuse_relationships
from .genotypes import has_fractions

CodingName = Literal["auto", "counts", "scaled", "binned"]


def _choose(values: np.ndarray) -> CodingName:
    outside = values[(values < 0) | (values > 2)]
    if not outside.size:
        if not has_fractions(values):
            refuse_inbred_codes([values], "Double it if it codes inbred lines, or else give coding='counts'.")
        return "counts"
    if outside.min() == outside.max() == np.round(outside[0]):
        raise InputError(
            f"X looks like genotypes, but has the value {outside[0]:g}. Use NaN for missing calls, and add 1 to "
            "-1/0/1 codes. If X holds other measurements, give coding='scaled'."
        )
    warnings.warn(
        f"X has values from {np.nanmin(values):g} to {np.nanmax(values):g}, so its columns are rescaled and not read "
        "as allele counts. Give coding='scaled' to confirm this.",
        stacklevel=5,
    )
    return "scaled"


@dataclass
class Coding:
    """`counts` changes nothing, `scaled` is a line per column, and `binned` makes hard calls of its thirds."""

    name: CodingName
    low: np.ndarray | None = None  # per column: the least training value, or the lower tertile
    high: np.ndarray | None = None

    @classmethod
    def learn(cls, values: np.ndarray, name: CodingName) -> Self:
        require_choice("coding", name, get_args(CodingName))
        if name == "auto":
            refuse_relationships(values)
        if (name := _choose(values) if name == "auto" else name) == "counts":
            return cls(name)
        known = np.where(np.isnan(values).all(axis=0), 0.0, values)
        return cls(name, *np.nanquantile(known, [0, 1] if name == "scaled" else [1 / 3, 2 / 3], axis=0))

    def dosages(self, values: np.ndarray) -> np.ndarray:
        if self.low is None or self.high is None:
            return values
        if self.name == "binned":
            return np.where(np.isnan(values), np.nan, (values > self.low).astype(float) + (values > self.high))
        # Training values fill the middle half of [0, 2], which leaves room for new ones beyond them.
        return np.clip(0.5 + (values - self.low) / np.where(self.high > self.low, self.high - self.low, 1), 0, 2)
