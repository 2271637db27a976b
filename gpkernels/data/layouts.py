"""The types and shapes that the parts of a .model or .pca file must have, to agree with one another.

A zip's checksums catch damage. These checks catch a file that was edited or put together by another program,
before its arrays are broadcast or used as indices. Each raises ValueError, or whatever a missing part causes.
"""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..kernels import decode
from .call_coding import CODINGS
from .genotypes import VARIANT_DEFAULTS

_LARGEST = 1e35  # within float32
_AXIS_RANGE = 1e9  # loadings are squared in float32
_STATES = 4


def _require(condition: Any) -> None:
    if not condition:
        raise ValueError


def _numbers(value: Any, *shape: int, low: float = -_LARGEST, high: float = _LARGEST) -> None:
    """An array of this shape, or without a shape one number."""
    _require(isinstance(value, np.ndarray) if shape else isinstance(value, int | float))
    array = np.asarray(value)
    _require(array.shape == shape and array.dtype.kind in "if" and array.itemsize >= 4)
    _require(not array.size or low <= float(array.min()) <= float(array.max()) <= high)


def _positions(value: np.ndarray, count: int) -> None:
    _numbers(value, len(value), low=0, high=count - 1)
    _require(value.dtype.kind == "i")


def _line(calibration: Any) -> None:
    _numbers(np.asarray(calibration), 3 if len(calibration) == 3 else 2)


def _text(table: pd.DataFrame, *names: str) -> None:
    _require(len(table) and all(table[name].dtype == "str" and table[name].notna().all() for name in names))


def _variants(table: pd.DataFrame) -> int:
    _require(set(VARIANT_DEFAULTS) <= set(table.columns))
    _text(table, "CHROM", "ID", "A1", "A2")
    _numbers(table["POS"].to_numpy(), len(table), low=-(2**62), high=2**62)
    _require(table["CM"].dtype.kind in "if")
    return len(table)


def _summary(summary: dict[str, Any]) -> None:
    _require(isinstance(summary, dict))
    json.dumps(summary, default=lambda array: np.ndarray.tolist(array))


def _encoding(encoding: Any) -> int:
    """The number of columns that it gives."""
    factors = [levels for levels in encoding.covariates.values() if levels is not None]
    for levels in factors:
        _require(isinstance(levels, list) and 0 < len(levels) == len({v for v in levels if isinstance(v, str)}))
    candidates = len(encoding.covariates) + sum(len(levels) - 2 for levels in factors)
    _require(encoding.used.dtype == bool and encoding.used.shape == (candidates,))
    _numbers(encoding.means, candidates)
    _numbers(encoding.scales, candidates, low=1e-200)
    return 1 + int(encoding.used.sum())


def _projector(axes: dict[str, Any], snps: int) -> int:
    """The number of PCs."""
    _require(set(axes) == {"frequencies", "weights", "loadings", "eigenvalues", "noise"})
    pcs = len(axes["eigenvalues"])
    _numbers(axes["eigenvalues"], pcs, low=1 / _AXIS_RANGE, high=_AXIS_RANGE)
    _numbers(axes["frequencies"], snps, low=0, high=1)
    _numbers(axes["weights"], snps, low=0, high=_AXIS_RANGE)
    _numbers(axes["loadings"], snps, pcs, low=-_AXIS_RANGE, high=_AXIS_RANGE)
    _numbers(axes["noise"], low=0)
    varies = axes["frequencies"] * (1 - axes["frequencies"]) * axes["weights"]
    _require(pcs and np.all(varies @ axes["loadings"] ** 2 > 0))
    return pcs


def _trees(text: str, features: int) -> None:
    """LightGBM trusts its model text: it ends the process on a short array, and follows any index."""

    def entries(block: str) -> dict[str, list[str]]:
        pairs = (line.split("=") for line in block.split("\n")[1:] if line not in ("", "average_output"))
        return {key: values.split(" ") if values else [] for key, values in pairs}

    _require(text.endswith("\nend of parameters\n\npandas_categorical:null\n"))
    head, *blocks = text[: text.index("end of trees\n")].split("\nTree=")
    header = entries(head)
    _require(text.isascii() and header["max_feature_idx"] == [str(features - 1)])
    _require(header["num_class"] == header["num_tree_per_iteration"] == ["1"])
    sizes = [len(block) + len("\nTree=") for block in blocks]
    _require(sizes and [*sizes[:-1], sizes[-1] - 1] == list(map(int, header["tree_sizes"])))
    for block in blocks:
        tree = {key: np.array(values, float) for key, values in entries(block).items()}
        leaves = len(tree["leaf_value"])
        _numbers(tree["leaf_value"], leaves)
        _require(
            leaves and [tree[key].tolist() for key in ("num_leaves", "num_cat", "is_linear")] == [[leaves], [0], [0]]
        )
        _require(len(tree["threshold"]) == leaves - 1 and not np.any(tree["decision_type"] % 2))
        _require(len(tree["decision_type"]) == leaves - 1)
        _numbers(tree["split_feature"], leaves - 1, low=0, high=features - 1)
        for children in (tree["left_child"], tree["right_child"]):
            _numbers(children, leaves - 1, low=-leaves, high=leaves - 2)
            _require(np.all((children < 0) | (children > np.arange(leaves - 1))))


def _predictor(predictor: Any, variants: int, pcs: int) -> None:
    if predictor.snps is not None:
        _positions(predictor.snps, variants)
    snps, fixed = variants if predictor.snps is None else len(predictor.snps), _encoding(predictor.encoding)

    def part(other: Any, stored_as: str | None = None) -> None:
        _require(stored_as in (None, other.stored_as))
        _predictor(other, variants, pcs)

    match predictor.stored_as:
        case "linear-score":
            _numbers(predictor.effects, snps)
            _numbers(predictor.fixed, fixed)
            _numbers(predictor.pc_effects, pcs if len(predictor.pc_effects) else 0)
            _require(predictor.link in (None, "logit", "platt", "probit"))
            _numbers(predictor.centre)
            _line(predictor.calibration)
        case "kernel-machine":
            vectors, support = len(predictor.dual), predictor.support
            row = decode.missing_calls(0, vectors, decode.is_packed(support))
            _require(snps and support.dtype == row.dtype and support.shape == (snps, row.shape[1]))
            _numbers(predictor.dual, vectors)
            _numbers(predictor.norms, vectors, low=0)
            _numbers(predictor.scales, snps, low=0)
            _numbers(predictor.gamma, low=0)
            part(predictor.additive, "linear-score")
        case "trees":
            _positions(predictor.pcs, pcs)
            _numbers(predictor.influence, snps, low=0)
            _numbers(predictor.mean)
            _numbers(predictor.sd)
            _require(predictor.output in ("value", "probability", "log-odds"))
            _trees(predictor.text, snps + len(predictor.pcs) + fixed - 1)
            if predictor.prior is not None:
                part(predictor.prior, "linear-score")
        case "naive-bayes":
            _require(snps)
            _numbers(predictor.log_ratios, snps, _STATES)
            part(predictor.prior, "linear-score")
        case "network":
            for family, ratios in zip(predictor.families, predictor.log_ratios, strict=True):
                _positions(np.array(family), snps)
                _numbers(ratios, _STATES ** len(family))
            part(predictor.prior, "linear-score")
        case "rescaled":
            _numbers(predictor.slope)
            if predictor.calibration is not None:
                _line(predictor.calibration)
            part(predictor.inner)
            if predictor.offset is not None:
                part(predictor.offset, "linear-score")
        case "clustered":
            clusters = len(predictor.predictors)
            _require(isinstance(predictor.predictors, list) and clusters)
            _numbers(predictor.offsets, clusters)
            _numbers(predictor.medoids, clusters, 0 if predictor.axes is None else _projector(predictor.axes, variants))
            for member in predictor.predictors:
                part(member)


def _model(content: dict[str, Any]) -> None:
    variants, loadings = _variants(content["variants"]), content["pc_loadings"]
    _numbers(content["variants"]["A1_FREQ"].to_numpy(), variants, low=0, high=1)
    pcs = 0 if loadings is None else loadings.shape[1]
    if loadings is not None:
        _numbers(loadings, variants, pcs, low=-_AXIS_RANGE, high=_AXIS_RANGE)
    _summary(content["summary"])
    _require(isinstance(content["model"], str) and isinstance(content["settings"], dict))
    _require(content["predictors"].keys() == content["summary"].keys() == content["snp_columns"].keys())
    coding = content["coding"]
    _require(coding.values in (None, *CODINGS) and {type(coding.a2_is_ref), type(coding.absent_as_ref)} == {bool})
    _numbers(coding.haploid_calls or 0, low=0)
    for factor in content["odds_factors"].values():
        _numbers(factor, low=1e-300)
    for trait, predictor in content["predictors"].items():
        _numbers(content["coverage"][trait], low=1e-9, high=1)
        _predictor(predictor, variants, pcs)
        _require(isinstance(content["summary"][trait], dict))
        _require(all(column.shape == (variants,) for column in content["snp_columns"][trait].values()))


def _pca(content: dict[str, Any]) -> None:
    scores, pcs = content["scores"], _projector(content["projector"], _variants(content["variants"]))
    _require(list(scores.columns) == ["FID", "IID", *(f"PC{k + 1}" for k in range(pcs))])
    _text(scores, "FID", "IID")
    _numbers(scores.iloc[:, 2:].fillna(0).to_numpy(), len(scores), pcs)
    _numbers(content["total_variance"], low=1 / _AXIS_RANGE)
    _summary(content["summary"])


LAYOUTS: dict[str, Callable[[dict[str, Any]], None]] = {"model": _model, "pca": _pca}
