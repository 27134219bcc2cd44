"""`fit_many` and `iter_fits`: one fit over many data sets."""

import collections
import copy
import hashlib
import operator
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
from pandas.api.typing import DataFrameGroupBy

from causax.batch.chunks import Job, fit_stream
from causax.checks import check_flag, check_whole
from causax.results.many import Fits
from causax.sampling.progress import progress_bar


def fit_many(
    fit: Callable[..., Any],
    datasets: Iterable[Any],
    *,
    seed: int = 0,
    executor: Executor | None = None,
    chunk_size: int | None = None,
    vectorize: bool | None = None,
    progress: bool = True,
    **options: Any,
) -> Fits:
    """Fit many data sets, on every core or GPU, and return their results in input order.

    A data set that cannot be fitted gives a `FailedFit`; an error that is not about the data set
    is raised. The fits' warnings are summed up in one.

    Parameters
    ----------
    fit
        `fit_dag`, `fit_factors`, `compare_models`, `fit_skeleton` or `fit_neighbors`. Any other
        function of a table is called on each in turn.
    datasets
        An array of shape (data sets, rows, columns), or a list, mapping or iterable of tables,
        or a grouped data frame. Their shapes may differ.
    seed
        Each data set's own seed comes from this and its position, or its key in a mapping.
    executor
        Any `concurrent.futures` executor, such as a Dask client's, to run the chunks on.
    chunk_size
        The data sets that go together. By default it suits the device and the tables' size.
    vectorize
        Whether to `vmap` over data sets. By default only accelerators do, as a CPU is quicker
        with one data set on each core.
    progress
        Whether a long run shows a progress bar on a terminal.
    **options
        Passed on to `fit`.
    """
    named = _named_fits(fit, datasets, options, seed, executor, chunk_size, vectorize, progress)
    return Fits(list(named), keyed=_is_keyed(datasets))


def iter_fits(
    fit: Callable[..., Any],
    datasets: Iterable[Any],
    *,
    seed: int = 0,
    executor: Executor | None = None,
    chunk_size: int | None = None,
    vectorize: bool | None = None,
    progress: bool = True,
    **options: Any,
) -> Iterator[Any]:
    """Yield what `fit_many` would return, reading only a few chunks ahead."""
    for _, result in _named_fits(
        fit, datasets, options, seed, executor, chunk_size, vectorize, progress
    ):
        yield result


def seed_for(seed: int, name: Hashable) -> int:
    """Return one data set's seed, which is small enough to survive JSON and spreadsheets."""
    return int.from_bytes(hashlib.sha256(ascii((int(seed), _plain(name))).encode()).digest()[:6])


def _plain(name: Hashable) -> Any:
    """Spell a key alike in every process and version of NumPy."""
    if isinstance(name, tuple):
        return tuple(map(_plain, name))
    return int(name) if isinstance(name, int | np.integer) else str(name)


def _named_fits(
    fit: Callable[..., Any],
    datasets: Any,
    options: dict[str, Any],
    seed: int,
    executor: Executor | None,
    chunk_size: int | None,
    vectorize: bool | None,
    progress: bool,
) -> Iterator[tuple[Hashable, Any]]:
    if not callable(fit):
        raise TypeError("The first argument must be a function, such as causax.fit_dag.")
    check_whole("seed", seed, 0)
    check_whole("chunk_size", 1 if chunk_size is None else chunk_size, 1)
    check_flag("vectorize", False if vectorize is None else vectorize)
    jobs = (Job(name, data, seed_for(seed, name)) for name, data in _named(datasets))
    total, done = operator.length_hint(datasets) or None, 0
    how: dict[str, Any] = {"executor": executor, "chunk_size": chunk_size, "vectorize": vectorize}
    warned: collections.Counter[type[Warning]] = collections.Counter()
    first: dict[type[Warning], str] = {}
    with progress_bar("Data sets" if progress else None, total) as advance:
        for name, result, cautions in fit_stream(fit, jobs, options, total=total, **how):
            for category in {category for category, _ in cautions}:
                warned[category] += 1
            for category, text in cautions:
                first.setdefault(category, f"The first, {name!r}: {text}")
            done += 1
            advance(1)
            yield name, result
    for category, text in first.items():
        where = "see each result's notes, cautions and diagnostics"
        message = f"{warned[category]:,} of {done:,} data sets had a warning; {where}. {text}"
        warnings.warn(message, category, stacklevel=3)


def _is_keyed(datasets: Any) -> bool:
    return isinstance(datasets, Mapping | DataFrameGroupBy)


def _named(datasets: Any) -> Iterable[tuple[Hashable, Any]]:
    flat = not _is_keyed(datasets) and len(getattr(datasets, "shape", ())) == 2
    if flat or isinstance(datasets, str | os.PathLike) or not isinstance(datasets, Iterable):
        raise TypeError(
            "datasets must be a 3-D array, or a list, mapping or iterable of tables;"
            " put a single table in a list, and read files with read_table."
        )
    if _is_keyed(datasets):
        return datasets.items() if isinstance(datasets, Mapping) else iter(datasets)
    # Anything else may refill one array, while a chunk still holds it.
    return enumerate(
        datasets
        if isinstance(datasets, list | tuple | np.ndarray)
        else map(copy.deepcopy, datasets)
    )
