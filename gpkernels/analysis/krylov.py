"""Solving with I + ratio A through products with A alone.

The methods are generators: each yields the columns that it wants multiplied and is sent the product. Many of
them can therefore share every pass over the genotypes. Whatever has a row per sample stays on the device, and the host
sees only matrices the size of the Krylov space.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ..data.stream import pad_rows
from ..kernels.algebra import Array, algebra, fetch, filled, product, put, send, zeros

type Steps[T] = Generator[Array, Array, T]
type Operator = Callable[[Array], Steps[Array]]

_NOISE = 1e-5  # of a float32 product, relative to its largest column
_SETTLED = 0.1  # relative residual of a Ritz pair that can stand in for an eigenpair
_MAX_GRADIENT_STEPS = 1000


@algebra
def _with_columns(xp: ModuleType, buffer: Array, block: Array, first: int) -> Array:
    return put(buffer, block, 0, first)


@algebra
def _columns(xp: ModuleType, matrix: Array, chosen: Array) -> Array:
    return xp.take(matrix, chosen, axis=1)


def in_lockstep[T](multiply: Callable[[Array], Array], jobs: Sequence[Steps[T]]) -> list[T]:
    """Run the jobs to their ends. None may ask for more columns than it did at first.

    Each keeps its place in the product, so that not even its rounding depends on when the others finish.
    """
    wanted = {k: next(job) for k, job in enumerate(jobs)}
    places = np.cumsum([0] + [block.shape[1] for block in wanted.values()])
    results: list[Any] = [None] * len(jobs)
    while wanted:
        columns = zeros(shape=(len(next(iter(wanted.values()))), int(places[-1])), dtype=np.float32)
        for k, block in wanted.items():
            columns = _with_columns(columns, block, places[k])
        images = multiply(columns)
        for k, block in list(wanted.items()):
            try:
                wanted[k] = jobs[k].send(_columns(images, places[k] + np.arange(block.shape[1])))
            except StopIteration as finished:
                results[k] = finished.value
                del wanted[k]
    return results


@algebra
def _expand(xp: ModuleType, basis: Array, coordinates: Array) -> Array:
    return (coordinates.T @ basis).T.astype(float)


@algebra
def _stretched(xp: ModuleType, columns: Array, basis: Array, rotation: Array, change: Array) -> Array:
    along = rotation.T @ (basis @ columns.astype(np.float32))
    return columns + ((rotation @ (change * along)).T.astype(np.float32) @ basis).T


@dataclass
class Ritz:
    """A as it appears within a block Krylov space. One space serves every ratio, since shifts do not change it."""

    values: np.ndarray  # ascending
    coordinates: np.ndarray  # (values, columns) of the starting block
    leftover: np.ndarray  # (..., values) the part of A v outside the space, for each Ritz vector v
    rotation: np.ndarray
    basis: Array  # (values or more, samples) float32; the Ritz vectors are basis' rotation

    def vectors(self, coordinates: np.ndarray) -> Array:
        return _expand(self.basis, pad_rows((self.rotation @ coordinates).astype(np.float32), len(self.basis)))

    def eigenvectors(self, chosen: np.ndarray) -> Array:
        return self.vectors(np.eye(len(chosen))[:, chosen])

    def solved(self, ratios: np.ndarray | float, columns: slice) -> np.ndarray:
        """Coordinates of (I + ratio A)^-1 times these starting columns."""
        return self.coordinates[:, columns] / (1 + self.values[:, None] * ratios)

    def residual(self, ratio: float, columns: slice) -> float:
        """The largest relative residual of `solved`. Quadratic forms err by about its square."""
        missed = ratio * np.linalg.norm(self.leftover @ self.solved(ratio, columns), axis=0)
        return float(np.max(missed / np.maximum(np.linalg.norm(self.coordinates[:, columns], axis=0), 1e-300)))

    def leading(self, most: int) -> np.ndarray:
        """Marks the largest Ritz pairs, down to the first that is not yet nearly an eigenpair."""
        unsettled = np.linalg.norm(self.leftover, axis=0) > _SETTLED * self.values
        level = self.values[unsettled].max(initial=_NOISE * self.values[-1])
        return (self.values > level) & (np.arange(len(self.values)) >= len(self.values) - most)

    def preconditioner(self, ratios: np.ndarray) -> Callable[[Array], Array]:
        """Levels the large eigenvalues, which families and populations cause, down to the rest."""
        top = self.leading(len(self.values))
        level = self.values[~top].max(initial=0)
        change = (1 + level * ratios) / (1 + self.values[top, None] * ratios) - 1
        settings = send((pad_rows(self.rotation[:, top], len(self.basis)), change))
        return lambda columns: _stretched(columns, self.basis, *settings)


@algebra
def _gram(xp: ModuleType, block: Array) -> Array:
    return block.T @ block


@algebra
def _with_rows(xp: ModuleType, buffer: Array, block: Array, first: int) -> Array:
    return put(buffer, block.T, first)


@algebra
def _beyond(xp: ModuleType, block: Array, basis: Array, rows: int) -> tuple[Array, Array]:
    """The part of `block` outside the first `rows` of the basis, and its coordinates in them."""
    along = filled(basis, rows) @ block.astype(np.float32)
    return block - (along.T @ filled(basis, rows)).T, along


def _orthonormal(block: Array, gram: np.ndarray, noise: float) -> tuple[Array, np.ndarray]:
    """Q and R with QR = `block`, without the directions shorter than `noise`."""
    squares, rotation = np.linalg.eigh(gram)
    lengths, rotation = np.sqrt(squares[squares > noise**2]), rotation[:, squares > noise**2]
    return product(block, rotation / lengths), (rotation * lengths).T


def block_lanczos(operator: Operator, start: np.ndarray, most: int, enough: Callable[[Ritz], bool]) -> Steps[Ritz]:
    """Grow the space until `enough` says so, it is exhausted, or it would pass `most` vectors."""
    basis, projected = zeros(shape=(most, len(start)), dtype=np.float32), np.zeros((most, most))
    lengths = np.maximum(np.linalg.norm(start, axis=0), 1e-300)
    block = send(start / lengths)
    block, first = _orthonormal(block, fetch(_gram(block)), _NOISE)
    stop = 0
    del start
    while True:
        rows = slice(stop, stop := stop + block.shape[1])
        basis = _with_rows(basis, block, rows.start)
        image = yield from operator(block)
        image, along = _beyond(image, basis, stop)
        gram, along = fetch(_gram(image)), fetch(along)[:stop].astype(float)
        longest = np.sqrt(np.max(gram.diagonal() + np.sum(along**2, axis=0)))
        noise = _NOISE * max(longest, np.abs(projected[:stop, :stop]).max() / 10, 1e-30)
        projected[:stop, rows] = along
        block, leftover = _orthonormal(image, gram, noise)
        block = _beyond(block, basis, stop)[0]  # again, since normalising magnifies what rounding left
        block = _orthonormal(block, fetch(_gram(block)), 0.5)[0]
        values, rotation = np.linalg.eigh(projected[:stop, :stop], UPLO="U")
        coordinates = rotation[: len(first)].T @ (first * lengths)
        ritz = Ritz(np.maximum(values, 0), coordinates, leftover @ rotation[rows], rotation, filled(basis, stop))
        if not block.size or stop + block.shape[1] > most or enough(ritz):
            return ritz


@algebra
def _first_residual(xp: ModuleType, right: Array, solution: Array, image: Array, ratios: Array) -> tuple:
    residual = right - solution - ratios * image
    return residual, xp.linalg.norm(residual, axis=0)


@algebra
def _turn(xp: ModuleType, residual: Array, guess: Array, direction: Array, previous: Array, active: Array) -> tuple:
    current = xp.where(active, xp.sum(residual * guess, axis=0), 1)
    return (guess + direction * (current / previous)) * active, current


@algebra
def _move(
    xp: ModuleType, state: tuple, direction: Array, image: Array, ratios: Array, current: Array, active: Array
) -> tuple:
    image = direction + ratios * image
    step = current / xp.where(active, xp.sum(direction * image, axis=0), 1)
    residual = state[1] - step * image
    return state[0] + step * direction, residual, xp.linalg.norm(residual, axis=0)


def conjugate_gradients(
    operator: Operator, ritz: Ritz, right: np.ndarray, solution: Array, ratios: np.ndarray, tolerance: float
) -> Steps[tuple[Array, np.ndarray]]:
    """Improve a `solution` for the columns of `right`, each with its ratio. Also says which converged."""
    precondition, goal = ritz.preconditioner(ratios), tolerance * np.linalg.norm(right, axis=0)
    residual, lengths = _first_residual(right, solution, (yield from operator(solution)), ratios)
    direction, current = zeros(shape=right.shape), np.ones(len(ratios))
    for _ in range(_MAX_GRADIENT_STEPS):
        if not (active := fetch(lengths) > goal).any():
            break
        direction, current = _turn(residual, precondition(residual), direction, current, active)
        image = yield from operator(direction)
        solution, residual, lengths = _move((solution, residual), direction, image, ratios, current, active)
    return solution, ~active
