"""Running a fit's chains until they agree, and judging them."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from causax.kernels import Data
from causax.methods.options import Length
from causax.methods.problem import Problem
from causax.results.diagnostics import R_HAT_LIMIT, Diagnostics
from causax.sampling import Samples, Schedule, effective_sample_size, r_hat, take

# Chains disagree while an R-hat is above this.
_DISAGREE_ABOVE = 1.05
# The warm-up has few draws, so there it takes a plain difference.
_APART, _LEAST_WATCHED = 1.3, 40
# A chain is in a mode of no weight if its log posterior is this many nats below the best one's,
# and this many standard deviations of a draw's.
_LAGGING_BY, _LAGGING_SPREADS = 12.0, 1.5
# Chains that lag again after this many rounds of restarts are left to R-hat to report.
_MAX_RESTARTS = 2
# Chains that still disagree double their length, within their budget of work.
_MAX_DOUBLINGS = 3


class Quantities(NamedTuple):
    """The draws of identified quantities, which R-hat can be computed on."""

    names: list[str]
    draws: Float[np.ndarray, "chain draw quantity"]


Monitor = Callable[[Problem, Any], Quantities]
Rating = Callable[[Problem, Any], Awaitable[Float[np.ndarray, " draw"]]]


class Run(NamedTuple):
    """One data set's sound chains, and the reason for each chain that was left out."""

    draws: Any
    means: Any
    quantities: Quantities
    r_hat: Float[np.ndarray, " quantity"]
    excluded: dict[int, str]
    sweeps: int
    restarts: int = 0

    @property
    def disagrees(self) -> bool:
        return bool((self.r_hat > _DISAGREE_ABOVE).any())


async def run_chains(
    kernel: Any,
    problem: Problem,
    data: Data,
    length: Length,
    stage: str,
    monitor: Monitor,
    rate: Rating | None = None,
    starts: Any = None,
    work: float | None = None,
    **options: Any,
) -> Run:
    """Run the chains, and give them more work if they disagree.

    `rate` estimates the log posterior at a chain's draws. A chain that it finds far behind moves
    to the state of a good one, and the run so far becomes warm-up. After that chains just run on.
    `work` is a sweep's cost in cells, if it does not eliminate a matrix for each variable.
    """
    schedule, restarts = length.schedule, 0
    sweeps = schedule.sweeps

    def sample(name: str, schedule: Schedule, **begin: Any) -> Awaitable[Samples]:
        return problem.place.sample(
            kernel, problem.seed_of(name), data, schedule, **begin, **options
        )

    async def restarted(
        samples: Samples, name: str, again: Schedule, limit: float
    ) -> tuple[Samples, Run]:
        nonlocal restarts
        run = judge(problem, samples, monitor, sweeps)
        for attempt in range(_MAX_RESTARTS):
            if not (rate and (run.r_hat > limit).any()):
                break
            donors = await _donors(problem, samples, rate)
            if not (moved := np.count_nonzero(donors != np.arange(length.chains))):
                break
            states, restarts = take(samples.state, donors), restarts + int(moved)
            samples = await sample(f"{name} restart {attempt}", again, states=states)
            run = judge(problem, samples, monitor, sweeps)
        return samples, run

    begin: Any = {"chains": length.chains, "starts": starts}
    watched, thin = schedule.warmup // (2 * schedule.thin), schedule.thin
    again = Schedule(schedule.warmup - watched * thin, schedule.draws, thin)
    if rate and watched >= _LEAST_WATCHED:
        # Most lagging chains show in the warm-up's second half, where a restart wastes little.
        name = f"{stage} warm-up"
        samples = await sample(name, Schedule(again.warmup, watched, thin), **begin)
        samples, _ = await restarted(samples, name, Schedule(0, watched, thin), _APART)
        begin, schedule = {"states": samples.state}, Schedule(0, schedule.draws, thin)
    samples = await sample(stage, schedule, **begin)
    samples, run = await restarted(samples, stage, again, _DISAGREE_ABOVE)

    work = work or data.values.size + len(data.values) ** 4 / 2
    for doubling in range(_MAX_DOUBLINGS):
        sweeps *= 2
        if sweeps * work > length.budget or not run.disagrees:
            break
        more = Schedule(0, schedule.draws * 2**doubling, schedule.thin)
        new = await sample(f"{stage} doubling {doubling}", more, states=samples.state)
        samples = _join(samples, new, 2**doubling)
        run = judge(problem, samples, monitor, sweeps)
    return run._replace(restarts=restarts)


async def _donors(problem: Problem, samples: Samples, rate: Rating) -> Int[np.ndarray, " chain"]:
    """Return the chain that each should go on from: itself, unless it lags."""
    chains = np.flatnonzero(samples.finite)
    ratings = np.array([await rate(problem, take(samples.draws, [chain])) for chain in chains])
    means, spread = ratings.mean(axis=1), np.median(ratings.std(axis=1))
    lagging = means < means.max() - max(_LAGGING_BY, _LAGGING_SPREADS * spread)
    donors = np.arange(len(samples.finite))
    donors[chains[lagging]] = np.resize(chains[~lagging], lagging.sum())
    return donors


def _join(old: Samples, new: Samples, stride: int) -> Samples:
    """Join two runs of equal length, thinned to as many draws as the first has."""
    draws = jax.tree.map(
        lambda first, second: np.concatenate([first, second[:, ::stride]], axis=1)[:, 1::2],
        old.draws,
        new.draws,
    )
    means = jax.tree.map(lambda first, second: (first + second) / 2, old.means, new.means)
    return Samples(new.state, draws, means, old.finite & new.finite)


def judge(problem: Problem, samples: Samples, monitor: Monitor, sweeps: int) -> Run:
    """Leave out the chains that are not finite or never move, and compute R-hat on the rest."""
    with np.errstate(invalid="ignore", over="ignore"):
        names, values = monitor(problem, samples.draws)
    frozen = (values[:, values.shape[1] // 2 :] == values[:, -1:]).all(axis=(1, 2))
    excluded = {int(chain): "it stopped moving" for chain in np.flatnonzero(frozen)}
    excluded |= {int(chain): "it was not finite" for chain in np.flatnonzero(~samples.finite)}
    sound = samples.finite & ~frozen
    if not sound.any():
        raise FloatingPointError(
            f"Every chain failed ({excluded[0]}). Look for extreme values in the table, or for"
            " columns that nearly determine each other."
        )
    draws, means = take((samples.draws, samples.means), sound)
    values = values[sound]
    return Run(draws, means, Quantities(names, values), r_hat(values), excluded, sweeps)


def diagnose(
    run: Run, inclusion: Float[np.ndarray, "chain ..."], acceptance: dict[str, float]
) -> Diagnostics:
    """Summarise a run; `inclusion` is each chain's probability of each edge or loading."""
    names, values = run.quantities
    disagreement = float(np.ptp(inclusion, axis=0).max(initial=0))
    return Diagnostics(
        quantities=tuple(names),
        r_hat=run.r_hat,
        ess=effective_sample_size(values),
        acceptance=acceptance,
        disagreement=disagreement,
        chains=len(values),
        sweeps=run.sweeps,
        restarts=run.restarts,
        excluded=run.excluded,
        stray_chain=_stray_chain(run),
    )


def _stray_chain(run: Run) -> int | None:
    """Return the one chain without which the others agree, if there is one."""
    values = run.quantities.draws[..., run.r_hat >= R_HAT_LIMIT]
    if len(values) < 3 or not values.size:
        return None
    numbers = [n for n in range(len(values) + len(run.excluded)) if n not in run.excluded]
    strays = [
        number
        for place, number in enumerate(numbers)
        if not (r_hat(np.delete(values, place, axis=0)) > _DISAGREE_ABOVE).any()
    ]
    return strays[0] if len(strays) == 1 else None
