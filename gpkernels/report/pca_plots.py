"""The scree plot, and plots of samples on pairs of PCs."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from ..analysis.pca import PCA
from ..data.outputs import PathLike
from .palette import COLOURS, GREY
from .style import figure

_GROUP_COLOURS = COLOURS[:-1]
_MARKERS = "o^s"
_LONGEST_LABEL = 40


def plot_scree(result: PCA, path: PathLike) -> None:
    percent = 100 * result.variance_explained
    with figure(5, 3.2, layout=None) as fig:
        axis = fig.add_axes((0.13, 0.15, 0.84, 0.81))
        axis.plot(1 + np.arange(len(percent)), percent, marker="o", markersize=4)
        axis.set(xlabel="Principal component", ylabel="Variance explained (%)", ylim=(0, 1.08 * percent[0]))
        axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        fig.savefig(path)


def _layers(groups: pd.Series) -> list[tuple[str, np.ndarray, str, str]]:
    """Label, members, colour and marker of each group. Those beyond the styles share grey with the unlabelled."""
    styles = [(colour, marker) for marker in _MARKERS for colour in _GROUP_COLOURS]
    named = groups.value_counts().index[: len(styles)].sort_values()  # by name, so that two plots agree
    layers = [(str(name), groups.isin([name]).to_numpy(), *style) for name, style in zip(named, styles)]
    rest = ~groups.isin(named).to_numpy()
    return [("other", rest, GREY, "o")] * bool(rest.any()) + layers


def plot_scores(
    result: PCA, path: PathLike, groups: pd.Series | None = None, projected: pd.DataFrame | None = None
) -> None:
    """PC1 against PC2 and PC3 against PC4. `projected` samples are drawn over the reference, in its place.

    `groups` has a label for each sample drawn, in order.
    """
    reference = result.scores.assign(row=result.scores.index + 1)
    shown = reference if projected is None else projected.assign(row=projected.index + 1)
    names = list(result.scores.columns[2:6])
    pairs = [(names[k], names[k + 1]) for k in range(0, len(names) - 1, 2)] or [(names[0], None)]
    everyone = [("projected", np.ones(len(shown), bool), COLOURS[0], "o")]
    chosen = everyone if groups is None else _layers(groups)
    layers = [(label, shown.loc[rows], colour, marker) for label, rows, colour, marker in chosen]
    if projected is not None:
        layers.insert(0, ("reference", reference, "#D5D5D5", "o"))
    titles = {name: f"{name} ({share:.2%})" for name, share in zip(names, result.variance_explained)}
    labels = [f"{label[:_LONGEST_LABEL]} ({len(table):,})" for label, table, _, _ in layers]
    legend_width = 0 if groups is None and projected is None else 0.4 + 0.075 * max(map(len, labels))
    width, size = 4.2 * len(pairs) + legend_width, np.clip(90 / np.sqrt(len(shown)), 1, 5)

    with figure(width, 3.9, layout=None) as fig:
        for panel, (x, y) in enumerate(pairs):
            axis = fig.add_axes(((4.2 * panel + 0.8) / width, 0.13, 3.3 / width, 0.84))
            for _, table, colour, marker in layers:
                heights = table["row"] if y is None else table[y]
                axis.plot(table[x], heights, marker, color=colour, markersize=size, markeredgewidth=0, alpha=0.75)
            axis.set(xlabel=titles[x], ylabel=titles.get(y, "Sample"))
            axis.locator_params(nbins=5)
        if legend_width:
            corner = (1 - legend_width / width, 1)
            options = {"markerscale": 6 / size, "labelspacing": 0.3, "handletextpad": 0.1, "fontsize": 8}
            fig.legend(axis.lines, labels, loc="upper left", bbox_to_anchor=corner, **options)  # type: ignore[call-overload]
        fig.savefig(path)
