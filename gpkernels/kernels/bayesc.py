"""The Bayes C sampler: y = F beta + X b + e, with b_j ~ N(0, vb) with probability pi and otherwise 0.

Everything has a leading axis of chains, and chains share only the genotypes. A sample outside a chain's
training set is missing data for it, so folds share one X'WX.

Given the effects, pi and vb can hardly move, so plain Gibbs crawls along the ridge pi vb = constant. Here
each sweep also carries a Metropolis proposal (pi', vb'): each SNP is drawn under the proposal, and the whole
is accepted with probability

    prior(pi', vb') / prior(pi, vb) * product over SNPs of Z_j(pi', vb') / Z_j(pi, vb),

where Z_j = 1 - pi + pi BF_j normalises SNP j's conditional. The reverse move is the sweep in the opposite
direction, which meets the same BF_j, so the direction must be random.

Proposals keep heading the same way along the ridge until one is rejected (Gustafson's guided walk), which
covers it sooner than a random walk. Across the ridge, the effects and vb are rescaled together.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import threefry_2x32
from jax.scipy.special import logit, ndtri

from .precision import cpu_barrier
from .sweep import Draws, Products, Tiles, genetic_values, sweep

TRACED = ("h2", "vg", "ve", "vb", "pi")
_PLAIN_START = 10  # sweeps before the first proposal, while the effects leave zero
_TARGET_ACCEPTANCE = 0.8  # higher than usual, since a rejection loses the sweep and turns the walk around
_CANDIDATES = 12  # for a gamma variate; at most 5% are rejected, so all of them once in 10^15 times
_OVERRELAXATION = -0.9  # the correlation between successive draws of the effects' common scale


class Prior(NamedTuple):
    """A variance with df and scale S is distributed as S / chi-square(df)."""

    residual_df: jax.Array
    residual_scale: jax.Array
    effect_df: jax.Array
    effect_scale: jax.Array
    tied: jax.Array  # 1 if the scale of vb is effect_scale / pi, else 0
    pi_in: jax.Array  # pi ~ Beta(pi_in, pi_out)
    pi_out: jax.Array
    pi_free: jax.Array


class Problem(NamedTuple):
    key: jax.Array  # raw key data
    y: jax.Array  # (samples,) zero outside training
    train: jax.Array  # (samples,)
    basis: jax.Array  # (columns, samples) spans F on the training samples, orthonormal under W
    binary: jax.Array
    probes: jax.Array  # samples whose genetic values are traced
    prior: Prior


class State(NamedTuple):
    effects: jax.Array  # (tiles, SNPs)
    genetic: jax.Array  # (samples,)
    fixed: jax.Array  # coordinates in the basis
    ve: jax.Array
    vb: jax.Array
    pi: jax.Array
    step: jax.Array  # the next proposal's mean length and direction


class Program(NamedTuple):
    """What the compiled sampler is specialised to."""

    any_binary: bool
    products: Products


class Sums(NamedTuple):
    effects: jax.Array
    inside: jax.Array
    windows: jax.Array
    fixed: jax.Array


class _Luck(NamedTuple):
    """Uniform and standard normal numbers of one shape."""

    uniform: jax.Array
    normal: jax.Array


def _draw(key: jax.Array, iteration: jax.Array, shapes: list[tuple[int, ...]]) -> list[_Luck]:
    """All of an iteration's random numbers. Every call of a generator is compiled anew, so there is only one."""
    stops = np.cumsum([math.prod(shape) for shape in shapes])
    places = lax.iota(np.uint32, stops[-1])
    counters = jnp.stack([jnp.full_like(places, iteration), places])
    first, second = (bits.astype(float) for bits in threefry_2x32((key[0], key[1]), counters))
    # 32 bits reach 6.3 standard deviations, and never 0 or 1.
    uniform, normal = (first + 0.5) / 2**32, _normal_quantile((second + 0.5) / 2**32)
    parts = (jnp.split(values, stops[:-1]) for values in cpu_barrier((uniform, normal)))
    return [_Luck(u.reshape(shape), z.reshape(shape)) for u, z, shape in zip(*parts, shapes)]


def _normal_quantile(uniform: jax.Array) -> jax.Array:
    return 2**0.5 * lax.erf_inv(2 * uniform - 1)


def _chi_square(luck: _Luck, df: jax.Array) -> jax.Array:
    """Marsaglia and Tsang's (2000) method, on a fixed number of candidates (rows) so that it needs no loop.

    A gamma variate of shape a is one of shape a + 1 times U^(1/a), which serves any a. The last row supplies U.
    """
    d, normal = df / 2 + 2 / 3, luck.normal[:-1]
    cube = jnp.maximum(1 + normal / jnp.sqrt(9 * d), 1e-100) ** 3
    accepted = jnp.log(luck.uniform[:-1]) < normal**2 / 2 + d * (1 - cube + jnp.log(cube))
    first = jnp.take_along_axis(cube, jnp.argmax(accepted, axis=0, keepdims=True), axis=0)[0]
    return jnp.maximum(2 * d * first * luck.uniform[-1] ** (2 / df), 1e-300)


def _liability(uniform: jax.Array, mean: jax.Array, sd: jax.Array, case: jax.Array) -> jax.Array:
    """Normal, truncated to be positive for a case and negative for a control."""
    side = jnp.where(case, 1.0, -1.0)
    tail = lax.erfc(-side * mean / sd / 2**0.5) / 2 * uniform
    return side * jnp.maximum(side * mean - sd * ndtri(jnp.clip(tail, 1e-300, 1 - 1e-16)), 0)


def _is_backward(iteration: jax.Array) -> jax.Array:
    """A coin that all chains share: the top bit of a hash of the iteration (MurmurHash3's last step)."""
    bits = jnp.asarray(iteration).astype(np.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits >> 31 == 1


def _log_effect_prior(prior: Prior, pi: jax.Array, vb: jax.Array) -> jax.Array:
    """Density of log vb given pi."""
    ratio = prior.effect_scale / pi**prior.tied / vb
    return prior.effect_df / 2 * jnp.log(ratio) - ratio / 2


def _rescale(luck: _Luck, problem: Problem, state: State, y: jax.Array, weights: jax.Array) -> State:
    """Multiply every effect and the root of vb by one factor, with the fixed effects integrated out.

    The factor's likelihood is that of a regression on the genetic values. The proposal leaves it invariant,
    so only the prior decides. A factor that is not positive, or not a number, is refused.
    """
    genetic = state.genetic * problem.train
    genetic -= (problem.basis @ (weights * genetic)) @ problem.basis
    information = weights @ genetic**2
    best, spread = (weights * genetic) @ y / information, jnp.sqrt((1 - _OVERRELAXATION**2) * state.ve / information)
    factor = best + _OVERRELAXATION * (1 - best) + spread * luck.normal
    new, old = (_log_effect_prior(problem.prior, state.pi, vb) for vb in (state.vb * factor**2, state.vb))
    factor = jnp.where(jnp.log(luck.uniform) < new - old - jnp.log(factor), factor, 1)
    effects = state.effects * factor.astype(state.effects.dtype)
    return state._replace(effects=effects, genetic=state.genetic * factor, vb=state.vb * factor**2)


def _update_all_but_effects(
    luck: list[_Luck], problem: Problem, state: State, weights: jax.Array, snps: jax.Array, any_binary: bool
) -> tuple[State, jax.Array]:
    """One chain's Gibbs steps given its effects, and the residual that the sweep starts from."""
    (by_sample, by_column, variances, rescaling, acceptance), prior, train = luck, problem.prior, problem.train
    sd = lax.rsqrt(jnp.where(weights > 0, weights, 1).astype(float))
    y = problem.y
    if any_binary:
        y = jnp.where(
            problem.binary, _liability(by_sample.uniform, state.fixed @ problem.basis + state.genetic, sd, y > 0), y
        )
    state = _rescale(rescaling, problem, state, y, weights)
    rest = (y - state.genetic) * train
    fixed = problem.basis @ (weights * rest) + jnp.sqrt(state.ve) * by_column.normal
    residual = rest - fixed @ problem.basis

    count = jnp.sum(state.effects != 0, dtype=float)
    shapes = [prior.residual_df + train.sum(), prior.effect_df + count]
    shapes += [2 * (prior.pi_in + count), 2 * (prior.pi_out + snps - count)]
    for_ve, for_vb, pi_in, pi_out = _chi_square(variances, jnp.array(shapes))
    ve = jnp.where(problem.binary, 1, (prior.residual_scale + weights @ residual**2) / for_ve)
    vb = (prior.effect_scale / state.pi**prior.tied + jnp.sum(state.effects**2, dtype=float)) / for_vb
    # The Beta is pi's conditional but for a scale tied to pi, which the acceptance step makes up for.
    pi = jnp.clip(pi_in / (pi_in + pi_out), 1e-12, 1 - 1e-12)
    odds = _log_effect_prior(prior, pi, vb) - _log_effect_prior(prior, state.pi, vb)
    pi = jnp.where(prior.pi_free & (jnp.log(acceptance.uniform) < odds), pi, state.pi)

    imputed = jnp.sqrt(ve) * sd * by_sample.normal
    return state._replace(fixed=fixed, ve=ve, vb=vb, pi=pi), jnp.where(train, residual, imputed)


def _propose(
    uniform: jax.Array, prior: Prior, state: State, active: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A step in logit pi, or in log(pi vb) if pi is fixed, and the log ratio of the prior in those coordinates."""
    step = active * state.step * (0.7 + 0.6 * uniform)
    along = prior.pi_free
    pi = jnp.where(along, jax.nn.sigmoid(logit(state.pi) + step), state.pi)
    vb = state.vb * jnp.where(along, state.pi / pi, jnp.exp(step))
    beta = prior.pi_in * jnp.log(pi / state.pi) + prior.pi_out * (jnp.log1p(-pi) - jnp.log1p(-state.pi))
    ratio = jnp.where(along, beta, 0) + _log_effect_prior(prior, pi, vb) - _log_effect_prior(prior, state.pi, state.vb)
    return pi, vb, ratio


def conditional_draws(
    diagonal: jax.Array, ve: jax.Array, vb: jax.Array, pi: jax.Array, uniform: jax.Array, normal: jax.Array
) -> Draws:
    """A SNP is in when `uniform` falls below its conditional inclusion probability."""
    shrinkage, ve, prior_odds = (value.astype(diagonal.dtype) for value in (ve / vb, ve, logit(pi)))
    precision = diagonal + shrinkage
    needed = jnp.log(uniform / (1 - uniform) * jnp.sqrt(precision / shrinkage)) - prior_odds
    return Draws(
        precision, jnp.where(diagonal > 0, 2 * ve * precision * needed, jnp.inf), normal * jnp.sqrt(ve / precision)
    )


def _log_normaliser(diagonal: jax.Array, q: jax.Array, ve: jax.Array, vb: jax.Array, pi: jax.Array) -> jax.Array:
    ratio, ve, log_in, log_out = (v.astype(q.dtype) for v in (vb / ve, ve, jnp.log(pi), jnp.log1p(-pi)))
    log_bayes_factor = (q * q * ratio / (ve * (1 + diagonal * ratio)) - jnp.log1p(diagonal * ratio)) / 2
    return jnp.where(diagonal > 0, jnp.logaddexp(log_out, log_in + log_bayes_factor), 0)


def step(
    tiles: Tiles, problem: Problem, state: State, iteration: jax.Array, adapt: jax.Array, program: Program
) -> State:
    """One iteration of every chain. Its random numbers depend on the chain's key and `iteration` alone."""
    dtype, weights = state.effects.dtype, tiles.weights
    proposing = iteration >= _PLAIN_START
    backward = _is_backward(iteration)
    snps = jnp.sum(tiles.diagonal > 0)

    def before(problem: Problem, state: State) -> tuple:
        shapes = [problem.y.shape, state.fixed.shape, (_CANDIDATES + 1, 4), (), (), (), (), state.effects.shape]
        *luck, length, verdict, by_snp = _draw(problem.key, iteration, shapes)
        state, residual = _update_all_but_effects(luck, problem, state, weights, snps, program.any_binary)
        pi, vb, log_ratio = _propose(length.uniform, problem.prior, state, proposing)
        uniform, normal = (values.astype(dtype) for values in by_snp)
        draws = conditional_draws(tiles.diagonal, state.ve, vb, pi, jnp.minimum(uniform, 1 - 2**-24), normal)
        return state, (residual * weights).astype(dtype), draws, pi, vb, log_ratio, verdict.uniform

    state, residual, draws, pi, vb, log_ratio, luck = jax.vmap(before)(problem, state)
    strength = (pi * vb / state.ve).astype(dtype)
    swept, effects, q = sweep(tiles, residual, state.effects, draws, strength, backward, program.products)

    def after(state: State, change: jax.Array, effects: jax.Array, q: jax.Array, *proposal: jax.Array) -> State:
        pi, vb, log_ratio, luck = proposal
        new, old = (_log_normaliser(tiles.diagonal, q, state.ve, *p) for p in ((vb, pi), (state.vb, state.pi)))
        chance = jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratio + jnp.sum(new - old, dtype=float), nan=-jnp.inf), 0))
        genetic = state.genetic + change / jnp.where(weights > 0, weights, 1)
        moved = state._replace(effects=effects, genetic=genetic, pi=pi, vb=vb)
        state = jax.tree.map(partial(jnp.where, (luck < chance) | ~proposing), moved, state._replace(step=-state.step))
        tuning = adapt * proposing * (chance - _TARGET_ACCEPTANCE) * 2 / jnp.sqrt(1.0 + iteration)
        return state._replace(step=jnp.clip(state.step * jnp.exp(tuning), -2, 2))

    return jax.vmap(after)(state, residual - swept, effects, q, pi, vb, log_ratio, luck)


def _trace(weights: jax.Array, problem: Problem, state: State) -> jax.Array:
    vg = jnp.var(state.genetic, where=problem.train)
    h2 = vg / (vg + jnp.mean(state.ve / jnp.where(problem.train, weights, 1), where=problem.train))
    return jnp.concatenate([jnp.array([h2, vg, state.ve, state.vb, state.pi]), state.genetic[problem.probes]])


class Stride(NamedTuple):
    """Chains part of the way through some iterations."""

    state: State
    sums: Sums
    trace: jax.Array  # (chains, iterations, quantities)


class Place(NamedTuple):
    """What the chains of a stride share."""

    tiles: Tiles
    window: jax.Array | None  # each SNP's
    start: jax.Array  # the first iteration's number
    adapt: jax.Array


def refreshed(program: Program, stride: Stride, place: Place) -> Stride:
    """With genetic values computed afresh, so that float32 drift never outlasts a stride."""
    genetic = genetic_values(place.tiles, stride.state.effects, program.products)
    return stride._replace(state=stride.state._replace(genetic=genetic))


def iterate(program: Program, problem: Problem, stride: Stride, place: Place, i: jax.Array) -> Stride:
    """The stride's iteration `i`, added to its sums and trace."""
    state, sums = step(place.tiles, problem, stride.state, place.start + i, place.adapt, program), stride.sums
    inside, windows = state.effects != 0, sums.windows
    if place.window is not None:
        windows += jnp.zeros(windows.shape, jnp.int32).at[:, place.window].max(inside.astype(jnp.int32))
    sums = Sums(sums.effects + state.effects, sums.inside + inside, windows, sums.fixed + state.fixed)
    return Stride(
        state, sums, stride.trace.at[:, i].set(jax.vmap(partial(_trace, place.tiles.weights))(problem, state))
    )
