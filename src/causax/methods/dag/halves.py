"""Fits of random halves of a table's rows, in one batch, for `DagResult.stability`."""

from collections.abc import Awaitable, Callable

import numpy as np
from jaxtyping import Bool

from causax.methods.fitting import DATA_FAULTS
from causax.methods.problem import Problem
from causax.results import DagResult
from causax.sampling.layout import Layout
from causax.sampling.lockstep import in_lockstep
from causax.sampling.threads import in_threads


def halves(
    fit: Callable[[Problem], Awaitable[DagResult]], problem: Problem, splits: int
) -> list[Bool[np.ndarray, "source target"]]:
    """Return the summary graph of each half of some random splits, unless it cannot be fitted."""
    rng, rows = np.random.default_rng(problem.entropy("halves")), len(problem.table.rows)
    parts = [part for _ in range(splits) for part in np.array_split(rng.permutation(rows), 2)]
    jobs = list(zip(parts, rng.integers(2**31, size=len(parts)).tolist(), strict=True))

    async def graph_of(part: np.ndarray, seed: int) -> np.ndarray:
        return (await fit(problem.part(np.sort(part), seed))).adjacency

    def batch(jobs: list[tuple], layout: Layout | None = None) -> list[np.ndarray]:
        events = in_lockstep([graph_of(*job) for job in jobs], layout, DATA_FAULTS)
        return [event for _, event in events if isinstance(event, np.ndarray)]

    if (layout := Layout.of(len(jobs))).vectorised and not problem.place.small:
        return batch(jobs, layout)
    return [graph for own in in_threads(batch, [[job] for job in jobs]) for graph in own]
