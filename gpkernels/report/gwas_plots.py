"""Manhattan and quantile-quantile plots, thinned to the points that can be told apart."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from ..analysis.gwas import GENOME_WIDE_P
from ..data.outputs import PathLike
from .palette import COLOURS
from .style import figure

_OBSERVED = "Observed \N{MINUS SIGN}log\N{SUBSCRIPT ONE}\N{SUBSCRIPT ZERO} p"
_LABELS_ACROSS = 55  # a chromosome is labelled if its middle is this fraction of the axis from the last label


def thin(x: np.ndarray, y: np.ndarray, top: float, cells: tuple[int, int]) -> np.ndarray:
    """One point from each occupied cell of a grid finer than the markers."""
    column = (x * ((cells[0] - 1) / max(x.max(initial=0), 1e-9))).astype(np.intp)
    grid = np.full(cells, -1)
    grid[column, (y * ((cells[1] - 1) / top)).astype(np.intp)] = np.arange(len(x))
    return np.sort(grid[grid >= 0])


def _lay_out(variants: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, dict[float, str]]:
    """Each SNP's place on the axis, its chromosome's place in the order, and the ticks."""
    codes, names = variants["CHROM"].factorize()
    order = sorted(
        range(len(names)), key=lambda k: (not names[k].removeprefix("chr").isdigit(), len(names[k]), names[k])
    )
    codes, position = np.argsort(order)[codes], variants["POS"].to_numpy(float).clip(0)
    if not position.any():
        position = np.arange(len(codes), dtype=float)
    low, high = np.full(len(names), np.inf), np.zeros(len(names))
    np.minimum.at(low, codes, position)
    np.maximum.at(high, codes, position)
    widths = high - low + max((high - low).sum(), 1) * min(0.004, 0.1 / len(names))
    starts, ticks, last = np.cumsum(widths) - widths, {}, -np.inf
    for k, middle in zip(order, starts + (high - low) / 2):
        label = names[k].removeprefix("chr")
        if middle - last > widths.sum() / _LABELS_ACROSS * max(len(label) / 2, 1):
            ticks[last := middle] = label
    return position + (starts - low)[codes], codes, ticks


def plot_manhattan(path: PathLike, variants: pd.DataFrame, neg_log10_p: np.ndarray, title: str) -> None:
    tested, threshold = ~np.isnan(neg_log10_p), -np.log10(GENOME_WIDE_P)
    x, codes, ticks = _lay_out(variants)
    x, y, codes = x[tested], neg_log10_p[tested], codes[tested]
    top = 1.06 * y.max(initial=threshold)
    shown = thin(x, y, top, (600, 200))
    with figure(10, 3.6, layout=None) as canvas:
        axes = canvas.add_axes((0.065, 0.14, 0.925, 0.77))
        for parity, colour in enumerate((COLOURS[0], COLOURS[5])):
            points = shown[codes[shown] % 2 == parity]
            axes.plot(x[points], y[points], "o", color=colour, markersize=2.8, markeredgewidth=0)
        axes.axhline(threshold, color=COLOURS[1], linewidth=0.8, linestyle="--")
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.set(xlabel="Chromosome", ylabel=_OBSERVED, ylim=(0, top), xmargin=0.008)
        axes.set_title(title, loc="left")
        canvas.savefig(path, pil_kwargs={"compress_level": 1})


def plot_qq(path: PathLike, neg_log10_p: np.ndarray, title: str) -> None:
    y = np.sort(neg_log10_p[~np.isnan(neg_log10_p)])[::-1]
    x = -np.log10(np.arange(1, len(y) + 1) / (len(y) + 1))
    top = 1.06 * max(y[0], x[0] + 1)
    shown, ranks = thin(x, y, top, (500, 500)), np.geomspace(1, len(y), 60)
    band = [-np.log10(betaincinv(ranks, len(y) + 1 - ranks, q)) for q in (0.025, 0.975)]
    with figure(4.2, 4.2, layout=None) as canvas:
        axes = canvas.add_axes((0.15, 0.12, 0.82, 0.8))
        axes.fill_between(-np.log10(ranks / (len(y) + 1)), *band, color=COLOURS[7], alpha=0.25, linewidth=0)
        axes.plot([0, x[0]], [0, x[0]], color=COLOURS[1], linewidth=0.8)
        axes.plot(x[shown], y[shown], "o", markersize=2.8, markeredgewidth=0, color=COLOURS[0])
        axes.set(xlabel=_OBSERVED.replace("Observed", "Expected"), ylabel=_OBSERVED, xlim=(0, None), ylim=(0, top))
        axes.set_title(title, loc="left")
        canvas.savefig(path, pil_kwargs={"compress_level": 1})
