"""Per-tile tests of a binary trait: logistic regression, and saddlepoint tails of a score."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from .decode import decode
from .precision import matmul
from .tiling import repeat_while

_MAX_STEPS = 8
_TOLERANCE = 1e-3  # on the last step, in standard errors; what remains after it is far smaller
_MAX_ROOT_STEPS = 80


class LogisticNull(NamedTuple):
    """The fit without a SNP, over padded samples. W is diag(mu (1 - mu)) on the training set and 0 elsewhere."""

    y: jax.Array
    train: jax.Array  # 1 or 0
    logit: jax.Array
    basis: jax.Array  # (samples, p) spans the fixed effects, with basis' W basis = I
    basis_t: jax.Array  # its transpose
    weights: jax.Array  # the diagonal of W


class LogisticFits(NamedTuple):
    beta: jax.Array  # (SNPs,)
    information: jax.Array  # 1 / se^2
    free: jax.Array  # share of the SNP's variance that the fixed effects leave
    step: jax.Array  # length of the last step in standard errors


def _adjusted(x: jax.Array, null: LogisticNull) -> jax.Array:
    return x - matmul(matmul(x * null.weights, null.basis), null.basis_t)


def logistic_fits(calls: jax.Array, table: jax.Array, null: LogisticNull) -> LogisticFits:
    """Maximum likelihood for each SNP on its called samples, without any per-SNP Hessian.

    One SNP barely changes the weights, so the fixed effects' block of the Hessian stays near the null
    model's, which is I. The gradient is exact, so the fixed point is too. Each step also shifts the SNP by the
    fixed effects towards being orthogonal to them under the new weights, which makes its standard error exact.
    """
    raw = decode(calls, table)
    used = decode(calls, jnp.broadcast_to(jnp.float32([1, 1, 1, 0]), table.shape)) * null.train
    adjusted = _adjusted(raw, null)
    information = matmul(adjusted**2, null.weights[:, None])[:, 0]
    free = information / jnp.maximum(matmul(raw * raw, null.weights[:, None])[:, 0], 1e-30)
    beta = matmul(adjusted, ((null.y - jax.nn.sigmoid(null.logit)) * null.train)[:, None])[:, 0] / information
    ones = jnp.ones((raw.shape[1], 1), raw.dtype)

    def unfinished(state: tuple) -> jax.Array:
        steps, *_, fits = state
        # Steps of NaN belong to SNPs that cannot be tested, and long ones to SNPs that need a full fit.
        promising = (fits.step > _TOLERANCE) & (fits.step < 4.0 ** (2 - steps))
        return (steps == 0) | (steps < _MAX_STEPS) & jnp.any(promising)

    def improve(state: tuple) -> tuple:
        steps, fixed, shift, fits = state
        x = adjusted - matmul(shift, null.basis_t)
        mu = 1 / (1 + jnp.exp(-(null.logit + matmul(fixed, null.basis_t) + fits.beta[:, None] * x)))
        residual, wx = (null.y - mu) * used, mu * (1 - mu) * used * x
        gradient, cross = matmul(residual, null.basis), matmul(wx, null.basis)
        overlap = jnp.sum(cross**2, axis=1)
        information = matmul(wx * x, ones)[:, 0] - overlap
        change = (matmul(residual * x, ones)[:, 0] - jnp.sum(cross * gradient, axis=1)) / information
        step = jnp.maximum(jnp.sqrt(change**2 * information + jnp.sum(gradient**2, axis=1)), overlap / information)
        improved = LogisticFits(fits.beta + change, information, free, step)
        return steps + 1, fixed + gradient + cross * fits.beta[:, None], shift + cross, improved

    zero = jnp.zeros((len(raw), null.basis.shape[1]), raw.dtype)
    start = jnp.int32(0), zero, zero, LogisticFits(beta, information, free, jnp.ones_like(beta))
    return repeat_while(unfinished, improve, start, _MAX_STEPS)[-1]


def has_converged(fits: LogisticFits) -> jax.Array:
    return (fits.step <= _TOLERANCE) & (fits.information > 0)


def saddlepoint_tails(calls: jax.Array, table: jax.Array, z: jax.Array | None, null: LogisticNull) -> jax.Array:
    """Normal deviates (SNPs, 2) for the tails beyond each observed score and its negative, in float64.

    Given the null logits, the score is a weighted sum of independent Bernoulli variables, whose cumulant generating
    function gives Barndorff-Nielsen's deviate. A tail that the score cannot reach has an infinite one.

    `z` is the score over its mixed-model standard deviation, and the deviates are stretched to that scale, if given.
    Stretching the score instead would push a rare allele's past its largest possible value.
    """
    x = _adjusted(decode(calls, table), null) * null.train
    x *= lax.rsqrt(matmul(x * x, null.weights[:, None]) + 1e-300)
    score = matmul(x, (null.y - jax.nn.sigmoid(null.logit))[:, None])
    x *= jnp.sign(score)
    x, target = jnp.concatenate([x, -x]), jnp.abs(jnp.tile(score[:, 0], 2))
    ones = jnp.ones((x.shape[1], 1))

    def total(values: jax.Array) -> jax.Array:
        return matmul(values, ones)[:, 0]

    mean = total(x * jax.nn.sigmoid(null.logit))
    reachable = (target > 0) & (target < (total(jnp.maximum(x, 0)) - mean) * (1 - 1e-9))

    def unfinished(state: tuple) -> jax.Array:
        return (state[0] < _MAX_ROOT_STEPS) & jnp.any(reachable & (jnp.abs(state[-1]) > 1e-6))

    def improve(state: tuple) -> tuple:
        steps, t, low, high, _, _ = state
        mu = 1 / (1 + jnp.exp(-(null.logit + t[:, None] * x)))
        gap, curvature = target + mean - total(mu * x), total(mu * (1 - mu) * x * x)
        low, high = jnp.where(gap > 0, t, low), jnp.where(gap > 0, high, t)
        newton = jnp.minimum(t + gap / curvature, 4 * t)
        proposal = jnp.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        return steps + 1, proposal, low, high, curvature, gap

    start = jnp.int32(0), target, jnp.zeros_like(target), jnp.full_like(target, jnp.inf), target, target
    _, t, _, _, curvature, _ = repeat_while(unfinished, improve, start, _MAX_ROOT_STEPS)
    cumulant = total(jax.nn.softplus(null.logit + t[:, None] * x) - jax.nn.softplus(null.logit)) - t * mean
    w = jnp.sqrt(2 * (t * target - cumulant))
    deviates = jnp.where(reachable, w + jnp.log(t * jnp.sqrt(curvature) / w) / w, jnp.inf)
    return deviates.reshape(2, -1).T * (1 if z is None else jnp.abs(z[:, None] / score))
