"""The scale of a quantitative trait, and the slips that a few records can make on it."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError

TRANSFORMS = ("none", "log", "rank")
_FEWEST_RECORDS = 50
_MOST_SLIPS = 5


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The normal quantile of (rank - 1/2) / n. Ties share their mean rank, and NaN stays."""
    from scipy.special import ndtri

    ranks = pd.Series(values).rank()
    return ndtri((ranks.to_numpy() - 0.5) / ranks.count())


def transformed(values: np.ndarray, transform: str | None, name: str, ids: pd.Series) -> np.ndarray:
    if transform != "log":
        return normal_scores(values) if transform == "rank" else values
    if (bad := np.flatnonzero(values <= 0)).size:
        raise InputError(
            f"Trait {name!r} has {len(bad):,} values without a logarithm, such as {values[bad[0]]:g} for sample "
            f"{ids.iloc[bad[0]]!r}. Use --transform rank, or add a constant to the trait."
        )
    return np.log(values)


def with_scale(predictions: pd.DataFrame, facts: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """If any trait was transformed, a last column says on which scale each row is."""
    scales = {trait: str(known.get("scale", "original")) for trait, known in facts.items()}
    if set(scales.values()) <= {"original"}:
        return predictions
    return predictions.assign(scale=predictions["trait"].map(scales))


def _share_of_squares(value: float, rest: np.ndarray) -> float:
    squares = np.square((together := np.append(rest, value)) - together.mean())
    return squares[-1] / squares.sum() if squares.any() else 0.0


def refuse_dominant_records(values: np.ndarray, name: str, ids: pd.Series) -> None:
    """A lost decimal point or another unit would decide the whole fit."""
    present = np.flatnonzero(~np.isnan(values))
    if len(present) < _FEWEST_RECORDS:
        return
    distance = np.abs(values[present] - np.median(values[present]))
    farthest = np.argpartition(-distance, range(_MOST_SLIPS))
    order, spread = present[farthest], np.median(distance) > 0
    # Several slips hide one another, so each is also judged, more strictly, without those beyond it.
    for count in range(_MOST_SLIPS if spread else 1, 0, -1):
        rest = values[order[count:]]
        if _share_of_squares(values[order[count - 1]], rest) > (0.5 if count == 1 else 0.95):
            records = ", ".join(f"{values[k]:g} for sample {ids.iloc[k]!r}" for k in order[:count])
            raise InputError(
                f"Trait {name!r} has {records}, which holds over half of its sum of squares; the other values run "
                f"from {rest.min():g} to {rest.max():g}. Correct a slip, or write NA. If it is real, go on with "
                "--transform log, rank or none."
            )
