"""`fit_factors`: the sparse factor model."""

import dataclasses
import functools
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from causax import kernels
from causax.kernels.density import FactorDraw
from causax.kernels.probit import ProbitFactorGibbs
from causax.kernels.xla import LANES
from causax.methods.chains import Quantities, Run, diagnose, run_chains
from causax.methods.dependence.examine import TERMS
from causax.methods.factor.levels import Levels
from causax.methods.factor.predictive import factor_log_densities
from causax.methods.factor.room import with_room
from causax.methods.factor.smoothing import smoothed
from causax.methods.fitting import batchable, warn_of_notes, warn_of_problems
from causax.methods.options import MAX_VARIABLES, Options
from causax.methods.problem import Problem
from causax.results import FactorResult
from causax.results.scoring import regression_scores
from causax.sampling.checkpoint import Folder
from causax.tables import Table
from causax.tables.interventions import Groups
from causax.tables.kinds import Kinds

# At most about this many columns are monitored, and this many pairs of near neighbours among them.
_MONITORED_COLUMNS, _MONITORED_PAIRS = 100, 1500
# Past this width, padding costs more than sharing compiled code saves.
_SNUG = 100
# A lagging chain is many nats behind, which a few draws show.
_RATING_DRAWS = 20
# Chains rarely cross between explaining the data with noise and without, so they start in turn
# with these shares of the most noise that there could be.
_NOISE_SHARES = np.array([0.03, 0.8], np.float32)
# The first round matches the draws to one draw, and the later ones to their mean, which settles.
_ALIGNMENTS = 3
# Taking the jitter out of a noise variance leaves at least one part in this many.
_JITTER_PARTS = 100
# Units within this many powers of ten of 1 leave a loading's square within float32.
_SAFE_DIGITS = 12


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
        The most factors that the model may use. Those not needed come out empty. By default a
        narrow table has room for one for each column, and a wider one for as many as stand out.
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
    options.check_size(problem.table, "ask for fewer factors", each=options.paper)
    await warn_of_notes(problem.table.notes)
    level_scores = {}
    if levels := Levels.of(options, problem.table):
        level_scores = levels.scores(problem.table)
        problem = dataclasses.replace(problem, table=levels.scored(problem.table))
    if len(problem.names) > _SNUG:
        problem = dataclasses.replace(problem, length=-(-len(problem.table.rows) // LANES) * LANES)
    options = await with_room(options, problem, bool(levels and levels.prevail(problem.table)))
    problem = problem if options.wide else problem.filled()
    smooth = smoothed(options, problem)
    run = await run_factors(options, smooth.problem, levels=levels)
    result = finish_factors(
        options, smooth.problem, run, problem.table, smooth.jitter_variance, level_scores
    )
    await warn_of_problems("Factor model", result.diagnostics)
    return result


async def run_factors(
    options: Options,
    problem: Problem,
    stage: str = "factors",
    search: bool = False,
    levels: Levels | None = None,
    budget: float = math.inf,
) -> Run:
    """Run the factor chains; with `search`, the permutation search follows each.

    A `budget` limits how far those that disagree run on.
    """
    kernel: Any = options.factor_sweep(problem.table)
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
    running["work"] = data.values.size + (options.factors or len(data.values)) ** 4 / 2
    if options.wide:  # Its chains start alike, so none lags.
        running["work"] = data.values.size
    elif not options.paper:
        running["starts"] = np.resize(_NOISE_SHARES, length.chains)
        # Orderings from a poor mode lose to the others later, so a search need not restart.
        # Nor does a probit, since the rating is a density of the cells themselves.
        rate = functools.partial(_rate, options) if stage == "factors" and not levels else None
    return await run_chains(
        kernel,
        problem,
        data,
        dataclasses.replace(length, budget=min(length.budget, budget)),
        stage,
        monitor=functools.partial(_monitor, levels.columns if levels else ()),
        rate=rate,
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
    correlated = isinstance(kernel.family, kernels.Correlated)
    return ({"root": kernel.family.root(state.shapes)} if correlated else {}) | {
        "draw": FactorDraw(state.loadings.weights, state.noise_variance, state.shapes),
        "spread": jnp.sqrt(kernel.family.variance(state.shapes)),
    }


def _tally(kernel: Any, state: Any, info: Any, data: Any) -> dict[str, Any]:
    if isinstance(kernel, kernels.OrderingSearch):
        rates = _tally(kernel.sweep, state.model, info["sweep"], data)
        return rates | {"permutation": info["search"].acceptance}
    return {} if info is None else {k: own for k, own in info._asdict().items() if own is not None}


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
    stride = 1 + (len(problem.names) - 1) // _MONITORED_COLUMNS
    names, (weights, psi, _) = problem.names[::stride], draws["draw"]
    loadings, psi = weights[..., ::stride] * draws["spread"][..., None], psi[..., ::stride]
    loadings = draws["root"].mT @ loadings if "root" in draws else loadings
    free = ~np.isin(np.arange(len(problem.names)), latent)[::stride]
    labels = [f"variance[{name}]" for name in itertools.compress(names, free)]
    values = [((loadings**2).sum(axis=2) + psi)[..., free]]
    for gap in range(1, min(len(names), 2 + _MONITORED_PAIRS // len(names))):
        labels += [f"covariance[{a}, {b}]" for a, b in zip(names, names[gap:], strict=False)]
        values.append(np.einsum("cdfv,cdfv->cdv", loadings[..., :-gap], loadings[..., gap:]))
    labels += [*(f"noise_variance[{name}]" for name in names), "number of loadings"]
    values += [psi, np.count_nonzero(weights, axis=(2, 3))[..., None]]
    return Quantities(labels, np.concatenate(values, axis=-1))


def finish_factors(
    options: Options,
    problem: Problem,
    run: Run,
    recorded: Table,
    jitter_variance: Float[np.ndarray, " variable"],
    level_scores: dict[str, list[list[float]]],
) -> FactorResult:
    """Align the draws, put them in the data's units, and score the rows as they were `recorded`."""
    draws, psi = unit_loadings(run.draws), run.draws["draw"].noise_variance
    (count, size), root, correlation = draws.shape[2:], run.draws.get("root"), None
    if root is None:
        draws = align(draws)
    else:
        draws, root = np.split(align(np.concatenate([draws, root], axis=3), size), [size], axis=3)
        correlation = (root @ root.mT).mean(axis=(0, 1), dtype=float)
    latent = np.array([name in level_scores for name in problem.names])
    scale = np.where(latent, 1, problem.table.scale)
    inclusion = np.count_nonzero(draws, axis=1) / draws.shape[1]
    # The jitter is noise of ours, and not the table's.
    psi = np.maximum(psi - (jitter_variance / scale**2).astype(psi.dtype), psi / _JITTER_PARTS)
    loadings, psi = draws.mean(axis=(0, 1), dtype=float) * scale, psi * scale**2
    noise_variance = psi.mean(axis=(0, 1))
    # The draws of a wide table are most of its memory, so they keep their precision if they fit it.
    small = size > MAX_VARIABLES and np.abs(np.log10(scale)).max() < _SAFE_DIGITS
    draws = problem.widen(draws * scale.astype(draws.dtype if small else float), 1)
    cells = recorded.with_gaps() * recorded.scale
    scores = regression_scores(cells, loadings, noise_variance, correlation)
    settings = {"factors": count, "counted": options.counted, "latent": list(level_scores)}
    noise_variance, found = problem.widen(noise_variance, 1), recorded.rows_found
    # New rows would need their own group's or unit's level, or their past, to be centred.
    centred = not problem.groups and not any(map(found.get, ("levels", "lags", "means", *TERMS)))
    covariance = None
    if size <= MAX_VARIABLES:
        stacked = (draws if root is None else root.mT @ draws).reshape(-1, len(noise_variance))
        covariance = stacked.T @ stacked * count / len(stacked) + np.diag(noise_variance)
    return FactorResult(
        **problem.labels(options.settings(options.length("factors")) | settings),
        loadings=problem.widen(loadings, 1),
        inclusion_probability=problem.widen(inclusion.mean(axis=0), 1),
        noise_variance=noise_variance,
        saved_covariance=covariance,
        scores=problem.lengthen(scores),
        loading_draws=draws,
        noise_variance_draws=problem.widen(psi, 1),
        diagnostics=diagnose(run, inclusion, acceptance_rates(run)),
        center=problem.widen(recorded.mean, 1) if centred else None,
        level_scores=level_scores,
        saved_correlation=correlation,
    )


def align(
    loadings: Float[np.ndarray, "chain draw factor variable"], judged: int | None = None
) -> Float[np.ndarray, "chain draw factor variable"]:
    """Reorder and flip each draw's factors to lie closest to the mean of all draws.

    Columns past the first `judged` only go along.
    """
    draws = loadings.reshape(-1, *loadings.shape[2:])
    own = draws[..., :judged]
    reference, each = own[-1], np.arange(len(draws))[:, None]
    for _ in range(_ALIGNMENTS):
        overlap = (own @ reference.T).mT
        match = np.array([linear_sum_assignment(-np.abs(fit))[1] for fit in overlap])
        sign = np.where(overlap[each, np.arange(len(reference)), match] < 0, -1, 1)
        turns = (np.eye(len(reference))[match] * sign[..., None]).astype(draws.dtype)
        reference = np.tensordot(turns, own, ((0, 2), (0, 1))) / len(draws)
    strongest = reference[np.arange(len(reference)), np.abs(reference).argmax(axis=1)]
    turns[:, strongest < 0] *= -1
    turns = turns[:, np.argsort(-(reference**2).sum(axis=1), kind="stable")]
    return (turns @ draws + 0).reshape(loadings.shape)  # Adding zero clears a -0.0.
