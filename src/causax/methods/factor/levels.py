"""Preparing yes/no and ordinal columns for the factor model's probit link."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri

from causax.kernels import Adaptive, Data, SpikeSlab
from causax.kernels.probit import Graded, ProbitFactorGibbs
from causax.methods.options import Options
from causax.tables import Table
from causax.tables.ties import ties_among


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
        """Return the sweep, with other priors and another start if most columns have only levels.

        Levels cannot show a factor's tails, or tell a loading of 0.95 from one of 1, and under the
        usual priors the chains would wander there. Independent components would mostly find how
        people use a rating scale.
        """
        sweep: Any = options.factor_sweep(table.least_variance)
        if 2 * len(self.columns) <= len(table.used):
            return ProbitFactorGibbs(sweep)
        sweep = dataclasses.replace(sweep, prior=SpikeSlab(slab_shape=2.0, slab_rate=0.3))
        if options.noise in (None, "adaptive"):
            sweep = dataclasses.replace(sweep, family=Adaptive(shape=4.0, rate=2.0, shrinkage=0.5))
        return ProbitFactorGibbs(sweep, sparse_start=True)

    def graded(self, data: Data) -> Graded:
        """Return a padded table as the probit's kernel takes it."""
        padding = (0, 0), (0, data.values.shape[1] - self.codes.shape[1])
        codes = np.pad(self.codes, padding, constant_values=-1)
        start = self.cutpoints.astype(data.values.dtype)
        return Graded(*data, self.columns.astype(np.int32), codes, start)  # type: ignore[arg-type]
