"""What each command does. Each returns the text to print."""

import argparse
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

import causax
from causax.cli.folder import Folder
from causax.tables import TooManyFactors

_DAG_FILES = ("edges.csv", "orderings.csv")
_CHAIN_FILES = ("diagnostics.csv",)
_FACTOR_FILES = ("loadings.csv", "noise.csv", "scores.csv")


def run(arguments: argparse.Namespace) -> str:
    """Run the command that the arguments name."""
    options = {name: value for name, value in vars(arguments).items() if value is not None}
    command = options.pop("command")
    return _simulate(**options) if command == "simulate" else _fit(command, **options)


def _fit(
    command: str, table: Any, out: Any, encoding: str, drop: Sequence[str] = (), **options: Any
) -> str:
    files = {"dag": _DAG_FILES, "factors": _FACTOR_FILES}.get(command, _DAG_FILES + _FACTOR_FILES)
    frame = causax.read_table(table, encoding=encoding)
    if unknown := [name for name in drop if name not in frame]:
        raise ValueError(f"--drop {unknown[0]!r}: the table has no such column")
    frame = frame.drop(columns=list(drop))
    folder = Folder(out, files + _CHAIN_FILES, spare=table)
    _cache_compiled_code()
    fit = {"dag": causax.fit_dag, "factors": causax.fit_factors}.get(command, causax.compare_models)
    try:
        result: Any = fit(frame, **options)  # type: ignore[operator]
    except TooManyFactors as error:
        if command != "analyze" or "preset" in options:
            raise
        warnings.warn(f"Only the DAG was fitted, not the factor model. {error}", stacklevel=1)
        folder = Folder(out, _DAG_FILES + _CHAIN_FILES, spare=table)
        result = causax.fit_dag(frame, **options)

    summary = {
        "command": command,
        "table": table.name,
        "input_rows": len(frame),
        "names": result.names,
    }
    summary |= {"settings": result.settings, "set_aside": result.set_aside, "notes": result.notes}
    fits = {"dag" if isinstance(result, causax.DagResult) else "factors": result}
    chains = {name: own.diagnostics for name, own in fits.items()}
    if isinstance(result, causax.Comparison):
        fits, chains = {"dag": result.dag, "factors": result.factors}, result.diagnostics
        fields = ("preferred", "decisive", "log_ratio", "standard_error")
        summary |= {field: getattr(result, field) for field in fields}
    tables: dict[str, pd.DataFrame] = {}
    for name, own in fits.items():
        own_summary, own_tables = (_describe_dag if name == "dag" else _describe_factors)(own)
        summary[name] = own_summary | {"diagnostics": _describe_diagnostics(own.diagnostics)}
        tables |= own_tables
    parts = {name: own.table for name, own in chains.items()}
    tables["diagnostics.csv"] = pd.concat(parts, names=["model"]).reset_index("model")
    folder.write(summary, tables)
    shown = dict.fromkeys([*fits.values(), result] if command == "analyze" else [result])
    return "\n\n".join([*map(repr, shown), f"Wrote {folder}."])


def _describe_dag(dag: Any) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    orderings = dag.orderings.assign(ordering=dag.orderings["ordering"].map(" < ".join))
    summary = {
        "edges": dag.summary().to_dict("records"),
        "ordering": dag.orderings["ordering"][0],
        "cautions": dag.cautions,
        "outlying_rows": dag.outlying_rows.tolist(),
        "misfit": dag.misfit,
    }
    edges, chosen = dag.edges(), {(edge["source"], edge["target"]) for edge in summary["edges"]}
    edges["in_summary"] = [pair in chosen for pair in edges[["source", "target"]].itertuples(False)]
    return summary, dict(zip(_DAG_FILES, (edges, orderings), strict=True))


def _describe_factors(factors: Any) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    noise = pd.DataFrame({"variable": factors.names, "noise_variance": factors.noise_variance})
    noise = noise[~noise["variable"].isin(list(factors.set_aside))]
    scores = pd.DataFrame(factors.scores, columns=factors.factor_names).loc[:, factors.active]
    summary = {
        "in_use": int(factors.active.sum()),
        "loadings": factors.table(0.5).to_dict("records"),
    }
    loadings = factors.table()
    tables = (
        loadings[loadings["factor"].isin(scores.columns)],
        noise,
        scores.reset_index(names="row"),
    )
    return summary, dict(zip(_FACTOR_FILES, tables, strict=True))


def _describe_diagnostics(diagnostics: Any) -> dict[str, Any]:
    fields = "converged problems max_r_hat min_ess disagreement acceptance chains sweeps restarts"
    fields += " independent"
    return {field: getattr(diagnostics, field) for field in fields.split()}


def _simulate(model: str, out: Any, variables: int, rows: int, **options: Any) -> str:
    for option, owner in (("degree", "sparse"), ("factors", "factor")):
        if option in options and model != owner:
            raise ValueError(f"--{option} applies only to `causax simulate {owner}`")
    if options["seed"] < 0:
        raise ValueError("--seed must be 0 or more")
    simulate = causax.simulate
    generators = {
        "sparse": simulate.sparse_dag,
        "lingam": simulate.lingam,
        "factor": simulate.factor_model,
    }
    simulation = generators[model](variables, rows, **options)  # type: ignore[operator]
    tables = {"data.csv": simulation.data, "truth.csv": simulation.edges()}
    folder = Folder(out, tuple(tables))
    settings = {"model": model, "variables": variables, "rows": rows, **options}
    folder.write({"command": "simulate", "settings": settings, "noise": simulation.noise}, tables)
    return f"Simulated {rows} rows of {variables} variables. Wrote {folder}."


def _cache_compiled_code() -> None:
    """Keep compiled programs between runs, in the user's cache unless JAX has been given one."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        import platformdirs

        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("causax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
