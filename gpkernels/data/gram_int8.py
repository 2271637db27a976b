"""A centred, weighted X X' through int8 products, within a budget for the rounding error."""

from types import ModuleType

import numpy as np

from ..kernels import decode, products
from ..kernels.algebra import Array, algebra, send
from ..kernels.precision import float64
from ..kernels.quantize import factor_weights
from . import plan
from .blocks import Blocks, Grid, Triangle, product_triangle, tile_rows
from .genotypes import Genotypes, centred_table
from .stream import pad_rows

_WORST_SAMPLE = 1.5  # times the error allowed in a typical entry


@algebra
def _centred(xp: ModuleType, block: Array, row_terms: Array, column_terms: Array) -> Array:
    return block - row_terms[:, None] - column_terms


@algebra
def _mended(xp: ModuleType, block: Array, exact: Array, places: Array, rows: Array, columns: Array) -> Array:
    """With the rows and columns that `exact` holds, at `places` that are not negative, in place of its own."""
    block = xp.where(places[rows, None] >= 0, exact[places[rows, None], columns], block)
    return xp.where(places[columns] >= 0, exact[places[columns], rows[:, None]], block)


def int8_triangle(
    geno: Genotypes, weights: np.ndarray, order: np.ndarray, error: float
) -> tuple[Triangle | None, np.ndarray]:
    """The terms of as many SNPs as the error allows, and the SNPs left over. `order` sorts SNPs by weight."""
    snps, tile = order, 0
    # A tile depends on the number of SNPs, which depends on what its shared scale costs.
    while tile != (tile := tile_rows(geno.subset(snps=snps), integer=True)):
        tiles = -(-len(snps) // tile)
        per_snp = (weights, 2 * geno.frequencies, geno.variances, geno.missing_rates)
        factors = float64(factor_weights)(*(pad_rows(a[snps], tiles * tile).reshape(tiles, tile) for a in per_snp))
        snps = snps[: tile * np.sum(np.cumsum(np.asarray(factors.error)) <= error**2)]
        if len(snps) < len(order) / 2:
            return None, order

    part, grid = geno.subset(snps=snps), Grid(geno.n_samples)
    shift = 2 * part.frequencies - 1
    scale = np.repeat(np.asarray(factors.scale), tile)[: len(snps)]
    q, r = (np.asarray(factor).ravel()[: len(snps), None] for factor in (factors.left, factors.right))
    values = np.column_stack([np.broadcast_to([-1, 0, 1], (len(snps), 3)), shift])
    left, right = np.round(q * values), np.round(r * values)
    used = scale * (q * r)[:, 0]

    # Per sample: the terms that centre each side of the product, and the error its missing calls cause.
    centring = [(used * shift)[:, None] * (table / f - shift[:, None]) for table, f in ((left, q), (right, r))]
    fill_error = np.zeros_like(values)
    fill_error[:, decode.MISSING] = sum(
        (table[:, decode.MISSING] / f[:, 0] - shift) ** 2 for table, f in ((left, q), (right, r))
    ) * (used**2 * part.variances / 2)
    tables = np.stack([*centring, fill_error], axis=1).astype(np.float32)
    sums = part.stream.sum("Centring", products.add_table_sums, np.zeros((3, part.stream.width)), (tables,))
    size = len(grid.strips) * grid.side
    row_terms, column_terms, errors = pad_rows(sums.T[: geno.n_samples], size).T
    row_terms = row_terms + used @ shift**2
    poorly_called = np.flatnonzero(errors > (_WORST_SAMPLE * error) ** 2)
    if len(poorly_called) > min(geno.n_samples / 8, plan.algebra_budget() / (64 * geno.n_samples)):
        return None, order

    product = product_triangle(part, left.astype(np.int8), right.astype(np.int8), scale)
    places, samples = np.full(size, -1), np.minimum(np.arange(size), geno.n_samples - 1)
    places[poorly_called] = np.arange(len(poorly_called))
    if len(poorly_called):
        table = centred_table(part.frequencies, np.sqrt(weights[snps])).astype(np.float32)
        like = np.zeros((len(poorly_called), part.stream.width))
        label = "Samples with many missing calls"
        exact = part.stream.sum_on_device(label, products.add_x_xt_rows, like, (table,), (poorly_called,)), send(places)

    def compute(rows: range) -> Blocks:
        blocks = product(rows)
        for i, j in blocks:
            down, across = grid.span(i), grid.span(j)
            blocks[i, j] = _centred(blocks[i, j], row_terms[down], column_terms[across])
            if max(places[down].max(), places[across].max()) >= 0:
                blocks[i, j] = _mended(blocks[i, j], *exact, samples[down], samples[across])
        return blocks

    return compute, order[len(snps) :]
