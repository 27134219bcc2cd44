"""Causes of most columns: draw them, regress them out, fit a graph, and fit them to that again."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

from causax.kernels.base import Data
from causax.methods.hidden.factors import Equations, Factors, independent
from causax.methods.hidden.search import MOST_CHILDREN
from causax.methods.problem import Problem, padded_length
from causax.results import DagResult
from causax.results.hidden import Hidden
from causax.sampling.driver import as_key
from causax.tables import Table

Causes = Float[np.ndarray, "cause row"]
Refit = Callable[[Causes], Awaitable[DagResult]]

# The first guess at the count, which later rounds may raise; and the columns that each cause needs.
_FIRST_COUNT, _COLUMNS_EACH = 4, 5
_MOST_ROUNDS = 8
# A factor of fewer columns stands for edges, or for a smaller cause. One of a smaller share may.
_NARROW, _NARROW_SHARE, _DOUBTFUL = 4.0, 0.25, 0.2
# The rounds end once the score gains fewer nats than this for each column.
_SETTLED = 0.8
_SWEEPS = 30
# A loading's variance is about this many times what it would be if the causes were seen.
_UNSEEN = 2.5


class Pervasive(NamedTuple):
    """A draw of the causes, and the fit given them."""

    causes: Causes
    fit: DagResult


async def pervasive(
    problem: Problem, graph: Bool[np.ndarray, "source target"], refit: Refit, most: int
) -> Pervasive | None:
    """Return the causes, if they do better than `graph` does with none."""
    table, rng = problem.table, np.random.default_rng(problem.entropy("pervasive"))
    cells, modelled, used = table.values.T, ~table.given, np.ix_(table.used, table.used)
    if (size := modelled.sum()) <= MOST_CHILDREN:
        return None
    most, least = min(most, size // _COLUMNS_EACH), min(_NARROW, _NARROW_SHARE * size)
    on = functools.partial(Equations, cells @ cells.T / cells.shape[1], cells.shape[1], modelled)
    bare, bar, last = on(graph & table.given[:, None]), on(graph).fitted(0).score, -np.inf
    found, best = bare.fitted(min(most, _FIRST_COUNT)).wider_than(least), None
    # Likelihood alone may have made a single column of each factor.
    found = found if len(found.loadings) else bare.principal(1)
    for rounds in range(_MOST_ROUNDS):
        if not (count := len(found.loadings)):
            break
        # Gaussian draws leave the noise dependent, but will do for a first graph.
        causes = found.draw(cells, rng)
        fit = await refit(causes := await _sampled(problem, found, causes) if rounds else causes)
        found = _counted(on(fit.adjacency[used]), found, most, least)
        (width, fewer), gain, last = found.narrowest(), found.score - last, found.score
        if len(found.loadings) > count:  # Edges that stood in for it would keep their hold.
            found, last = bare.principal(count + 1), -np.inf
        elif width < least and (rounds or count > 1):
            found, last = found.wider_than(least), -np.inf
        elif rounds and len(found.loadings) == count:
            settled, better = gain < _SETTLED * size, found.score > bar
            if better:
                best, bar = Pervasive(causes, fit), found.score
            # A spare factor takes true edges up, and only a graph without it can show that.
            if settled and (best is None or len(best.causes) != count or width > _DOUBTFUL * size):
                break
            found, last = (fewer, -np.inf) if settled else (found, last)
    return best


def loadings(table: Table, found: Pervasive) -> Hidden:
    """Regress each column on its parents and the causes."""
    cells, graph = table.values.T, found.fit.adjacency[np.ix_(table.used, table.used)]
    causes = found.causes - found.causes.mean(axis=1, keepdims=True)
    causes /= causes.std(axis=1, keepdims=True)
    means, evidence = np.zeros((2, len(causes), len(cells)))
    for target in np.flatnonzero(~table.given):
        x = np.vstack([causes, cells[graph[:, target]]])
        inverse = np.linalg.pinv(x @ x.T)
        weights = inverse @ x @ cells[target]
        noise = (cells[target] - weights @ x).var() + 1e-12
        errors = _UNSEEN * inverse.diagonal()[: len(causes)]
        means[:, target] = weights[: len(causes)]
        evidence[:, target] = (means[:, target] ** 2 / noise / errors + np.log(errors)) / 2
    # The prior odds are those of the loadings that are plain to see.
    held = (evidence[:, ~table.given] > 0).sum(axis=1, keepdims=True)
    odds = evidence + np.log((held + 1) / ((~table.given).sum() - held + 1))
    chances = np.exp(-np.logaddexp(0, -odds)) * ~table.given
    apart = np.prod(1 - chances[:, None] * chances[..., None], axis=0)
    return Hidden(means * (chances > 0.5), chances, 1 - apart)


def _counted(equations: Equations, last: Factors, most: int, least: float) -> Factors:
    """Fit one factor more and one fewer too, and choose by BIC."""
    found = [same := equations.fitted(count := len(last.loadings), last)]
    found.append(equations.fitted(count - 1, same))
    if count < most and (more := equations.fitted(count + 1, same)).narrowest()[0] >= least:
        found.append(more)
    return max(found, key=lambda own: own.score)


async def _sampled(problem: Problem, found: Factors, start: Causes) -> Causes:
    """Draw the causes under learned shapes."""
    residuals = found.residuals(problem.table.values.T)[~problem.table.given]
    rows, length = start.shape[1], problem.length or padded_length(start.shape[1])
    residuals, start = (
        np.pad(own, [(0, 0), (0, length - rows)]).astype(np.float32)
        for own in (residuals, independent(start))
    )
    data = Data(residuals, np.arange(length)[None] < rows)  # type: ignore[arg-type]
    place = problem.place._replace(double=False)
    return (await place.call(_chain, problem.seed_of("hidden"), data, start))[:, :rows].astype(
        float
    )


def _chain(seed: UInt32[Array, " 2"], data: Data, start: Float[Array, "cause row"]) -> Array:
    from causax.kernels.hidden import HiddenCauses

    kernel, key = HiddenCauses(len(start)), as_key(seed)

    def sweep(state: Any, key: Array) -> tuple[Any, None]:
        return kernel.step(key, state, data)[0], None

    keys = jax.random.split(key, _SWEEPS)
    return jax.lax.scan(sweep, kernel.init(key, data, start), keys)[0].causes
