"""Gabriel's grades of LD, from the likelihood of |D'| given unphased genotypes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .compiling import jit
from .precision import matmul

# By the 90% interval of |D'|. RECOMBINED ends below 0.90. From MODERATE on, it ends at 0.98 or more
# and starts above 0.50, at or above 0.70, above 0.70 and above 0.80.
RECOMBINED, UNINFORMATIVE, MODERATE, BORDERLINE, STRONG, VERY_STRONG = range(6)
UNDECIDED = -1

_GRID = np.arange(101)
# Haploview reports each bound one step outside the point at which the tail passes 5%.
_TAILS = np.array([_GRID >= 0, _GRID >= 89, _GRID >= 97, *(start > _GRID for start in (52, 71, 72, 82))], np.float32)
_TAIL_SHARE = 0.05
_NEGLIGIBLE = 8.0  # even 82 grid points this far below another in log-likelihood hold under 3% of the total
_EM_STEPS = 12
_TINY = 1e-10
_SIGNS = (1, -1, -1, 1)  # of D in each haplotype's frequency


class _Pair(NamedTuple):
    """Haplotypes 00, 01, 10 and 11 as far as phase is known, and the double heterozygotes."""

    known: tuple[jax.Array, ...]
    unphased: jax.Array
    total: jax.Array
    expected: tuple[jax.Array, ...]  # frequencies without LD

    @classmethod
    def of(cls, counts: jax.Array) -> "_Pair":
        n00, n01, n10, n11, unphased = counts.astype(jnp.float32)
        total = jnp.maximum(n00 + n01 + n10 + n11 + 2 * unphased, 1)
        first = (n00 + n01 + unphased) / total, (n10 + n11 + unphased) / total
        second = (n00 + n10 + unphased) / total, (n01 + n11 + unphased) / total
        return cls((n00, n01, n10, n11), unphased, total, tuple(p * q for p in first for q in second))

    def limit(self, positive: jax.Array | bool) -> jax.Array:
        """D where |D'| is 1."""
        e00, e01, e10, e11 = self.expected
        return jnp.where(positive, jnp.minimum(e01, e10), -jnp.minimum(e00, e11))

    def chances(self, d: jax.Array) -> list[jax.Array]:
        """Of each haplotype, and then of a double heterozygote."""
        f = [jnp.maximum(e + sign * d, _TINY) for e, sign in zip(self.expected, _SIGNS)]
        return [*f, f[0] * f[3] + f[1] * f[2]]

    def log_ratio(self, d: jax.Array, reference: jax.Array) -> jax.Array:
        """Log-likelihood of one D against another. Ratios near 1 keep float32 accurate."""
        terms = zip((*self.known, self.unphased), self.chances(d), self.chances(reference))
        return jnp.asarray(sum(count * jnp.log(chance / other) for count, chance, other in terms))

    def ceiling(self, start: jax.Array, end: jax.Array, reference: jax.Array) -> jax.Array:
        """A bound on `log_ratio` for every D from `start` to `end`.

        The phased terms are concave, so lie below their tangent. The last chance is convex, so below its chord.
        """
        f = self.chances(start)
        slope = sum(sign * count / chance for sign, count, chance in zip(_SIGNS, self.known, f))
        rise = slope * (end - start) + self.unphased * (self.chances(end)[4] / f[4] - 1)
        return self.log_ratio(start, reference) + jnp.maximum(rise, 0)

    def d_given(self, in_phase: jax.Array | float) -> jax.Array:
        """D if this share of the double heterozygotes carries haplotypes 00 and 11."""
        return (self.known[0] + in_phase * self.unphased) / self.total - self.expected[0]

    def improve(self, d: jax.Array) -> jax.Array:
        """One EM step."""
        f = self.chances(d)
        return self.d_given(f[0] * f[3] / f[4])


def screen_pairs(table: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The grades that bounds on the likelihood prove, UNDECIDED for the rest, and the counts (5, pairs)."""
    known = [2 * table[a, b] + table[a, 1] + table[1, b] for a in (0, 2) for b in (0, 2)]
    counts = jnp.stack([*known, table[1, 1]])
    pair = _Pair.of(counts)
    guess = pair.improve(pair.d_given(0.5))
    near, far = pair.limit(guess >= 0), pair.limit(guess < 0)
    on_grid = jnp.round(100 * guess / jnp.where(near == 0, 1, near)) * near / 100
    high_tail = jnp.maximum(pair.ceiling(0.89 * near, near, on_grid), pair.ceiling(0.89 * far, far, on_grid))
    # If nothing up to 0.81 counts, and none of the 15 points up to 0.96 beats 0.99, then 0.99 holds over 5%.
    strong = pair.ceiling(0.81 * near, far, 0.99 * near) < -_NEGLIGIBLE
    strong &= pair.ceiling(0.96 * near, 0.81 * near, 0.99 * near) < 0
    grade = jnp.where(high_tail < -_NEGLIGIBLE, RECOMBINED, jnp.where(strong, VERY_STRONG, UNDECIDED))
    return grade.astype(jnp.int8), counts


@jit
def grade_pairs(counts: jax.Array) -> jax.Array:
    """The grade of each pair, from the counts that `screen_pairs` gives."""
    pair = _Pair.of(counts)
    # The likelihood can have two peaks. EM from either extreme finds both, and the higher fixes D's sign.
    starts = jnp.stack([pair.d_given(0.0), pair.d_given(1.0)])
    low, high = lax.fori_loop(0, _EM_STEPS, lambda _, d: pair.improve(d), starts)
    best = jnp.where(pair.log_ratio(high, low) >= 0, high, low)
    limit = pair.limit(best >= 0)
    curve = pair.log_ratio(jnp.asarray(_GRID / 100, jnp.float32)[:, None] * limit, best)
    tails = matmul(jnp.asarray(_TAILS), jnp.exp(curve - curve.max(axis=0)))
    heavy = tails[1:] > _TAIL_SHARE * tails[0]
    grade = jnp.where(heavy[1], UNINFORMATIVE + jnp.sum(~heavy[2:], axis=0), heavy[0])
    return jnp.where(limit == 0, UNINFORMATIVE, grade).astype(jnp.int8)
