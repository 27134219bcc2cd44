"""`fit_factors`: the sparse factor model."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from causax import kernels
from causax.kernels.density import FactorDraw
from causax.kernels.probit import ProbitFactorGibbs
from causax.methods.chains import Quantities, Run, diagnose, run_chains
from causax.methods.factor.levels import Levels
from causax.methods.factor.predictive import factor_log_densities
from causax.methods.factor.smoothing import smoothed
from causax.methods.fitting import batchable, warn_of_notes, warn_of_problems
from causax.methods.imputation import conditional
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import FactorResult
from causax.sampling.checkpoint import Folder
from causax.tables import Table
from causax.tables.interventions import Groups
from causax.tables.kinds import Kinds

# A wide table's covariances are monitored only between near neighbours, up to about this many.
_MONITORED_PAIRS = 1500
# The factor scores are averaged over about this many draws, each of which costs a solve.
_SCORING_DRAWS = 100
# A lagging chain is many nats behind, which a few draws show.
_RATING_DRAWS = 20
# Chains rarely cross between explaining the data with noise and without, so they start in turn
# with these shares of the most noise that there could be.
_NOISE_SHARES = np.array([0.03, 0.8], np.float32)
# The first round matches the draws to one draw, and the later ones to their mean, which settles.
_ALIGNMENTS = 3
# Taking the jitter out of a noise variance leaves at least one part in this many.
_JITTER_PARTS = 100


@batchable(draws=1000)
async def fit_factors(
    data: Any,
    *,
    factors: int | None = None,
    noise: str | None = None,
    preset: str | None = None,
    groups: Groups = None,
    kinds: Kinds = None,
    time: Any = None,
    unit: Any = None,
    lags: int | str = "auto",
    chains: int | None = None,
    warmup: int | None = None,
    sweeps: int | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: Folder = None,
) -> FactorResult:
    """Fit a sparse factor model with non-Gaussian factors.

    A yes/no or ordinal column is a latent one that was cut into levels. Its loadings and variances
    are on that latent scale, which has variance 1.

    Parameters
    ----------
    data
        A data frame or an (N, d) array whose rows are observations.
    factors
        The most factors that the model may use; by default d. Those not needed come out empty.
    noise
        The factors' distribution: "adaptive" (the default), "laplace" or "student_t".
    preset
        "paper" for the published model, sampler and schedule. Other arguments win over it.
    groups
        The column, or columns, that name each row's batch, site or other group. The rest are
        centred and scaled within each group, so that its level and its noise are no hidden cause.
        In `fit_dag`, an edge's weight may also differ between the groups.
    kinds
        For any column, "continuous", "binary", "ordinal", "count" or "nominal" in place of the
        kind that would be inferred; or a list of its levels in order.
    time, unit
        The column that orders the rows, and the one that names each row's series, subject or
        cluster. Both are inferred where the table makes them plain.
    lags
        How many earlier steps each row may depend on. "auto" lets the data decide, and 0 takes the
        rows as independent.
    chains, warmup, sweeps
        The number of chains, and the sweeps that each discards and then uses. Unless `sweeps` is
        given, chains that disagree run on for a while.
    seed
        The same seed gives the same result on the same machine and versions.
    progress
        Whether a long fit shows a progress bar on a terminal.
    checkpoint
        A folder in which the fit saves its state as it goes. After a kill, the same call goes on
        from there, to the result that it would have had.
    """
    options = Options(
        noise=noise,
        preset=preset,
        chains=chains,
        warmup=warmup,
        sweeps=sweeps,
        factors=factors,
        progress=progress,
        checkpoint=checkpoint,
    )
    rows = options.rows(time, unit, lags)
    problem = (await Problem.of(data, seed, groups=groups, kinds=kinds, rows=rows)).innovations()
    options.check_size(problem.table, "ask for fewer factors")
    await warn_of_notes(problem.table.notes)
    if levels := Levels.of(options, problem.table):
        problem = dataclasses.replace(problem, table=levels.scored(problem.table))
    problem = problem.filled()
    smooth = smoothed(options, problem)
    run = await run_factors(options, smooth.problem, levels=levels)
    result = finish_factors(
        options, smooth.problem, run, problem.table, smooth.jitter_variance, levels
    )
    await warn_of_problems("Factor model", result.diagnostics)
    return result


async def run_factors(
    options: Options,
    problem: Problem,
    stage: str = "factors",
    search: bool = False,
    levels: Levels | None = None,
) -> Run:
    """Run the factor chains; with `search`, the permutation search follows each."""
    kernel: Any = options.factor_sweep(problem.table.least_variance)
    data: Any = problem.data(problem.table.missing)
    if levels:
        kernel, data = levels.kernel(options, problem.table), levels.graded(data)
    if search:
        kernel = kernels.OrderingSearch(kernel, options.permutation_search(len(problem.names)))
    running: dict[str, Any] = {
        "observe": _observe,
        "tally": _tally,
        **options.running("Factor model"),
    }
    length, rate = options.length(stage), None
    if not options.paper:
        running["starts"] = np.resize(_NOISE_SHARES, length.chains)
        # Orderings from a poor mode lose to the others later, so a search need not restart.
        # Nor does a probit, since the rating is a density of the cells themselves.
        rate = functools.partial(_rate, options) if stage == "factors" and not levels else None
    return await run_chains(
        kernel,
        problem,
        data,
        length,
        stage,
        monitor=functools.partial(_monitor, levels.columns if levels else ()),
        rate=rate,
        width=options.factors,
        **running,
    )


async def _rate(
    options: Options, problem: Problem, draws: dict[str, Any]
) -> Float[np.ndarray, " draw"]:
    fits = await factor_log_densities(options, problem, draws, _RATING_DRAWS)
    return fits.mean(axis=0).sum(axis=1) - problem.penalty(draws["draw"].weights)


def _observe(kernel: Any, state: Any, info: Any, data: Any) -> dict[str, Any]:
    if isinstance(kernel, ProbitFactorGibbs):
        seen = _observe(kernel.sweep, state.model, info, data)
        variance = jnp.where(data.latent, jnp.diagonal(kernel.sweep.covariance(state.model)), 1)
        weights, psi, shapes = seen["draw"]
        return seen | {
            "draw": FactorDraw(weights / jnp.sqrt(variance)[None], psi / variance, shapes)
        }
    if isinstance(kernel, kernels.OrderingSearch):
        return _observe(kernel.sweep, state.model, info, data) | {"rank": state.ranks.variables}
    return {
        "draw": FactorDraw(state.loadings.weights, state.noise_variance, state.shapes),
        "spread": jnp.sqrt(kernel.family.variance(state.shapes)),
    }


def _tally(kernel: Any, state: Any, info: Any, data: Any) -> dict[str, Any]:
    if isinstance(kernel, kernels.OrderingSearch):
        rates = _tally(kernel.sweep, state.model, info["sweep"], data)
        return rates | {"permutation": info["search"].acceptance}
    return {} if info is None else info._asdict()


def unit_loadings(draws: dict[str, Any]) -> Float[np.ndarray, "chain draw factor variable"]:
    """Return the draws of the loadings, for factors of unit variance."""
    return draws["draw"].weights * draws["spread"][..., None]


def acceptance_rates(run: Run) -> dict[str, float]:
    """Return each Metropolis-Hastings move's acceptance rate, over all chains."""
    return {name: float(rates.mean()) for name, rates in run.means.items()}


def _monitor(latent: Any, problem: Problem, draws: dict[str, Any]) -> Quantities:
    """Return what does not depend on the factors' order, signs or scales.

    The `latent` columns have variance 1 in every draw.
    """
    names, loadings, psi = problem.names, unit_loadings(draws), draws["draw"].noise_variance
    labels = [f"variance[{name}]" for at, name in enumerate(names) if at not in latent]
    values = [np.delete((loadings**2).sum(axis=2) + psi, list(latent), axis=-1)]
    for gap in range(1, min(len(names), 2 + _MONITORED_PAIRS // len(names))):
        labels += [f"covariance[{a}, {b}]" for a, b in zip(names, names[gap:], strict=False)]
        values.append(np.einsum("cdfv,cdfv->cdv", loadings[..., :-gap], loadings[..., gap:]))
    labels += [*(f"noise_variance[{name}]" for name in names), "number of loadings"]
    values += [psi, (loadings != 0).sum(axis=(2, 3))[..., None]]
    return Quantities(labels, np.concatenate(values, axis=-1))


def finish_factors(
    options: Options,
    problem: Problem,
    run: Run,
    recorded: Table,
    jitter_variance: Float[np.ndarray, " variable"],
    levels: Levels | None = None,
) -> FactorResult:
    """Align the draws, put them in the data's units, and score the rows as they were `recorded`."""
    loadings, psi = align(unit_loadings(run.draws)), run.draws["draw"].noise_variance
    count, size = loadings.shape[2:]
    latent = np.isin(np.arange(size), levels.columns if levels else ())
    scale, included = np.where(latent, 1, problem.table.scale), loadings != 0
    stacked = loadings.reshape(-1, size).astype(float)
    scoring = _scoring_matrix(loadings, psi)
    # The jitter is noise of ours, and not the table's.
    psi = np.maximum(psi - (jitter_variance / scale**2).astype(psi.dtype), psi / _JITTER_PARTS)
    noise_variance = psi.mean(axis=(0, 1), dtype=float)
    covariance = stacked.T @ stacked * count / len(stacked) + np.diag(noise_variance)
    values, missing = recorded.values * (recorded.scale / scale), recorded.missing
    values = values if missing is None else conditional(values, missing, covariance)
    settings = {"factors": count, "latent": list(problem.named(latent))}
    return FactorResult(
        **problem.labels(options.settings(options.length("factors")) | settings),
        loadings=problem.widen(loadings.mean(axis=(0, 1), dtype=float) * scale, 1),
        inclusion_probability=problem.widen(included.mean(axis=(0, 1)), 1),
        noise_variance=problem.widen(noise_variance * scale**2, 1),
        covariance=problem.widen(covariance * scale * scale[:, None], 2),
        scores=problem.lengthen(values @ scoring.T),
        loading_draws=problem.widen(loadings * scale, 1),
        noise_variance_draws=problem.widen(psi * scale**2, 1),
        diagnostics=diagnose(run, included.mean(axis=1), acceptance_rates(run)),
    )


def align(
    loadings: Float[np.ndarray, "chain draw factor variable"],
) -> Float[np.ndarray, "chain draw factor variable"]:
    """Reorder and flip each draw's factors to lie closest to the mean of all draws."""
    draws = loadings.reshape(-1, *loadings.shape[2:])
    reference, each = draws[-1], np.arange(len(draws))[:, None]
    for _ in range(_ALIGNMENTS):
        overlap = reference @ draws.swapaxes(1, 2)
        match = np.array([linear_sum_assignment(-np.abs(fit))[1] for fit in overlap])
        sign = np.where(overlap[each, np.arange(len(reference)), match] < 0, -1, 1)
        draws = draws[each, match] * sign[..., None].astype(draws.dtype)
        reference = draws.mean(axis=0)
    strongest = reference[np.arange(len(reference)), np.abs(reference).argmax(axis=1)]
    draws = np.where(strongest[:, None] < 0, -draws, draws) + 0  # Adding zero clears a -0.0.
    return draws[:, np.argsort(-(reference**2).sum(axis=1), kind="stable")].reshape(loadings.shape)


def _scoring_matrix(
    loadings: Float[np.ndarray, "chain draw factor variable"],
    psi: Float[np.ndarray, "chain draw variable"],
) -> Float[np.ndarray, "factor variable"]:
    """Average, over draws, the regression of the factors on the variables."""
    stride = max(1, psi.shape[0] * psi.shape[1] // _SCORING_DRAWS)
    loadings, psi = loadings[:, ::stride].astype(float), psi[:, ::stride, None]
    precision = loadings / psi @ loadings.swapaxes(2, 3) + np.eye(loadings.shape[2])
    return np.linalg.solve(precision, loadings / psi).mean(axis=(0, 1))
