"""The evidence for a target that has no density, as a log Bayes factor against having no parents.

Each equation holds the target's own distribution exactly when it has no parents, so being a root
earns nothing by itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.batching import select, when
from causax.kernels.families import MOST_LEVELS, Response
from causax.kernels.nodes.additive.ascent import (
    Estimate,
    LogDensity,
    Own,
    Predictors,
    maximise,
    predictors,
)
from causax.kernels.nodes.additive.columns import Columns
from causax.kernels.nodes.additive.terms import Regressors
from causax.kernels.xla import barrier, constant, log_sum

Column = Float[Array, " row"]

# The thresholds of an ordered target are a broken line in the logits of its cumulative shares.
_BREAKS = np.array([-30, -1.5, 0, 1.5, 30])[:, None]
# In about this many logits, the weights are as well determined as the other parameters.
_LOGIT_UNIT = 2.0
# A nominal target's later levels are modelled as one.
CLASSES = 8
# A table of counts has at most this many cells, and a prior worth so many rows.
_CELLS, _PRIOR_ROWS = 1024, 4.0


class Likelihood(NamedTuple):
    """A target's log density, with the parameters that each term costs as its `freedom`.

    `start` makes a first estimate from the least-squares weights of the responses in `guide`.
    """

    log_density: LogDensity
    start: Callable[[Float[Array, "predictor combination"]], Estimate]
    guide: Predictors
    freedom: Float[Array, ""]


def ordered(below: Column, through: Column) -> Likelihood:
    """Return the ordered logit: P(Y <= y) = sigmoid(h(logit F(y)) - predictor).

    F is the target's own distribution and h a rising broken line, so the levels can be any number.
    For a yes/no target this is logistic regression.
    """
    lowest, highest = below < 1e-7, through > 1 - 1e-7
    edges = logit(jnp.clip(jnp.stack([below, through]), 1e-7, 1 - 1e-7))
    breaks = constant(_BREAKS)
    lower, upper = (
        jnp.clip(edge[None], breaks[:-1], breaks[1:]) - jnp.clip(0, breaks[:-1], breaks[1:])
        for edge in edges
    )
    lower, widths = barrier((lower, jnp.maximum(upper - lower, 1e-9)))

    def log_density(predictor: Predictors, own: Own) -> Column:
        slopes = barrier(jnp.exp(own[1:]))[:, None]
        width, start = (
            sum(slopes * widths),
            sum(slopes * lower) + _LOGIT_UNIT * (own[0] - predictor[0]),
        )
        return _log_between(start, width, lowest, highest)

    def start(weights: Float[Array, "1 combination"]) -> Estimate:
        """What a Gaussian behind the levels would give."""
        sharper = jax.lax.rsqrt(jnp.maximum(1 - (weights**2).sum(), 0.02))
        own = jnp.full(len(_BREAKS), jnp.log(sharper)).at[0].set(0)
        return Estimate(sharper * weights, own)

    middle = logit(jnp.clip((below + through) / 2, 1e-7, 1 - 1e-7))
    return Likelihood(log_density, start, middle[None], jnp.ones(()))


@jax.custom_jvp
def _log_between(start: Column, width: Column, lowest: Array, highest: Array) -> Column:
    """Return log(sigmoid(start + width) - sigmoid(start)), with the outer levels left open."""
    return _between(start, width, lowest, highest)[0]


def _between(start: Column, width: Column, lowest: Array, highest: Array) -> tuple[Column, ...]:
    """Also return both derivatives. As a product, the difference needs no subtraction."""
    above = jnp.where(lowest, 1, 1 / (1 + jnp.exp(start)))
    under = jnp.where(highest, 1, 1 / (1 + jnp.exp(-start - width)))
    inner = jnp.where(lowest | highest, 1, -jnp.expm1(-width))
    return jnp.log(above * under * inner + 1e-35), above - under, 1 / inner - under


@_log_between.defjvp
def _log_between_jvp(primals: tuple, tangents: tuple) -> tuple[Column, Column]:
    value, by_start, by_width = barrier(_between(*primals))
    return value, by_start * tangents[0] + by_width * tangents[1]


def multinomial(code: Int[Array, " row"], used: Bool[Array, " row"]) -> Likelihood:
    """Return the multinomial logit."""
    chosen = jnp.minimum(code, CLASSES - 1)[None] == jnp.arange(CLASSES)[:, None]
    share = chosen.mean(axis=1, where=used[None], dtype=float)[:, None]
    # In these units a rare level's weights are as well determined as a common one's.
    unit = jnp.where(share > 0, jax.lax.rsqrt(share), 0)

    def log_density(predicted: Predictors, own: Own) -> Column:
        logits = jnp.log(share + 1e-30) + unit * (predicted + own[:, None])
        return sum(jnp.where(chosen, logits, 0)) - log_sum(logits)

    def start(weights: Float[Array, "class combination"]) -> Estimate:
        return Estimate(weights, jnp.zeros(CLASSES))

    return Likelihood(log_density, start, chosen.astype(float), (share > 0).sum(dtype=float) - 1)


def logit_evidence(
    likelihood: Likelihood, terms: Regressors, used: Bool[Array, " row"]
) -> Float[Array, ""]:
    """Fit straight lines on the `used` rows, and then curves if a score test asks for them."""
    slots, log_density = terms.slots, likelihood.log_density
    counted = terms._replace(used=used, rows=jnp.maximum(used.sum(dtype=float), 2))
    price = likelihood.freedom * jnp.log(counted.rows) / 2

    def fit(carry: tuple) -> tuple:
        best, responses, size, estimate, turn = carry
        # The terms that were in keep their places, and so their weights.
        responses = counted.standardised(responses) * jnp.sqrt(terms.rows / counted.rows)
        basis = terms.select(responses, slots.needed, slots.filled & (turn > 0), price)
        whitening, wider = basis.whitening[None], (basis.chosen | slots.needed).sum(dtype=float)

        def climb() -> tuple:
            start = select(turn == 0, likelihood.start(basis.weights), estimate)
            height, found = maximise(log_density, counted, whitening, start)
            pull = jax.grad(lambda predicted: log_density(predicted, found.own).sum())
            return (
                jnp.fmax(best, height - price * wider),
                pull(predictors(terms, whitening, found)),
                found,
            )

        best, responses, estimate = when(wider > size, climb, (best, responses, estimate))
        return best, responses, wider, estimate, turn + 1

    alone = likelihood.start(jnp.zeros((len(likelihood.guide), len(terms.gram))))
    level = counted.rows * counted.mean(log_density(0 * likelihood.guide, alone.own))
    start = jnp.asarray(-jnp.inf, float), likelihood.guide, -jnp.ones(()), alone, 0
    return jax.lax.while_loop(lambda carry: carry[-1] < 2, fit, start)[0] - level


def fits_in_table(
    columns: Columns, target: Int[Array, ""], parents: Bool[Array, " source"]
) -> Array:
    """Whether the target's counts for each combination of its parents are few enough to keep."""
    cells = jnp.where(parents, columns.levels, 1).astype(float).prod() * columns.levels[target]
    # A cell for each value of a measurement would reward rows that happen to repeat.
    few = (columns.levels <= MOST_LEVELS) | (columns.response == Response.NOMINAL)
    return (cells <= _CELLS) & (few | ~parents).all() & few[target]


def table_evidence(
    columns: Columns,
    target: Int[Array, ""],
    parents: Bool[Array, " source"],
    used: Bool[Array, " row"],
) -> Float[Array, ""]:
    """Give each combination of the parents its own distribution, under a Dirichlet prior.

    The prior's rows are spread as independent columns would spread them. Even ones, as in BDeu,
    would take one coincidence of two rare events for a link.
    """
    sizes, levels = jnp.where(parents, columns.levels, 1), columns.levels[target]
    strides = jnp.where(parents, jnp.cumprod(sizes) // sizes, 0)

    def add_parent(number: Int[Array, ""], found: tuple[Array, Array]) -> tuple[Array, Array]:
        source = listed[number]
        share = columns.through[source] - columns.below[source]
        return found[0] + jnp.int32(strides[source] * levels) * columns.code[source], found[
            1
        ] * share

    (listed,) = jnp.nonzero(parents, size=len(parents))
    start = columns.code[target], jnp.ones(len(used))
    cell, chance = jax.lax.fori_loop(0, parents.sum(), add_parent, start)
    cell = jnp.where(used, cell, _CELLS * levels)
    index, nothing = jnp.arange(_CELLS), jnp.zeros(_CELLS)
    counts = nothing.at[cell].add(1, mode="drop")
    by_parents, by_target = (nothing.at[at].add(counts) for at in (index // levels, index % levels))
    of_parents = nothing.at[cell // levels].set(chance, mode="drop")
    of_target, first = by_target / counts.sum(), 1.0 * (index == 0)
    tables = jnp.stack([counts, by_parents, by_target, first * counts.sum()])
    shares = jnp.stack(
        [of_parents[index // levels] * of_target[index % levels], of_parents, of_target, first]
    )
    prior = jnp.where(tables > 0, _PRIOR_ROWS * shares, 1)
    sums = (_log_gamma(tables + prior) - _log_gamma(prior)).sum(axis=1)
    return sums[0] - sums[1] - sums[2] + sums[3]


def _log_gamma(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Stirling's series, up to a constant, from three places on. XLA's own is 30 times slower."""
    far = x + 3
    return (far - 0.5) * jnp.log(far) - x + 1 / (12 * far) - jnp.log(x * (x + 1) * (x + 2))
