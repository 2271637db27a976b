"""That the calibration's cells tell a right figure from a wrong one."""

import numpy as np

from bench.monte_carlo import bias, coverage, false_positives


def test_only_misses_are_bold():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=2000)
    intervals = errors[:, None] + [-1.96, 1.96]
    right = bias(errors), coverage(intervals, 0), false_positives(rng.poisson(2, 100), 2)
    wrong = bias(errors + 0.2), coverage(intervals, 0.7), false_positives(rng.poisson(3, 100), 2)
    assert not any("*" in cell for cell in right) and all(cell.startswith("**") for cell in wrong)


def test_a_missing_interval_has_not_covered():
    assert coverage([[-1, 1]] * 19 + [[np.nan, np.nan]], 0) == "95.0 ± 4.9"
