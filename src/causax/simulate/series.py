"""Structural vector autoregressions: one series, or a panel of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.checks import check_whole
from causax.simulate.arguments import column_order, signed_uniform
from causax.simulate.graphs import causal_order, random_graph
from causax.simulate.noise import choose_shapes, draw_noise
from causax.simulate.simulation import Simulation, tabulate

Weights = Float[np.ndarray, "lag source target"]

_INSTANT, _LAGGED = (0.4, 0.8), (0.2, 0.5)
_BURN_IN, _REDRAWS = 100, 50


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesSimulation(Simulation):
    """A `Simulation` whose `weights` are the first of its `lagged_weights`."""

    lagged_weights: Weights

    def edges(self) -> pd.DataFrame:
        """List the true edges as source, target, lag and weight."""
        (lag, i, j), names = np.nonzero(self.lagged_weights), self.data.columns
        ends = {"source": names[i], "target": names[j]}
        return pd.DataFrame(ends | {"lag": lag, "weight": self.lagged_weights[lag, i, j]})


def series(
    d: int,
    n: int,
    *,
    lags: int = 1,
    degree: float = 2,
    lagged_parents: float = 1,
    persistence: tuple[float, float] = (0.3, 0.7),
    units: int = 1,
    levels: float = 1,
    trend: float = 0,
    season: int = 0,
    noise: str | Sequence[str] = "heavy",
    seed: int = 0,
    standardize: bool = True,
) -> SeriesSimulation:
    """Simulate columns that depend on each other within a step, and on earlier steps.

    The table's index gives the `time`, and for a panel the `unit`.

    Parameters
    ----------
    d, n, noise, seed, standardize
        As in `lingam`. `n` is the number of steps in each unit.
    lags
        The longest lag. With 0, the rows of a unit share only its levels.
    degree
        The mean number of neighbours within a step, with weights from 0.4 to 0.8.
    lagged_parents
        The mean number of other columns whose past bears on each, with weights from 0.2 to 0.5.
        The weights' signs are drawn again, and then they shrink, until the series is stable.
    persistence
        The range of the weight of a column's own last value.
    units, levels
        The number of series, and the standard deviation of their levels in units of the noise.
    trend, season
        About how many standard deviations each column drifts in all, and the period of a wave.
    """
    for name, value, least in (
        ("d", d, 1),
        ("n", n, 2),
        ("lags", lags, 0),
        ("units", units, 1),
        ("season", season, 0),
    ):
        check_whole(name, value, least)
    if not 0 <= min(persistence) <= max(persistence) < 1:
        raise ValueError(f"persistence must be a range from 0 to below 1, not {persistence!r}.")
    rng = np.random.default_rng(seed)
    order, graph = column_order(rng, d, True), np.zeros((lags + 1, d, d), bool)
    graph[0] = random_graph(rng, d, degree)[np.ix_(order, order)]
    pairs = np.argwhere(~np.eye(d, dtype=bool))
    pairs = rng.permutation(pairs)[: round(d * lagged_parents) * (lags > 0)]
    graph[1 + np.arange(len(pairs)) % max(lags, 1), *pairs.T] = True
    weights = _stable(rng, graph, rng.uniform(*persistence, d))

    shapes, steps = choose_shapes(rng, noise, d), n + _BURN_IN
    pushes = draw_noise(rng, shapes, steps * units).reshape(steps, units, d)
    pushes += rng.normal(0, levels * (units > 1), (units, d))
    values, mixing = np.zeros_like(pushes), np.linalg.inv(np.eye(d) - weights[0])
    for step in range(lags, steps):
        past = sum(values[step - lag] @ weights[lag] for lag in range(1, lags + 1))
        values[step] = (past + pushes[step]) @ mixing
    values, time = values[_BURN_IN:], np.arange(n)[:, None, None]
    drift = trend * signed_uniform(rng, (0.5, 1.5), (d,)) * (time / n) ** rng.uniform(1, 2, d)
    wave = np.sin(2 * np.pi * (time / max(season, 1) + rng.random(d))) * (season > 0)
    values = values + values.std(axis=(0, 1)) * (drift + wave)

    data, scale = tabulate(values.swapaxes(0, 1).reshape(-1, d), standardize)
    index = pd.MultiIndex.from_product([range(units), range(n)], names=["unit", "time"])
    data.index = index if units > 1 else pd.RangeIndex(n, name="time")
    weights = weights * scale[:, None] / scale
    found = data, tuple(shapes), scale**-2, weights[0], causal_order(graph[0])
    return SeriesSimulation(*found, lagged_weights=weights)


def _stable(rng: np.random.Generator, graph: np.ndarray, own: Float[np.ndarray, " d"]) -> Weights:
    """Draw weights under which the series forgets no more slowly than about its columns would."""
    (lags, size), weights = graph[1:].shape[:2], np.zeros(graph.shape)
    limit, shrunk = max(0.95, own.max() + 1e-9), 1.0
    for attempt in range(20 * _REDRAWS):
        weights[0][graph[0]] = signed_uniform(rng, _INSTANT, (graph[0].sum(),))
        weights[1:][graph[1:]] = shrunk * signed_uniform(rng, _LAGGED, (graph[1:].sum(),))
        if not lags:
            break
        np.fill_diagonal(weights[1], own)
        reduced = np.vstack([*weights[1:] @ np.linalg.inv(np.eye(size) - weights[0])])
        companion = np.hstack([reduced, np.eye(lags * size, (lags - 1) * size)])
        if np.abs(np.linalg.eigvals(companion)).max() <= limit:
            break
        shrunk *= 0.99 if attempt >= _REDRAWS else 1
    return weights
