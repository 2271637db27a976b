"""One single-site Gibbs sweep over all SNPs, for many chains, with no loop step per SNP.

For a tile of SNPs, let r = X'We, C = X'WX and d the change in the effects. With all random numbers drawn
beforehand, the sequential sampler is the recursion

    q_j = r_j + C_jj b_j - sum of C_jk d_k over the k visited before j
    b_j + d_j = q_j / precision_j + noise_j if q_j^2 > threshold_j, and otherwise 0.

It has one solution, so any iteration that stops changing has found exactly the sequential sweep's.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .compiling import jit
from .decode import decode
from .fused import Fused
from .instructions import on_cpu
from .precision import matmul
from .tiling import apart

# Substitution needs few rounds while few SNPs are in, or while those that are barely affect one another.
# In the second case it beats a triangular solve only by serving many chains with each product.
_FEW_SNPS, _WEAK_COUPLING, _MANY_CHAINS = 6, 0.4, 3
_SUBSTITUTION_ROUNDS = 14
_TRIES_PER_TURN = 3  # on an accelerator; weak LD needs two or three for a tile, and strong LD ten or more
_SOLVED_AT_ONCE = 64  # SNPs per chain and try; a GPU takes no longer over this triangle than over a smaller one
_LOOKS_PER_SWEEP = 16  # how often the host asks whether an accelerator has finished, if no tile needs a second turn


class Tiles(NamedTuple):
    calls: jax.Array  # (tiles, ...), as their products store them
    table: jax.Array  # likewise
    weights: jax.Array  # (samples,) W; zero for samples that take no part
    gram: jax.Array  # (tiles, SNPs, SNPs) C
    diagonal: jax.Array  # (tiles, SNPs) of C; zero for a SNP that can never enter
    coupling: jax.Array  # (tiles,) largest absolute row sum of C below the diagonal


class Draws(NamedTuple):
    """Each is (chains, tiles, SNPs)."""

    precision: jax.Array  # C_jj + ve / vb
    threshold: jax.Array
    noise: jax.Array


@dataclass(frozen=True)
class Unpacking:
    """Products that decode a tile once for all chains. Vectors over samples are rows (chains, samples)."""

    def store(self, calls: jax.Array, table: jax.Array) -> tuple[jax.Array, jax.Array]:
        return calls, table

    def arrange(self, rows: jax.Array) -> jax.Array:
        return rows

    def restore(self, rows: jax.Array, samples: int) -> jax.Array:
        return rows

    def open(self, calls: jax.Array, table: jax.Array) -> Any:
        return decode(calls, table)

    def t_dot(self, x: jax.Array, rows: jax.Array) -> jax.Array:
        return matmul(x, rows.T).T

    def dot(self, x: jax.Array, rows: jax.Array) -> jax.Array:
        return matmul(rows, x)


Products = Unpacking | Fused


@partial(jit, static_argnames="products")
def prepare_tiles(calls: jax.Array, table: jax.Array, weights: jax.Array, products: Products) -> Tiles:
    def gram_of(calls: jax.Array, table: jax.Array) -> jax.Array:
        x = decode(calls, table) * jnp.sqrt(weights)
        return matmul(x, x.T)

    def describe(tile: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
        gram = apart(weights[0] >= 0, gram_of, jnp.zeros((calls.shape[1],) * 2, table.dtype), *tile)
        return gram, jnp.diag(gram), jnp.abs(jnp.tril(gram, -1)).sum(axis=1).max()

    return Tiles(*products.store(calls, table), weights, *lax.map(describe, (calls, table)))


def _substitute(start: jax.Array, earlier: jax.Array, old: jax.Array, draws: Draws, wanted: jax.Array) -> tuple:
    """Plain iteration: one small product a round for all chains. Also says which have not settled."""

    def respond(q: jax.Array) -> jax.Array:
        return jnp.where(q * q > draws.threshold, q / draws.precision + draws.noise, 0)

    def step(state: tuple) -> tuple:
        new, _, _, rounds = state
        q = start - matmul(new - old, earlier)
        newer = respond(q)
        return newer, q, jnp.any(newer != new, axis=1), rounds + 1

    def unfinished(state: tuple) -> jax.Array:
        return jnp.any(state[2] & wanted) & (state[3] < _SUBSTITUTION_ROUNDS)

    return lax.while_loop(unfinished, step, (respond(start), start, jnp.ones_like(wanted), jnp.int32(0)))[:3]


def _changes(start: jax.Array, earlier: jax.Array, old: jax.Array, draws: Draws, inside: jax.Array, lower: bool) -> Any:
    """How the effects change if these SNPs are `inside`. With `lower`, the first is visited first."""
    gain = jnp.where(inside, 1 / draws.precision, 0)
    system = (earlier * gain[:, None, :]).swapaxes(1, 2)
    target = jnp.where(inside, start * gain + draws.noise, 0) - old
    return lax.linalg.triangular_solve(system, target[..., None], left_side=True, lower=lower, unit_diagonal=True)[
        ..., 0
    ]


def _try(
    start: jax.Array, earlier: jax.Array, old: jax.Array, draws: Draws, inside: jax.Array, backward: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Solve for the effects as if these SNPs were `inside`. Returns which then are, the effects and q.

    Each try settles at least one more SNP, however strong the LD.
    """
    ways = (partial(_changes, lower=lower) for lower in (False, True))
    new = jnp.where(inside, old + lax.cond(backward, *ways, start, earlier, old, draws, inside), 0)
    q = start - matmul(new - old, earlier)
    return q * q > draws.threshold, new, q


def _solve(
    start: jax.Array,
    earlier: jax.Array,
    old: jax.Array,
    draws: Draws,
    wanted: jax.Array,
    backward: jax.Array,
    others: tuple,
) -> tuple:
    """Try until the guess of which SNPs are in proves right. Chains not `wanted` keep `others`."""

    def step(state: tuple) -> tuple:
        inside, _, _, _, rounds = state
        verdict, new, q = _try(start, earlier, old, draws, inside, backward)
        return verdict, new, q, jnp.any((verdict != inside) & wanted[:, None]), rounds + 1

    first = (start * start > draws.threshold, old, start, wanted.any(), jnp.int32(0))
    solved = lax.while_loop(lambda state: state[3] & (state[4] <= old.shape[1]), step, first)[1:3]
    return tuple(jnp.where(wanted[:, None], own, other) for own, other in zip(solved, others))


def _settle(
    start: jax.Array, earlier: jax.Array, old: jax.Array, draws: Draws, weak: jax.Array, backward: jax.Array
) -> tuple[jax.Array, jax.Array]:
    easy = jnp.sum(start * start > draws.threshold, axis=1, dtype=jnp.int32) <= _FEW_SNPS
    if len(old) >= _MANY_CHAINS:
        easy |= weak
    new, q, unsettled = _substitute(start, earlier, old, draws, easy)
    return _solve(start, earlier, old, draws, unsettled | ~easy, backward, (new, q))


class _Progress(NamedTuple):
    """Each chain's way through a tile."""

    new: jax.Array
    q: jax.Array  # given `new`
    settled: jax.Array  # (chains, 1) how many SNPs, in the order of their visits


def _try_next(earlier: jax.Array, draws: Draws, visit: jax.Array, progress: _Progress) -> _Progress:
    """`_try` on only the next few SNPs that may change, since a GPU takes long over a large triangle for each chain."""
    (new, q, settled), size = progress, len(visit)
    inside = q * q > draws.threshold
    waiting = (visit >= settled) & (inside | (new != 0))
    counted = jnp.cumsum(waiting, axis=1, dtype=np.int32)
    rank = jnp.where(visit[0] == 0, counted - 1, counted[:, -1:] - counted)
    slots = lax.iota(np.int32, min(_SOLVED_AT_ONCE, size))
    chosen = waiting[:, None] & (rank[:, None] == slots[:, None])
    snps = jnp.max(jnp.where(chosen, lax.iota(np.int32, size), 0), axis=2)

    # Spare slots repeat SNP 0. They come last, so they affect no other.
    pick = partial(jnp.take_along_axis, indices=snps, axis=1, mode="promise_in_bounds")
    among = earlier.at[snps[:, :, None], snps[:, None]].get(mode="promise_in_bounds")
    changes = _changes(pick(q), among, pick(new), jax.tree.map(pick, draws), pick(inside), lower=True)
    changes, solved = jnp.where(slots < counted[:, -1:], changes, 0), waiting & (rank < len(slots))
    new = jnp.where(solved, jnp.where(inside, new + jnp.take_along_axis(changes, rank, axis=1, mode="clip"), 0), new)
    q -= jnp.sum(changes[:, :, None] * earlier.at[snps].get(mode="promise_in_bounds"), axis=1)
    doubtful = (waiting & ~solved) | ((visit > settled) & (inside != (q * q > draws.threshold)))
    return _Progress(new, q, jnp.min(jnp.where(doubtful, visit, size), axis=1, keepdims=True))


def sweep(
    tiles: Tiles,
    residual: jax.Array,
    effects: jax.Array,
    draws: Draws,
    strength: jax.Array,
    backward: jax.Array,
    products: Products,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return the new We (chains, samples), the new effects, and each SNP's q as the sweep met it.

    `strength` (chains,) is pi vb / ve. It only picks a chain's way to the solution, and no chain's way
    depends on another's, so neither does its rounding.
    """
    count, size = tiles.diagonal.shape
    weights = products.arrange(tiles.weights[None])
    visit = jnp.where(backward, size - 1 - lax.iota(np.int32, size), lax.iota(np.int32, size))

    def tile_at(turn: jax.Array) -> jax.Array:
        return jnp.where(backward, count - 1 - turn, turn)

    def pose(residual: jax.Array, t: jax.Array, x: Any) -> tuple[jax.Array, jax.Array, jax.Array, Draws]:
        old, earlier = effects[:, t], jnp.where(visit[:, None] < visit, tiles.gram[t], 0)
        return products.t_dot(x, residual) + tiles.diagonal[t] * old, earlier, old, Draws(*(d[:, t] for d in draws))

    def update(residual: jax.Array, t: jax.Array, calls: jax.Array, table: jax.Array) -> tuple:
        x: Any = products.open(calls, table)
        start, earlier, old, own = pose(residual, t, x)
        new, q = _settle(start, earlier, old, own, strength * tiles.coupling[t] < _WEAK_COUPLING, backward)
        return residual - products.dot(x, new - old) * weights, jnp.stack([new, q])

    def step(turn: jax.Array, state: tuple) -> tuple:
        (residual, results), t = state, tile_at(turn)
        blank = jnp.zeros(results.shape[1:], results.dtype)
        residual, result = apart(
            weights[0, 0] >= 0, update, (residual, blank), residual, t, tiles.calls[t], tiles.table[t]
        )
        return residual, lax.dynamic_update_index_in_dim(results, result, t, 0)

    def attempt(_number: jax.Array, state: tuple) -> tuple:
        """A fixed number of tries, and on to the next tile only if they sufficed, so that nothing branches."""
        residual, results, turn, settled = state
        t = tile_at(jnp.minimum(turn, count - 1))
        x: Any = products.open(tiles.calls[t], tiles.table[t])
        start, earlier, old, own = pose(residual, t, x)
        progress = _Progress._make([*jnp.where(settled > 0, results[t], jnp.stack([old, start])), settled])
        for _ in range(_TRIES_PER_TURN):
            progress = _try_next(earlier, own, visit, progress)
        done = (turn < count) & jnp.all(progress.settled == size)
        results = results.at[t].set(jnp.where(turn < count, jnp.stack(progress[:2]), results[t]))
        residual -= products.dot(x, jnp.where(done, progress.new - old, 0)) * weights
        return residual, results, turn + done, jnp.where(done, 0, progress.settled)

    start = products.arrange(residual), jnp.zeros((count, 2, len(effects), size), effects.dtype)
    if on_cpu():
        residual, results = lax.fori_loop(np.uint32(0), np.uint32(count), step, start)
    else:
        run = partial(lax.fori_loop, 0, -(-count // _LOOKS_PER_SWEEP), attempt)
        first = *start, np.int32(0), jnp.zeros((len(effects), 1), np.int32)
        residual, results, *_ = lax.while_loop(lambda state: state[2] < count, run, first)
    new, q = results.transpose(1, 2, 0, 3)
    # An effect marks its SNP as in, so a draw that rounds to zero must not stay there.
    new = jnp.where((new == 0) & (q * q > draws.threshold), 1e-20, new)
    return products.restore(residual, len(tiles.weights)), new, q


def genetic_values(tiles: Tiles, effects: jax.Array, products: Products) -> jax.Array:
    """X b (chains, samples), afresh."""

    def add(total: jax.Array, tile: tuple) -> tuple[jax.Array, None]:
        def added(calls: jax.Array, table: jax.Array, part: jax.Array) -> jax.Array:
            x: Any = products.open(calls, table)
            return total + products.dot(x, part)

        return apart(tiles.weights[0] >= 0, added, total, *tile), None

    zero = products.arrange(jnp.zeros((len(effects), len(tiles.weights)), float))
    total = lax.scan(add, zero, (tiles.calls, tiles.table, effects.swapaxes(0, 1)))[0]
    return products.restore(total, len(tiles.weights))
