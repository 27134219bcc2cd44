"""Edge probabilities and loadings, as coloured cells."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from causax.plots.labels import SIZE, label, width
from causax.plots.sheet import BLUE, GREY, INK, RED, RULE, Sheet

_MOST_VARIABLES, _MOST_FACTORS, _MOST_NUMBERED = 100, 30, 15
_COLORS = LinearSegmentedColormap.from_list("signed", [RED, "white", BLUE], 255)


def matrix(
    on: Figure | Axes, names: Sequence[str], probability: Float[np.ndarray, "source target"]
) -> None:
    """Draw the probability of each edge, from its row to its column."""
    kept = _largest(probability.sum(axis=0) + probability.sum(axis=1), _MOST_VARIABLES)
    notes = ["The probability of an edge from the row's variable to the column's."]
    if len(kept) < len(names):
        notes.append(f"Drawn: the {len(kept)} best-connected of {len(names):,} variables.")
    shown, cells = [names[at] for at in kept], probability[np.ix_(kept, kept)]
    _cells(on, shown, shown, cells, cells >= 0.05, 0, notes)


def loadings(
    on: Figure | Axes,
    names: Sequence[str],
    factors: Sequence[str],
    loadings: Float[np.ndarray, "factor variable"],
    probability: Float[np.ndarray, "factor variable"],
) -> None:
    """Draw standardised loadings, from -1 to 1, and number those more likely than not."""
    columns = _largest((loadings**2).sum(axis=1), _MOST_FACTORS)
    rows = _largest((loadings[columns] ** 2).sum(axis=0), _MOST_VARIABLES)
    notes = ["Each factor's loading on each variable, in standard deviations of the variable."]
    if not len(factors):
        Sheet(on, 0, 0, ["No factor is in use."])
        return
    if (len(columns), len(rows)) != loadings.shape:
        notes.append(
            f"Drawn, by the size of their loadings: {len(columns)} of {len(factors):,} factors and"
            f" {len(rows)} of {len(names):,} variables."
        )
    kept, shown = (
        np.ix_(columns, rows),
        ([names[at] for at in rows], [factors[at] for at in columns]),
    )
    _cells(on, *shown, loadings[kept].T, probability[kept].T > 0.5, -1, notes)


def _largest(scores: Float[np.ndarray, " item"], most: int) -> Int[np.ndarray, " kept"]:
    return np.sort(np.argsort(-scores, kind="stable")[:most])


def _cells(
    on: Figure | Axes,
    rows: list[str],
    columns: list[str],
    values: Float[np.ndarray, "row column"],
    numbered: np.ndarray,
    least: int,
    notes: list[str],
) -> None:
    """Draw a labelled grid of values from `least` to 1, with a key to its colours."""
    rows, columns = [label(name) for name in rows], [label(name) for name in columns]
    roomy = len(columns) <= _MOST_NUMBERED
    wide = 28 if roomy else max(8, 420 / len(columns))
    high = min(wide, 20 if len(rows) <= 30 else 11)
    size = min(SIZE, 0.85 * high)
    left, longest = (max(map(width, own)) * size / SIZE + 5 for own in (rows, columns))
    upright = longest > wide + 3
    top = longest if upright else 14
    right, bottom = left + wide * len(columns), top + high * len(rows)
    sheet = Sheet(on, max(right, left + 130), bottom + 30, notes)

    def paint(cells: np.ndarray, extent: tuple[float, float, float, float]) -> None:
        colors = _COLORS((cells + 1) / 2, bytes=True)
        sheet.axes.imshow(colors, extent=extent, interpolation="none", origin="upper")

    paint(values, (left, right, bottom, top))
    xs, ys = np.linspace(left, right, len(columns) + 1), np.linspace(top, bottom, len(rows) + 1)
    grid = [[(x, top), (x, bottom)] for x in xs] + [[(left, y), (right, y)] for y in ys]
    sheet.lines(grid, RULE, 0.3)
    xs, ys = xs[:-1] + wide / 2, ys[:-1] + high / 2
    for y, name in zip(ys, rows, strict=True):
        sheet.text(left - 4, y, name, size, ha="right")
    for x, name in zip(xs, columns, strict=True):
        if upright:
            sheet.text(x, top - 4, name, size, rotation=90)
        else:
            sheet.text(x, top - 7, name, size, ha="center")
    for row, column in np.argwhere(numbered & roomy):
        value = values[row, column]
        color = "white" if value > 0.8 else INK
        sheet.text(xs[column], ys[row], f"{value:.2f}", 7.5, ha="center", color=color)
    paint(np.linspace(least, 1, 41)[None], (left + 14, left + 114, bottom + 20, bottom + 12))
    sheet.text(left + 10, bottom + 16, str(least), 8, ha="right", color=GREY)
    sheet.text(left + 118, bottom + 16, "1", 8, color=GREY)
