"""`sweep`: simulate, fit and score every cell of a grid, in shards."""

import collections
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from causax.batch.chunks import Job, fit_stream
from causax.batch.shards import Shard, Shards, Tables, default_size, local_accelerators
from causax.files import check_unchanged, file_digest
from causax.methods.fitting import DATA_FAULTS, Method, or_error
from causax.results import FailedFit
from causax.sweeps import scores
from causax.sweeps.grid import Choice, Grid, label
from causax.tables import read_table

Score = Callable[[Any, Any], Mapping[str, Any]]


def sweep(
    grid: Mapping[str, Any] | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    score: Score = scores.score,
    executor: Executor | None = None,
    shard: tuple[int, int] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit every method to every simulated table of a grid, and return one row for each fit.

    Parameters
    ----------
    grid
        A mapping with `seeds`, `simulate` and `methods`, or a TOML file; see docs/sweeps.md.
    out
        A folder that keeps each finished shard. The same call then goes on after a kill.
    score
        A function from a result and its simulation to named numbers, in place of the usual ones.
    executor
        Any `concurrent.futures` executor, such as a Dask client's, to run the shards on.
    shard
        (I, N): run and return only part I of N, counting from 0 or from 1.
    progress
        Whether a long sweep shows a progress bar on a terminal.
    """
    # Parts may share neither a kind of machine nor a folder, yet must cut the grid alike.
    accelerators = 0 if shard else local_accelerators()
    shards = Shards(sweep_shards(Grid.of(grid), accelerators, score), out)
    shards.run(part := shards.part(shard), executor, progress)
    return tidy(shards.tables(part))


def sweep_shards(grid: Grid, accelerators: int, score: Score = scores.score) -> list[Shard]:
    """Cut each cell's seeds into shards. Wrong settings are refused before anything is fitted."""
    shards = []
    for generator in grid.generators:
        files = {key: (path, file_digest(path)) for key, path in grid.files(generator).items()}
        try:
            example = _simulator(generator, files)(grid.seeds[0]).data
        except (ValueError, TypeError) as error:
            raise ValueError(f"{generator.name} with {_shown(generator)}: {error}") from error
        for method in grid.methods:
            fit = Method.of(method.function, method.settings)
            fit.check()
            footprint = fit.footprint(example.shape)
            size = grid.shard_size or default_size(fit.quick, footprint, accelerators)
            inputs = generator, [content for _, content in files.values()], method, score
            for seeds in (grid.seeds[at : at + size] for at in range(0, len(grid.seeds), size)):
                arguments = generator, files, method, seeds, score
                shards.append(Shard(_run, arguments, (inputs, list(seeds)), len(seeds)))
    return shards


def tidy(tables: Tables) -> pd.DataFrame:
    """Put the generators' settings first, then the methods', then the metrics."""
    parts = [tables[name] for name in ("generator", "method", "metrics")] if tables else []
    table = pd.concat(parts, axis=1) if parts else pd.DataFrame()
    return table[sorted(table, key=lambda name: name == "error")]


def _simulator(generator: Choice, files: dict[str, tuple[Path, str]]) -> Callable[[int], Any]:
    settings = dict(generator.settings)
    for key, (path, content) in files.items():
        check_unchanged(path, content)
        settings[key] = read_table(path) if key == "graph" else path
    return lambda seed: generator.function(**settings, seed=seed)


def _run(
    generator: Choice,
    files: dict[str, tuple[Path, str]],
    method: Choice,
    seeds: Sequence[int],
    score: Score,
) -> Tables:
    simulate, rows = _simulator(generator, files), []
    faults = _faults(generator.function, method.function, score)
    truths: collections.deque[Any] = collections.deque()

    def jobs() -> Iterator[Job]:
        for seed in seeds:
            truths.append(truth := or_error(_faults(generator.function), simulate, seed))
            yield Job(seed, truth if isinstance(truth, Exception) else truth.data, seed)

    for seed, result, cautions in fit_stream(
        method.function, jobs(), method.settings, total=len(seeds)
    ):
        truth = truths.popleft()
        scored: Any = (
            {} if isinstance(result, FailedFit) else or_error(faults, score, result, truth)
        )
        result = FailedFit.of(seed, scored) if isinstance(scored, Exception) else result
        if isinstance(result, FailedFit):
            rows.append({"seed": seed, "error": result.reason or result.kind})
        elif (
            taken := {"seed", "warnings", "error", "model", "method", *generator.settings}
            & scored.keys()
        ):
            raise ValueError(
                f"score returns {min(taken)!r}, which names another column of the table"
            )
        else:
            rows.append({"seed": seed, **scored, "warnings": len(cautions), "error": np.nan})
    options = {f"fit_{key}": value for key, value in _shown(method).items()}
    return {
        "generator": pd.DataFrame({"model": generator.name, **_shown(generator)}, range(len(rows))),
        "method": pd.DataFrame({"method": method.name, **options}, range(len(rows))),
        "metrics": pd.DataFrame(rows),
    }


def _faults(*functions: Callable[..., Any]) -> Any:
    """Any error is a row's if the user's code had a hand in it. One from ours may be a bug."""
    ours = all(str(getattr(one, "__module__", "")).startswith("causax.") for one in functions)
    return DATA_FAULTS if ours else Exception


def _shown(choice: Choice) -> dict[str, Any]:
    return {key: label(value) for key, value in choice.settings.items()}
