"""Drawing the missing cells of a table, given the cells that are there."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from causax.tables import Table

Values = Float[np.ndarray, "row variable"]

_GAUSSIAN_ROUNDS = 8
_BLOCK_CELLS = 2**21
_SWEEPS = 2
_CANDIDATES = 16
_PIECES = 32


def filled_roughly(table: Table, rng: np.random.Generator) -> Table:
    """Draw the missing cells from a Gaussian that is fitted along with them, as a start."""
    if table.missing is None:
        return table
    return _with_values(table, gaussian_fill(table.values, table.missing, rng))


def gaussian_fill(
    values: Values,
    missing: Bool[np.ndarray, "row variable"],
    rng: np.random.Generator,
    rounds: int = _GAUSSIAN_ROUNDS,
) -> Values:
    """Alternate between fitting a Gaussian to standardised values and drawing the missing cells."""
    rows, size = values.shape
    for _ in range(rounds):
        mean = values.mean(axis=0)
        centred = values - mean
        covariance = centred.T @ centred / rows + (np.exp(-2 * rows / size) + 1e-9) * np.eye(size)
        values = mean + conditional(centred, missing, covariance, rng)
    return values


def conditional(
    values: Values,
    missing: Bool[np.ndarray, "row variable"],
    covariance: Float[np.ndarray, "variable variable"],
    rng: np.random.Generator | None = None,
) -> Values:
    """Draw the missing cells of centred Gaussian rows; with no `rng`, give their means."""
    precision, gaps = np.linalg.inv(covariance), missing.sum(axis=1)
    values = np.where(missing, 0, values)
    for count in np.unique(gaps[gaps > 0]).tolist():
        alike = np.flatnonzero(gaps == count)
        for rows in np.array_split(alike, 1 + len(alike) * count**2 // _BLOCK_CELLS):
            columns = np.nonzero(missing[rows])[1].reshape(-1, count)
            own = precision[columns[..., None], columns[:, None]]
            pull = -np.take_along_axis(values[rows] @ precision, columns, 1)[..., None]
            if rng:
                pull += np.linalg.cholesky(own) @ rng.normal(size=pull.shape)
            values[rows[:, None], columns] = np.linalg.solve(own, pull)[..., 0]
    return values


def filled_under(
    table: Table, weights: Float[np.ndarray, "source target"], rng: np.random.Generator
) -> Table:
    """Redraw the missing cells under a DAG, with each noise distributed as its residuals are.

    A Gaussian would blur the shapes that give directions, and spread one large draw of noise over
    several residuals. Each cell is a Gibbs step by importance resampling, which keeps its old value
    as one candidate.
    """
    assert table.missing is not None
    unmixing, values = np.eye(len(weights)) - weights, table.values.T.copy()
    errors = unmixing.T @ values
    holds = np.ones(errors.shape, bool) if table.forced is None else ~table.forced.T
    noises = [
        _Histogram.of(own[kept] if kept.any() else own)
        for own, kept in zip(errors, holds, strict=True)
    ]
    for column in np.tile(np.flatnonzero(table.missing.any(axis=0)), _SWEEPS):
        rows, equations = np.flatnonzero(table.missing[:, column]), np.flatnonzero(unmixing[column])
        slopes, cells = unmixing[column, equations], np.ix_(equations, rows)
        # A candidate gives one equation a fresh draw of its noise, most often a sharp equation.
        shares = np.abs(slopes) / [noises[k].spread for k in equations]
        shares /= shares.sum()
        chosen = rng.choice(len(equations), (len(rows), _CANDIDATES), p=shares)
        moves = np.empty(chosen.shape)
        for place, (k, slope) in enumerate(zip(equations, slopes, strict=True)):
            row, candidate = np.nonzero(chosen == place)
            moves[row, candidate] = (noises[k].draw(rng, len(row)) - errors[k, rows[row]]) / slope
        moves[:, 0] = 0
        target, proposal = rng.gumbel(size=moves.shape), np.zeros(moves.shape)
        for k, slope, share in zip(equations, slopes, shares, strict=True):
            density = noises[k].density(errors[k, rows, None] + slope * moves)
            target += np.log(density) * holds[k, rows, None]
            proposal += share * abs(slope) * density
        if (doses := values[column, ~holds[column] & ~table.missing[:, column]]).size > 1:
            density = _Histogram.of(doses).density(values[column, rows, None] + moves)
            target += np.log(density) * ~holds[column, rows, None]
        move = moves[np.arange(len(rows)), (target - np.log(proposal)).argmax(axis=1)]
        values[column, rows] += move
        errors[cells] += slopes[:, None] * move
    return _with_values(table, values.T)


class _Histogram(NamedTuple):
    """A density that is flat between quantiles, which lie closer together in the tails."""

    levels: Float[np.ndarray, " bound"]
    bounds: Float[np.ndarray, " bound"]
    spread: float

    @classmethod
    def of(cls, errors: Float[np.ndarray, " row"]) -> "_Histogram":
        count, ranked = len(errors), np.sort(errors)
        pieces = min(_PIECES, round(count**0.5))
        levels = expit(np.linspace(-1, 1, pieces + 1) * np.log(max(count / 2, 2)))
        places = np.unique(np.rint((levels - levels[0]) / np.ptp(levels) * (count - 1)).astype(int))
        spread = float(np.abs(ranked - ranked[count // 2]).mean()) + 1e-12
        # Tied values would give a piece no width.
        bounds = ranked[places] + 0.02 * spread * (places / (count - 1) - 0.5)
        return cls(places / (count - 1), bounds, spread)

    def draw(self, rng: np.random.Generator, count: int) -> Float[np.ndarray, " draw"]:
        return np.interp(rng.random(count), self.levels, self.bounds)

    def density(self, errors: np.ndarray) -> np.ndarray:
        """Past the last residual it falls slowly, so that no cell is impossible."""
        widths = np.diff(self.bounds)
        piece = np.searchsorted(self.bounds[1:-1], errors)
        beyond = np.abs(errors - np.clip(errors, self.bounds[0], self.bounds[-1]))
        return (np.diff(self.levels) / widths)[piece] / (1 + beyond / widths[piece]) ** 3


def _with_values(table: Table, values: Values) -> Table:
    return dataclasses.replace(table, values=values).select(np.arange(len(values)))
