"""A figure of one panel, one column wide, with its legend where it hides nothing."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from foldwise.report.style import Chart, chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LEGEND_LETTERS = 60  # in one line
_KEY_LETTERS = 6  # what an entry's key and spacing take


def plot(name: str, caption: str, draw: Callable[["Axes"], object], height: float = 3.0) -> Chart:
    """Everything that `draw` gives a label goes into the legend, even if the label starts with an underscore."""

    def fill(figure: "Figure") -> None:
        draw(axes := figure.add_subplot())
        drawn = (*axes.lines, *axes.patches, *axes.collections)
        entries = {item: label for item in drawn if not re.fullmatch(r"(_child\d+)?", label := str(item.get_label()))}
        if len(entries) > 1:
            longest = max(len(line) for label in entries.values() for line in label.split("\n"))
            columns = max(1, _LEGEND_LETTERS // (longest + _KEY_LETTERS))
            spacing = {"columnspacing": 1.0, "handlelength": 1.8, "handletextpad": 0.5, "fontsize": 7.5}
            figure.legend(list(entries), list(entries.values()), loc="outside lower center", ncols=columns, **spacing)

    return chart(name, caption, fill, height=height)
