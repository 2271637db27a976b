"""How a file's or a matrix's values became counts of A1. Fits record it, and models keep it."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError

CODINGS = {"0/1/2": (0, 2), "-1/0/1": (-1, 1), "0/1": (0, 1)}  # the values of the two homozygotes
_LEAST_SQUARE = 5  # a smaller matrix of calls may be symmetric by chance


@dataclass(frozen=True)
class CallCoding:
    stored_as: ClassVar[str] = "call-coding"
    values: str | None = None  # among `CODINGS`, for a marker table or a matrix
    a2_is_ref: bool = False  # A2 is the genome's reference allele, and not just the one that is not counted
    haploid_calls: int | None = None  # None where the format stores every call as diploid
    absent_as_ref: bool = False

    def describe(self) -> dict[str, Any]:
        how = "as the file has them" if self.haploid_calls is None else "homozygous, 0 or 2"
        return {**asdict(self), "haploid_coding": how}


def as_counts(values: np.ndarray, coding: str) -> np.ndarray:
    low, high = CODINGS[coding]
    return values if (low, high) == (0, 2) else (values.astype(np.float32, copy=False) - low) * (2 / (high - low))


def refuse_relationships(values: np.ndarray) -> None:
    square = len(values) == values.shape[1] >= _LEAST_SQUARE
    # The first row settles it for nearly every matrix of genotypes.
    if not (square and np.allclose(values[0], values[:, 0], atol=1e-5)):
        return
    if np.allclose(values, values.T, atol=1e-5) and np.count_nonzero(values) > np.count_nonzero(values.diagonal()):
        raise InputError(
            f"The genotypes are a symmetric {len(values):,} by {len(values):,} matrix, as relationships are. Give "
            "those as gpk.Grm(matrix, samples, counts), or with --grm. Genotypes have a column per SNP."
        )


def refuse_inbred_codes(blocks: list[np.ndarray], advice: str) -> None:
    """Refuse hard calls with too many 1s for a diploid matrix to have no 2 by chance."""
    if any(np.any(block == 2) for block in blocks):
        return
    ones = int(sum(np.count_nonzero(block == 1) for block in blocks))
    if ones > max(sum(block.size for block in blocks) / 10, 200):
        raise InputError(f"The matrix has {ones:,} genotypes of 1 and none of 2, which hides its coding. {advice}")
