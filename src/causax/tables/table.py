"""The record of a checked table."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.kernels.ties import Ties
from causax.tables.categories import Label

Cells = Bool[np.ndarray, "row variable"]


@dataclass(frozen=True, eq=False)
class Table:
    """A checked table, ready to be modelled.

    Attributes
    ----------
    names : tuple of str
        Every input column, in input order.
    used : ndarray of int
        The positions in `names` of the columns that are modelled.
    values : ndarray of float64
        The kept rows of the used columns, each with mean 0 and standard deviation 1.
    mean, scale : ndarray of float64
        ``values * scale + mean`` is in the data's units.
    kinds : tuple of str
        "continuous", "binary", "ordinal", "count" or "nominal", for each modelled column.
    levels : dict
        The labels of each modelled column that came as categories, by name. Its units are codes,
        and code k stands for label k.
    rows : ndarray of int
        The positions of the input rows that were kept.
    n_input_rows : int
        How many rows the input had.
    set_aside : dict
        Why each column that is not modelled was left out, by name.
    notes : tuple of str
        Sentences for the user about what was left out or limits the result.
    missing : ndarray of bool, or None
        The missing cells of `values`, which hold their column's mean until a fit fills them in.
    forced : ndarray of bool, or None
        The cells of `values` that were set from outside.
    arms : ndarray of int, or None
        With interventions, a number for each row's experimental condition.
    groups : ndarray of int, or None
        A number for each row's group, within which the columns have been centred.
    ties : Ties, or None
        Which columns repeat their values, if any do.
    """

    names: tuple[str, ...]
    used: Int[np.ndarray, " variable"]
    values: Float[np.ndarray, "row variable"]
    mean: Float[np.ndarray, " variable"]
    scale: Float[np.ndarray, " variable"]
    kinds: tuple[str, ...]
    levels: dict[str, tuple[Label, ...]]
    rows: Int[np.ndarray, " row"]
    n_input_rows: int
    set_aside: dict[str, str]
    notes: tuple[str, ...]
    missing: Cells | None = None
    forced: Cells | None = None
    arms: Int[np.ndarray, " row"] | None = None
    groups: Int[np.ndarray, " row"] | None = None
    ties: Ties | None = None

    @functools.cached_property
    def least_variance(self) -> float:
        """The variance of the thinnest direction, or 1 if there are too few rows to tell."""
        rows, size = self.values.shape
        if rows < 2 * size:
            return 1.0
        return float(least_variances(self.values.T))

    @property
    def observational(self) -> Bool[np.ndarray, " row"]:
        """The rows in which nothing was set from outside, but for what is set in every row."""
        if self.forced is None:
            return np.ones(len(self.rows), bool)
        return self.forced[:, ~self.forced.all(axis=0)].sum(axis=1) == 0

    @property
    def complete(self) -> Bool[np.ndarray, " row"]:
        """The rows that have every cell."""
        return (
            np.ones(len(self.rows), bool) if self.missing is None else self.missing.sum(axis=1) == 0
        )

    @property
    def discrete(self) -> Bool[np.ndarray, " variable"]:
        """The columns whose ties could pass for a shape of noise."""
        return np.zeros(len(self.used), bool) if self.ties is None else self.ties.discrete

    @property
    def coarse(self) -> Bool[np.ndarray, " variable"]:
        """The discrete columns that are more than a continuous one with a small pile."""
        return np.zeros(len(self.used), bool) if self.ties is None else self.ties.lumped == 1

    def of_kind(self, *kinds: str) -> Bool[np.ndarray, " variable"]:
        """Mark the modelled columns that are of one of these kinds."""
        return np.array([kind in kinds for kind in self.kinds])

    def as_settings(self) -> dict[str, Any]:
        """Return the kinds and the levels, as a result's settings record them."""
        kinds = zip(self.used.tolist(), self.kinds, strict=True)
        modelled = {
            self.names[at]: kind for at, kind in kinds if self.names[at] not in self.set_aside
        }
        levels = {name: list(own) for name, own in self.levels.items() if name in modelled}
        return {"kinds": modelled, "levels": levels}

    def with_values(self, values: Float[np.ndarray, "row variable"]) -> "Table":
        """Take over new cells, which are in the present units, and standardise them in place."""
        return replace(self, values=values, **self._standardise(values, values))

    def select(self, rows: Int[np.ndarray, " row"], like: Any = None) -> "Table":
        """Keep some rows of `values`, standardised anew by themselves or by the rows `like`."""
        values = self.values.T.take(rows, axis=1).T
        units = self._standardise(values, values if like is None else self.values[like])
        marks: dict[str, Any] = {"missing": self.missing, "forced": self.forced}
        marks |= {"rows": self.rows, "arms": self.arms, "groups": self.groups}
        marks = {name: None if field is None else field[rows] for name, field in marks.items()}
        marks |= {name: _if_any(marks[name]) for name in ("missing", "forced")}
        return replace(self, values=values, **units, **marks)

    def _standardise(self, values: np.ndarray, basis: np.ndarray) -> dict[str, Any]:
        """Change both arrays in place, and return the new units."""
        mean = basis.mean(axis=0)
        for cells in (values,) if basis is values else (values, basis):
            cells -= mean
        scale = np.sqrt(np.einsum("rv,rv->v", basis, basis) / len(basis))
        values /= (scale := np.where(scale > 1e-8, scale, 1))
        return {"mean": self.mean + self.scale * mean, "scale": self.scale * scale}


def least_variances(standard: Float[np.ndarray, "*table variable row"]) -> Float[Any, " *table"]:
    """Return the least eigenvalue of each table's correlations, and no less than its rounding."""
    correlation = standard @ standard.mT / standard.shape[-1]
    return np.maximum(np.linalg.eigvalsh(correlation)[..., 0], 1e-14)


def _if_any(cells: Cells | None) -> Cells | None:
    return cells if cells is not None and cells.any() else None
