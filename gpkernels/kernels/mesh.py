"""Running one kernel on every device of every process, each on its own share of the work.

All processes run the same program and see the same gathered results, so they stay in step without a
scheduler. With one device, shares are plain arrays and nothing here costs anything.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .compiling import jit
from .instructions import on_cpu
from .precision import float64

_SPLIT, _WHOLE = PartitionSpec("devices"), PartitionSpec()


def is_writer() -> bool:
    """Of several processes, only one writes files."""
    return jax.process_index() == 0


@cache
def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("devices",))


def is_alone() -> bool:
    return jax.device_count() == 1


@float64
def deal(share: Callable[[int], Any]) -> Any:
    """Give device k the arrays `share(k)`. A process builds only the shares of its own devices."""
    if is_alone():
        return jax.device_put(share(0))
    local = {k: device for k, device in enumerate(jax.devices()) if device in jax.local_devices()}

    def join(*parts: np.ndarray) -> jax.Array:
        placed = [jax.device_put(np.asarray(part)[None], device) for part, device in zip(parts, local.values())]
        shape = jax.device_count(), *np.shape(parts[0])
        return jax.make_array_from_single_device_arrays(shape, NamedSharding(_mesh(), _SPLIT), placed)

    return jax.tree.map(join, *map(share, local))


@float64
def copy_to_all(tree: Any) -> Any:
    if is_alone():
        return jax.device_put(tree)
    whole = NamedSharding(_mesh(), _WHOLE)
    return jax.tree.map(lambda a: jax.make_array_from_callback(np.shape(a), whole, lambda _: a), tree)


@cache
def _mapped(function: Callable[..., Any], settings: tuple, donate: tuple[int, ...]) -> Callable[..., Any]:
    def on_one(common: tuple, *shares: Any) -> Any:
        results = function(*settings, *jax.tree.map(lambda array: array[0], shares), common)
        return jax.tree.map(lambda array: array[None], results)

    def on_all(common: tuple, *shares: Any) -> Any:
        layout = _WHOLE, *[_SPLIT] * len(shares)
        return jax.shard_map(on_one, mesh=_mesh(), in_specs=layout, out_specs=_SPLIT, check_vma=False)(common, *shares)

    return jit(on_all, donate_argnums=[position + 1 for position in donate])


@float64
def run(
    function: Callable[..., Any], settings: tuple, shares: tuple, common: tuple, donate: tuple[int, ...] = ()
) -> Any:
    """`function(*settings, *shares, common)` on each device. `donate` lists the shares that it uses up."""
    if is_alone():
        return function(*settings, *shares, common)
    return _mapped(function, settings, donate)(common, *shares)


@partial(jax.jit, static_argnums=(0, 1))
def _zeros(shape: tuple[int, ...], dtype: np.dtype, common: tuple) -> jax.Array:
    return jnp.zeros(shape, dtype)


def zeros_like(tree: Any) -> Any:
    """A share of zeros for every device. An accelerator makes its own; a CPU would first have to compile."""
    if on_cpu():
        return deal(lambda _: jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), tree))
    return jax.tree.map(lambda array: run(_zeros, (array.shape, array.dtype), (), ()), tree)


def _stacked(array: jax.Array) -> jax.Array:
    return array


def _added(array: jax.Array) -> jax.Array:
    return array.sum(axis=0, dtype=array.dtype)


@cache
def _combined(combine: Callable[[jax.Array], jax.Array]) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(combine, out_shardings=NamedSharding(_mesh(), _WHOLE))


@float64
def _to_every_process(combine: Callable[[jax.Array], jax.Array], array: jax.Array) -> jax.Array:
    return _combined(combine)(array).addressable_data(0)


def gather(tree: Any) -> Any:
    """All shares on the host, along a new first axis."""
    if is_alone():
        return jax.tree.map(lambda array: np.asarray(array)[None], tree)
    return jax.tree.map(lambda array: np.asarray(_to_every_process(_stacked, array)), tree)


def add_up(tree: Any) -> Any:
    """The sum of the shares, on the first device of every process."""
    return tree if is_alone() else jax.tree.map(partial(_to_every_process, _added), tree)


def least(value: int) -> int:
    """The smallest of the processes' values. It returns only once all of them have asked."""
    return value if jax.process_count() == 1 else int(gather(deal(lambda _: np.int64(value))).min())


def finish_together() -> None:
    """End a distributed run. It fails unless every process has come this far."""
    if jax.distributed.is_initialized():
        least(0)
        jax.distributed.shutdown()
