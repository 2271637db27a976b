"""The block iterator: deals calls to the devices in chunks and runs per-tile kernels over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakSet

import jax
import numpy as np

from ..kernels import decode, mesh
from ..kernels.algebra import fetch
from ..kernels.instructions import on_cpu, on_one_cpu, on_one_gpu
from ..kernels.tiling import Kernel, map_tiles, sum_tiles
from ..runtime import in_threads, progress
from . import plan
from .sources import Source

# To a CPU, sending is a copy from the system's cache. Only iterative solvers come back often enough to keep one.
_PASSES_BEFORE_A_CPU_KEEPS = 3
_BYTES_PER_READ = 2**24


def pad_rows(array: np.ndarray, rows: int) -> np.ndarray:
    if len(array) == rows:
        return array
    result = np.zeros((rows, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result


@dataclass(eq=False)
class _Resident:
    """Chunks left on the devices."""

    rows: int
    size: int  # bytes per device, once all are there
    chunks: dict[int, jax.Array] = field(default_factory=dict)


_residents: WeakSet[_Resident] = WeakSet()


class Round(NamedTuple):
    """A chunk for each device."""

    snps: slice
    tiles: jax.Array  # how many hold SNPs
    arrays: tuple  # the calls, and then the rows of each per-SNP array
    from_host: bool  # so its reader must not run ahead of the device


@dataclass
class Stream:
    source: Source
    index: np.ndarray
    samples: int
    parent: "tuple[Stream, np.ndarray] | None" = None  # a stream that has these SNPs, and their positions in it
    _resident: _Resident | None = None
    _passes: int = 0

    @property
    def width(self) -> int:
        return plan.row_width(self.samples)

    @property
    def _row_bytes(self) -> int:
        return decode.missing_calls(1, self.width, self.source.packed).nbytes

    @property
    def chunk_rows(self) -> int:
        return plan.chunk_rows(self._row_bytes)

    @property
    def _rows_per_device(self) -> int:
        """One CPU skips a chunk's padding. Otherwise it would be sent and worked on, so the chunks are made to fit."""
        if on_one_cpu():
            return self.chunk_rows
        count, devices = max(len(self.index), 1), jax.device_count()
        if self.parent is not None and 2 * count <= len(self.parent[0].index):
            # Parts, such as chromosomes, come in many sizes, and padding them costs less than compiling for each.
            return plan.power_of_two(2 * -(-count // devices) - 1, min(256, self.chunk_rows), self.chunk_rows)
        return plan.rung(-(-count // (-(-count // (self.chunk_rows * devices)) * devices)), 64)

    def subset(self, snps: Any) -> "Stream":
        positions = np.arange(len(self.index))[snps]
        return Stream(self.source, self.index[positions], self.samples, (self, positions))

    def tile_rows(self, cached_values: int = 2**20, at_least: int = 64) -> int:
        return self.tile_within(plan.tile_rows(self.samples, cached_values, at_least))

    def tile_within(self, most: int) -> int:
        """A number of SNPs that divides a chunk."""
        rows = self._rows_per_device
        while rows > most and rows % 32 == 0:
            rows //= 2
        return rows

    def read(self, snps: slice | np.ndarray, rows: int | None = None) -> np.ndarray:
        """Calls on the host as kernels take them, padded with missing samples, and with missing SNPs up to `rows`."""
        index = self.index[snps]
        blank = decode.missing_calls(1, self.width, self.source.packed)
        shape = len(index) if rows is None else rows, blank.shape[1]
        step = max(_BYTES_PER_READ // blank.nbytes, 1)
        if (len(index), decode.padded(self.samples)) == (shape[0], self.width) and 0 < len(index) <= step:
            return self.source.rows(index)
        result = np.empty(shape, blank.dtype)
        result[len(index) :] = blank

        def fill(start: int) -> None:
            calls = self.source.rows(index[start : start + step])
            part = result[start : start + len(calls)]
            part[:, : calls.shape[1]], part[:, calls.shape[1] :] = calls, blank[0, 0]

        starts = range(0, len(index), step)
        # One core copies more slowly than an accelerator computes. A CPU's other cores are busy computing.
        list(map(fill, starts) if on_cpu() else in_threads(fill, zip(starts)))
        return result

    def _kept_chunks(self, rows: int) -> dict[int, jax.Array] | None:
        """Chunks stay on the devices for the next pass if all of them fit beside those of other streams."""
        self._passes += 1
        if self._resident is None or self._resident.rows != rows:
            self._resident = None
            size = -(-len(self.index) // (rows * jax.device_count())) * rows * self._row_bytes
            too_soon = on_cpu() and self._passes <= _PASSES_BEFORE_A_CPU_KEEPS
            if too_soon or size + sum(other.size for other in _residents) > plan.resident_bytes():
                return None
            self._resident = _Resident(rows, size)
            _residents.add(self._resident)
        return self._resident.chunks

    def _in_ancestor(self) -> tuple[_Resident, np.ndarray] | None:
        """Chunks on the one accelerator that hold these SNPs already, and the SNPs' positions among them."""
        stream, positions = self, np.arange(len(self.index))
        while stream.parent is not None and on_one_gpu():
            stream, in_parent = stream.parent
            positions = in_parent[positions]
            if (kept := stream._resident) is not None and len(kept.chunks) * kept.rows >= len(stream.index):
                return kept, positions
        return None

    def _gather(self, kept: _Resident, positions: np.ndarray, rows: int) -> jax.Array:
        calls = decode.missing_on_device(rows, self.width, self.source.packed)
        places = pad_rows(positions.astype(np.int32) + 1, rows) - 1
        for start in (np.unique(positions // kept.rows) * kept.rows).tolist():
            calls = decode.take_snps(calls, kept.chunks[start], places - np.int32(start))
        return calls

    def on_device(self, rows: int) -> jax.Array:
        """All the calls as one array on the first device, with missing SNPs up to `rows`."""
        if (ancestor := self.subset(slice(None))._in_ancestor()) is not None:
            return self._gather(*ancestor, rows)
        return jax.device_put(self.read(slice(None), rows))

    def rounds(self, label: str, per_snp: Sequence[np.ndarray], tile: int) -> Iterator[Round]:
        rows, devices, count = self._rows_per_device, jax.device_count(), len(self.index)
        ancestor = self._in_ancestor()
        kept = None if ancestor else self._kept_chunks(rows)

        def deal(start: int) -> Round:
            shares = [slice(start + k * rows, start + (k + 1) * rows) for k in range(devices)]
            if ancestor:
                calls = self._gather(ancestor[0], ancestor[1][shares[0]], rows)
            else:
                calls = kept[start] if kept and start in kept else mesh.deal(lambda k: self.read(shares[k], rows))
            if kept is not None:
                kept[start] = calls
            tiles = mesh.deal(lambda k: np.int32(-(-len(self.index[shares[k]]) // tile)))
            arrays = mesh.deal(lambda k: [pad_rows(array[shares[k]], rows) for array in per_snp])
            snps = slice(start, min(start + rows * devices, count))
            return Round(snps, tiles, (calls, *arrays), on_cpu() or (kept is None and not ancestor))

        with progress(label, count) as advance:
            for start in range(0, count, rows * devices):
                yield (current := deal(start))
                advance(current.snps.stop - start)

    def chunks_on_device(
        self, label: str, kernel: Kernel, per_snp: Sequence[np.ndarray], shared: Sequence[Any], tile: int | None = None
    ) -> Iterator[tuple[slice, Any]]:
        """Each device's results for a chunk, padding included."""
        tile, constants = tile or self.tile_rows(), mesh.copy_to_all(tuple(shared))
        for snps, tiles, arrays, _ in self.rounds(label, per_snp, tile):
            yield snps, mesh.run(map_tiles, (kernel, tile), (tiles, arrays), constants)

    def map_chunks(
        self,
        label: str,
        kernel: Kernel,
        per_snp: Sequence[np.ndarray] = (),
        shared: Sequence[Any] = (),
        tile: int | None = None,
    ) -> Iterator[tuple[slice, Any]]:
        """Like `map`, a chunk at a time. The next chunk is computed while the caller handles this one."""

        def collect(snps: slice, results: Any) -> tuple[slice, Any]:
            def join(shares: np.ndarray) -> np.ndarray:
                return shares.reshape(len(shares) * shares.shape[1], *shares.shape[2:])[: snps.stop - snps.start]

            return snps, jax.tree.map(join, mesh.gather(results))

        pending = None
        for started in self.chunks_on_device(label, kernel, per_snp, shared, tile):
            if pending:
                yield collect(*pending)
            pending = started
        if pending:
            yield collect(*pending)

    def map(
        self,
        label: str,
        kernel: Kernel,
        per_snp: Sequence[np.ndarray] = (),
        shared: Sequence[Any] = (),
        tile: int | None = None,
    ) -> Any:
        """`kernel(calls, *per_snp, *shared)` for every tile, joined into arrays with a row per SNP.

        `kernel` must be a module-level function, or each call compiles it again. Rows past the last SNP
        are missing in `calls` and zero in `per_snp`. Arguments keep their dtypes, float64 included.
        """
        parts = [part for _, part in self.map_chunks(label, kernel, per_snp, shared, tile)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)

    def sum_on_device(
        self,
        label: str,
        kernel: Kernel,
        like: Any,
        per_snp: Sequence[np.ndarray] = (),
        shared: Sequence[Any] = (),
        tile: int | None = None,
    ) -> Any:
        """Add up every tile with `total = kernel(total, calls, *per_snp, *shared)`, from zeros shaped `like` this."""
        tile, total, constants = tile or self.tile_rows(), mesh.zeros_like(like), mesh.copy_to_all(tuple(shared))
        for _, tiles, arrays, from_host in self.rounds(label, per_snp, tile):
            if from_host:
                jax.block_until_ready(total)  # here, not after the call, so that one chunk is read ahead
            total = mesh.run(sum_tiles, (kernel, tile), (tiles, total, arrays), constants, donate=(1,))
        return mesh.add_up(total)

    def sum(self, *arguments: Any, **options: Any) -> Any:
        """`sum_on_device`, fetched."""
        return fetch(self.sum_on_device(*arguments, **options))
