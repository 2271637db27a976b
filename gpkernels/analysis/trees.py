"""Growing forests and boosted trees with LightGBM."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import require_between
from ..runtime import Advance

if TYPE_CHECKING:
    from lightgbm import Booster

HISTOGRAM_MEGABYTES = 256
# A float32 matrix for the cohort and one for the training samples, then LightGBM's sample of it and its bins.
BYTES_PER_VALUE = 22
_THREADS_PAY_FROM = 2**22  # values in the matrix; below this, threads spend their time waiting for each other


def require_tree_settings(trees: int | None, min_leaf: int) -> None:
    require_between("--trees", trees, 1)
    require_between("--min-leaf", min_leaf, 1)


def threads_for(x: np.ndarray) -> int:
    """0 leaves the choice to OpenMP, which --threads limits."""
    return int(x.size < _THREADS_PAY_FROM)


def split_share(features: int, binary: bool) -> float:
    """Breiman's share of the features to try at each split: their square root, or a third for regression."""
    return features**-0.5 if binary else 1 / 3


def forest_settings(x: np.ndarray, share: float, min_leaf: int) -> dict[str, Any]:
    """Squared error on a 0/1 trait is Gini impurity, so one kind of forest serves both kinds of trait."""
    usable = int(np.count_nonzero(np.ptp(x, axis=0))) or 1
    # LightGBM draws features with the low bits of a congruential generator. An even number of draws per
    # split falls into step with them, and some columns are then split on three times as often as others.
    tried = min(int(share * usable) | 1, usable)
    return {
        "boosting": "rf",
        "objective": "regression",
        "bagging_fraction": 0.632,  # the share of distinct samples in a bootstrap
        "feature_fraction_bynode": tried / usable,
        "min_data_in_leaf": min_leaf,
        "num_leaves": int(np.clip(len(x) // min_leaf, 2, 2**17)),
    }


def grow(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    trees: int,
    seed: int,
    settings: dict[str, Any],
    advance: Advance,
    offset: np.ndarray | None = None,
) -> "Booster":
    """Fit LightGBM with these `settings`, calling `advance` after each tree. The trees add to `offset`."""
    import lightgbm

    common = {
        "seed": seed,
        "deterministic": True,
        "force_row_wise": True,  # two or three times quicker for genotypes, at every shape tried
        "num_threads": threads_for(x),
        "verbosity": -1,
        "metric": "none",
        "bagging_freq": 1,
        "histogram_pool_size": HISTOGRAM_MEGABYTES,
        # Rare genotypes keep a bin of their own, and no time goes on looking for exclusive features.
        "min_data_in_bin": 1,
        "enable_bundle": False,
        "is_enable_sparse": False,
        "feature_pre_filter": False,
    }
    data = lightgbm.Dataset(x, y, weight=weights / weights.mean(), init_score=offset)
    return lightgbm.train(common | settings, data, trees, callbacks=[lambda _: advance(1)], keep_training_booster=True)
