"""The section on total effects: the average over graphs, beside the unshrunk estimate."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from causax.report import words
from causax.report.page import BOUNDS, Name, Section, Table, cell, chance
from causax.report.phrases import contrasts, levels_meant
from causax.results import DagResult
from causax.results.adjustment import Adjustment
from causax.results.effects import NOTABLE
from causax.results.sample import Sample
from causax.tables.messages import DataError, count, listing

# The effects of every source cost the square of the variables.
_ALL_EFFECTS_UP_TO, _MOST_SOURCES, _MOST_EFFECTS = 150, 10, 60
# Each unshrunk estimate is a pass over the table, and together they may read this many cells.
_REGRESSED_CELLS = 2_000_000
_TITLE = "Total effects"


def total_effects(dag: DagResult, edges: pd.DataFrame) -> Section:
    """List the likely effects. `edges` is the summary."""
    children = (dag.lagged_probability > 0.5).sum(axis=(0, 2)) + dag.adjacency.sum(axis=1)
    if not children.any():
        return Section(_TITLE, [])
    change = "changed" if dag.splines else "raised by one unit"
    text = (
        f"The change in the target when the source is {change} from outside, along every"
        " path. It is averaged over all plausible graphs, with zero for those that have no path;"
        " the probability is that of any effect. The likely effects are listed, clearest first."
    )
    text += " They are in the same terms as the edges' weights." * bool(dag.splines)
    sources: list[Any] = [None]
    if len(dag.names) > _ALL_EFFECTS_UP_TO:
        hubs = np.argsort(-children, kind="stable")[:_MOST_SOURCES]
        sources = [dag.names[at] for at in hubs if children[at]]
        text += f" Only the {count(len(sources), 'source')} with the most edges were followed."
    effects = pd.concat([dag.total_effects(source, min_probability=0.5) for source in sources])
    effects = effects[effects["source"] != effects["target"]]
    if effects.empty:
        return Section(_TITLE, ["No effect in any one direction is more likely than not."])
    effects = words.clearest(effects, "mean").rename(columns=BOUNDS | {"mean": "effect"})
    keys = [name for name in ("source", "target", "lag") if name in edges]
    direct = edges[keys].assign(direct_edge=edges["status"].replace("found", "yes"))
    effects = effects.merge(direct, "left", keys).fillna({"direct_edge": "no"})
    if (edges["status"] != "found").any():
        text += " An effect that runs through an assumed or undecided edge is no surer than it."
    unshrunk, explanation = _unshrunk(dag, effects.head(_MOST_EFFECTS))
    both = itertools.zip_longest(contrasts(effects), unshrunk, fillvalue=())
    remarks = ([f"{contrast} "] * bool(contrast) + [*estimate] for contrast, estimate in both)
    effects, whole = (
        effects.drop(columns="contrast", errors="ignore"),
        "total_effects() has them all.",
    )
    table = Table.of(effects, whole, _MOST_EFFECTS, remarks, probability=chance)
    return Section(_TITLE, [text, explanation, table])


def _unshrunk(dag: DagResult, effects: pd.DataFrame) -> tuple[list[list[str]], str]:
    """Return a remark on each of the first rows of `effects`, and a paragraph on them."""
    if dag.unrolled is not dag:
        return [], "adjusted_effect() gives an unshrunk estimate of an effect within one step."
    if dag.sample is None:
        return [], "Unshrunk estimates need the rows, which this result does not hold."
    most = _REGRESSED_CELLS // dag.sample.table.values.size
    ends = effects[["source", "target"]].head(most).to_numpy()
    if not len(ends):
        text = "The table is too large for unshrunk estimates here; adjusted_effect() gives them."
        return [], text
    text = (
        "The unshrunk estimate, with its 90% interval, is from one regression that takes for"
        " granted that the source may affect the target, and adjusts for what most graphs say to."
    )
    if len(ends) < len(effects):
        text += f" For so large a table only the first {len(ends)} have one."
    return [_remark(dag, dag.sample, *pair) for pair in ends], text


def _remark(dag: DagResult, sample: Sample, source: str, target: str) -> list[str]:
    asked: dict[str, Any] = {}
    if "nominal" in map(dag.kinds.get, (source, target)):  # Take the levels of the listed effect.
        adjustment = Adjustment(dag.edge_draws, sample, dag.settings)
        curve = adjustment.curve(dag.names.index(source), dag.names.index(target))
        asked = levels_meant(dag, source, target, curve)
    try:
        own = dag.adjusted_effect(source, target, **asked)
    except DataError:
        return ["Too few rows for an unshrunk estimate."]
    text = (
        f"Unshrunk: {cell(own.estimate)} ({cell(own.lower)} to {cell(own.upper)}), adjusted for"
        f" {listing(own.adjustment) or 'nothing'}."
    )
    doubts = []
    if own.disputed:
        held = listing(own.rival or ()) or "nothing"
        doubts.append(f"adjusting for {held} gives {cell(own.rival_estimate)}")
    if own.backwards >= NOTABLE:
        doubts.append(f"in {own.backwards:.0%} of them the effect runs the other way")
    return [text, *[" ", Name("Graphs disagree:"), f" {'; '.join(doubts)}."] * bool(doubts)]
