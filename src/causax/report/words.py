"""The findings and their caveats, in plain words."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from causax.report.page import Name, Sentence
from causax.report.phrases import of_edge
from causax.results import Comparison, DagResult, FactorResult, SkeletonResult
from causax.results.base import Result
from causax.results.checks import Check
from causax.results.status import ASSUMED, UNDECIDED, assumed_edges
from causax.tables.draft import TIME, UNIT
from causax.tables.messages import count, listing

_MOST_NAMED, _MOST_STATED, _MOST_CAVEATS = 8, 5, 20
_ASSUMPTIONS: dict[type, str] = {
    FactorResult: "A factor is a pattern that variables share. It need not be a real cause.",
    SkeletonResult: "A link in the skeleton has no direction, and a hidden common cause can make"
    " one.",
}


class Model(NamedTuple):
    """What to call a DAG, and what it assumes of its equations."""

    name: str
    assumes: str


def model_of(dag: DagResult) -> Model:
    """Describe the equations that were fitted."""
    if dag.averaged:
        return Model("A DAG with curved effects", "causes whose effects add up")
    if dag.splines:
        return Model("A DAG with discrete variables", "causes that act through a weighted sum")
    if dag.differing_edges:
        return Model("A linear DAG with weights by group", "effects that are linear in each group")
    if (own := dag.settings.get("model", "linear")) != "linear":
        return Model(f"A DAG under the model {own}", f"the equations of {own}")
    return Model("A linear DAG", "linear effects")


def of_comparison(both: Comparison) -> list[Sentence]:
    """Give the verdict."""
    verdict = {
        ("dag", True): "A DAG predicts these data better than a model of hidden factors",
        ("dag", False): "A DAG and a model of hidden factors predict these data about equally well",
        ("factor", True): "A model of hidden factors predicts these data better than a DAG",
        ("factor", False): "A model of hidden factors is ahead of a DAG, but not decisively",
    }[both.preferred, both.clear_lead]
    if both.clear_lead and not both.settled:
        verdict += ", but not decisively, since some chains have not converged"
    remarks = both.where, both.scope
    return [
        f"{verdict}: the {'DAG' if both.log_ratio > 0 else 'factor model'} leads by"
        f" {abs(both.log_ratio):,.1f} in log predictive density, with a standard error of"
        f" {both.standard_error:,.1f}.{''.join(f' {own}' for own in remarks if own)}"
    ]


def of_dag(
    fit: DagResult, edges: pd.DataFrame, trends: dict[tuple[str, str], str], sound: bool
) -> list[Sentence]:
    """Count the links, and state the clearest. `edges` is the unrolled summary."""
    dag, named = fit.unrolled, fit.with_lags(edges)
    edges = edges[
        (named["source"] != named["target"]).to_numpy()
    ]  # A column's own past is no news.
    own = edges[edges["status"] != ASSUMED]
    decided, undecided = own[own["status"] != UNDECIDED], own[own["status"] == UNDECIDED]
    text = f"The DAG finds {count(len(own), 'likely link')} among {variables(fit)}"
    if assumed := len(edges) - len(own):
        text += f", besides {assumed:,} assumed"
    if len(undecided):
        text += f". It can tell the direction of {len(decided) or 'none'}"
    if len(decided) > _MOST_STATED:
        text += f". The {_MOST_STATED} clearest follow"
    if not sound:
        text += ". It fails a check, so read these findings together with the caveats"
    found: list[Sentence] = [text + "."]
    for edge in clearest(decided, "weight").head(_MOST_STATED).to_dict("records"):
        found.append(of_edge(dag, edge, trends[edge["source"], edge["target"]]))
    if len(undecided):
        found.append(["Linked, but the data do not say which way: ", *_pairs(undecided), "."])
    for children in fit.causes.children[:_MOST_STATED]:
        names = _names(fit.names[at] for at in np.flatnonzero(children))
        found.append(["A cause that the table lacks is shared by ", *names, "."])
    return found + _unlinked(
        fit,
        fit.adjacency
        | (fit.confounded_probability > 0.5)
        | (fit.lagged_probability > 0.5).any(axis=0) & ~np.eye(len(fit.names), dtype=bool),
    )


def of_factors(fit: FactorResult, most: int = _MOST_STATED) -> list[Sentence]:
    """Count the factors, and name the variables of the `most` strongest."""
    likely = fit.inclusion_probability > 0.5
    shared = np.flatnonzero(likely.sum(axis=1) > 1)
    found: list[Sentence] = [
        f"The factor model uses {count(int(fit.active.sum()), 'factor')} for {variables(fit)};"
        f" {len(shared):,} of them reach{'es' * (len(shared) == 1)} more than one variable."
    ]
    for factor in shared[:most]:
        own = np.flatnonzero(likely[factor])
        strength = np.abs(fit.loadings[factor, own]) / np.sqrt(fit.variance[own])
        names = _names(fit.names[at] for at in own[np.argsort(-strength, kind="stable")])
        found.append([f"Factor {fit.factor_names[factor]} is shared by ", *names, "."])
    return found


def of_skeleton(fit: SkeletonResult, dag: DagResult | None) -> list[Sentence]:
    """Count the links. Beside a DAG say how far the two agree, and else name the surest."""
    text = f"Tests of independence find {count(fit.discoveries, 'link')} among {variables(fit)}"
    if "target" in fit.settings:
        steps = count(fit.settings["radius"], "step")
        text += f" within {steps} of {fit.settings['target']}"
    if fit.discoveries:
        share = math.ceil(1000 * fit.fdr_bound) / 10 or 0.1
        text += f", of which at most {share:g}% are expected to be false"
    links = fit.unrolled_edges().head(fit.discoveries)
    if not len(links):
        return [text + "."]
    if dag:
        shared = int((link_probability(dag, links) > 0.5).sum())
        return [f"{text}. The DAG has {shared:,} of these."]
    return [text + ".", ["Surest first: ", *_pairs(links), "."], *_unlinked(fit, fit.adjacency)]


def caveats(result: Result, fits: Sequence[Result], checks: dict[str, list[Check]]) -> list[str]:
    """List what limits the findings, the gravest first and nothing twice."""
    found = []
    if isinstance(result, Comparison) and result.preferred == "factor":
        found.append(
            f"The factor model is preferred{' to a linear DAG' * bool(result.scope)}, so hidden"
            " causes, feedback, measurement error or nonlinearity may be at work. Read the DAG's"
            " edges and effects with caution."
        )
    for fit in fits:
        whose = "Skeleton: " * (isinstance(fit, SkeletonResult) and fit is not result)
        found += [whose + caution for caution in getattr(fit, "cautions", ())]
    for model, own in checks.items():
        failed = [check.message for check in own if not check.passed and check.message not in found]
        found += [f"{model}: " * (len(checks) > 1) + message for message in failed]
    for fit in fits:
        if edges := sorted(assumed_edges(fit.settings)):
            found.append(
                f"Prior knowledge required {listing(map(' → '.join, edges))}. A required edge is an"
                " assumption and not a finding."
            )
    knowledge, forced = (
        fits[0].settings.get(name) or {} for name in ("knowledge", "interventions")
    )
    bans = [" → ".join(edge) for edge in knowledge.get("forbidden", ())]
    bans += [
        "any path from {} to {}".format(*ends) for ends in knowledge.get("forbidden_paths", ())
    ]
    if bans := ["any edge into an earlier tier"] * (len(knowledge.get("tiers", ())) > 1) + bans:
        found.append(f"Prior knowledge ruled out {listing(bans)}, so the data did not test those.")
    if forced:
        where = listing(f"{name} in {count(rows, 'row')}" for name, rows in forced.items())
        found.append(f"These were taken as set from outside, with no side effects: {where}.")
    # A comparison's fits repeat its notes, but a skeleton beside it has read the table its own way.
    for fit in (result, *(own for own in fits if isinstance(own, SkeletonResult))):
        notes, told = list(fit.notes), " ".join(fit.notes)
        left_out = (fits[0] if fit is result else fit).set_aside  # A verdict's DAG may take more.
        aside = [
            (name, why)
            for name, why in left_out.items()
            if repr(name) not in told and why not in (TIME, UNIT)
        ]
        notes += [f"Column {name!r} was set aside: {why}." for name, why in aside]
        found += ["Skeleton: " * (fit is not result) + own for own in notes if own not in found]
    found = list(dict.fromkeys(found))
    if len(found) > _MOST_CAVEATS:
        found[_MOST_CAVEATS:] = [f"{len(found) - _MOST_CAVEATS:,} more are in the result's notes."]
    if not isinstance(fits[0], DagResult):
        return [*found, _ASSUMPTIONS[type(fits[0])]]
    beyond = " beyond those listed" * bool(fits[0].causes.children.any())
    return [
        *found,
        f"The DAG assumes {model_of(fits[0]).assumes}, no feedback and no hidden common"
        f" cause{beyond}. Its probabilities and intervals hold only as far as that does.",
    ]


def variables(fit: Result) -> str:
    """Count the modelled variables."""
    return count(sum(name not in fit.set_aside for name in fit.names), "variable")


def clearest(table: pd.DataFrame, size: str) -> pd.DataFrame:
    """Sort by rough probability, then by a size over its interval's width, which has no units."""
    clarity = table[size].abs() / (table["upper"] - table["lower"])
    return table.iloc[np.lexsort((-clarity.to_numpy(), -table["probability"].round(1)))]


def link_probability(dag: DagResult, links: pd.DataFrame) -> np.ndarray:
    """Return the DAG's probability of each link; NaN where it did not model an end."""
    place = {name: at for at, name in enumerate(dag.names) if name not in dag.set_aside}
    one, other = (
        np.array([place.get(name, -1) for name in links[end]], int) for end in ("source", "target")
    )
    both = dag.edge_probability[one, other] + dag.edge_probability[other, one]
    return np.where((one >= 0) & (other >= 0), both, np.nan)


def _unlinked(fit: Result, adjacency: np.ndarray) -> list[Sentence]:
    linked = adjacency.any(axis=0) | adjacency.any(axis=1)
    names = [fit.names[at] for at in np.flatnonzero(~linked) if fit.names[at] not in fit.set_aside]
    if not names or not linked.any():
        return []
    return [
        ["No link was found for ", *_names(names), ", which does not prove that there is none."]
    ]


def _names(names: Iterable[str]) -> list[str]:
    return _series([[Name(name)] for name in names], ", ")


def _pairs(links: pd.DataFrame) -> list[str]:
    ends = zip(links["source"], links["target"], strict=True)
    return _series([[Name(one), " with ", Name(other)] for one, other in ends], "; ")


def _series(items: list[list[str]], between: str) -> list[str]:
    parts = [part for item in items[:_MOST_NAMED] for part in (between, *item)][1:]
    return parts + [f" and {len(items) - _MOST_NAMED:,} more"] * (len(items) > _MOST_NAMED)
