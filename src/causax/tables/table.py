"""The record of a checked table."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.kernels.ties import Ties
from causax.tables.categories import Label
from causax.tables.messages import DataError, listing

Cells = Bool[np.ndarray, "row variable"]
Marked = Bool[np.ndarray, " variable"]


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
    groups, group_labels
        A number for each row's group, within which the columns have been centred; and their names.
    ties : Ties, or None
        Which columns repeat their values, if any do.
    own, past
        If columns were added that are given and not modelled: how many of `names` come before
        them, and for those that are lags, the column's name and the lag.
    rows_found : dict
        What was found of how the rows depend on each other.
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
    group_labels: tuple[str, ...] = ()
    ties: Ties | None = None
    own: int | None = None
    past: dict[str, tuple[str, int]] = field(default_factory=dict)
    rows_found: dict[str, Any] = field(default_factory=dict)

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
    def continuous(self) -> Bool[np.ndarray, " variable"]:
        """The columns that are continuous in kind, and not `discrete` through their ties."""
        return self.of_kind("continuous") & ~self.discrete

    @property
    def coarse(self) -> Bool[np.ndarray, " variable"]:
        """The discrete columns that are more than a continuous one with a small pile."""
        return np.zeros(len(self.used), bool) if self.ties is None else self.ties.lumped == 1

    @property
    def variables(self) -> list[str]:
        """The names of the modelled columns."""
        return [self.names[column] for column in self.used.tolist()]

    @property
    def discount(self) -> float:
        """How many rows count as one, because they resemble their neighbours."""
        return self.rows_found.get("discount", 1.0)

    @property
    def given(self) -> Bool[np.ndarray, " variable"]:
        """The columns that may be causes, but have no equation."""
        return self.used >= (len(self.names) if self.own is None else self.own)

    @property
    def trends(self) -> Bool[np.ndarray, " variable"]:
        """The given columns that hold a discrete column's own level, trend and seasons."""
        lags = np.isin(self.variables, list(self.past))
        return self.given & ~lags & ~self.of_kind("nominal")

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
        rows = {"time": None, "unit": None, "lags": 0} | self.rows_found
        named = {name: rows.pop(name) for name in ("time", "unit", "lags")}
        return {"kinds": modelled, "levels": levels, **named, "dependence": rows or None}

    def replaced(self, **fields: Any) -> "Table":
        return replace(self, **fields)

    def with_gaps(self) -> Float[np.ndarray, "row variable"]:
        """Return a copy of `values` with NaN in the missing cells."""
        return np.where(False if self.missing is None else self.missing, np.nan, self.values)

    def with_cells(self, cells: Float[np.ndarray, "row variable"], changed: Marked) -> "Table":
        """Take cells in the present units, with NaN if missing, and standardise the `changed`."""
        mean, scale = np.nanmean(cells, axis=0) * changed, np.nanstd(cells, axis=0)
        scale, missing = np.where(changed & (scale > 1e-8), scale, 1), np.isnan(cells)
        units = {"mean": self.mean + self.scale * mean, "scale": self.scale * scale}
        values = np.asfortranarray(np.where(missing, 0, (cells - mean) / scale))
        return replace(self, values=values, missing=_if_any(missing), **units)

    def with_columns(
        self,
        names: Sequence[str],
        cells: Float[np.ndarray, "row new"],
        labels: Sequence[Label] = (),
    ) -> "Table":
        """Add standardised, continuous columns; or with `labels`, the codes of nominal ones."""

        def longer(array: np.ndarray | None, value: int = 0) -> Any:
            if array is None:
                return None
            ends = [(0, 0)] * (array.ndim - 1) + [(0, len(names))]
            return np.pad(array, ends, constant_values=value)

        return replace(
            self,
            names=(*self.names, *names),
            used=np.r_[self.used, len(self.names) + np.arange(len(names))],
            values=np.asfortranarray(np.hstack([self.values, cells])),
            mean=longer(self.mean),
            scale=longer(self.scale, 1),
            kinds=self.kinds + ("nominal" if labels else "continuous",) * len(names),
            levels=self.levels | dict.fromkeys(names if labels else (), tuple(labels)),
            missing=longer(self.missing),
            forced=longer(self.forced),
            ties=self.ties and Ties(*map(longer, self.ties)),
        )

    def as_amounts(self, marked: Marked, untied: bool = False) -> "Table":
        """Take some columns as continuous. Unless `untied`, their noise shows no direction."""
        gone = {self.names[column] for column in self.used[marked]}
        kinds = tuple(np.where(marked, "continuous", self.kinds).tolist())
        ties = self.ties and Ties(*(own * ~(marked & untied) for own in self.ties))
        levels = {name: own for name, own in self.levels.items() if name not in gone}
        return replace(
            self, kinds=kinds, levels=levels, ties=ties if ties and ties.tied.any() else None
        )

    def without(self, marked: Marked, reason: str | None, quietly: bool = False) -> "Table":
        """Set some columns aside. Given ones need no reason."""
        if not marked.any():
            return self
        gone, kept = [self.names[column] for column in self.used[marked]], ~marked
        if reason and (kept & ~self.given).sum() < 2:
            raise DataError(
                f"Fewer than 2 columns are left without {listing(map(repr, gone))}: {reason}. With"
                " lags=0 (--lags 0), the rows count as independent."
            )
        return replace(
            self,
            used=self.used[kept],
            values=self.values[:, kept],
            mean=self.mean[kept],
            scale=self.scale[kept],
            kinds=tuple(itertools.compress(self.kinds, kept)),
            set_aside=self.set_aside | dict.fromkeys(gone, reason or "it adds nothing"),
            notes=self.notes
            + tuple(
                f"Column {name!r} was set aside: {reason}."
                for name in gone
                if reason and not quietly
            ),
            missing=_if_any(None if self.missing is None else self.missing[:, kept]),
            forced=_if_any(None if self.forced is None else self.forced[:, kept]),
            ties=self.ties and Ties(*(own[kept] for own in self.ties)),
            past={name: own for name, own in self.past.items() if name not in gone},
        )

    def with_values(self, values: Float[np.ndarray, "row variable"]) -> "Table":
        """Take over new cells, which are in the present units, and standardise them in place."""
        return replace(self, values=values, **self._standardise(values, values))

    def select(self, rows: Int[np.ndarray, " row"], like: Any = None) -> "Table":
        """Keep some rows of `values`, standardised anew by themselves or by the rows `like`."""
        part = self.at(rows)
        basis = part.values if like is None else self.values[like]
        return replace(part, **self._standardise(part.values, basis))

    def at(self, rows: Int[np.ndarray, " kept"]) -> "Table":
        """Keep some rows in the present units."""
        marks: dict[str, Any] = {"missing": self.missing, "forced": self.forced}
        marks |= {"rows": self.rows, "arms": self.arms, "groups": self.groups}
        marks = {name: None if own is None else own[rows] for name, own in marks.items()}
        marks |= {name: _if_any(marks[name]) for name in ("missing", "forced")}
        return replace(self, values=self.values.T.take(rows, axis=1).T, **marks)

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
