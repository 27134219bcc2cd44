"""`causax batch` and `causax sweep`: jobs in shards, here or on other processes and machines."""

import os
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from jax.errors import JaxRuntimeError

from causax.batch.chunks import Job, Outcome, fit_stream
from causax.batch.many import seed_for
from causax.batch.shards import Shard, Shards, Tables, default_size
from causax.checks import check_whole
from causax.cli import contents
from causax.cli.arrays import agreed_accelerators, all_parts_ended, forget_parts
from causax.cli.folder import Folder, Input
from causax.cli.reading import read_without
from causax.cli.workers import executor_for
from causax.digests import digest
from causax.files import check_unchanged, file_digest
from causax.methods.fitting import Method
from causax.report import render_batch
from causax.results import FailedFit
from causax.results.base import format_table
from causax.sweeps.grid import FITS, Grid
from causax.sweeps.run import sweep_shards, tidy
from causax.tables import DataError
from causax.tables.messages import count

_HOW = ("workers", "scheduler", "shard")
_HEADLINES = ("shd", "f1", "false_discovery_rate", "correct", "loading_error")
_SHOWN_FAILURES = 10


def sweep(grid: Path, out: Path | None = None, **how: Any) -> str:
    """Run a grid, and write `results.csv`."""
    out = out or grid.with_suffix("")
    plan, text = Grid.of(grid), grid.read_text("utf-8-sig")
    folder = Folder(out, ("results.csv",), Input(None, file_digest(grid)), spare=[grid])

    def finish(tables: Tables) -> str:
        table = tidy(tables)
        failed = table[table["error"].notna()]
        for reason, times in failed["error"].value_counts()[:_SHOWN_FAILURES].items():
            warnings.warn(f"{count(times, 'fit')} failed: {reason}", stacklevel=1)
        if len(failed) == len(table):
            raise DataError("Every fit failed.")
        summary = {"command": "sweep", "grid": text, "fits": len(table), "failed": len(failed)}
        wrote = folder.write(summary, {"results.csv": table.convert_dtypes()})
        settings = table.loc[:, :"seed"].iloc[:, :-1]  # type: ignore[misc]
        varied = [name for name in settings if settings[name].nunique(dropna=False) > 1]
        figures = table[[name for name in _HEADLINES if name in table]].astype(float)
        groups = figures.groupby(
            [table[name] for name in varied or ["method"]], sort=False, dropna=False
        )
        title = f"Means of {count(len(plan.seeds), 'seed')}:"
        return f"{title}\n{format_table(groups.mean().reset_index())}\n\n{wrote}"

    shards = sweep_shards(plan, agreed_accelerators(out, "shard" in how))
    return _run(shards, out, finish, **how)


def batch(fit: str, tables: list[Path], out: Path, seed: int, encoding: str, **options: Any) -> str:
    """Fit each file, and write one table of each kind for all of them."""
    how = {name: options.pop(name) for name in _HOW if name in options}
    size, reading = (
        options.pop("shard_size", None),
        (fit, encoding, options.pop("drop", ()), options.pop("sheet", None)),
    )
    function = FITS[fit]
    method = Method.of(function, options)
    method.check(seed)
    names = ("datasets.csv", *(name for name in contents.FILES[fit] if name != "scores.csv"))
    files = _files(tables)
    given = Input(None, digest({name: content for name, _, content in files}), reading[-1])
    folder = Folder(out, (*names, "report.html"), given, spare=tables)
    fixed = size is not None
    if size is None:  # A cell takes about ten bytes.
        cells = max(own.stat().st_size for own in tables) // 10
        size = default_size(method.quick, cells, agreed_accelerators(out, "shard" in how))
    check_whole("--shard-size", size, 1)
    shards, settings = [], {name: own for name, own in options.items() if name != "checkpoint"}
    for own in _cut(files, size, fixed):
        identity = fit, settings, seed, reading[1:], [(name, content) for name, _, content in own]
        shards.append(
            Shard(_fit_files, (function, options, seed, reading, own), identity, len(own))
        )

    def finish(joined: Tables) -> str:
        listed = joined["datasets.csv"]
        failed, warned = (listed[listed[column].notna()] for column in ("error", "warnings"))
        for name, reason in failed[["dataset", "error"]][:_SHOWN_FAILURES].to_numpy():
            warnings.warn(f"{name} was not fitted. {reason}", stacklevel=1)
        if len(failed) == len(listed):
            raise DataError("No table could be fitted.")
        if len(warned):
            warnings.warn(
                f"{count(len(warned), 'table')} had warnings; see datasets.csv.", stacklevel=1
            )
        page = render_batch(listed, f"causax batch {fit}")
        summary: Any = {"command": f"batch {fit}", "settings": settings | {"seed": seed}}
        summary |= {
            "datasets": len(listed),
            "failed": dict(failed[["dataset", "error"]].to_numpy()),
        }
        wrote = folder.write(
            summary, joined | {"datasets.csv": listed.convert_dtypes(), "report.html": page}
        )
        fitted = f"{len(listed) - len(failed):,} of {count(len(listed), 'table')}"
        return f"Fitted {fitted}. {wrote}"

    return _run(shards, out, finish, **how)


def _files(tables: list[Path]) -> list[tuple[str, Path, str]]:
    """Return each file's name below the folder that they share, its path and its digest."""
    paths = [Path(os.path.normpath(table.absolute())) for table in tables]
    if repeated := [path for path, times in pd.Series(paths).value_counts().items() if times > 1]:
        raise ValueError(f"{repeated[0]} is listed more than once")
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    return [(path.relative_to(shared).as_posix(), path, file_digest(path)) for path in paths]


def _cut(files: list[tuple[str, Path, str]], size: int, fixed: bool) -> Iterator[list[Any]]:
    """Unless the size is `fixed`, names decide where shards end, so a new file disturbs one."""
    shard = []
    for file in files:
        shard.append(file)
        if (
            len(shard) == size
            if fixed
            else len(shard) == 2 * size or not seed_for(0, file[0]) % size
        ):
            yield shard
            shard = []
    if shard:
        yield shard


def _fit_files(
    fit: Callable[..., Any],
    options: dict[str, Any],
    seed: int,
    reading: tuple[str, str, Sequence[str], str | None],
    files: list[tuple[str, Path, str]],
) -> Tables:
    notes: dict[Any, list[str]] = {}

    def jobs() -> Iterator[Job]:
        table: pd.DataFrame | DataError
        for name, path, content in files:
            try:
                table, notes[name] = read_without(path, *reading)
            except DataError as error:
                if isinstance(error.__cause__, ImportError):
                    raise
                table = DataError(str(error).replace(repr(str(path)), repr(name)))
            check_unchanged(path, content)
            yield Job(name, table, seed_for(seed, path.name))

    rows, parts = [], dict[str, dict[Any, pd.DataFrame]]()
    for outcome in fit_stream(fit, jobs(), options, total=len(files)):
        rows.append(_row(outcome, notes.get(outcome.name, [])))
        for name, table in (contents.tables(outcome.result) if outcome.result else {}).items():
            parts.setdefault(name, {})[outcome.name] = table
    parts.pop("scores.csv", None)
    joined = {
        name: pd.concat(own, names=["dataset"]).reset_index("dataset")
        for name, own in parts.items()
    }
    return {"datasets.csv": pd.DataFrame(rows), **joined}


def _row(outcome: Outcome, notes: list[str]) -> dict[str, Any]:
    name, result, cautions = outcome
    if isinstance(result, FailedFit):
        return {"dataset": name, "error": result.reason, "warnings": None}
    said = {"error": None, "warnings": " ".join([*notes, *(text for _, text in cautions)]) or None}
    return {"dataset": name, **said, "seed": result.settings["seed"], **contents.headline(result)}


def _run(
    planned: list[Shard],
    out: Path,
    finish: Callable[[Tables], str],
    workers: int | None = None,
    scheduler: str | None = None,
    shard: tuple[int, int] | None = None,
) -> str:
    shards = Shards(planned, out)
    own, every = shards.part(shard), shards.part(None)
    if len(planned) < (wanted := (workers or 1) * (shard[1] if shard else 1)):
        text = f"The job has {count(len(planned), 'shard')} for {wanted} processes"
        warnings.warn(f"{text}; set a smaller shard size.", stacklevel=1)
    with executor_for(workers, scheduler) as executor:
        try:
            ran = shards.run(own, executor, progress=True)
        except (ValueError, RuntimeError) as error:
            # The options have been checked, and a table's faults become rows, so this is a bug.
            if not isinstance(error, DataError | BrokenExecutor | JaxRuntimeError):
                traceback.print_exception(error)
            raise
    done = f"Ran {count(ran, 'shard')}; {len(own) - ran:,} had been finished before."
    # Asked first: a part that has ended has saved its shards.
    ended = shard and all_parts_ended(out, shard)
    if shard and (left := len(shards.missing(every))):
        if not ended:
            return (
                f"{done} Other parts have {left:,} left, and the last to finish writes the tables."
            )
        forget_parts(out)
        raise ValueError(
            f"All {shard[1]} parts have ended, yet this job lacks {count(left, 'shard')}, so they"
            " did not run the same job. Give each the same options, files, order of files and"
            " version of causax, or run the job without --shard to finish it."
        )
    forget_parts(out)
    return f"{done}\n{finish(shards.tables(every))}"
