"""Dense algebra that is written once and runs where its arrays live.

On an accelerator each function is one compiled program, and its results stay there. On a CPU the same lines run as
NumPy on the same memory, because compiling would take longer than most of them do, and JAX calls LAPACK's
eigensolver in a way that takes three times as long.
"""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, Concatenate

import jax
import jax.numpy as jnp
import numpy as np

from .compiling import jit
from .instructions import on_cpu
from .precision import float64

type Array = Any  # on the device: NumPy's on a CPU, and otherwise JAX's


def fetch[T](tree: T) -> T:
    """The same arrays on the host."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def fetch_to_change(array: Array) -> np.ndarray:
    """On the host and writable, for an array that nothing else uses."""
    return np.require(fetch(array), requirements="W")


@float64
def send[T](tree: T) -> T:
    """The same arrays on the device, for those that several calls will use."""
    return tree if on_cpu() else jax.device_put(tree)


def algebra[**P, R](function: Callable[Concatenate[ModuleType, P], R]) -> Callable[P, R]:
    """Supply the first parameter, the array module. Keyword-only ones are static, and one named `buffer` is used up."""
    parameters = list(inspect.signature(function).parameters.values())[1:]

    def traced(*arguments: Any, **settings: Any) -> R:
        with jax.default_matmul_precision("highest"):
            return function(jnp, *arguments, **settings)

    traced.__name__ = function.__name__
    compiled = jit(
        traced,
        static_argnames=[p.name for p in parameters if p.kind == p.KEYWORD_ONLY],
        donate_argnums=[position for position, p in enumerate(parameters) if p.name == "buffer"],
    )

    @float64
    @functools.wraps(function)
    def run(*arguments: Any, **settings: Any) -> R:
        return function(np, *fetch(arguments), **settings) if on_cpu() else compiled(*arguments, **settings)

    return run  # type: ignore[return-value]


def on_host[F: Callable](function: F) -> F:
    """An `algebra` function for NumPy arrays that are too small to be worth sending."""
    return functools.partial(inspect.unwrap(function), np)  # type: ignore[return-value]


def put(buffer: Array, values: Array, row: Any, column: Any = 0) -> Array:
    """`buffer` with `values` written from this corner on, as far as they fit."""
    if isinstance(buffer, np.ndarray):
        target = buffer[row : row + values.shape[0], column : column + values.shape[1]]
        target[:] = values[: target.shape[0], : target.shape[1]]
        return buffer
    rows, columns = row + jnp.arange(values.shape[0]), column + jnp.arange(values.shape[1])
    return buffer.at[rows[:, None], columns].set(values.astype(buffer.dtype), mode="drop", unique_indices=True)


def filled(buffer: Array, rows: Any) -> Array:
    """The part of a buffer that is not zero. A program takes all of it, so that it has one shape."""
    return buffer[:rows] if isinstance(buffer, np.ndarray) else buffer


def plus_diagonal(matrix: Array, value: Any) -> Array:
    """May overwrite `matrix`."""
    if isinstance(matrix, np.ndarray):
        matrix.flat[:: len(matrix) + 1] += value
        return matrix
    return matrix + value * jnp.eye(len(matrix))


def inverse_factor(matrix: Array) -> Array:
    """The lower triangle L^-1 for `matrix` = LL', or NaN if there is none. May overwrite `matrix`."""
    if not isinstance(matrix, np.ndarray):
        return jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(matrix), jnp.eye(len(matrix)), lower=True)
    from scipy.linalg import lapack

    cholesky, invert = lapack.get_lapack_funcs(("potrf", "trtri"), [matrix])
    factor, failed = cholesky(matrix.T, overwrite_a=True)
    return np.full_like(matrix, np.nan) if failed else invert(factor, overwrite_c=True)[0].T


def eigh(matrix: Array) -> tuple[Array, Array]:
    """Ascending eigenvalues and their vectors. May overwrite `matrix`."""
    if not isinstance(matrix, np.ndarray):
        return jnp.linalg.eigh(matrix)
    from scipy import linalg

    return linalg.eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")


@algebra
def zeros(xp: ModuleType, *, shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    return xp.zeros(shape, dtype)


@algebra
def product(xp: ModuleType, left: Array, right: Array) -> Array:
    return left @ right


@algebra
def combination(xp: ModuleType, factors: list, arrays: list[Array]) -> Array:
    """The sum of each factor times its array."""
    total = factors[0] * arrays[0]
    for factor, array in zip(factors[1:], arrays[1:]):
        total += factor * array
    return total


@algebra
def diagonal(xp: ModuleType, matrix: Array) -> Array:
    return xp.diagonal(matrix).copy()


@algebra
def single(xp: ModuleType, array: Array) -> Array:
    return array.astype(np.float32)
