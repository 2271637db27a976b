"""One look for every plot. Figures are built without pyplot, so no global state is touched."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.rcsetup import cycler

from .palette import COLOURS

_STYLE: dict = {
    "text.parse_math": False,  # a trait named $x$ stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "font.size": 9,
    "legend.frameon": False,
    "savefig.dpi": 130,
}
# For the scripts that DejaVu Sans lacks, as Linux, macOS and Windows supply them.
_OTHER_SCRIPTS = (
    *("Noto Sans CJK JP", "Noto Sans Devanagari", "Noto Sans Bengali", "Noto Sans Thai", "Noto Sans Ethiopic"),
    *("Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),
)


@cache
def _fonts() -> list[str]:
    installed = set(get_font_names())
    return ["DejaVu Sans", *(name for name in _OTHER_SCRIPTS if name in installed)]


@contextmanager
def figure(width: float, height: float, layout: str | None = "constrained") -> Iterator[Figure]:
    """Draw and save within this block. Fixed margins, with `layout=None`, draw twice as fast."""
    with mpl.rc_context(_STYLE | {"font.family": _fonts()}), warnings.catch_warnings():
        # A letter that no installed font has is drawn as a box. The file's name and the tables spell it.
        warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from")
        yield Figure(figsize=(width, height), layout=layout)  # type: ignore[arg-type]
