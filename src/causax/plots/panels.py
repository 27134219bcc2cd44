"""Traces and residuals, as small panels. They share one Axes, which is many times quicker."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from causax.plots.labels import label
from causax.plots.sheet import BLUE, GREY, INK, RULE, SERIES, SKY, Sheet, rectangle

_MOST_TRACES, _MOST_DRAWS, _MOST_SHAPES, _MOST_PAIRS = 6, 250, 24, 4
_PANEL, _GAP, _COLUMNS = 104, 12, 4
_BINS = np.linspace(-4, 4, 33)


def traces(
    on: Figure | Axes, names: Sequence[str], draws: Float[np.ndarray, "chain draw quantity"]
) -> None:
    """Draw each chain's draws, for the quantities on which the chains differ most."""
    if not len(names):
        Sheet(on, 0, 0, ["Nothing was drawn, so there are no traces."])
        return
    chains, length, _ = draws.shape
    spread = draws.std(axis=(0, 1), dtype=float)
    apart = draws.mean(axis=1, dtype=float).std(axis=0) / np.where(spread > 0, spread, 1)
    kept = np.argsort(-apart, kind="stable")[:_MOST_TRACES]
    notes = [f"{length:,} draws from left to right, in a colour for each chain. They should mix."]
    if len(kept) < len(names):
        notes.append(f"Drawn: the {len(kept)} of {len(names):,} on which the chains differ most.")
    left, wide, high, pitch = 52, 400, 44, 66
    sheet, step = Sheet(on, left + wide, pitch * len(kept), notes), -(-length // _MOST_DRAWS)
    for top, quantity in zip(range(14, pitch * len(kept), pitch), kept, strict=True):
        own = draws[:, ::step, quantity].astype(float)
        x = np.linspace(left, left + wide, own.shape[1])
        y = top + high - 2 - (high - 4) * (own - own.min()) / (np.ptp(own) or 1)
        sheet.shapes([rectangle(left, top, wide, high)], "none", RULE)
        sheet.lines([np.c_[x, chain] for chain in y], SERIES[:chains], 0.7, alpha=0.85)
        sheet.text(left, top - 7, label(names[quantity], 0.9 * wide))
        for level, value in (top + 4, own.max()), (top + high - 4, own.min()):
            sheet.text(left - 4, level, f"{value:.3g}", 7.5, ha="right", color=GREY)


def residuals(
    on: Figure | Axes,
    names: Sequence[str],
    residuals: Float[np.ndarray, "row variable"],
    pairs: Sequence[tuple[int, int]] = (),
) -> None:
    """Draw standardised residuals against a Gaussian, and the `pairs` against each other.

    NaN cells are skipped, and so are the variables and the pairs that have no others.
    """
    present = np.isfinite(residuals)
    usable = np.flatnonzero(present.any(axis=0))
    if not len(usable):
        Sheet(on, 0, 0, ["This result holds no residuals."])
        return
    bell = np.exp(-((_BINS[1:] + _BINS[:-1]) ** 2) / 8) / np.sqrt(2 * np.pi)
    shapes = {at: _density(residuals[present[:, at], at]) for at in usable.tolist()}
    kept = sorted(sorted(shapes, key=lambda at: np.abs(shapes[at] - bell).sum())[:_MOST_SHAPES])
    notes = [
        "Each variable's residuals, to 4 standard deviations, under a Gaussian curve. The more"
        " they differ from it, the better they show directions."
    ]
    if len(kept) < len(usable):
        notes.append(f"Drawn: the {len(kept)} of {len(usable):,} that are closest to a Gaussian.")
    if lacking := len(names) - len(usable):
        notes.append(f"Not drawn: {lacking:,} without residuals, being discrete or set aside.")
    pairs = [pair for pair in pairs if present[:, list(pair)].all(axis=1).any()]
    if shown := pairs[:_MOST_PAIRS]:
        notes.append(
            f"The squares show {len(shown)} of {len(pairs):,} dependent pairs, by rank. Independent"
            " residuals would fill a square evenly."
        )
    high, pitch, step = 50, 74, _PANEL + _GAP
    below = pitch * -(-len(kept) // _COLUMNS)
    wide = step * min(_COLUMNS, max(len(kept), len(shown))) - _GAP
    sheet = Sheet(on, wide, below + (_PANEL + 8) * bool(shown), notes)
    bars, curves, x = [], [], np.linspace(0, _PANEL, len(_BINS))
    for place, at in enumerate(kept):
        left, floor = step * (place % _COLUMNS), pitch * (place // _COLUMNS) + 13 + high
        scale = high / max(shapes[at].max(), 0.5)
        bars.append(np.c_[left + x.repeat(2), floor - scale * np.r_[0, shapes[at].repeat(2), 0]])
        curves.append(np.c_[left + (x[1:] + x[:-1]) / 2, floor - scale * bell])
        sheet.text(left + _PANEL / 2, floor - high - 7, label(names[at], _PANEL), ha="center")
    sheet.shapes(bars, SKY)
    sheet.lines(curves, INK)
    for place, pair in enumerate(shown):
        both = residuals[:, list(pair)][present[:, list(pair)].all(axis=1)]
        _scatter(sheet, step * place, below, both, [names[at] for at in pair])


def _density(values: Float[np.ndarray, " row"]) -> Float[np.ndarray, " bin"]:
    return np.histogram(values, _BINS)[0] / (len(values) * (_BINS[1] - _BINS[0]))


def _scatter(
    sheet: Sheet, left: float, top: float, values: Float[np.ndarray, "row 2"], names: list[str]
) -> None:
    side, left = _PANEL - 14, left + 14
    # Tied values share a rank, since breaking ties by row would draw a pattern that is not there.
    x, y = (
        (np.searchsorted(own, column) + np.searchsorted(own, column, "right")) / (2 * len(own))
        for column, own in zip(values.T, np.sort(values.T), strict=True)
    )
    x, y, size = left + side * x, top + side * (1 - y), 1.8 * sheet.scale
    sheet.axes.plot(x, y, "o", color=BLUE, ms=size, mew=0, alpha=0.6, rasterized=True)
    sheet.shapes([rectangle(left, top, side, side)], "none", RULE)
    sheet.text(left + side / 2, top + side + 8, label(names[0], side), 8, ha="center")
    sheet.text(left - 7, top + side / 2, label(names[1], side), 8, ha="center", rotation=90)
