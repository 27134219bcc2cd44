"""What each command does. Each returns the text to print."""

import argparse
import warnings
from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import causax
from causax.checks import check_whole
from causax.cli.analyze import analyze
from causax.cli.folder import Folder, Input
from causax.cli.reading import read_without
from causax.cli.spreadsheets import as_csv
from causax.cli.summary import checksum, encode
from causax.files import file_digest
from causax.results.base import format_table
from causax.tables import DataWarning

_NEW_SCORES = "new_scores.csv"


def run(arguments: argparse.Namespace) -> str:
    """Run the command that the arguments name."""
    options = {name: value for name, value in vars(arguments).items() if value is not None}
    command = options.pop("command")
    if "tables" in options:  # Each argument may be a pattern.
        options["tables"] = [path for matches in options["tables"] for path in matches]
    if "knowledge" in options:
        options["knowledge"] = causax.Knowledge.read(options["knowledge"])
    if "kinds" in options:
        options["kinds"] = dict(options["kinds"])
    for variable, column, value in options.pop("set", ()):
        marks = options.setdefault("interventions", {}).setdefault(variable, {})
        marks.setdefault(column, []).append(value)
    if command in ("batch", "sweep"):
        from causax.cli import many, workers

        if "workers" in options or "scheduler" in options:  # Before anything starts a device.
            workers.share_gpus(options.get("workers", 1))
        return getattr(many, command)(**options)
    if command == "gpu-check":
        from causax.cli.gpu_check import gpu_check

        return gpu_check(**options)
    return _simulate(**options) if command == "simulate" else _fit(command, **options)


def _fit(
    command: str, table: Path, out: Path, encoding: str, drop: Sequence[str] = (), **options: Any
) -> str:
    from causax.cli import contents  # It needs libraries that `gpu-check` does without.

    # With a checkpoint the fit may run by stages, and its halves would need a program of their own.
    splits = options.pop("splits", 0 if "checkpoint" in options else None)
    check_whole("--splits", splits or 0, 0)
    frame, notes = read_without(table, command, encoding, drop, sheet := options.pop("sheet", None))
    spare, new = [table], None
    if path := options.pop("score", None):
        spare, (new, more) = [table, path], read_without(path, command, encoding, (), None)
        notes += [f"{path.name}: {note}" for note in more]
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=1)
    names = contents.FILES[command] + contents.document_names(command)
    names += (_NEW_SCORES,) * (new is not None)
    folder = Folder(out, names, Input(table, file_digest(table), sheet), spare=spare)
    if command == "analyze":
        result, skeleton = analyze(frame, **options)
    else:
        fit = causax.compare_models if command == "compare" else getattr(causax, f"fit_{command}")
        result, skeleton = fit(frame, **options), None

    summary: dict[str, Any] = {"command": command, "table": table.name, "input_rows": len(frame)}
    summary |= contents.summary(result) | {"notes": [*notes, *result.notes]}
    fits, tables = contents.parts(result), contents.tables(result, skeleton)
    if new is not None:
        tables[_NEW_SCORES] = contents.scores_table(result, fits["factors"].score(new))
    dag = fits.get("dag")
    shown = [
        repr(part) for part in dict.fromkeys([*fits.values(), result] if skeleton else [result])
    ]
    if command == "compare" and (said := [*result.dag.decisions, *result.dag.advice]):
        shown.insert(0, "\n".join(said))
    if skeleton:
        summary["skeleton"] = contents.of_skeleton(skeleton) | {"settings": skeleton.settings}
        tables["links.csv"] = links = contents.links_side_by_side(skeleton, dag)
        if dag:
            title = f"Links in either direction, with q-values from the {skeleton.test} test"
            if set(dag.set_aside) - set(skeleton.set_aside):
                title += " (which also takes columns that the DAG set aside)"
            shown.insert(1, "\n".join([title, format_table(links), *skeleton.cautions]))
    wrote = folder.write(summary, tables | contents.documents(result, skeleton, table.name, splits))
    return "\n\n".join([*shown, wrote])


def _simulate(model: str, out: Any, variables: int, rows: int, **options: Any) -> str:
    if options["seed"] < 0:
        raise ValueError("--seed must be 0 or more")
    simulate = causax.simulate
    generators: dict[str, Callable[..., Any]] = {
        "sparse": simulate.sparse_dag,
        "lingam": simulate.lingam,
        "factor": simulate.factor_model,
        "mixed": simulate.mixed,
        "series": simulate.series,
        "confounded": simulate.confounded,
    }
    for option in options:
        owners = [name for name, own in generators.items() if option in signature(own).parameters]
        if model not in owners:
            raise ValueError(f"--{option} applies only to `causax simulate {'|'.join(owners)}`")
    simulation = generators[model](variables, rows, **options)
    table = simulation.data.reset_index(drop=model != "series")
    tables = {
        "data.csv": (data := encode(as_csv(table))),
        "truth.csv": simulation.edges(),
    }
    folder = Folder(out, tuple(tables), Input(out / "data.csv", checksum(data)))
    settings = {"model": model, "variables": variables, "rows": rows, **options}
    drawn = {"kinds": simulation.kinds} if model == "mixed" else {"noise": simulation.noise}
    summary = {"command": "simulate", "settings": settings, **drawn}
    return f"Simulated {rows} rows of {variables} variables. {folder.write(summary, tables)}"
