"""How figures look, and how one drawing becomes a PDF and a PNG for a journal and an SVG for a page."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise.files import write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLUMN, PAGE = 3.4, 7.0
"""The widths of a journal's column and page, in inches. A column also suits a phone."""

INK, GREY, FAINT = "#1b2430", "#6b7480", "#e3e7ec"
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c6d31")
"""Mostly Okabe and Ito's palette, which colour-blind readers can tell apart. MARKERS does the same for grey print."""
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # A name such as $a_b$ stays text. So give log axes plain tick labels.
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "foldwise",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # A fixed place spares measuring every tick label again.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "figure.labelsize": 8,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], INK),
    **dict.fromkeys(["axes.edgecolor", "xtick.color", "ytick.color"], GREY),
}
_FORMATS: dict[str, dict[str, Any]] = {
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": 300, "pil_kwargs": {"compress_level": 3}},
    "svg": {"metadata": dict.fromkeys(["Date", "Creator", "Format", "Type"])},
}

Draw = Callable[["Figure"], object]
"""Fills an empty figure. It may change the figure's height."""


@dataclass(frozen=True)
class Chart:
    """A finished figure. The template macro `chart` shows it."""

    name: str
    caption: str
    width: float
    files: dict[str, bytes]
    """By suffix."""
    narrow: bytes | None
    """An SVG one column wide, which replaces a wider one on a phone."""

    def save(self, folder: Path) -> None:
        for suffix in ("pdf", "png"):
            write(folder / f"{self.name}.{suffix}", self.files[suffix])


def chart(
    name: str, caption: str, draw: Draw, width: float = COLUMN, height: float = 2.8, reflow: bool = False
) -> Chart:
    """Draw a figure in the house style.

    With `reflow`, `draw` is called once more on a figure one column wide, for phones, and should arrange its panels by
    `figure.get_figwidth()`. Without it, a phone scrolls a wide figure sideways.
    """
    files = _render(draw, width, height, *_FORMATS)
    narrow = _render(draw, COLUMN, height, "svg")["svg"] if reflow and width > COLUMN else None
    return Chart(name, caption, width, files, narrow)


def wrap(text: str, width: int) -> str:
    """A user's name for something, folded so that it cannot crowd out the plot."""
    return textwrap.fill(text, width, max_lines=3, placeholder="…")


def data_uri(content: bytes, media_type: str = "image/svg+xml") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _house_style() -> AbstractContextManager[None]:
    """Our settings in place of the user's, which come back afterwards."""
    from matplotlib import rc_context, rcParamsDefault

    defaults: dict[Any, Any] = {key: rcParamsDefault[key] for key in rcParamsDefault if key != "backend"}
    return rc_context(defaults | _SETTINGS)


def _render(draw: Draw, width: float, height: float, *suffixes: str) -> dict[str, bytes]:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    files = {suffix: io.BytesIO() for suffix in suffixes}
    with _house_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # It would repeat for each letter and format.
        layout = ConstrainedLayoutEngine()
        figure = FigureCanvasAgg(Figure(figsize=(width, height), layout=layout)).figure
        draw(figure)
        # Laying out costs more than drawing, so it is done once for all formats.
        layout.execute(figure)
        figure.set_layout_engine(None)
        for suffix, file in files.items():
            figure.savefig(file, format=suffix, **_FORMATS[suffix])
    return {suffix: file.getvalue() for suffix, file in files.items()}
