"""Where a `Genotypes` gets its calls. Each source returns rows in the encoding of `kernels.decode`."""

import mmap
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from ..kernels import decode
from ..runtime import memory_budget

_MAPPED_BYTES = 2**25  # of a file at once


class Source(Protocol):
    @property
    def packed(self) -> bool: ...

    def rows(self, index: np.ndarray) -> np.ndarray:
        """A new array holding the calls of these SNPs."""


class BedRows:
    """A memory-mapped .bed file, which has three bytes of header and then one row per SNP."""

    packed = True

    def __init__(self, path: Path, samples: int) -> None:
        with open(path, "rb") as file:
            self._mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._data = np.frombuffer(self._mapping, np.uint8, offset=3).reshape(-1, -(-samples // 4))
        self._samples = samples

    def _release(self) -> None:
        """The pages stay in the system's cache, but no longer count against this process."""
        if self._data.nbytes > _MAPPED_BYTES and sys.platform != "win32":
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def rows(self, index: np.ndarray) -> np.ndarray:
        length = self._data.shape[1]
        calls = np.empty((len(index), -(-length // 4)), np.uint32)
        rows = calls.view(np.uint8)[:, :length]
        if len(index) and np.all(np.diff(index) == 1):
            rows[:] = self._data[index[0] : index[-1] + 1]
            self._release()
        else:
            # Touching a row maps its neighbours too, so scattered rows come from one stretch of the file at a time.
            stretches = index * length // _MAPPED_BYTES
            for stretch in np.unique(stretches):
                places = np.flatnonzero(stretches == stretch)
                rows[places] = self._data.take(index[places], axis=0)
                self._release()
        return decode.with_missing_padding(calls, self._samples)


@dataclass
class Encoded:
    """Calls already encoded, in memory or mapped from a scratch file."""

    calls: np.ndarray

    @property
    def packed(self) -> bool:
        return decode.is_packed(self.calls)

    def rows(self, index: np.ndarray) -> np.ndarray:
        return np.asarray(self.calls).take(index, axis=0)


@dataclass
class SampleSubset:
    """Some samples of another source. Repacking is slow, so each row is kept if all of them would fit."""

    parent: Source
    index: np.ndarray
    snps: int

    @property
    def packed(self) -> bool:
        return self.parent.packed

    @cached_property
    def _store(self) -> tuple[np.ndarray, np.ndarray] | None:
        row = decode.missing_calls(1, len(self.index), self.packed)
        if self.snps * row.nbytes > memory_budget() // 8:
            return None
        return np.empty((self.snps, row.shape[1]), row.dtype), np.zeros(self.snps, bool)

    def _repack(self, index: np.ndarray) -> np.ndarray:
        chosen = np.full(decode.padded(len(self.index)), -1, np.int32)
        chosen[: len(self.index)] = self.index
        result = decode.missing_calls(len(index), len(self.index), self.packed)
        step = 512  # one shape, so one compilation
        for start in range(0, len(index), step):
            part = index[start : start + step]
            repacked = decode.take_samples(self.parent.rows(np.resize(part, step)), chosen)
            result[start : start + step] = np.asarray(repacked)[: len(part)]
        return result

    def rows(self, index: np.ndarray) -> np.ndarray:
        if self._store is None:
            return self._repack(index)
        calls, known = self._store
        new = index[~known[index]]
        calls[new], known[new] = self._repack(new), True
        return calls.take(index, axis=0)


@dataclass
class Realigned:
    """Another source in a reference's SNP order, counting the reference's A1."""

    parent: Source
    position: np.ndarray  # of each reference SNP in the parent, or -1 where it is absent
    swapped: np.ndarray
    samples: int

    @property
    def packed(self) -> bool:
        return self.parent.packed

    def rows(self, index: np.ndarray) -> np.ndarray:
        position, swapped = self.position[index], self.swapped[index]
        calls = self.parent.rows(np.maximum(position, 0))
        calls[swapped] = decode.swap_alleles(calls[swapped])
        calls[position < 0] = decode.missing_calls(1, self.samples, self.packed)
        return calls
