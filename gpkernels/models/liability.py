"""From a sample of cases and controls to their population: probabilities, and h2 on the liability scale."""

import math
from collections.abc import Collection, Mapping

import pandas as pd
from scipy.special import ndtri

from ..errors import InputError, some

Prevalence = float | Mapping[str, float]


def liability_factor(prevalence: float, case_share: float) -> float:
    """What turns h2 of 0/1 values, and its SE, into h2 of a normal liability (Lee et al. 2011, equation 23)."""
    density = math.exp(-(ndtri(prevalence) ** 2) / 2) / math.sqrt(2 * math.pi)
    return (prevalence * (1 - prevalence) / density) ** 2 / (case_share * (1 - case_share))


def odds_factor(prevalence: float, case_share: float) -> float:
    """Sampling by status multiplies everyone's odds alike, and this undoes it."""
    return prevalence / (1 - prevalence) * (1 - case_share) / case_share


def scale_odds(table: pd.DataFrame, factors: Mapping[str, float]) -> pd.DataFrame:
    """Predictions, with the odds of these traits multiplied."""
    if not factors or "probability" not in table:
        return table
    before, factor = table["probability"], table["trait"].map(factors).fillna(1)
    return table.assign(probability=factor * before / (factor * before + (1 - before)))


def prevalence_by_trait(prevalence: Prevalence, binary_traits: Collection[str]) -> dict[str, float]:
    """One number serves every binary trait."""
    chosen = dict(prevalence) if isinstance(prevalence, Mapping) else dict.fromkeys(binary_traits, prevalence)
    if not binary_traits:
        raise InputError("--prevalence needs a binary trait, and there is none. Leave it out.")
    if others := [trait for trait in chosen if trait not in binary_traits]:
        raise InputError(f"--prevalence names {some(others)}, but the binary traits are {some(binary_traits)}.")
    for value in chosen.values():
        if not 0 < value < 1:
            raise InputError(f"--prevalence must be a share above 0 and below 1, such as 0.01 for 1%; got {value:g}.")
    return chosen
