"""The commands and their options."""

import argparse
from pathlib import Path
from typing import NoReturn

import causax

_FITS = {
    "analyze": "fit a DAG and a factor model, and say which the data prefer (the main job)",
    "dag": "fit a linear DAG, with a probability for each edge",
    "factors": "fit a sparse factor model",
    "compare": "like analyze, but print only the verdict",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"causax: error: {message} (see `{self.prog} --help`)\n")


def parser() -> argparse.ArgumentParser:
    """Build the parser. Options that are left out stay None, so the library's defaults apply."""
    top = _Parser(prog="causax", description="Learn causal structure from a table.")
    top.add_argument("--version", action="version", version=f"causax {causax.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _FITS.items():
        _add_fit_options(commands.add_parser(name, help=summary, description=summary), name)
    summary = "write a table whose true structure is known"
    _add_simulation_options(commands.add_parser("simulate", help=summary, description=summary))
    return top


def _add_common_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def _add_fit_options(command: argparse.ArgumentParser, name: str) -> None:
    add = command.add_argument
    add("table", type=Path, metavar="TABLE", help="a CSV, TSV, text, Parquet or xlsx file")
    _add_common_options(command)
    add("--noise", help="the noise family: adaptive (default), laplace or student_t")
    add("--preset", help="paper: the published method and schedule")
    if name == "factors":
        add("--factors", type=int, metavar="K", help="the most factors (default: one per column)")
    else:
        add("--candidates", type=int, metavar="N", help="the most orderings (default: 10)")
    if name == "dag":
        add("--method", help="order (default) averages over orderings; factor uses one")
    if name != "factors":
        text = "keep outlying rows, and trust the data fully even if the model fits badly"
        add("--no-robust", dest="robust", action="store_false", default=None, help=text)
    add("--chains", type=int, metavar="N", help="the number of chains (default: 4)")
    add("--warmup", type=int, metavar="N", help="the sweeps that each chain discards")
    add("--sweeps", type=int, metavar="N", help="the sweeps that each uses (default: as needed)")
    add("--drop", action="append", metavar="COLUMN", help="leave a column out; may be repeated")
    add("--encoding", default="utf-8-sig", help="the text encoding of TABLE (default: UTF-8)")


def _add_simulation_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "model",
        nargs="?",
        default="sparse",
        choices=["sparse", "lingam", "factor"],
        help="a random sparse DAG (default), the LiNGAM generator, or a factor model",
    )
    _add_common_options(command)
    add("-d", "--variables", type=int, default=6, metavar="D", help="the columns (default: 6)")
    add("-n", "--rows", type=int, default=500, metavar="N", help="the rows (default: 500)")
    add("--noise", help="a noise shape, such as heavy (default), laplace, uniform or mixed")
    add("--degree", type=float, help="sparse only: the mean number of neighbours (default: 3)")
    add("--factors", type=int, metavar="K", help="factor only: K factors plus Gaussian noise")
