"""Fitting a stream of data sets in chunks, so that memory does not grow with their number."""

import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

from causax.methods.fitting import DATA_FAULTS, Method
from causax.methods.problem import padded_length
from causax.results.many import FailedFit
from causax.sampling.layout import CALLS_AT_ONCE, Layout
from causax.sampling.lockstep import Caution, in_lockstep
from causax.sampling.threads import Threads, core_count, results
from causax.tables.columns import shape_of

# The most data sets in a chunk, and the most numbers that they may hold on the host.
_ON_A_CORE = 32, 2**22
_ON_A_DEVICE = 1024, 2**28
# The chunks that are under way hold at most this many between them, unless there is only one.
_UNDER_WAY = 2**25
_AT_AN_EXECUTOR = 256
# A device's memory is budgeted for this many chunks, however many threads an executor has.
_DEVICE_TURNS = threading.Semaphore(CALLS_AT_ONCE)


class Job(NamedTuple):
    """One data set. `data` may be the error that reading it gave."""

    name: Hashable
    data: Any
    seed: int


class Outcome(NamedTuple):
    """One data set's result or `FailedFit`, and the warnings that its fit would have issued."""

    name: Hashable
    result: Any
    cautions: list[Caution]


def fit_stream(
    fit: Callable[..., Any],
    jobs: Iterable[Job],
    options: dict[str, Any],
    *,
    total: int | None = None,
    executor: Executor | None = None,
    chunk_size: int | None = None,
    vectorize: bool | None = None,
) -> Iterator[Outcome]:
    """Yield the outcomes in input order. `total` is the number of jobs, if that is known."""
    method = Method.of(fit, options)
    vectorize = vectorize if method.accelerated else False
    layout = Layout.of(2**20, vectorize)
    if layout.vectorised:
        threads, (most, room) = CALLS_AT_ONCE, _ON_A_DEVICE
        most, room = most * len(layout.devices), room * len(layout.devices)
    else:
        # A spare thread keeps the cores busy while another waits for Python's lock.
        threads, (most, room) = core_count() + (core_count() > 1), _ON_A_CORE
        most = min(most * len(layout.devices), -(-(total or 2**20) // core_count()))
        room *= len(layout.devices)
    threads = threads if method.threaded else 1
    chunks = _chunks(jobs, method, chunk_size or most, float("inf") if chunk_size else room)
    ahead = _AT_AN_EXECUTOR if executor else threads + 1
    under_way: collections.deque[tuple[Future, int]] = collections.deque()
    counts: dict[Hashable, int] = {}

    with contextlib.nullcontext(executor) if executor else Threads(threads) as pool:
        try:
            for chunk, load in chunks:
                limit = max(_UNDER_WAY * (8 if executor else 1), room * ahead) - load
                while len(under_way) >= ahead or sum(held for _, held in under_way) > max(limit, 0):
                    yield from results([under_way.popleft()[0]])[0]
                groups = _grouped(chunk, counts)
                under_way.append((pool.submit(_fit_chunk, fit, options, groups, vectorize), load))
            while under_way:
                yield from results([under_way.popleft()[0]])[0]
        finally:
            for future, _ in under_way:
                future.cancel()


def _chunks(
    jobs: Iterable[Job], method: Method, most: int, room: float
) -> Iterator[tuple[list[Job], int]]:
    chunk: list[Job] = []
    load = 0
    for job in jobs:
        footprint = method.footprint(shape_of(job.data))
        if chunk and (len(chunk) == most or load + footprint > room):
            yield chunk, load
            chunk, load = [], 0
        chunk.append(job)
        load += footprint
    if chunk:
        yield chunk, load


class _Group(NamedTuple):
    """A chunk's jobs of one padded shape, by their places, and the count to lay them out for."""

    jobs: dict[int, Job]
    size: int


def _grouped(chunk: list[Job], counts: dict[Hashable, int]) -> list[_Group]:
    """Lay a shape out as in its first chunk, so that nothing compiles, unless that was tiny."""
    groups: dict[Hashable, dict[int, Job]] = {}
    for place, job in enumerate(chunk):
        rows, columns = shape_of(job.data)
        groups.setdefault((padded_length(rows), columns), {})[place] = job
    for shape, jobs in groups.items():
        if len(jobs) > 4 * counts.get(shape, 0):
            counts[shape] = len(jobs)
    return [_Group(jobs, counts[shape]) for shape, jobs in groups.items()]


def _fit_chunk(
    fit: Callable[..., Any], options: dict[str, Any], groups: list[_Group], vectorize: bool | None
) -> list[Outcome]:
    method = Method.of(fit, options)  # A public fit can be pickled, but not its coroutine.
    every = dict(sorted(itertools.chain.from_iterable(group.jobs.items() for group in groups)))
    found = {place: job.data for place, job in every.items() if isinstance(job.data, Exception)}
    cautions: dict[int, list[Caution]] = {place: [] for place in every}
    for jobs, size in groups:
        places = [place for place in jobs if place not in found]
        fits = [method.start(jobs[place].data, jobs[place].seed) for place in places]
        layout = Layout.of(size, vectorize)
        with _DEVICE_TURNS if layout.vectorised else contextlib.nullcontext():
            for number, event in in_lockstep(fits, layout, DATA_FAULTS):
                if isinstance(event, Caution):
                    cautions[places[number]].append(event)
                else:
                    found[places[number]] = event
    return [
        Outcome(job.name, _or_failed(job, found[at]), cautions[at]) for at, job in every.items()
    ]


def _or_failed(job: Job, result: Any) -> Any:
    return FailedFit.of(job.name, result) if isinstance(result, Exception) else result
