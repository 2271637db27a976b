"""95% intervals from the restricted likelihood itself, which hold where a variance is at or near zero.

Each is the range of its quantity over all (vg, ve) that a likelihood-ratio test would not reject.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import lambertw, ndtri

from ..kernels import reml
from ..kernels.algebra import fetch

_Z = float(ndtri(0.975))
_TOLERANCE, _MOST_STEPS = 1e-4, 60  # on the root of the deviance
_FIRST_STEP = 0.1  # of the way from the estimate to a limit
_POINTS = 25  # between the ends of the ratio's interval, at which the variances' ranges are taken


def _crossing(distance: Callable[[float], float], inside: float, outside: float) -> float:
    """Where `distance`, which is 0 at `inside` and nearly linear, reaches Z. `outside` if it never does."""
    if inside == outside or distance(outside) <= _Z:
        return outside
    last, last_distance, point = inside, 0.0, inside + _FIRST_STEP * (outside - inside)
    for step in range(_MOST_STEPS):
        if abs((found := distance(point)) - _Z) < _TOLERANCE:
            break
        inside, outside = (point, outside) if found < _Z else (inside, point)
        secant = point + (_Z - found) * (point - last) / (found - last_distance) if found != last_distance else np.nan
        trusted = min(inside, outside) < secant < max(inside, outside) and step < _MOST_STEPS // 3
        last, last_distance, point = point, found, secant if trusted else (inside + outside) / 2
    return point


@dataclass
class Profile:
    """The likelihood along vg / ve, which is searched as a share from 0 to 1, as in `reml`."""

    data: reml.Rotated
    ratio: float  # the estimate
    probes: float = np.inf  # a likelihood from so many random ones adds 1 / probes to the estimate's variance

    @cached_property
    def _scale(self) -> float:
        return reml.kernel_scale(self.data)

    @property
    def _dispersion(self) -> float:
        return 1 + 1 / self.probes

    def _ratio_at(self, share: float) -> float:
        return share / (1 - share) / self._scale

    def _solved(self, ratio: float) -> tuple[float, float]:
        at = reml.where_data_are(reml.solve_at, self.data)(self.data, ratio)
        loglik, ve = fetch((at.loglik, at.ve))
        return float(loglik), float(ve)

    @cached_property
    def _highest(self) -> float:
        return self._solved(self.ratio)[0]

    def _distance(self, share: float) -> float:
        deviance = 2 * (self._highest - self._solved(self._ratio_at(share))[0]) / self._dispersion
        return np.inf if np.isnan(deviance) else max(deviance, 0.0) ** 0.5

    @cached_property
    def _shares(self) -> list[float]:
        best, top = (ratio / (1 + ratio) for ratio in (self.ratio * self._scale, reml.MAX_RATIO))
        with np.errstate(all="ignore"):
            return [_crossing(self._distance, best, limit) for limit in (0.0, top)]

    def ratios(self) -> list[float]:
        return [float(self._ratio_at(share)) for share in self._shares]

    def variances(self) -> tuple[list[float], list[float]]:
        """The intervals of vg and of ve."""
        low, high = self._shares
        # The region's edge is steepest at its ends, so the points crowd there.
        shares = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, _POINTS))) / 2
        ratios = np.array([self._ratio_at(share) for share in shares])
        loglik, ve = np.array([self._solved(ratio) for ratio in ratios]).T
        # At a given ratio, dividing ve by t adds dof (t - 1 - log t) to the deviance.
        spare = np.maximum((self._dispersion * _Z**2 - 2 * (self._highest - loglik)) / float(self.data.dof), 1e-12)
        least, most = (ve / -lambertw(-np.exp(-1 - spare), branch).real for branch in (-1, 0))
        vg = [float(np.nanmin(ratios * least)), float(np.nanmax(ratios * most))]
        return vg, [float(np.nanmin(least)), float(np.nanmax(most))]
