"""The commands and their options."""

import argparse
import glob
import os
from pathlib import Path
from typing import Any, NoReturn

import causax

_TABLE = "a CSV, TSV, text, Parquet or xlsx file"
_FITS = {
    "analyze": "fit a DAG, links and a factor model, and compare them (the main job)",
    "dag": "fit a DAG, with a probability for each edge",
    "factors": "fit a sparse factor model",
    "compare": "say whether the data prefer a DAG or a factor model",
}
_LINK_FITS = {
    "skeleton": "find links, with the share of false ones controlled",
    "neighbors": "find the links around one column, with the share of false ones controlled",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"causax: error: {message} (see `{self.prog} --help`)\n")


def parser() -> argparse.ArgumentParser:
    """Build the parser. Options that are left out stay None, so the library's defaults apply."""
    top = _Parser(prog="causax", description="Learn causal structure from a table.")
    top.add_argument("--version", action="version", version=f"causax {causax.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in (_FITS | _LINK_FITS).items():
        command = _add_command(commands, name, summary)
        command.add_argument("table", type=_file, metavar="TABLE", help=_TABLE)
        (_add_fit_options if name in _FITS else _add_link_options)(command, name)
        if name in ("analyze", "dag", "compare"):
            text = "the report refits on the halves of N splits (default: a few, if that is quick)"
            command.add_argument("--splits", type=int, metavar="N", help=text)
        if name == "factors":
            text = "a table of new rows, whose factors go to new_scores.csv"
            command.add_argument("--score", type=_file, metavar="NEW", help=text)
    batch = _add_command(commands, "batch", "run one fit on many files; it resumes after a kill")
    fits = batch.add_subparsers(dest="fit", required=True, metavar="FIT")
    for name in "dag", "factors", "compare", "skeleton":
        command = _add_command(fits, name, (_FITS | _LINK_FITS)[name])
        command.add_argument("tables", type=_files, nargs="+", metavar="TABLE", help=_TABLE)
        (_add_fit_options if name in _FITS else _add_link_options)(command, name)
        _add_shard_options(command)
        command.add_argument("--shard-size", type=int, metavar="N", help="the tables in a shard")
    command = _add_command(commands, "sweep", "score methods on a grid of simulated tables")
    command.add_argument("grid", type=_file, metavar="GRID", help="a TOML file; see docs/sweeps.md")
    command.add_argument("--out", type=_path, metavar="DIR", help="(default: GRID without .toml)")
    _add_shard_options(command)
    summary = "write a table whose true structure is known"
    _add_simulation_options(_add_command(commands, "simulate", summary))
    command = _add_command(
        commands, "gpu-check", "compare the GPU's fits with the CPU's; time them"
    )
    command.add_argument("--quick", action="store_true", help="two small checks, on any device")
    return top


def _add_command(commands: Any, name: str, summary: str) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=summary, description=summary)


def _add_shard_options(command: argparse.ArgumentParser) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--workers", type=int, metavar="N", help="run the shards in N processes")
    add("--scheduler", metavar="ADDRESS", help="run the shards on a Dask cluster")
    text = "run only part I of N, counting from 0 or 1, as in a SLURM array"
    command.add_argument("--shard", type=_part, metavar="I/N", help=text)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111, as Path's raises on a name like ~$a.xlsx


def _files(text: str) -> list[Path]:
    """Expand `*` and `?`, which Windows shells leave to the program. Brackets are literal there."""
    if os.path.lexists(path := _path(text)) or not {"*", "?"} & set(text):
        return [path]
    if not (found := glob.glob(str(path).replace("[", "[[]"))):  # noqa: PTH207, it may be absolute
        raise argparse.ArgumentTypeError(f"no file matches {text!r}")
    return list(map(Path, sorted(found)))


def _file(text: str) -> Path:
    if len(found := _files(text)) > 1:
        raise argparse.ArgumentTypeError(f"{len(found)} files match {text!r}; name one")
    return found[0]


def _part(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise argparse.ArgumentTypeError(f"write it like 3/8, not {text!r}")
    return int(index), int(count)


def _lags(text: str) -> int | str:
    if not (text.isdecimal() or text == "auto"):
        raise argparse.ArgumentTypeError(f"write auto or a number, not {text!r}")
    return text if text == "auto" else int(text)


def _hidden(text: str) -> bool | int | str:
    words: dict[str, bool | str] = {"auto": "auto", "yes": True, "no": False}
    if not (text.isdecimal() or text in words):
        raise argparse.ArgumentTypeError(f"write auto, yes, no or a number, not {text!r}")
    return words[text] if text in words else int(text)


def _kind(text: str) -> tuple[str, str | list[str]]:
    name, _, kind = text.partition("=") if "," in text.partition("=")[2] else text.rpartition("=")
    if not (name and kind):
        raise argparse.ArgumentTypeError(f"write it like region=nominal, not {text!r}")
    return name, kind.split(",") if "," in kind else kind


def _add_common_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", type=_path, required=True, metavar="DIR", help="the folder to write to")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def _add_table_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    _add_common_options(command)
    add("--drop", action="append", metavar="COLUMN", help="leave a column out; may be repeated")
    text = (
        "a column's kind: continuous, binary, ordinal, count or nominal, or its levels in order"
        " with commas between them; may be repeated"
    )
    add("--kind", dest="kinds", type=_kind, action="append", metavar="NAME=KIND", help=text)
    add("--time", metavar="COLUMN", help="the column that orders the rows (default: inferred)")
    text = "the column that names each row's series, subject or cluster (default: inferred)"
    add("--unit", metavar="COLUMN", help=text)
    text = "how many earlier steps a row may depend on: auto (default), or 0 for independent rows"
    add("--lags", type=_lags, metavar="N", help=text)
    add("--sheet", metavar="NAME", help="the sheet to read, if a workbook has several tables")
    add("--encoding", default="utf-8-sig", help="the text encoding of TABLE (default: UTF-8)")


def _add_fdr_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--fdr", type=float, help="the share of false links (default: 0.05)")
    add = command.add_mutually_exclusive_group().add_argument
    text = "a column that holds unordered categories; may be repeated"
    add("--categorical", action="append", metavar="COLUMN", help=text)
    text = "every column holds categories"
    add("--all-categorical", dest="categorical", action="store_const", const=True, help=text)


def _add_assumptions(command: argparse.ArgumentParser) -> None:
    text = "a TOML file with required edges, forbidden edges and paths, and tiers"
    command.add_argument("--knowledge", type=_file, metavar="FILE", help=text)
    add = command.add_mutually_exclusive_group().add_argument
    text = "VARIABLE was set from outside in the rows where COLUMN has VALUE; may be repeated"
    add("--set", nargs=3, action="append", metavar=("VARIABLE", "COLUMN", "VALUE"), help=text)
    text = "a column that names the variable which was set in each row, if any was"
    add("--interventions", metavar="COLUMN", help=text)


def _add_link_options(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    _add_table_options(command)
    if name == "neighbors":
        add("--target", required=True, metavar="COLUMN", help="the column at the centre")
        add("--radius", type=int, metavar="R", help="how many links to go out (default: 1)")
    _add_fdr_options(command)
    _add_assumptions(command)
    add("--cutoff", type=float, metavar="P", help="instead of --fdr: keep p-values up to P")
    add("--test", help="fisher_z, rank, g_squared or mixed (default: by the columns' types)")
    add("--procedure", help="bh (default), by, storey or permutation")
    add("--algorithm", help="mmpc (default) or hiton")
    add("--threshold", type=float, metavar="P", help="a larger p-value removes a pair")
    add("--max-size", type=int, metavar="K", help="the largest conditioning set")
    add("--max-subsets", type=int, metavar="N", help="the most sets for a pair at one end")
    add("--permutations", type=int, metavar="N", help="for that procedure (default: 100)")
    text = "the published method, with no further tests"
    add("--no-thorough", dest="thorough", action="store_false", default=None, help=text)


def _add_fit_options(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    _add_table_options(command)
    if name == "analyze":
        _add_fdr_options(command)
    text = "a column that names each row's batch, within which to centre; may be repeated"
    add("--group", dest="groups", action="append", metavar="COLUMN", help=text)
    add("--noise", help="the noise family: adaptive (default), laplace or student_t")
    add("--preset", help="paper: the published method and schedule")
    if name == "factors":
        add("--factors", type=int, metavar="K", help="the most factors (default: from the data)")
    else:
        add("--candidates", type=int, metavar="N", help="the most orderings (default: 10)")
    if name == "dag":
        add("--method", help="order (default) averages over orderings; factor uses one")
    if name != "factors":
        text = "auto (default) allows curves if the table calls for them; linear does not"
        add("--model", choices=["auto", "linear"], help=text)
        text = "look for hidden causes: auto (default), yes, no, or the most to look for"
        add("--hidden", type=_hidden, metavar="WHEN", help=text)
        _add_assumptions(command)
        text = (
            "keep outlying rows and shifted arms, and trust the data even if the model fits badly"
        )
        add("--no-robust", dest="robust", action="store_false", default=None, help=text)
    add("--chains", type=int, metavar="N", help="the number of chains (default: 4)")
    add("--warmup", type=int, metavar="N", help="the sweeps that each chain discards")
    add("--sweeps", type=int, metavar="N", help="the sweeps that each uses (default: as needed)")
    text = "save the fit's state there as it goes, and go on from it after a kill"
    add("--checkpoint", metavar="DIR", help=text)


def _add_simulation_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "model",
        nargs="?",
        default="sparse",
        choices=["sparse", "lingam", "factor", "mixed", "series", "confounded"],
        help="a random sparse DAG (default), the LiNGAM generator, a factor model, a DAG"
        " with columns of every kind, a time series, or a DAG with hidden causes",
    )
    _add_common_options(command)
    add("-d", "--variables", type=int, default=6, metavar="D", help="the columns (default: 6)")
    add("-n", "--rows", type=int, default=500, metavar="N", help="the rows (default: 500)")
    add("--noise", help="a noise shape, such as heavy (default), laplace, uniform or mixed")
    add("--degree", type=float, help="the mean number of neighbours (sparse: 3; mixed: 2)")
    add("--factors", type=int, metavar="K", help="factor only: K factors plus Gaussian noise")
    add("--density", type=float, help="factor only: the share of loadings that are not zero")
    add("--lags", type=int, metavar="L", help="series only: the longest lag (default: 1)")
    add("--units", type=int, metavar="U", help="series only: a panel of U series, each of N rows")
    text = "confounded only: hidden causes of"
    add("--causes", type=int, metavar="K", help=f"{text} two or three columns (default: 2)")
    add("--pervasive", type=int, metavar="K", help=f"{text} most columns (default: 0)")
    shares = {
        "--discrete": "columns that are not continuous (default: 0.5)",
        "--curved": "edges that bend",
        "--heteroscedastic": "continuous columns whose spread changes with their parents",
        "--warped": "continuous columns that are recorded through exp or sinh",
    }
    for option, text in shares.items():
        add(option, type=float, metavar="SHARE", help=f"mixed only: the share of {text}")
