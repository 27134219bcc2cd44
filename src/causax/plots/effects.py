"""Each edge's fitted curve, as small panels on one Axes."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from causax.plots.labels import label, width
from causax.plots.sheet import GREY, RULE, SERIES, Sheet, rectangle

_MOST_PANELS, _COLUMNS = 24, 3
# Of more levels than the first, only about the second many are named.
_ALL_NAMED, _SOME_NAMED = 8, 3
# A frame, and the room for text to its left, above it and below it.
_WIDE, _HIGH, _LEFT, _ABOVE, _BELOW = 136, 72, 40, 32, 28
_SMALL, _KEYS_IN_A_ROW = 7.2, 3


class EdgeCurve(NamedTuple):
    """How the mean of `target`, or the chance of each of its `outcomes`, moves with `source`.

    `values` are numbers along a curve, or the labels of levels. `heights` has the mean at each, and
    the lower and the upper end of its interval.
    """

    source: str
    target: str
    values: Float[np.ndarray, " point"] | Sequence[str]
    heights: Float[np.ndarray, "3 outcome point"]
    outcomes: Sequence[str] = ()
    undecided: bool = False


def edge_curves(
    on: Figure | Axes, curves: Iterable[EdgeCurve], edges: int, notes: Sequence[str] = ()
) -> None:
    """Draw the first few of so many `edges`. Only those are taken from `curves`."""
    if not (shown := list(itertools.islice(curves, _MOST_PANELS))):
        Sheet(on, 0, 0, ["No edge is likely, so there are no curves."])
        return
    notes = [
        "The change in the variable above as the one below moves from its middle or its first"
        " level, with the other causes held fixed. Bands and bars are 90% intervals.",
        *notes,
    ]
    if any(curve.undecided for curve in shown):
        notes.append("In a dashed frame, the direction is undecided.")
    if any(len(curve.outcomes) > len(SERIES) for curve in shown):
        notes.append(f"Of a target's levels, the {len(SERIES)} that change most are drawn.")
    if len(shown) < edges:
        notes.append(f"Drawn: the {len(shown)} likeliest of {edges:,} edges.")
    _panels(on, shown, notes)


def responses(on: Figure | Axes, curves: Iterable[EdgeCurve]) -> None:
    """Draw the first few of some effects, each against its lag."""
    note = (
        "The change in each target, so many steps after its source was raised by one unit for one"
        " step. Bands are 90% intervals."
    )
    if shown := list(itertools.islice(curves, _MOST_PANELS)):
        _panels(on, shown, [note])
    else:
        Sheet(on, 0, 0, ["No edge between two columns is likely, so there is nothing to follow."])


def _panels(on: Figure | Axes, shown: Sequence[EdgeCurve], notes: Sequence[str]) -> None:
    step, pitch = _LEFT + _WIDE, _ABOVE + _HIGH + _BELOW
    rows, columns = -(-len(shown) // _COLUMNS), min(_COLUMNS, len(shown))
    sheet = Sheet(on, step * columns, pitch * rows - 2, notes)
    for place, curve in enumerate(shown):
        row, column = divmod(place, _COLUMNS)
        _panel(sheet, step * column + _LEFT, pitch * row + _ABOVE, curve)


def _panel(sheet: Sheet, left: float, top: float, curve: EdgeCurve) -> None:
    kept = np.sort(np.argsort(-np.ptp(curve.heights[0], axis=1), kind="stable")[: len(SERIES)])
    heights, colors = curve.heights[:, kept], SERIES[: len(kept)]
    low, high = min(heights.min(), 0), max(heights.max(), 0)

    def y(height: Float[np.ndarray, "..."] | float) -> Float[np.ndarray, "..."]:
        return np.asarray(top + _HIGH - 4 - (_HIGH - 8) * (height - low) / (high - low or 1))

    frame = rectangle(left, top, _WIDE, _HIGH)
    sheet.lines([[(left, y(0.0)), (left + _WIDE, y(0.0))]], RULE, 0.5)
    sheet.lines([[*frame, frame[0]]], RULE, 1, linestyles="dashed" if curve.undecided else "solid")
    if isinstance(curve.values, np.ndarray):
        _bands(sheet, left, top + _HIGH, curve.values, y(heights), colors)
    else:
        _levels(sheet, left, top + _HIGH, curve.values, y(heights), colors)
    for height in (high, low, *[0.0] * bool(min(high, -low) > (high - low) / 6)):
        sheet.text(
            left - 3, float(y(height)), _number(height, high - low), _SMALL, ha="right", color=GREY
        )
    keys = (
        list(zip([curve.outcomes[at] for at in kept], colors, strict=True))
        if curve.outcomes
        else []
    )
    sheet.text(left, top - 7 - _key(sheet, left, top, keys), label(curve.target, _WIDE))
    sheet.text(left + _WIDE / 2, top + _HIGH + 18, label(curve.source, _WIDE), 8, ha="center")


def _key(sheet: Sheet, left: float, top: float, keys: list[tuple[str, str]]) -> float:
    """Name each outcome in its colour above a frame, and return the height that this takes."""
    rows = list(itertools.batched(keys, _KEYS_IN_A_ROW, strict=False))
    for number, row in enumerate(rows):
        x, y = left, top + 3 - 9 * (len(rows) - number)
        if not number:
            sheet.text(left - 3, y, "chance of", _SMALL, ha="right", color=GREY)
        for name, color in row:
            sheet.text(x, y, text := label(name, _WIDE / 0.8 / len(row) - 6), _SMALL, color=color)
            x += 0.8 * width(text) + 5
    return 9.0 * len(rows)


def _bands(
    sheet: Sheet,
    left: float,
    floor: float,
    values: Float[np.ndarray, " point"],
    y: Float[np.ndarray, "3 outcome point"],
    colors: Sequence[str],
) -> None:
    x = left + _WIDE * (values - values[0]) / np.ptp(values)
    bands = [np.r_[np.c_[x, low], np.c_[x, high][::-1]] for low, high in zip(*y[1:], strict=True)]
    sheet.shapes(bands, [to_rgba(color, 0.22) for color in colors])
    sheet.lines([np.c_[x, mean] for mean in y[0]], colors, 1.2)
    for at, side in (0, "left"), (-1, "right"):
        sheet.text(
            x[at], floor + 7, _number(values[at], np.ptp(values)), _SMALL, ha=side, color=GREY
        )


def _levels(
    sheet: Sheet,
    left: float,
    floor: float,
    labels: Sequence[str],
    y: Float[np.ndarray, "3 outcome point"],
    colors: Sequence[str],
) -> None:
    slot = _WIDE / len(labels)
    every = 1 if len(labels) <= _ALL_NAMED else len(labels) // _SOME_NAMED
    centres = left + slot * (np.arange(len(labels)) + 0.5)
    # Outcomes stand side by side, so that equal heights do not hide each other.
    shifts = min(4, slot / (len(colors) + 1)) * (np.arange(len(colors)) - (len(colors) - 1) / 2)
    for shift, mean, low, high, color in zip(shifts, *y, colors, strict=True):
        x = centres + shift
        sheet.lines(np.stack([np.c_[x, low], np.c_[x, high]], axis=1), color, 1.2)
        if len(colors) > 1:
            sheet.lines([np.c_[x, mean]], color, 0.5, alpha=0.5)
        sheet.axes.plot(x, mean, "o", color=color, ms=min(3.6, slot) * sheet.scale, mew=0)
    for at in range(every // 2, len(labels) - (every - 1) // 2, every):
        text = label(labels[at], slot * every / 0.8 - 2)
        sheet.text(centres[at], floor + 7, text, _SMALL, ha="center", color=GREY)


def _number(value: float, span: float) -> str:
    """Write three digits, or as many as tell apart two numbers that are `span` apart."""
    if abs(value) <= 1e-9 * span:  # A zero that went through standardising.
        return "0"
    digits = 3 + int(np.log10(max(abs(value) / span, 1)))
    if 999.5 <= abs(value) < 1e6 and digits < 5:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}".replace("e+0", "e").replace("e-0", "e-")
