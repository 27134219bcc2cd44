"""What a saved file holds, by the names in the file. docs/saving.md describes the layout.

These names never change within a format. When a class is renamed or moved, nothing here changes;
when one of its fields is renamed, the entry keeps its key and gains an `attribute`. A new entry
needs a default in its class, for the files that lack it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from causax.results.splines import Spline

FORMAT = 2


@dataclasses.dataclass(frozen=True)
class Entry:
    """One field of a record. `attribute` is its name in the class, if that differs.

    One that the class works out on demand is given back to it as another `argument`.
    """

    attribute: str | None = dataclasses.field(default=None, kw_only=True)
    argument: str | None = dataclasses.field(default=None, kw_only=True)


@dataclasses.dataclass(frozen=True)
class Array(Entry):
    """A variable. An axis has one length in a record and in the records within it."""

    axes: str


@dataclasses.dataclass(frozen=True)
class Record(Entry):
    """A group, which holds a record of this kind or of a narrower one. None has no group."""

    kind: str


@dataclasses.dataclass(frozen=True)
class Value(Entry):
    """A piece of JSON. `restore` brings back the tuples and the number keys, which JSON lacks."""

    restore: Callable[[Any], Any] = lambda value: value


_TEXTS, _PAIRS = Value(tuple), Value(lambda pairs: tuple(map(tuple, pairs)))
_PAST = Value(lambda past: {name: tuple(own) for name, own in past.items()})
_RESULT: dict[str, Entry] = {
    "names": _TEXTS,
    "settings": Value(),
    "set_aside": Value(),
    "notes": _TEXTS,
}

RECORDS: dict[str, dict[str, Entry]] = {
    "dag": {
        **_RESULT,
        "edge_probability": Array("cause effect"),
        "weights": Array("cause effect"),
        "edge_draws": Record("edge_draws"),
        "best_orderings": Record("orderings"),
        "diagnostics": Record("diagnostics"),
        "outlying_rows": Array("outlying_row"),
        "misfit": Value(),
        "shifted_variables": _TEXTS,
        "gaussian_edges": _PAIRS,
        "gaussian_variables": _TEXTS,
        "dependent_pairs": _PAIRS,
        "residuals": Array("row column"),
        "splines": Value(lambda splines: tuple(map(Spline.restored, splines))),
        "contrasts": _PAIRS,
        "edge_curves": Record("curves"),
        "effect_curves": Record("curves", argument="saved_effects"),
        "group_weights": Record("group_weights"),
        "hidden": Record("hidden"),
    },
    "hidden": {
        **dict.fromkeys(["loadings", "inclusion"], Array("hidden_cause effect")),
        "confounded": Array("cause effect"),
        "remarks": _TEXTS,
    },
    "group_weights": {
        "labels": _TEXTS,
        "rows": Array("group"),
        **dict.fromkeys(["source", "target", "differs"], Array("group_edge")),
        **dict.fromkeys(["weight", "error"], Array("group group_edge")),
    },
    "curves": {
        "pairs": Array("curve end"),
        "shapes": Array("curve end"),
        "draws": Array("curve_draw entry"),
    },
    "edge_draws": {
        "source": Array("edge"),
        "target": Array("edge"),
        "weights": Array("chain draw edge"),
        "included": Array("chain draw edge"),
    },
    "orderings": {
        "columns": Array("ordering place"),
        "usage": Array("ordering"),
        "score": Array("ordering"),
    },
    "diagnostics": {
        "quantities": _TEXTS,
        "r_hat": Array("quantity"),
        "ess": Array("quantity"),
        "acceptance": Value(),
        "disagreement": Value(),
        "chains": Value(),
        "sweeps": Value(),
        "restarts": Value(),
        "excluded": Value(lambda reasons: {int(chain): why for chain, why in reasons.items()}),
        "stray_chain": Value(),
        "faults": _TEXTS,
        "independent": Value(),
    },
    "factors": {
        **_RESULT,
        "loadings": Array("factor column"),
        "inclusion_probability": Array("factor column"),
        "noise_variance": Array("column"),
        "covariance": Array("column other_column", attribute="saved_covariance"),
        "scores": Array("row factor"),
        "loading_draws": Array("chain draw factor column"),
        "noise_variance_draws": Array("chain draw column"),
        "center": Array("column"),
        "level_scores": Value(),
        "factor_correlation": Array("factor other_factor", attribute="saved_correlation"),
        "diagnostics": Record("diagnostics"),
    },
    "comparison": {
        **_RESULT,
        "preferred": Value(),
        "log_ratio": Value(),
        "standard_error": Value(),
        "dag_log_density": Array("input_row"),
        "factor_log_density": Array("input_row"),
        "dag": Record("dag"),
        "scored_dag": Record("dag"),
        "factors": Record("factors"),
        "touched": _TEXTS,
    },
    "skeleton": {
        **_RESULT,
        "columns": _TEXTS,
        "links": Record("links"),
        "discoveries": Value(),
        "hypotheses": Value(),
        "required": Array("end required_link"),
        "near_copies": _PAIRS,
        "certificates": Record("certificates"),
        "derived": _PAIRS,
        "past": _PAST,
    },
    "links": dict.fromkeys(
        ["source", "target", "p_value", "q_value", "rate", "depth"], Array("link")
    ),
    "certificates": {
        "searched": Array("searched_column"),
        "ends": Array("end pair"),
        "given": Array("pair member"),
        "untested": Array("end untested_pair"),
        "known": Array("end known_pair"),
    },
}
RECORDS["lagged_dag"] = RECORDS["dag"] | {
    "within": Record("dag"),
    "between": Record("dag"),
    "past": _PAST,
}
