"""A pyplot figure that a notebook shows once."""

from typing import Any

import matplotlib
from matplotlib import pyplot
from matplotlib.figure import Figure


class _ShownOnce(Figure):
    def _repr_html_(self) -> Any:
        # A notebook shows a cell's value, and then every figure that is still open.
        if "inline" in matplotlib.get_backend():
            pyplot.close(self)
        return super()._repr_html_()  # type: ignore[misc]


def open_figure() -> Figure:
    """Return an empty figure that `pyplot.show` knows of."""
    return pyplot.figure(FigureClass=_ShownOnce)
