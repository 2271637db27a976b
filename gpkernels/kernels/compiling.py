"""How programs that hold matrix products are compiled."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from .instructions import on_cpu

# XLA would otherwise compile and time dozens of its own kernels for every product, which takes seconds each and, for
# our shapes, finds nothing quicker than cuBLAS.
_WITHOUT_TUNING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, with our settings for a GPU. They belong to the program, so the caller's own are left alone."""
    plain, for_gpu = jax.jit(function, **options), jax.jit(function, compiler_options=_WITHOUT_TUNING, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **settings: Any) -> Any:
        # Only the outermost program may have settings.
        outermost = not on_cpu() and not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
        return (for_gpu if outermost else plain)(*arguments, **settings)

    return call
