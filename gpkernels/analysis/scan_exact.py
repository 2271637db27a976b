"""Each SNP's score x'Py and its variance x'Px, where P can be held as a dense matrix on the device."""

from collections.abc import Iterator
from types import ModuleType

import jax
import numpy as np

from ..data.genotypes import Genotypes
from ..data.stream import pad_rows
from ..kernels import association as kernels
from ..kernels import decode
from ..kernels.algebra import Array, algebra, fetch, send, single
from ..kernels.instructions import multiplies_bytes, on_cpu
from ..kernels.operand import to_limbs
from ..runtime import release_freed_memory
from .association import Counts, Information, by_column, informations, scanned, score_columns, score_sums
from .cohort import Cohort, among_all
from .precision_matrix import Precision
from .spectrum import Kernel, Spectrum

_STRIPS = 8  # at most; a power of two, so that it divides a padded row
_BYTES_WORTHWHILE = 2e11  # n^2 m, below which compiling the int8 scan takes longer than it saves
_BYTES_ERROR = 3e-5  # the standard deviation of x'Px's relative error, beyond which a SNP is tested again in float32
_TRIAL_SNPS, _MOST_AGAIN = 500, 0.3  # if a larger share of these would be, int8 saves nothing


@algebra
def _square_part(xp: ModuleType, matrix: Array, rows: Array) -> Array:
    return matrix[xp.ix_(rows, rows)]


def among(kernel: Kernel, train: np.ndarray) -> Array:
    return kernel.matrix if train.all() else _square_part(kernel.matrix, np.flatnonzero(train))


@algebra
def _strips(xp: ModuleType, triangle: Array, places: Array, *, count: int) -> list[Array]:
    """The triangle over the padded cohort, where `places` are -1 outside training, so that all sets share a program."""
    width, strips = len(places) // count, []
    for stop in range(width, len(places) + 1, width):
        rows, columns = places[:stop], places[stop - width : stop]
        part = xp.take(triangle.T[columns], rows, axis=1).astype(np.float32) * (rows >= 0) * (columns[:, None] >= 0)
        strips.append(part.T.copy())
    return strips


def _in_bytes(strip: np.ndarray) -> kernels.ByteStrip:
    corner, rest = np.diag_indices(strip.shape[1]), strip.astype(float)
    diagonal = strip[-strip.shape[1] :][corner]
    rest[-strip.shape[1] :][corner] = 0
    (low, high), unit = to_limbs(np, rest, 2)
    sums = (low.sum(axis=0) + 256 * high.sum(axis=0)) * unit + diagonal
    return jax.device_put(kernels.ByteStrip._make([np.hstack([low, high]), *map(np.float32, (unit, diagonal, sums))]))


def _by_bytes(geno: Genotypes, table: np.ndarray, shared: tuple, strips: list[np.ndarray]) -> tuple | None:
    """The sums of `triangular_sums` and the SNPs for which these are too rough, unless that would be many."""
    byte_strips, n = list(map(_in_bytes, strips)), geno.n_samples
    exact = kernels.BYTE_SCALE * (table - table[:, 1:2])
    codes = np.round(exact).astype(np.int8)
    # Rounded values of missing calls meet the diagonal of TT', in their own squares and through the other calls.
    units = np.concatenate([strip.unit for strip in byte_strips])
    diagonal = sum(float(np.vdot(strip, strip)) for strip in strips) / np.count_nonzero(units)
    fills = n * geno.missing_rates * ((exact - codes)[:, decode.MISSING] / kernels.BYTE_SCALE) ** 2
    fill_errors = diagonal * (fills + 2 * np.sqrt(fills * geno.variances))
    # Each rounded entry of T adds to one term of T'x, whose squares make the total.
    limb_variances = 4 * np.mean(units[units > 0] ** 2.0) / 12 * n / 2 * geno.variances

    def scan(snps: slice) -> tuple[list[np.ndarray], np.ndarray]:
        part = geno.subset(snps=snps)
        arguments = (table[snps], codes[snps]), (*shared, byte_strips), part.stream.tile_rows(2**21, at_least=512)
        _, [explained], [total] = sums = by_column(part, "Testing SNPs", kernels.byte_triangular_sums, *arguments)
        errors = np.sqrt(fill_errors[snps] ** 2 + limb_variances[snps] * total)
        return sums, (errors > _BYTES_ERROR * (total - explained)) & (part.variances > 0)

    if scan(slice(None, None, max(geno.n_snps // _TRIAL_SNPS, 1)))[1].mean() > _MOST_AGAIN:
        return None
    sums, rough = scan(slice(None))
    return sums, np.flatnonzero(rough)


def triangular_scores(
    cohort: Cohort, snps: np.ndarray | None, train: np.ndarray, counts: Counts, precision: Precision, py: np.ndarray
) -> tuple[np.ndarray, Information]:
    geno, table = scanned(cohort, snps, counts.frequency)
    width = geno.stream.width
    places = pad_rows(np.cumsum(train) * train, width) - 1
    strips = _strips(precision.triangle, places, count=min(_STRIPS, 1 << (width // 512).bit_length()))
    shared = score_columns(geno, [py], [among_all(precision.basis, train, np.float32)])
    del precision
    release_freed_memory()

    def in_float32(part: Genotypes, table: np.ndarray) -> list[np.ndarray]:
        tile = part.stream.tile_rows(2**21 if on_cpu() else 2**19, at_least=512)
        return by_column(part, "Testing SNPs", kernels.triangular_sums, (table,), (*shared, strips), tile)

    quicker = on_cpu() and multiplies_bytes() and geno.n_samples**2 * geno.n_snps >= _BYTES_WORTHWHILE
    if quicker and geno.hard_calls and (found := _by_bytes(geno, table, shared, strips)):
        sums, again = found
        for whole, part in zip(sums, in_float32(geno.subset(snps=again), table[again]) if len(again) else ()):
            whole[:, again] = part
    else:
        sums = in_float32(geno, table)
    return sums[0][0], informations(sums[1], sums[2], [counts])[0]


@algebra
def _rotation(xp: ModuleType, features: Array, d: Array, weights: Array, *, width: int) -> Array:
    """U (padded samples, rank), such that V^-1 = U diag(1 / (1 + ratio d)) U'."""
    return xp.pad(features * weights[:, None] / xp.sqrt(d), ((0, width - len(features)), (0, 0)))


@algebra
def _fixed_bases(xp: ModuleType, rotation: Array, fixed: Array, scales: Array) -> Array:
    """B (fits, padded samples, fixed effects) for each column of `scales`."""
    roots = xp.sqrt(scales.T)[:, :, None]
    rotated = xp.linalg.qr(rotation.T @ fixed * roots)[0] * roots
    return xp.tensordot(rotation, rotated, (1, 1)).swapaxes(0, 1).astype(np.float32)


def rotated_scores(
    kernel: Kernel,
    spectrum: Spectrum,
    snps: np.ndarray,
    train: np.ndarray,
    counts: Counts,
    fits: list[tuple[float, np.ndarray]],
) -> Iterator[tuple[np.ndarray, Information]]:
    """Scores for several (ratio, py) on one training set, from one rotation of the genotypes."""
    if kernel.in_snp_space(int(train.sum())) or not np.array_equal(spectrum.root_weights > 0, train):
        spectrum = kernel.decompose_samples(train)
    cohort = kernel.cohort
    (geno, table), d = scanned(cohort, snps, counts.frequency), spectrum.d
    rotation = _rotation(spectrum.features, d, spectrum.root_weights**2, width=geno.stream.width)
    fixed = send(geno.pad_samples(among_all(cohort.design(train).matrix[train], train), float))
    scales = 1 / (1 + np.outer(fetch(d), [ratio for ratio, _ in fits]))
    step = max(2**24 // fixed.size, 1)
    parts = (fetch(_fixed_bases(rotation, fixed, scales[:, k : k + step])) for k in range(0, len(fits), step))
    bases = [basis[: geno.n_samples] for part in parts for basis in part]
    shared, tile = (single(rotation), scales.astype(np.float32)), geno.stream.tile_rows(at_least=512)
    columns = [py for _, py in fits], bases, [counts] * len(fits)
    return zip(*score_sums(geno, kernels.rotated_sums, (table,), *columns, shared, tile))
