"""Heritability as a share of the variance among the training samples, with its errors."""

from typing import Any, NamedTuple

import numpy as np


class Scales(NamedTuple):
    """The variance among the samples is `genetic` vg + `residual` ve."""

    genetic: float = 1.0
    residual: float = 1.0

    @classmethod
    def of(cls, mean_diagonal: float, mean_relationship: float, weights: np.ndarray) -> "Scales":
        """What all samples share adds nothing to the variance among them."""
        return cls(max(float(mean_diagonal - mean_relationship), 0.0), float(np.mean(1 / weights)))

    def h2(self, ratio: float) -> float:
        """From vg / ve."""
        return self.genetic * ratio / (self.genetic * ratio + self.residual)

    def slope(self, ratio: float) -> float:
        """Of h2 in vg / ve."""
        return self.genetic * self.residual / (self.genetic * ratio + self.residual) ** 2


def ratio_error(vg: float, ve: float, covariance: np.ndarray) -> float:
    """The standard error of vg / ve by the delta method, from the covariance of (vg, ve)."""
    gradient = np.array([1, -vg / ve]) / ve
    return float(np.sqrt(abs(gradient @ covariance @ gradient)))


def variance_statistics(vg: float, ve: float, information: np.ndarray, scales: Scales) -> dict[str, Any]:
    """Estimates and standard errors, from the average information for (vg, ve)."""
    (kk, ki), (_, ii) = information
    errors: list[Any] = [None] * 4
    if (determinant := kk * ii - ki**2) > 1e-12 * abs(kk * ii):
        covariance = np.array([[ii, -ki], [-ki, kk]]) / determinant
        errors = np.sqrt(np.abs([*covariance.diagonal(), covariance.sum()])).tolist()
        errors.append(scales.slope(vg / ve) * ratio_error(vg, ve, covariance))
    return {
        "vg": vg,
        "ve": ve,
        "h2": scales.h2(vg / ve),
        **dict(zip(("vg_se", "ve_se", "vp_se", "h2_se"), errors)),
        "vg_scale": scales.genetic,
        "ve_scale": scales.residual,
    }


def unscaled_share(statistics: dict[str, Any]) -> tuple[float, float]:
    """GCTA's vg / (vg + ve) and its standard error, or NaN for none."""
    vg, ve, unscaled = statistics["vg"], statistics["ve"], Scales()
    of_vg, of_ve, of_sum = np.array([statistics[f"{name}_se"] for name in ("vg", "ve", "vp")], float) ** 2
    between = (of_sum - of_vg - of_ve) / 2
    error = ratio_error(vg, ve, np.array([[of_vg, between], [between, of_ve]]))
    return unscaled.h2(vg / ve), unscaled.slope(vg / ve) * error
