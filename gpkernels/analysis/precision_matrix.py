"""P for a dense covariance V = W^-1 + ratio K, in the factored form that the scan kernels take."""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..kernels.algebra import Array, algebra, diagonal, fetch, inverse_factor, plus_diagonal
from ..kernels.instructions import on_cpu

# Within these, float32 leaves a relative error of about 1e-4 at most in x'Px and in tr(PK).
_LEAST_SCALE, _LARGEST_CONDITION = 0.01, 1000


def _scaled(relationships: Array, ratio: float, root: Array, ridge: float) -> Array:
    """Scaled by the weights, V stays well conditioned even as some of them vanish."""
    scaled = relationships * (ratio * root).astype(root.dtype)[:, None]
    scaled *= root
    return plus_diagonal(scaled, ridge)


@algebra
def _factor(xp: ModuleType, relationships: Array, ratio: float, root: Array, fixed: Array, ridge: float) -> tuple:
    root, fixed = root.astype(relationships.dtype), fixed.astype(relationships.dtype)
    lower = inverse_factor(_scaled(relationships, ratio, root, ridge))
    lower *= root
    return lower.T, (lower.T @ xp.linalg.qr(lower @ fixed)[0]).astype(float)


@algebra
def _least_eigenvalue(xp: ModuleType, relationships: Array, ratio: float, root: Array) -> Array:
    return xp.linalg.eigvalsh(_scaled(relationships, ratio, root, 1.0))[0]


@algebra
def _both_ways(xp: ModuleType, triangle: Array, vector: Array) -> Array:
    return (triangle @ (vector.astype(triangle.dtype) @ triangle)).astype(float)


@algebra
def times(xp: ModuleType, relationships: Array, columns: Array) -> Array:
    return (relationships @ columns.astype(relationships.dtype)).astype(float)


def rounded_if_safe(relationships: Array, scale: float) -> Array:
    """In float32 on a CPU, which factorises that in half the time, if I + `scale` K is well conditioned."""
    if on_cpu() and _LEAST_SCALE < scale < _LARGEST_CONDITION / np.linalg.norm(relationships):
        return relationships.astype(np.float32)
    return relationships


@algebra
def _row_squares(xp: ModuleType, triangle: Array) -> Array:
    return xp.einsum("ij,ij->i", triangle, triangle).astype(float)


@dataclass
class Precision:
    """P = TT' - BB' among the training samples, with T upper triangular and on the device."""

    triangle: Array
    basis: np.ndarray

    @classmethod
    def of(cls, relationships: Array, ratio: float, weights: np.ndarray, fixed: np.ndarray) -> "Precision":
        scaling = relationships, np.float64(ratio), np.sqrt(weights)
        triangle, basis = _factor(*scaling, fixed, np.float64(1))
        if np.isnan(fetch(basis)).any():
            # At h2 = 1, the ratio magnifies a singular GRM's rounding errors into negative eigenvalues.
            triangle, basis = _factor(*scaling, fixed, 2 - fetch(_least_eigenvalue(*scaling)))
        return cls(triangle, fetch(basis))

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        return fetch(_both_ways(self.triangle, vector)) - self.basis @ (self.basis.T @ vector)

    def trace_with(self, relationships: Array, ratio: float, weights: np.ndarray) -> float:
        """tr(PK), since tr(PV) is the residual degrees of freedom. At a ratio of 0, P is W less a low-rank term."""
        if ratio > 0:
            own = fetch(_row_squares(self.triangle)) - np.sum(self.basis**2, axis=1)
            return (len(self.basis) - self.basis.shape[1] - np.sum(own / weights)) / ratio
        return weights @ fetch(diagonal(relationships)) - np.sum(self.basis * fetch(times(relationships, self.basis)))
