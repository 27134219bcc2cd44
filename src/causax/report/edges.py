"""The sections on a DAG's edges: their weights, how stable they are, and what is left open."""

import pandas as pd

from causax.report.page import BOUNDS, Section, Table, chance
from causax.report.phrases import contrasts
from causax.results import DagResult, SkeletonResult, questions
from causax.results.trends import TURNS
from causax.tables.messages import DataError, count

# The splits, and the most columns and cells for which they add little to a command. Within these,
# the whole table is fitted in one call, and its halves use the same program.
_LINEAR_HALVES, _RICHER_HALVES = (3, 10, 10_000), (2, 6, 4_000)
_MOST_QUESTIONS = 5


def edge_table(
    dag: DagResult,
    edges: pd.DataFrame,
    trends: dict[tuple[str, str], str],
    skeleton: SkeletonResult | None,
    splits: int | None,
) -> Section:
    """List the summary's `edges`."""
    if edges.empty:
        return Section("Edges", [])
    ends = list(zip(edges["source"], edges["target"], strict=True))
    text = (
        "The weight is the direct change in the target for one more unit of the source, in the"
        " data's units and given that the edge is there."
    )
    if dag.splines:
        text += " Along a curve it is the average slope, which says little if the curve turns."
    if dag.contrasts:
        text += (
            " Where a contrast is named, it is the change between those levels, or in that chance;"
            " of a nominal column's levels, those that differ most."
        )
    text += " Reverse is the probability of the opposite edge."
    if (edges["status"] == "found").all():
        edges = edges.drop(columns="status")
    turns = ["The curve both rises and falls." * (trends[pair] == TURNS) for pair in ends]
    remarks = map(" ".join, zip(contrasts(edges), turns, strict=True))
    halves, explanation = _stability(dag, splits)
    edges = edges.drop(columns="contrast", errors="ignore")
    edges = pd.concat([edges.iloc[:, :4], halves, edges.iloc[:, 4:]], axis=1)
    if skeleton:
        links = skeleton.unrolled_edges()
        pairs = set(map(frozenset, zip(links["source"], links["target"], strict=True)))
        edges = edges.assign(in_skeleton=[frozenset(pair) in pairs for pair in ends])
    formats = dict.fromkeys(["probability", "reverse"], chance)
    formats |= dict.fromkeys(map(str, halves), "{:.0%}".format)
    edges, remarks = edges.rename(columns=BOUNDS), map(str.strip, remarks)
    table = Table.of(edges, "summary() has them all.", 200, remarks, **formats)
    return Section("Edges", [text, explanation, table])


def _stability(dag: DagResult, splits: int | None) -> tuple[pd.DataFrame, str]:
    """Return columns for the summary's edges, and a paragraph on them or on why there are none."""
    skipped = "Stability on halves of the rows was not measured"
    if dag.refit is None or dag.sample is None:
        return pd.DataFrame(), f"{skipped}: it needs a default fit, and its rows."
    if splits is None:
        rows, columns = dag.sample.table.values.shape
        splits, most_columns, most_cells = _RICHER_HALVES if dag.splines else _LINEAR_HALVES
        splits *= columns <= most_columns and rows * columns <= most_cells
    if not splits:
        return pd.DataFrame(), f"{skipped}, to save time. stability() or --splits measures it."
    try:
        shares = dag.stability(splits)[["same", "reversed"]]
    except DataError as error:
        return pd.DataFrame(), f"{skipped}. {error}"
    return shares.add_prefix("halves_"), (
        f"The rows were split at random {count(splits, 'time')}, and each half was fitted alone."
        " The table has the shares of those fits with the same arrow, and with it reversed; the"
        " rest lack the link."
    )


def open_directions(dag: DagResult) -> Section:
    """Say what would settle the undecided directions, if there are any."""
    asked = dag.open_questions()
    blocks: list[str | Table] = [*questions.advice(asked)]
    if (asked["by"] == questions.TIERS).sum() > 1:
        best = asked.head(_MOST_QUESTIONS)
        forms = {
            questions.TIERS: "tiers that order {} and {}",
            questions.INTERVENTION: "setting {}",
        }
        ways = [forms[by].format(*names) for by, names in best[["by", "variables"]].to_numpy()]
        table = pd.DataFrame({"by": ways, "directions_settled": best["settles"]})
        blocks.append(Table.of(table, directions_settled="{:.1f}".format))
    return Section("Open directions", blocks)
