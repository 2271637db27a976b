"""Accelerated proximal gradient descent for a batch of elastic nets that share their predictors.

This is FISTA (Beck and Teboulle 2009) with the gradient restart of O'Donoghue and Candès (2015). Each problem
is a column with its own step size. The two products of an iteration are float32 and all else is float64.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .compiling import jit
from .decode import decode
from .precision import matmul

MAX_ITERATIONS = 20_000
_STEP_GROWTH, _LARGEST_STEP = 1.05, 1e4


class Problems(NamedTuple):
    """Minimise sum(weights * loss) + l1 |b| + l2 b^2 / 2, where the loss is half the deviance."""

    y: jax.Array  # (samples,)
    binary: jax.Array
    weights: jax.Array  # (samples, problems); zero for a sample that is held out
    l1: jax.Array  # (problems,)
    l2: jax.Array  # (problems,)


class Descent(NamedTuple):
    coefficients: jax.Array  # (predictors, problems)
    eta: jax.Array  # (samples, problems) linear predictor
    velocity: jax.Array  # the last change in the coefficients
    eta_velocity: jax.Array
    run: jax.Array  # (problems,) steps since momentum was last dropped
    step: jax.Array  # (problems,)
    error: jax.Array  # (problems,) largest entry of the proximal gradient, over l1
    iterations: jax.Array


@jit
def decode_predictors(calls: jax.Array, table: jax.Array, fixed: jax.Array) -> jax.Array:
    """(predictors, samples), with the rows of `fixed` in place of the first SNPs."""
    return decode(calls, table)[:, : fixed.shape[1]].at[: len(fixed)].set(fixed.astype(table.dtype))


@jit
def descend(
    x: jax.Array, penalised: jax.Array, problems: Problems, start: jax.Array, step: jax.Array, tolerance: jax.Array
) -> Descent:
    """Iterate from `start` until each error is within `tolerance`. `x` is (predictors, samples) in float32."""
    y, binary, weights, l1, l2 = problems

    def mean(eta: jax.Array) -> jax.Array:
        return jnp.where(binary, jax.nn.sigmoid(eta), eta)

    def predict(coefficients: jax.Array) -> jax.Array:
        return matmul(coefficients.T.astype(x.dtype), x).T.astype(start.dtype)

    def iterate(state: Descent) -> Descent:
        momentum = state.run / (state.run + 3)
        point = state.coefficients + momentum * state.velocity
        eta = state.eta + momentum * state.eta_velocity
        fitted = mean(eta)
        moved = point - state.step * matmul(x, (weights * (fitted - y[:, None])).astype(x.dtype))
        reach = penalised[:, None] * state.step
        proposal = (moved - jnp.clip(moved, -reach * l1, reach * l1)) / (1 + reach * l2)

        # Multiplying the change, not the proposal, keeps float32 rounding small beside the change itself.
        change = proposal - point
        eta_change = predict(change)
        curvature = jnp.sum(weights * eta_change * (mean(eta + eta_change) - fitted), axis=0)
        accept = state.step * curvature <= jnp.sum(change**2, axis=0)
        velocity = proposal - state.coefficients
        eta_velocity = momentum * state.eta_velocity + eta_change
        overshot = jnp.sum(change * velocity, axis=0) < 0
        accepted = (
            proposal,
            state.eta + eta_velocity,
            velocity,
            eta_velocity,
            jnp.where(overshot, 0, state.run + 1),
            jnp.minimum(state.step * _STEP_GROWTH, _LARGEST_STEP),
            jnp.max(jnp.abs(change) * (1 + reach * l2), axis=0) / (state.step * l1),
        )
        rejected = state._replace(step=state.step / 2)
        return Descent._make([*(jnp.where(accept, *pair) for pair in zip(accepted, rejected)), state.iterations + 1])

    def unfinished(state: Descent) -> jax.Array:
        return jnp.any(state.error > tolerance) & (state.iterations < MAX_ITERATIONS)

    eta, zero = predict(start), jnp.zeros_like(step)
    first = Descent(start, eta, jnp.zeros_like(start), jnp.zeros_like(eta), zero, step, zero + jnp.inf, jnp.int32(0))
    return lax.while_loop(unfinished, iterate, first)
