"""Each row's log density under draws of either model.

Both come as two copies. For the factor model they are independent estimates, so that their noise
can be told from the posterior's spread.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.special import logsumexp

from causax import kernels
from causax.kernels.density import FactorDraw, prior_log_weights, sequential_log_weights
from causax.kernels.limits import GAUSSIAN_BELOW
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.sampling import take
from causax.sampling.driver import as_key

LogDensities = Float[np.ndarray, "copy draw row"]

# The draws that a density is averaged over, and those in one call, so that cores can share them.
_DRAWS, _DRAWS_AT_ONCE = 100, 10
# Sequential weights are nearly constant, so few particles do; the prior's are as published.
_SEQUENTIAL_PARTICLES, _PRIOR_PARTICLES = 32, 500
# The estimators hold a matrix for each row, so long tables go through in blocks of rows.
_BLOCK_CELLS = 2**22


async def dag_log_densities(
    options: Options, problem: Problem, draws: dict[str, Any]
) -> LogDensities:
    """Return the exact log density of each of the problem's rows under a sample of draws."""
    kernel, states = options.dag_sweep(), draws["state"]
    if isinstance(kernel.noise, kernels.Adaptive):
        rng = np.random.default_rng(problem.entropy("gaussian"))
        states = states._replace(noise=_flatten_shapes(rng, draws))
    return await _evaluate(_dag_rows, (), kernel, problem, states, _DRAWS)


def looks_gaussian(draws: dict[str, Any]) -> Bool[np.ndarray, " variable"]:
    """Mark the variables of a DAG whose noise family fits hardly better than a Gaussian."""
    return draws["gaussian"].gain.mean(axis=(0, 1)) < GAUSSIAN_BELOW


def _flatten_shapes(rng: np.random.Generator, draws: dict[str, Any]) -> kernels.Mixture:
    """Replace the mixtures that gain nothing by draws from the posterior of a Gaussian's variance.

    Learning a shape that is not there costs about a nat. The factor model can avoid that with its
    Gaussian noise, so the DAG must be allowed to as well.
    """
    (weight, mean, precision), fits = draws["state"].noise, draws["gaussian"]
    which = looks_gaussian(draws)
    drawn = rng.chisquare(fits.rows, fits.variance.shape) / (fits.rows * fits.variance)
    flat: Any = np.where(which, 0, mean), np.where(which, drawn[:, :, None], precision)
    return kernels.Mixture(weight, *flat)


async def factor_log_densities(
    options: Options, problem: Problem, draws: dict[str, Any], count: int = _DRAWS
) -> LogDensities:
    """Estimate the log density of each of the problem's rows under a sample of draws."""
    family = options.factor_sweep(problem.table).family
    estimator: tuple = sequential_log_weights, _SEQUENTIAL_PARTICLES
    if options.paper and isinstance(family, kernels.Laplace):
        estimator = prior_log_weights, _PRIOR_PARTICLES
    return await _evaluate(_factor_rows, estimator, family, problem, draws["draw"], count)


def posterior_mean(log_densities: LogDensities) -> Float[np.ndarray, " row"]:
    """Return the log of each row's density, averaged over the posterior."""
    return logsumexp(log_densities, axis=(0, 1), b=1 / np.prod(log_densities.shape[:2]))


def leave_one_out(log_densities: LogDensities) -> Float[np.ndarray, " row"]:
    """Estimate each row's log density had it been left out of the fit, by WAIC.

    The penalty is the variance of the row's log density over the posterior. Taking it as the
    covariance of the two copies keeps an estimator's own noise out of it.
    """
    first, second = log_densities - log_densities.mean(axis=1, keepdims=True)
    penalty = (first * second).sum(axis=0) / (len(first) - 1)
    return posterior_mean(log_densities) - penalty


async def _evaluate(
    function: Callable[..., Array],
    static: tuple,
    model: Any,
    problem: Problem,
    draws: Any,
    count: int,
) -> LogDensities:
    chains, length = jax.tree.leaves(draws)[0].shape[:2]
    # On long tables the noise shapes go on improving after the warm-up, so take the later draws.
    late = np.arange(chains * length).reshape(chains, length)[:, length // 2 :].ravel()
    spaced = late[np.linspace(0, len(late) - 1, count).astype(int)]
    groups = [take(draws, np.divmod(group, length)) for group in spaced.reshape(-1, _DRAWS_AT_ONCE)]
    data, seed = problem.data(), problem.seed_of("density")
    size, rows = data.values.shape
    while size**2 * rows > _BLOCK_CELLS and rows % 2 == 0:
        rows //= 2
    firsts = range(0, len(problem.table.values), rows)
    blocks = [take(data, np.s_[:, first : first + rows]) for first in firsts]
    pairs = enumerate(itertools.product(groups, blocks))
    calls = [(model, seed, np.uint32(number), *pair) for number, pair in pairs]
    parts = await problem.place.map(function, calls, static)
    grid = [parts[at : at + len(firsts)] for at in range(0, len(parts), len(firsts))]
    return np.block(grid)[..., : len(problem.table.values)].astype(float)


def _dag_rows(
    kernel: kernels.DagGibbs, seed: Array, number: Array, states: Any, data: kernels.Data
) -> Float[Array, "copy draw row"]:
    exact = jax.lax.map(lambda state: kernel.log_density(state, data), states)
    return exact[None].repeat(2, axis=0)


def _factor_rows(
    estimator: Callable[..., Array],
    particles: int,
    family: kernels.NoiseFamily,
    seed: Array,
    number: Array,
    draws: FactorDraw,
    data: kernels.Data,
) -> Float[Array, "copy draw row"]:
    def halves(job: tuple[PRNGKeyArray, FactorDraw]) -> Float[Array, "copy row"]:
        key, draw = job
        log_weights = estimator(key, family, draw, data.values, particles)
        log_weights = log_weights.reshape(2, particles // 2, -1)
        return jax.nn.logsumexp(log_weights, axis=1) - math.log(particles // 2)

    keys = jax.random.split(jax.random.fold_in(as_key(seed), number), len(draws.weights))
    return jax.lax.map(halves, (keys, draws)).swapaxes(0, 1)
