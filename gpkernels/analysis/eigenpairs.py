"""The largest eigenpairs of a positive semi-definite matrix, given whole or as a product."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np

from ..data.stream import pad_rows
from ..kernels.algebra import Array, algebra, fetch, filled, product, put, zeros
from ..kernels.eigen import leading_eigenpairs
from ..runtime import log

_TRIDIAGONALISE_UP_TO = 3000  # rows; beyond this, products with the matrix are cheaper
_MAX_PRODUCTS = 200
_BLOCKS_IN_BASIS, _BLOCKS_AFTER_RESTART = 12, 4


class Eigenpairs(NamedTuple):
    values: np.ndarray  # largest first
    vectors: np.ndarray  # a column each
    residual: float = 0.0  # the largest |Kv - value v| / value, which bounds each value's relative error
    products: int = 0


def block_width(count: int) -> int:
    """Spare columns speed up the last wanted pairs, which often sit among nearly equal values."""
    return 8 * (-(-count // 8) + 2)


def krylov_bytes(size: int, count: int) -> int:
    return 3 * 8 * size * _BLOCKS_IN_BASIS * block_width(count)


@algebra
def _new_directions(xp: ModuleType, block: Array, basis: Array, rows: int) -> Array:
    for _ in range(2):  # once is not enough when the block lies almost within the basis
        block = xp.linalg.qr(block - filled(basis, rows).T @ (filled(basis, rows) @ block))[0]
    return block


@algebra
def _extend(xp: ModuleType, buffer: tuple, block: Array, image: Array, first: int) -> tuple:
    """The basis and its images with a further block, and that block's columns of the projected matrix."""
    basis, images = put(buffer[0], block.T, first), put(buffer[1], image.T, first)
    return (basis, images), filled(basis, first + block.shape[1]) @ image


@algebra
def _ritz_pairs(xp: ModuleType, space: tuple, rows: int, rotation: Array, values: Array) -> tuple:
    """The vectors, their residuals and the residuals' lengths."""
    vectors, images = (filled(part, rows).T @ filled(rotation, rows) for part in space)
    residuals = images - vectors * values
    return vectors, residuals, xp.linalg.norm(residuals, axis=0)


@algebra
def _restart(xp: ModuleType, space: tuple, rotation: Array) -> tuple:
    return tuple(put(xp.zeros(part.shape), rotation.T @ part, 0) for part in space)


def krylov_eigenpairs(
    multiply: Callable[[Array], Array], size: int, count: int, tolerance: float, seed: int = 1
) -> Eigenpairs:
    """Randomised block Krylov iteration with thick restarts, until every residual is within `tolerance`."""
    width = block_width(count)
    if size <= 2 * width:
        return dense_eigenpairs(multiply(np.eye(size)), count)._replace(products=1)
    most, rows = _BLOCKS_IN_BASIS * width, 0
    space, projected = (zeros(shape=(most, size)), zeros(shape=(most, size))), np.zeros((most, most))
    block = np.random.default_rng(seed).standard_normal((size, width))
    for products in range(1, _MAX_PRODUCTS + 1):  # noqa: B007
        block = _new_directions(block, space[0], rows)
        space, along = _extend(space, block, multiply(block), rows)
        rows += width
        projected[:rows, rows - width : rows] = fetch(along)[:rows]
        values, rotation = np.linalg.eigh(projected[:rows, :rows], UPLO="U")
        values, rotation = values[::-1], pad_rows(rotation[:, ::-1].copy(), most)
        # The residuals of the best vectors span the next block of the Krylov space.
        vectors, block, lengths = _ritz_pairs(space, rows, rotation[:, :width], values[:width])
        # Rounding in a product is relative to the largest value, so a tiny one cannot be held to its own size.
        scale = np.maximum(values[:count], values[0] / 100)
        if (residual := np.max(fetch(lengths)[:count] / scale)) <= tolerance:
            break
        if rows + width > min(size, most):
            rows = min(size - width, _BLOCKS_AFTER_RESTART * width)
            space, projected[:rows, :rows] = _restart(space, rotation[:, :rows]), np.diag(values[:rows])
    else:
        log.warning(f"The PCs reached a relative residual of {residual:.1e}, not {tolerance:g}. Ask for fewer.")
    return Eigenpairs(values[:count], fetch(vectors)[:, :count], float(residual), products)


def dense_eigenpairs(matrix: Array, count: int) -> Eigenpairs:
    size = len(matrix)
    if size > max(_TRIDIAGONALISE_UP_TO, 50 * block_width(count)):
        return krylov_eigenpairs(partial(product, matrix), size, count, 1e-8)._replace(products=0)
    return Eigenpairs(*fetch(leading_eigenpairs(matrix, count=count)))
