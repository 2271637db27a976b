"""Models and selectors as scikit-learn estimators. Nothing else in the package imports this module."""

import warnings
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import ClassifierTags, Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from .analysis.study import StudyOptions, prepare_study
from .data.coding import Coding, CodingName
from .data.genotypes import Genotypes
from .data.missing_codes import NO_CODES
from .errors import InputError, some
from .evaluation.methods import make_model, make_selector
from .evaluation.recipes import AUTO, Recipe
from .evaluation.settings import with_settings
from .models.base import Model
from .selection.base import Selector

__all__ = ["GenomicClassifier", "GenomicRegressor", "SnpSelector"]

_FEWEST_SAMPLES = 4
_LEAST_COVERAGE, _MANY_SNPS = 0.25, 100  # one gap among a few selected SNPs must not void a whole search with NaN


def _refuse_other_order(X: Any, y: Any) -> None:
    """scikit-learn pairs rows as they come, whatever their labels say."""
    if not (isinstance(X, pd.DataFrame) and isinstance(y, pd.Series | pd.DataFrame)) or X.index.equals(y.index):
        return
    if not any(pd.api.types.is_integer_dtype(index) for index in (X.index, y.index)) or set(X.index) == set(y.index):
        raise InputError(
            f"The rows of X ({some(X.index, 3)}) and y ({some(y.index, 3)}) have other labels, or another order. "
            "Pass `y.loc[X.index]`, or `y.to_numpy()` if they are the same samples in the same order."
        )


class _Adapter(BaseEstimator):
    _parameter: str  # the one that holds the method
    coding: CodingName
    pcs: int
    seed: int
    check_y: bool

    def _method(self) -> Any:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Also takes the method's own settings, as in `model__kind` or `selector__trees`."""
        prefix = f"{self._parameter}__"
        settings = {name.removeprefix(prefix): params.pop(name) for name in list(params) if name.startswith(prefix)}
        super().set_params(**params)
        if settings:
            setattr(self, self._parameter, with_settings(self._method(), settings))
        return self

    def _training(self, X: Any, y: Any, **checks: Any) -> tuple[np.ndarray, np.ndarray]:
        _refuse_other_order(X, y)
        X, y = validate_data(self, X, y, ensure_all_finite="allow-nan", ensure_min_samples=_FEWEST_SAMPLES, **checks)
        self.coding_ = Coding.learn(X, self.coding)
        return self.coding_.dosages(X), y

    def _options(self, trait_type: str) -> StudyOptions:
        options: StudyOptions = {"trait_type": trait_type, "pcs": self.pcs, "seed": self.seed}
        return options if self.check_y else options | {"transform": "none", "missing_value": NO_CODES}


class _ModelAdapter(_Adapter):
    _parameter = "model"

    def __init__(
        self,
        model: str | Model = "gblup",
        *,
        pcs: int = 0,
        coding: CodingName = "auto",
        seed: int = 1,
        check_y: bool = True,
    ):
        self.model = model
        self.pcs = pcs
        self.coding = coding
        self.seed = seed
        self.check_y = check_y

    def _method(self) -> Model:
        return make_model(self.model, {})

    def _fit(self, dosages: np.ndarray, y: np.ndarray, trait_type: str) -> Self:
        self.model_ = self._method().fit(
            Genotypes.from_matrix(dosages, coding="0/1/2"), y.astype(float), **self._options(trait_type)
        )
        return self

    def _predict(self, X: Any, column: str) -> np.ndarray:
        check_is_fitted(self, "model_")
        X = validate_data(self, X, ensure_all_finite="allow-nan", reset=False)
        vouched = self.coding != "auto" or self.coding_.name != "counts"
        least = _LEAST_COVERAGE if X.shape[1] >= _MANY_SNPS else 0
        table = self.model_.predict(self.coding_.dosages(X), min_overlap=least, trust_coding=vouched)
        return table[column].to_numpy(float, copy=True)


class GenomicRegressor(RegressorMixin, _ModelAdapter):
    """A model, by name or as an object, for a quantitative trait. `model_` is the `FittedModel`.

    X holds allele counts or dosages, with NaN for missing. `coding` says how other numbers are read.
    `check_y=False` lets through an extreme value of y, or one that looks like a code for missing.
    """

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit(*self._training(X, y, y_numeric=True), "quantitative")

    def predict(self, X: Any) -> np.ndarray:
        return self._predict(X, "prediction")


class GenomicClassifier(ClassifierMixin, _ModelAdapter):
    """Like `GenomicRegressor`, for two classes. The second of `classes_` is the case."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        dosages, y = self._training(X, y)
        check_classification_targets(y)
        self.classes_, is_case = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            found = "one class" if len(self.classes_) == 1 else f"{len(self.classes_):,} classes"
            raise InputError(f"Only binary classification is supported. y has {found}: {some(self.classes_)}.")
        return self._fit(dosages, is_case, "binary")

    def predict_proba(self, X: Any) -> np.ndarray:
        case = self._predict(X, "probability")
        return np.column_stack([1 - case, case])

    def predict(self, X: Any) -> np.ndarray:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]


class SnpSelector(SelectorMixin, _Adapter):
    """Keeps the `size` best SNPs of a selector, or with "auto" all that it offers. A y with two values is binary.

    `variants` has CHROM and POS for each column of X, for the selectors that use positions.
    `selected_` holds the columns kept, best first.
    """

    _parameter = "selector"

    def __init__(
        self,
        selector: str | Selector = "pvalue",
        size: int | Literal["auto"] = 1000,
        *,
        variants: pd.DataFrame | None = None,
        pcs: int = 0,
        coding: CodingName = "auto",
        seed: int = 1,
        check_y: bool = True,
    ):
        self.selector = selector
        self.size = size
        self.variants = variants
        self.pcs = pcs
        self.coding = coding
        self.seed = seed
        self.check_y = check_y

    def _method(self) -> Selector:
        return make_selector(self.selector, {"seed": self.seed})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        if self._method().binary_only:
            tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        if self.size != AUTO and not (isinstance(self.size, int | np.integer) and self.size > 0):
            raise InputError(f"size must be a positive whole number or 'auto'; got {self.size!r}.")
        dosages, y = self._training(X, y)
        levels, codes = np.unique(y, return_inverse=True)
        trait, trait_type = (codes, "binary") if len(levels) == 2 else (y, "quantitative")
        geno, selector = Genotypes.from_matrix(dosages, variants=self.variants, coding="0/1/2"), self._method()
        study = prepare_study(geno, trait, self._options(trait_type))
        study.check(selector.check)
        (ranking,) = selector.rank(study.cohort, study.tasks)
        if (chosen := Recipe("", selector.label, str(self.size)).choose(ranking)) is None:
            warnings.warn(f"{selector.label} offers {len(ranking.order):,} SNPs, not {self.size:,}.", stacklevel=2)
        self.selected_ = ranking.order if chosen is None else chosen
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "selected_")
        return np.isin(np.arange(self.n_features_in_), self.selected_)
