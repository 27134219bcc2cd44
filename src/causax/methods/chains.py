"""Running a fit's chains until they agree, and judging them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.methods.plan import Length
from causax.methods.problem import Problem, batch_data, batch_keys
from causax.results.diagnostics import R_HAT_LIMIT, Diagnostics
from causax.sampling import Samples, Schedule, effective_sample_size, r_hat, sample_many, take

# Chains run on, doubling their length, while an R-hat is above this,
_EXTEND_ABOVE = 1.05
# up to this many times, and while sweeps times cells stay below this.
_MAX_DOUBLINGS = 3
_MAX_WORK = 1e8


class Quantities(NamedTuple):
    """The draws of identified quantities, which R-hat can be computed on."""

    names: list[str]
    draws: Float[np.ndarray, "chain draw quantity"]


Monitor = Callable[[Problem, Any], Quantities]


class Run(NamedTuple):
    """One data set's sound chains, and the reason for each chain that was left out."""

    draws: Any
    means: Any
    quantities: Quantities
    r_hat: Float[np.ndarray, " quantity"]
    excluded: dict[int, str]
    sweeps: int


def run_chains(
    kernel: Any,
    problems: Sequence[Problem],
    length: Length,
    monitor: Monitor,
    stage: str,
    starts: Any = None,
    **options: Any,
) -> list[Run]:
    """Run each problem's chains. Only those that disagree run on, so neighbours change nothing."""
    schedule, data = length.schedule, batch_data([problem.table for problem in problems])
    keys, sweeps = batch_keys(problems, stage), schedule.draws * schedule.thin
    batch = sample_many(
        kernel, keys, data, schedule, chains=length.chains, starts=starts, **options
    )
    samples = [take(batch, index) for index in range(len(problems))]
    runs = [judge(*pair, monitor, sweeps) for pair in zip(problems, samples, strict=True)]
    for doubling in range(_MAX_DOUBLINGS * length.extend):
        sweeps *= 2
        going = [index for index, run in enumerate(runs) if (run.r_hat > _EXTEND_ABOVE).any()]
        if not going or sweeps * data.values[0].size > _MAX_WORK:
            break
        keys = batch_keys([problems[index] for index in going], f"{stage} {doubling}")
        states = jax.tree.map(lambda *x: np.stack(x), *(samples[index].state for index in going))
        more = Schedule(0, schedule.draws * 2**doubling, schedule.thin)
        batch = sample_many(kernel, keys, take(data, going), more, states=states, **options)
        for place, index in enumerate(going):
            samples[index] = _join(samples[index], take(batch, place), 2**doubling)
            runs[index] = judge(problems[index], samples[index], monitor, sweeps)
    return runs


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
    table = pd.DataFrame(
        {"quantity": names, "r_hat": run.r_hat, "ess": effective_sample_size(values)}
    )
    disagreement = float(np.ptp(inclusion, axis=0).max())
    stray = _stray_chain(run)
    return Diagnostics(
        table, acceptance, disagreement, len(values), run.sweeps, run.excluded, stray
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
        if not (r_hat(np.delete(values, place, axis=0)) > _EXTEND_ABOVE).any()
    ]
    return strays[0] if len(strays) == 1 else None
