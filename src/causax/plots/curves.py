"""The model comparison and the discoveries, on ordinary axes."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from causax.plots.sheet import BLUE, GREY, INK, RED, RULE

_MOST_POINTS = 1000


def comparison(
    on: Figure | Axes,
    differences: Float[np.ndarray, " row"],
    log_ratio: float,
    standard_error: float,
) -> None:
    """Draw the DAG's running lead over the factor model. A row that weighs heavily is a jump.

    `differences` holds each row's log predictive density under the DAG less that under the factor
    model, and NaN for a row that was not scored.
    """
    axes = _axes(on, "Rows scored, in input order", "Lead of the DAG (nats)")
    lead = np.r_[0, np.cumsum(differences[~np.isnan(differences)])]
    rows = np.linspace(0, len(lead) - 1, min(len(lead), _MOST_POINTS)).astype(int)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.plot(rows, lead[rows], color=BLUE, linewidth=1.2)
    axes.errorbar(rows[-1], log_ratio, 2 * standard_error, fmt="o", color=INK, capsize=3)
    axes.margins(y=0.18)
    for y, side, text in (0.98, "top", "↑ DAG"), (0.02, "bottom", "↓ factor model"):
        axes.text(0.02, y, f"{text} predicts better", transform=axes.transAxes, va=side, size=8)
    _title(axes, f"In all {log_ratio:+,.1f} ± {2 * standard_error:,.1f} (two standard errors)")


def discoveries(on: Figure | Axes, q_values: Float[np.ndarray, " link"], level: float) -> None:
    """Draw the number of links found at each false discovery rate, and mark the `level` in use."""
    axes = _axes(on, "False discovery rate allowed", "Links found")
    ranked, most = np.sort(q_values), min(1, max(0.25, 2 * level))
    levels = np.r_[0, ranked[ranked < most], most]
    found = int(np.searchsorted(ranked, level, "right"))
    counts = ranked.searchsorted(np.asarray(levels, float), "right")
    axes.step(levels, counts, where="post", color=BLUE, linewidth=1.5)
    axes.axvline(level, color=RED, linestyle="dashed", linewidth=1)
    axes.plot(level, found, "o", color=RED)
    axes.set(xlim=(0, most), ylim=(0, 1.1 * max(counts[-1], 1)))
    _title(axes, f"{found:,} found at a rate of {level:.2g}")


def _axes(on: Figure | Axes, x: str, y: str) -> Axes:
    if isinstance(on, Figure):
        on.set(size_inches=(5.6, 3), layout_engine="none")
        on = on.add_axes((0.14, 0.16, 0.82, 0.73))
    on.spines[["top", "right"]].set_visible(False)
    on.spines[["left", "bottom"]].set_color(RULE)
    on.tick_params(labelsize=8, color=RULE)
    on.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    on.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    on.set_xlabel(x, size=9)
    on.set_ylabel(y, size=9)
    return on


def _title(axes: Axes, text: str) -> None:
    axes.set_title(text, loc="left", size=9, y=1)  # A given y spares a search for a free place.
