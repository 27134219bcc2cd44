"""An Axes measured in points from its top left, so that a drawing can be sized to its text."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.path import Path

from causax.plots.labels import SIZE, fonts

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, RED, GREEN, ORANGE, PINK, SKY = (
    "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9",
)  # fmt: skip
INK, GREY, RULE, PALE = "#1c2127", "#5f6b7c", "#c5cbd3", "#f3f5f8"
SERIES = BLUE, ORANGE, GREEN, PINK, SKY, RED

LEAST_WIDTH = 300.0
_MARGIN, _LINE = 8, 13


class Sheet:
    """A drawing of `width` by `height` points, with `notes` below it.

    A Figure takes that size. In an Axes the drawing is scaled to fit, text and lines included.
    """

    def __init__(
        self, on: Figure | Axes, width: float, height: float, notes: Sequence[str] = ()
    ) -> None:
        width = max(width, LEAST_WIDTH)
        lines = [line for note in notes for line in textwrap.wrap(note, int(width / 4.7))]
        size = np.array([width, height + _LINE * (len(lines) + 0.5)]) + 2 * _MARGIN
        if isinstance(on, Figure):
            on.set(size_inches=size / 72, layout_engine="none", facecolor="white")
            on = on.add_axes((0, 0, 1, 1))
        self.axes, self.scale = on, float(min(np.array(on.bbox.size) * 72 / on.figure.dpi / size))
        on.set(xlim=(-_MARGIN, size[0] - _MARGIN), ylim=(size[1] - _MARGIN, -_MARGIN))
        on.set_aspect("equal")
        on.set_axis_off()
        for row, line in enumerate(lines, 1):
            self.text(0, height + _LINE * row, line, size=8, color=GREY)

    def text(self, x: float, y: float, text: str, size: float = SIZE, **style: Any) -> None:
        """Write one line, centred on `y`. It is never read as TeX or mathtext."""
        usual: dict[str, Any] = {"color": INK, "va": "center_baseline", "rotation_mode": "anchor"}
        plain: dict[str, Any] = {"parse_math": False, "usetex": False, "family": fonts(text)}
        self.axes.text(x, y, text, size=size * self.scale, **usual | plain | style)

    def lines(self, lines: Any, color: Any, width: Any = 0.8, **style: Any) -> None:
        """Draw polylines."""
        widths = np.multiply(width, self.scale)
        self._add(LineCollection(lines, colors=color, linewidths=widths, **style))

    def shapes(self, corners: Any, fill: Any, edge: Any = "none") -> None:
        """Draw polygons."""
        self._add(PolyCollection(corners, facecolors=fill, edgecolors=edge, linewidths=self.scale))

    def paths(self, paths: list[Path], fill: Any, edge: Any, width: Any, **style: Any) -> None:
        """Draw curves."""
        style |= {"facecolors": fill, "edgecolors": edge}
        self._add(PathCollection(paths, linewidths=np.multiply(width, self.scale), **style))

    def _add(self, collection: Any) -> None:
        collection.set(zorder=2, clip_on=False)  # At one depth, what is drawn later lies on top.
        self.axes.add_collection(collection, autolim=False)


def rectangle(x: float, y: float, width: float, height: float) -> list[tuple[float, float]]:
    """Return the corners of a rectangle, from its top left."""
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
