"""How precise arithmetic is, decided in one place."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from .instructions import on_cpu


def float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Allow 64-bit arrays during this call only, leaving the caller's JAX settings alone."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped


def cpu_barrier[T](arrays: T) -> T:
    """Keep XLA from fusing across this point on a CPU, where that stops loops from being vectorised."""
    return lax.optimization_barrier(arrays) if on_cpu() else arrays


def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    """A product that is exact for int8 and true float32 otherwise; a GPU's default is TF32."""
    if left.dtype == jnp.int8:
        return jnp.matmul(left, right, preferred_element_type=jnp.int32)
    # On a CPU, XLA has a quick product with a vector, but not with a single row or column, nor at the highest
    # precision. Its default there is true float32 anyway.
    if left.ndim == right.ndim == 2 and right.shape[1] == 1:
        return matmul(left, right[:, 0])[:, None]
    if left.ndim == right.ndim == 2 and len(left) == 1:
        return matmul(left[0], right)[None]
    plain, exact = (functools.partial(jnp.matmul, precision=p) for p in (lax.Precision.DEFAULT, lax.Precision.HIGHEST))
    # Fused with what comes before or after it, the product can run ten times slower on a CPU.
    if 1 in (left.ndim, right.ndim):
        return cpu_barrier(lax.platform_dependent(*cpu_barrier((left, right)), cpu=plain, default=exact))
    return cpu_barrier(exact(left, right))


def matmul_rows(left: jax.Array, right: jax.Array) -> jax.Array:
    """`matmul(left, right.T)`. Tensor cores want int8 this way round, and a CPU would transpose it slowly."""
    result = jnp.int32 if left.dtype == jnp.int8 else left.dtype
    return cpu_barrier(jnp.inner(left, right, precision=lax.Precision.HIGHEST, preferred_element_type=result))
