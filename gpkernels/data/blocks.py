"""A symmetric matrix over samples as square blocks on the device, so that one small program serves any size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

import jax
import numpy as np

from ..kernels import mesh, products
from ..kernels.algebra import Array, algebra, combination, put, zeros
from ..kernels.instructions import on_cpu, on_one_cpu
from ..runtime import cores, in_threads, release_freed_memory
from . import plan
from .genotypes import Genotypes

type Blocks = dict[tuple[int, int], Array]  # float64, by the numbers of their strips of rows and of columns
# The blocks of some strips of rows, up to the diagonal. Entries past the last sample mean nothing.
type Triangle = Callable[[range], Blocks]


@dataclass(frozen=True)
class Grid:
    samples: int

    @property
    def side(self) -> int:
        return plan.block_side(self.samples)

    @property
    def strips(self) -> range:
        return range(-(-self.samples // self.side))

    def span(self, strip: int) -> slice:
        return slice(strip * self.side, (strip + 1) * self.side)

    def runs(self, entries: int) -> Iterator[range]:
        """Consecutive strips that cover the triangle, with this many entries at most unless one strip has more."""
        start = 0
        for stop in self.strips[1:]:
            if (stop + 1 - start) * (stop + 1) * self.side**2 > entries:
                yield range(start, stop)
                start = stop
        yield range(start, len(self.strips))


def pairs(rows: range) -> list[tuple[int, int]]:
    return [(i, j) for j in range(rows.stop) for i in rows if i >= j]


@algebra
def _place(xp: ModuleType, buffer: Array, block: Array, row: int, column: int) -> Array:
    return put(put(buffer, block.T, column, row), block, row, column)


@algebra
def _mirrored(xp: ModuleType, block: Array) -> Array:
    return xp.tril(block) + xp.tril(block, -1).T


def whole(blocks: Blocks, samples: int) -> Array:
    """The matrix on the device, from all its blocks, which are used up."""
    grid, matrix = Grid(samples), zeros(shape=(samples, samples))
    while blocks:
        (i, j), block = blocks.popitem()
        matrix = _place(matrix, _mirrored(block) if i == j else block, i * grid.side, j * grid.side)
    release_freed_memory()
    return matrix


def added(*triangles: Triangle) -> Triangle:
    def compute(rows: range) -> Blocks:
        total = triangles[0](rows)
        for triangle in triangles[1:]:
            for pair, block in triangle(rows).items():
                total[pair] = combination([1.0, 1.0], [total[pair], block])
        return total

    return compute


def each[T](function: Callable[[int], T], strips: range) -> list[T]:
    """A block is too small for XLA to spread over a CPU's cores, so there several are worked on at once."""
    return list(in_threads(function, zip(strips), cores()) if on_one_cpu() else map(function, strips))


def tile_rows(geno: Genotypes, integer: bool) -> int:
    """SNPs in one product."""
    rows = plan.tile_rows(geno.n_samples, 2**24 if integer else 2**23, at_least=1024)
    # Within a tile, float32 rounding builds up, so no tile may carry much of the sum.
    return geno.stream.tile_within(rows if integer else plan.power_of_two(geno.n_snps / 32, 512, rows))


def product_triangle(
    geno: Genotypes,
    left: np.ndarray,
    right: np.ndarray | None = None,
    scale: np.ndarray | None = None,
) -> Triangle:
    """The sum over SNPs of scale * left_i * right_k, with `scale` constant in a tile. int8 tables make it exact."""
    integer, grid = left.dtype == np.int8 and geno.hard_calls, Grid(geno.n_samples)
    tables = [
        np.broadcast_to(table.astype(np.int8 if integer else np.float32), (geno.n_snps, 4))
        for table in ([left] if right is None else [left, right])
    ]
    per_snp = np.ones(geno.n_snps) if scale is None else scale, *tables
    tile, block = tile_rows(geno, integer), np.zeros((grid.side, grid.side))

    # An accelerator needs larger calls than that, so it takes as many tiles in each as int8 would have SNPs.
    span = tile if on_cpu() else max(tile, geno.stream.tile_within(plan.tile_rows(geno.n_samples, 2**24, 1024)))

    def add_span(totals: Blocks, rows: range, first: np.int32, calls: Array, scales: Array, *tables: Array) -> None:
        def decode(strip: int, table: Array) -> Array:
            return mesh.run(products.decode_strip, (span, grid.side), (calls, table), (first, np.int32(strip)))

        def add_column(j: int) -> None:
            column = by_row[j] if right is None and j in rows else decode(j, tables[-1])
            for i in range(max(j, rows.start), rows.stop):
                shares = totals[i, j], by_row[i], column, scales
                totals[i, j] = mesh.run(products.add_block, (tile,), shares, (first,), donate=(0,))

        by_row = dict(zip(rows, each(lambda i: decode(i, tables[0]), rows)))
        each(add_column, range(rows.stop))

    def compute(rows: range) -> Blocks:
        totals = mesh.zeros_like(dict.fromkeys(pairs(rows), block))
        for snps, _, arrays, from_host in geno.stream.rounds("Relationship matrix", per_snp, tile):
            # The first device's chunk is the fullest.
            for first in range(0, min(snps.stop - snps.start, arrays[0].shape[-2]), span):
                if from_host:
                    jax.block_until_ready(totals[rows.start, 0])
                add_span(totals, rows, np.int32(first), *arrays)
        return mesh.add_up(totals)

    return compute
