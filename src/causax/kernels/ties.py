"""Columns that repeat their values: yes/no answers, ratings, counts, zeros and rounded figures.

The code takes NumPy arrays as well as JAX's, so that checking a table need not load JAX.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# Two rows agree this often once a column is rounded to about a three-hundredth of its spread.
_TIED_ABOVE = 0.001
# A learned noise shape can see evenly spaced values once one holds this share of the rows.
_COARSE_ABOVE = 0.1
# It can see far fewer rows if they pile up, as at a floor: this share, and times their neighbours.
_PILE_SHARE, _PILE_HEIGHT = 0.01, 8
# A yes/no answer, perhaps with a "maybe", is no rounded measurement.
_FEW_VALUES = 3
# Enough rows for a pile of `_PILE_SHARE` to stand out.
_SAMPLED_ROWS = 2048


class Ties(NamedTuple):
    """How coarse each column is.

    Attributes
    ----------
    tied
        Its rows often agree, so that a density's peaks would settle on the ties.
    few
        It has three values or fewer.
    lumped
        The share of its rows in ties that are large enough to pass for a shape of noise: all of
        them if one value holds a tenth, and otherwise those in piles.
    step
        The spacing of its values, in their units; zero if it is not tied.
    """

    tied: Bool[Any, " variable"]
    few: Bool[Any, " variable"]
    lumped: Float[Any, " variable"]
    step: Float[Any, " variable"]

    @classmethod
    def of(cls, values: Float[Any, "row variable"], counted: Bool[Any, "row #variable"]) -> "Ties":
        """Look at the cells that are `counted`, which padding and missing cells are not."""
        xp, rows = values.__array_namespace__(), sampled_rows(len(values))
        ranked = xp.sort(xp.where(counted[rows], values[rows], xp.nan).T, axis=1, stable=False)
        cells = (~xp.isnan(ranked)).sum(axis=1, keepdims=True)
        gaps = xp.diff(ranked, axis=1, prepend=-xp.inf)
        counts = _run_lengths(gaps > 0, cells)
        distinct, cells = (counts > 0).sum(axis=1), cells[:, 0]

        edged = xp.pad(xp.maximum(counts, 1), ((0, 0), (1, 1)), constant_values=1)
        beside = xp.maximum(edged[:, :-2], edged[:, 2:])
        piles = (counts > _PILE_SHARE * cells[:, None]) & (counts > _PILE_HEIGHT * beside)
        piled = (counts * piles).sum(axis=1)
        agreeing = (counts * (counts - 1)).sum(axis=1)
        tied = (piled > 0) | (agreeing > _TIED_ABOVE * cells * (cells - 1))
        coarse = tied & (counts.max(axis=1) - 1 > _COARSE_ABOVE * cells)

        # The gaps in the tails, and beside a pile, are wider than the grid's: take a low quartile.
        gaps = xp.sort(xp.where(gaps > 0, gaps, xp.inf), axis=1, stable=False)
        step = xp.take_along_axis(gaps, xp.maximum(distinct[:, None] - 2, 0) // 4, axis=1)[:, 0]
        return cls(
            tied=tied,
            few=coarse & (distinct <= _FEW_VALUES),
            lumped=xp.where(coarse, 1, piled / xp.maximum(cells, 1)),
            step=xp.where(tied & (distinct > 1), step, 0),
        )

    @property
    def discrete(self) -> Bool[Any, " variable"]:
        """The columns whose ties could pass for a shape of noise."""
        return self.lumped > 0


def may_be_tied(repeats: Int[Any, " variable"], cells: Int[Any, " variable"]) -> Any:
    """Whether so many cells that repeat an earlier one would make a tie, were they all alike."""
    agreeing = repeats * (repeats + 1)
    return (repeats >= _PILE_HEIGHT) | (agreeing > _TIED_ABOVE * cells * (cells - 1))


def sampled_rows(rows: int) -> slice | Int[np.ndarray, " sampled"]:
    """Choose the rows to look at. Evenly spaced ones could fall in step with a design."""
    if rows <= _SAMPLED_ROWS:
        return np.s_[:]
    return np.random.default_rng(0).choice(rows, _SAMPLED_ROWS, replace=False)


def _run_lengths(
    starts: Bool[Any, "variable row"], cells: Int[Any, "variable 1"]
) -> Int[Any, "variable row"]:
    """Count the cells from each start to the next, in order and followed by zeros."""
    xp = starts.__array_namespace__()
    places = xp.where(starts, xp.arange(starts.shape[1])[None], cells)
    return xp.diff(xp.sort(places, axis=1, stable=False), axis=1, append=cells)
