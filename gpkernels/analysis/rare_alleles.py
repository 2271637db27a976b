"""P-values of a quantitative trait that allow for its residuals' real distribution.

A rare allele's score adds up a few residuals, so it is no more normal than they are. Under the null, each sample's
residual is one more draw from all of them. The score's cumulant generating function then needs only the SNP's genotype
counts, and a saddlepoint gives its tails.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, softmax

from .association import SADDLEPOINT_BEYOND, Association, Counts, Status
from .p_values import statistic_of

_NOTICEABLE = 0.25  # a relative change in p
_REFERENCE_Z = 4.0  # where that is judged, so that a common allele keeps its test however strong its effect
_BINS, _HALVINGS = 512, 30
# Each residual stands for a normal one of this relative spread. Covariates and relatives can stretch a score a little,
# which would otherwise take a lone carrier's beyond all that is possible.
_BLUR = 0.1
_TILTS = np.sinh(np.linspace(-6, 6, 400)) / 2


class _Cumulants(NamedTuple):
    """K(t) / t^2, K'(t) / t and K''(t) of one standardised residual at `_TILTS`. All three are smooth through 0."""

    value: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, residuals: np.ndarray) -> "_Cumulants":
        bins = ((residuals - residuals.min()) * (_BINS / np.ptp(residuals))).astype(int)
        used = (sizes := np.bincount(bins)) > 0
        shares, means = sizes[used] / len(bins), np.bincount(bins, residuals)[used] / sizes[used]
        means /= np.sqrt(shares @ means**2 * (1 + _BLUR**2))
        t, variances = _TILTS[:, None], (_BLUR * means) ** 2
        exponents = np.log(shares) + t * means + t**2 * variances / 2
        tilted, centres = softmax(exponents, axis=1), means + t * variances
        slope = np.sum(tilted * centres, axis=1)
        curvature = np.sum(tilted * (variances + (centres - slope[:, None]) ** 2), axis=1)
        value = exponents.max(axis=1) - np.log(tilted.max(axis=1))
        return cls(value / _TILTS**2, slope / _TILTS, curvature)


def _classes(counts: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Sizes and standardised values (3, SNPs) of the genotypes. Dosages keep their mean and variance."""
    mean = np.minimum(2 * counts.frequency, 2 - 2 * counts.frequency).astype(float).clip(1e-12)
    variance = counts.spread / counts.called
    step = np.minimum(mean + variance / mean, 1)
    twos = ((variance + mean**2) / step - mean) / step / 2
    ones = mean / step - 2 * twos
    sizes = counts.called * np.stack([1 - ones - twos, ones, twos]).clip(0)
    values = np.arange(3)[:, None] - (sizes[1] + 2 * sizes[2]) / sizes.sum(axis=0)
    return sizes, values / np.sqrt(np.sum(sizes * values**2, axis=0) + 1e-300)


def _log_tail(cumulants: _Cumulants, sizes: np.ndarray, values: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The chance of a score above `z`, by Barndorff-Nielsen's formula."""
    shares = sizes * values**2

    def averaged(table: np.ndarray, t: np.ndarray) -> np.ndarray:
        return np.sum(shares * np.interp(t * values, _TILTS, table), axis=0)

    log_t = np.log(z)
    for halving in range(_HALVINGS):
        t = np.exp(log_t)
        log_t -= np.sign(t * averaged(cumulants.slope, t) - z) * 4 / 2**halving
    w = np.sqrt(2 * t * (z - t * averaged(cumulants.value, t)))
    return log_ndtr(-w - np.log(t * np.sqrt(averaged(cumulants.curvature, t)) / w) / w)


def _standardised(residuals: np.ndarray) -> np.ndarray:
    return (residuals - residuals.mean()) / max(residuals.std(), 1e-300)


def _departures(residuals: np.ndarray) -> tuple[float, float]:
    """Edgeworth's terms for two tails, with the standard error of the kurtosis, since one outlier hardly moves it."""
    squares = (standard := _standardised(residuals)) ** 2
    kurtosis = abs(np.mean(squares * squares) - 3) + np.sqrt(24 / len(squares))
    return kurtosis * _REFERENCE_Z**4 / 24, np.mean(squares * standard) ** 2 * _REFERENCE_Z**6 / 72


def rare_below(residuals: np.ndarray) -> float:
    """A term is at most its factor over the SNP's spread, times 4 for homozygous carriers."""
    return 4 * sum(_departures(residuals)) / _NOTICEABLE


def doubtful_tests(tests: Association, residuals: np.ndarray) -> np.ndarray:
    """The SNPs with a small p-value, among those too rare for the usual one to be trusted with these residuals."""
    snps = np.flatnonzero(tests.counts.spread < rare_below(residuals))
    snps = snps[tests.statistic[snps] > SADDLEPOINT_BEYOND**2]
    if not len(snps):
        return snps
    (sizes, values), (by_kurtosis, by_skew) = _classes(tests.counts.at(snps)), _departures(residuals)
    third, fourth = (np.sum(sizes * values**power, axis=0) for power in (3, 4))
    return snps[by_kurtosis * fourth + by_skew * third**2 > _NOTICEABLE]


def raise_p_values(tests: Association, snps: np.ndarray, log_p: np.ndarray) -> None:
    """Take a saddlepoint's p-values where they are noticeably larger."""
    scores = -np.minimum(log_p, 0) / np.log(10)
    raised = scores < tests.neg_log10_p(snps) - np.log10(1 + _NOTICEABLE)
    tests.statistic[snps[raised]], tests.status[snps[raised]] = statistic_of(scores[raised], tests.dof), Status.SPA


def correct_rare_alleles(tests: Association, residuals: np.ndarray) -> None:
    """Raise the p-values that the t distribution makes too small. `residuals` have one variance under the model."""
    if not len(snps := doubtful_tests(tests, residuals)):
        return
    (sizes, values), cumulants = _classes(tests.counts.at(snps)), _Cumulants.of(_standardised(residuals))
    statistic = tests.statistic[snps].astype(float)
    z = np.sqrt(statistic * (tests.dof + 1) / (tests.dof + statistic))
    raise_p_values(tests, snps, np.logaddexp(*(_log_tail(cumulants, sizes, side * values, z) for side in (1, -1))))
