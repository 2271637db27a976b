"""Converting genotypes in a stream, into files that have no name and so cannot be left behind."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from ..errors import InputError
from ..kernels import decode
from .genotypes import COUNTS, has_fractions
from .sources import Encoded

BLOCK_VALUES = 2**20  # few enough to stay in the processor's cache


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // width)


def spill(blocks: Iterable[np.ndarray]) -> np.ndarray | None:
    """The blocks, one below the other, mapped from a scratch file; None if there are none."""
    rows = 0
    try:
        with tempfile.TemporaryFile(prefix="gpk-") as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block).data)
                rows += len(block)
            file.flush()
            return np.asarray(np.memmap(file, block.dtype, "r", shape=(rows, block.shape[1]))) if rows else None
    except OSError as error:
        raise InputError(
            f"Cannot write the converted genotypes to {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from None


def _as_dosages(packed: np.ndarray) -> Iterator[np.ndarray]:
    step = block_rows(packed.shape[1] * decode.SAMPLES_PER_WORD)
    for start in range(0, len(packed), step):
        calls = packed[start : start + step]
        yield np.asarray(decode.decode_tile(calls, np.tile(COUNTS, (len(calls), 1))))


def store(blocks: Iterable[np.ndarray]) -> Encoded:
    """A source from one or more `blocks` (SNPs, samples) of A1 counts, packed unless some count is a fraction.

    A missing call is NaN, or in a block of uint8 anything above 2.
    """
    remaining, first_fractional = iter(blocks), []

    def whole() -> Iterator[np.ndarray]:
        for block in remaining:
            if has_fractions(block):
                first_fractional.append(block)
                return
            yield decode.encode(block, packed=True)

    calls = spill(whole())
    if first_fractional:
        earlier = () if calls is None else _as_dosages(calls)
        later = (decode.encode(as_floats(block), packed=False) for block in chain(first_fractional, remaining))
        calls = spill(chain(earlier, later))
    assert calls is not None
    return Encoded(calls)


def as_floats(counts: np.ndarray) -> np.ndarray:
    return counts if counts.dtype.kind == "f" else COUNTS[np.minimum(counts, decode.MISSING)]
