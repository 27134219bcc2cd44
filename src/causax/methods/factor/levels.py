"""Preparing yes/no and ordinal columns for the factor model's probit link."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri

from causax.kernels import Correlated, Data, SimpleStructure
from causax.kernels.probit import Graded, ProbitFactorGibbs
from causax.methods.options import Options
from causax.tables import Table
from causax.tables.ties import ties_among

# The factors' rotation moves far more slowly than the latent cells do.
_REPEATS = 6


class Levels(NamedTuple):
    """The columns that have a latent scale, with their codes and cutpoints as in `Graded`."""

    columns: Int[np.ndarray, " latent"]
    codes: Int[np.ndarray, "latent row"]
    cutpoints: Float[np.ndarray, "latent cut"]

    @classmethod
    def of(cls, options: Options, table: Table) -> "Levels | None":
        """Find those columns. Centring within groups leaves no levels to find."""
        columns = np.flatnonzero(table.of_kind("binary", "ordinal"))
        if options.paper or table.groups is not None or not len(columns):
            return None
        codes = np.full((len(columns), len(table.rows)), -1, np.int32)
        for own, column in zip(codes, columns, strict=True):
            seen = np.s_[:] if table.missing is None else ~table.missing[:, column]
            own[seen] = np.unique(table.values[seen, column], return_inverse=True)[1]
        below = [np.bincount(own[own >= 0], minlength=codes.max() + 1).cumsum() for own in codes]
        return cls(columns, codes, np.array([ndtri(rows[:-1] / rows[-1]) for rows in below]))

    def prevail(self, table: Table) -> bool:
        """Whether most columns have only levels."""
        return 2 * len(self.columns) > len(table.used)

    def scores(self, table: Table) -> dict[str, list[list[float]]]:
        """Return each column's recorded values, and what `scored` puts in their place."""
        scored, found = self.scored(table), {}
        for codes, column in zip(self.codes, self.columns, strict=True):
            rows = np.unique(codes, return_index=True)[1][int(codes.min() < 0) :]
            recorded = table.values[rows, column] * table.scale[column] + table.mean[column]
            name = table.names[table.used[column]]
            found[name] = [recorded.tolist(), scored.values[rows, column].tolist()]
        return found

    def scored(self, table: Table) -> Table:
        """Put in each cell the mean of a standard normal within its level, and forget its ties."""
        edges = np.pad(self.cutpoints, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        height, mass = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi), np.diff(ndtr(edges))
        means = np.take_along_axis(-np.diff(height) / np.maximum(mass, 1e-300), self.codes, 1)
        values, mean, scale = table.values.copy(order="K"), table.mean.copy(), table.scale.copy()
        values[:, self.columns] = np.where(self.codes < 0, 0, means).T
        mean[self.columns], scale[self.columns], ties = 0, 1, table.ties
        if ties is not None:
            tied = ties.tied & ~np.isin(np.arange(len(mean)), self.columns)
            ties = ties_among(ties._replace(tied=tied), np.s_[:])
        return dataclasses.replace(table, values=values, mean=mean, scale=scale, ties=ties)

    def kernel(self, options: Options, table: Table) -> ProbitFactorGibbs:
        """Return the sweep. If levels prevail, they cannot show a factor's tails.

        The factors are then Gaussian, and may be correlated. Learned shapes would mostly find how
        people use a rating scale.
        """
        sweep: Any = options.factor_sweep(table)
        if options.graded and options.noise in (None, "adaptive"):
            sweep = dataclasses.replace(sweep, family=Correlated(), prior=SimpleStructure())
        return ProbitFactorGibbs(sweep, repeats=_REPEATS if options.graded else 1)

    def graded(self, data: Data) -> Graded:
        """Return a padded table as the probit's kernel takes it."""
        padding = (0, 0), (0, data.values.shape[1] - self.codes.shape[1])
        codes = np.pad(self.codes, padding, constant_values=-1)
        start = self.cutpoints.astype(data.values.dtype)
        return Graded(*data, self.columns.astype(np.int32), codes, start)  # type: ignore[arg-type]
