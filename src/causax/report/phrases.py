"""One edge's effect in words, in the terms that suit the kinds at its ends."""

from typing import Any

import pandas as pd

from causax.report.page import Name, cell, chance
from causax.results import DagResult
from causax.results.curves import Contrast, Curve
from causax.results.status import DIRECTED
from causax.results.trends import TURNS, UNORDERED, VARIES


def of_edge(dag: DagResult, edge: dict[Any, Any], trend: str) -> list[str]:
    """State a row of the summary. It gives a slope only if the edge has one."""
    source, target = Name(edge["source"]), Name(edge["target"])
    between, outcome = _levels(dag, source, target, trend)
    odds = f"probability {chance(edge['probability'])})."
    odds += " Its direction is from prior knowledge." * (edge["status"] == DIRECTED)
    affects = [source, " affects ", target, " directly"]
    if trend == TURNS:
        return [*affects, f", along a curve that both rises and falls ({odds}"]
    if trend == VARIES:
        return [*affects, f", by a weight that {VARIES} ({odds}"]
    if trend == UNORDERED and not dag.splines:
        return [*affects, f", as the table of edges says ({odds}"]
    if trend == UNORDERED and not between:
        return [*affects, f", and most of all the chance of {outcome} ({odds}"]

    sign, unit = 1 if edge["weight"] >= 0 else -1, ""
    verb = " raises " if sign > 0 else " lowers "
    if outcome is not None:
        sign, unit = 100 * sign, " percentage points"
    elif target in dag.settings.get("levels", ()):
        unit = " levels"
    low, high = sorted([sign * edge["lower"], sign * edge["upper"]])
    size = f"by {cell(sign * edge['weight'])}{unit}"
    interval = f" (90% interval {cell(low)} to {cell(high)}; {odds}"
    if between:
        moved = "it" if outcome is None else f"the chance of {outcome}"
        change = "going from {} to {}".format(*between)
        widest = ", the levels that differ most," * (
            len(dag.settings["levels"].get(source, ())) > 2
        )
        return [*affects, f": {change}{widest}{verb}{moved} {size}{interval}"]
    size += " per level" if source in dag.settings.get("levels", ()) else " per unit"
    size += " on average" * bool(dag.splines)
    what = [target] if outcome is None else ["the chance that ", target, f" is {outcome}"]
    return [source, verb, *what, f" directly, {size}{interval}"]


def contrasts(table: pd.DataFrame) -> list[str]:
    """Say which levels the number in each row of edges or effects is about, if any."""
    return [text and f"Contrast: {text}." for text in table.get("contrast", [""] * len(table))]


def levels_meant(dag: DagResult, source: str, target: str, curve: Curve) -> dict[str, Any]:
    """Return the `contrast` and the `outcome` that a curve's one number is about, if nominal."""
    meant = Contrast().settled(dag.splines[dag.names.index(source)], curve)
    levels, nominal = dag.settings["levels"], dag.kinds[target] == "nominal"
    return {
        "contrast": meant.values and tuple(levels[source][int(code)] for code in meant.values),
        "outcome": levels[target][meant.outcome] if nominal else None,
    }


def _levels(dag: DagResult, source: str, target: str, trend: str) -> tuple[Any, Any]:
    """Return the two levels that a weight is between, and the one whose chance it changes."""
    meant, of_target = {}, _two_levels(dag, target)
    if trend == UNORDERED and dag.splines:
        pair = dag.names.index(source), dag.names.index(target)
        meant = levels_meant(dag, source, target, dag.edge_curves.by_pair[pair])
    outcome = of_target[1] if of_target else meant.get("outcome")
    return meant.get("contrast") or _two_levels(dag, source), outcome


def _two_levels(dag: DagResult, name: str) -> list[Any] | None:
    """Return a binary column's labels, or its two numbers if they are one unit apart."""
    if dag.kinds.get(name) != "binary" or not dag.splines:
        return None
    if labels := dag.settings["levels"].get(name):
        return labels
    low, high = (round(knot, 9) + 0 for knot in dag.splines[dag.names.index(name)].knots)
    return [f"{low:g}", f"{high:g}"] if abs(high - low - 1) < 1e-6 else None
