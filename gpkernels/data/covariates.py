"""From a table of covariates to the columns of a design matrix, as learnt from training samples."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from ..errors import InputError, some
from .lookalikes import loose_label
from .traits import label

_ALIASED = 1e-9  # share of a column's sum of squares that earlier columns leave unexplained
_MANY_LEVELS = 10
_WITH_UNIT = r"^[+-]?\d+(?:[.,]\d+)? ?([^\d.,]+)$"
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3})[-/. ](?:19|20)\d\d\b|\d\d?/\d\d?/\d\d$"


def is_factor(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column)


def refuse_empty(covariates: pd.DataFrame, source: object) -> None:
    """No sample would be left to train on."""
    if len(empty := covariates.columns[covariates.isna().all()]):
        raise InputError(
            f"{source}: the column {empty[0]!r} is empty for every genotyped sample. Fill it in, delete it, or "
            "choose the other covariates with --covar-name."
        )


def refuse_measurements_as_text(column: pd.Series, place: str, to_keep: str) -> None:
    """Dates, values with units and names would each become a factor, which absorbs much of the trait."""
    if not is_factor(column) or (count := column.nunique()) <= _MANY_LEVELS:
        return
    levels = pd.Series(column.dropna().unique()).astype(str)
    units = levels.str.extract(_WITH_UNIT)[0].str.lower().str.removesuffix("s")
    if levels.str.match(_DATE).mean() > 0.5:
        found = "dates"
    elif 2 * units.value_counts().to_numpy().max(initial=0) > count:
        found = "numbers with a unit"
    elif levels.str.fullmatch(r"-?\d*\.\d+").mean() > 0.5:
        found = "numbers as text"
    elif count > 0.9 * column.count():
        found = "another label for nearly every sample"
    else:
        return
    raise InputError(
        f"{place} holds {found} ({some(levels, 2)}), which would make a factor of {count:,} levels. If that is "
        f"meant, {to_keep}. Otherwise write plain numbers, or leave the column out."
    )


def _level_codes(column: pd.Series, levels: list[str]) -> np.ndarray:
    """Each sample's level, or -1. A later table may spell a level otherwise."""
    text = _levels(column)
    codes = pd.Index(levels).get_indexer(text)
    if (unseen := (codes < 0) & text.notna().to_numpy()).any():
        loose = {loose_label(level): code for code, level in enumerate(levels)}
        found = {level: loose.get(loose_label(level), -1) for level in text[unseen].unique()}
        codes[unseen] = text[unseen].map(found)
    return codes


def _levels(column: pd.Series) -> pd.Series:
    return column if column.dtype == "str" else column.astype(object).map(label, na_action="ignore")


def independent_columns(matrix: np.ndarray) -> np.ndarray:
    """Which columns are not combinations of those to their left, by a Cholesky that skips them."""
    products = matrix.T @ matrix
    factor = np.zeros_like(products)
    for j in range(len(products)):
        rest = products[j:, j] - factor[j:, :j] @ factor[j, :j]
        if rest[0] > _ALIASED * products[j, j]:
            factor[j:, j] = rest / np.sqrt(rest[0])
    return np.diag(factor) > 0


@dataclass
class Encoding:
    """An intercept, then columns centred and scaled on the training samples.

    Zero is therefore the training average, which a missing value or an unseen level receives.
    """

    stored_as: ClassVar[str] = "encoding"
    covariates: dict[str, list[str] | None]  # a factor's levels, the first being the reference
    used: np.ndarray  # per candidate column after the intercept: False if aliased
    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def learn(cls, training: pd.DataFrame) -> "Encoding":
        covariates = {
            name: sorted(_levels(column).unique()) if is_factor(column) else None for name, column in training.items()
        }
        raw = cls._expand(covariates, training)
        means, scales = raw.mean(axis=0), raw.std(axis=0)
        varies = scales > 1e-12 * np.abs(means)
        scales = np.where(varies, scales, 1)
        return cls(covariates, independent_columns((raw - means) / scales * varies), means, scales)

    @staticmethod
    def _expand(covariates: dict[str, list[str] | None], table: pd.DataFrame) -> np.ndarray:
        blocks = [np.empty((len(table), 0))]
        for name, levels in covariates.items():
            column = table.get(name, pd.Series(np.nan, table.index))
            if levels is not None:
                codes = _level_codes(column, levels)[:, None]
                blocks.append(np.where(codes < 0, np.nan, codes == np.arange(1, len(levels))))
            elif is_factor(column) and column.notna().any():
                raise InputError(f"Covariate {name!r} was numeric in training, but has {some(column.dropna(), 2)}.")
            else:
                blocks.append(column.to_numpy(float, na_value=np.nan)[:, None])
        return np.hstack(blocks)

    def _candidates(self) -> np.ndarray:
        names = [
            name if level is None else f"{name}={level}"
            for name, levels in self.covariates.items()
            for level in ([None] if levels is None else levels[1:])
        ]
        return np.array(names, object)

    @property
    def names(self) -> list[str]:
        return ["intercept", *self._candidates()[self.used]]

    @property
    def dropped(self) -> list[str]:
        constant = [name for name, levels in self.covariates.items() if levels is not None and len(levels) == 1]
        return [*constant, *self._candidates()[~self.used]]

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        centred = np.nan_to_num((self._expand(self.covariates, table) - self.means) / self.scales)
        return np.column_stack([np.ones(len(table)), centred[:, self.used]])

    def unknown(self, table: pd.DataFrame) -> np.ndarray:
        """Which samples have a missing value or a level that training never saw."""
        return np.isnan(self._expand(self.covariates, table)).any(axis=1)

    def new_levels(self, table: pd.DataFrame) -> np.ndarray | None:
        """A number for each combination of levels that training never saw, and 0 for samples without one."""
        combined = np.zeros(len(table), int)
        for name, levels in self.covariates.items():
            if levels is not None and (unseen := _level_codes(table[name], levels) < 0).any():
                own = np.where(unseen, 1 + pd.factorize(table[name])[0], 0)
                combined = np.unique(np.r_[0, combined * (own.max() + 1) + own], return_inverse=True)[1][1:]
        return combined if combined.any() else None

    def to_original_units(self) -> np.ndarray:
        """The matrix that turns coefficients of `matrix` into effects per unit and against the reference."""
        transform = np.diag(np.r_[1, 1 / self.scales[self.used]])
        transform[0, 1:] = -(self.means / self.scales)[self.used]
        return transform
