"""Whether an edge of a summary graph is a finding, or rests on what the user said."""

import math
from collections.abc import Iterable
from typing import Any

Edge = tuple[str, str]

FOUND, UNDECIDED = "found", "direction undecided"
ASSUMED, DIRECTED = "assumed", "direction assumed"
# The share of a link's probability that one direction needs, to count as decided.
DECIDED = 0.8
# Among families it needs more, or one that dissents would be outvoted.
_DECIDED_BY_FAMILIES = 0.9


def assumed_edges(settings: dict[str, Any]) -> set[Edge]:
    """Return the edges that prior knowledge required."""
    return set(map(tuple, (settings.get("knowledge") or {}).get("required", ())))


def tier_numbers(settings: dict[str, Any]) -> dict[str, int]:
    """Return the tier of each variable that prior knowledge put in one."""
    tiers = (settings.get("knowledge") or {}).get("tiers", ())
    return {name: number for number, names in enumerate(tiers) for name in names}


def statuses(
    edges: Iterable[tuple[str, str, float, float]],
    gaussian: Iterable[Edge],
    settings: dict[str, Any],
) -> list[str]:
    """Judge each (source, target, probability, reverse). `gaussian` has the `gaussian_edges`."""
    knowledge = settings.get("knowledge") or {}
    required, doubted = assumed_edges(settings), set(gaussian)
    forbidden = set(map(tuple, knowledge.get("forbidden", ())))
    forbidden |= set(map(tuple, knowledge.get("forbidden_paths", ())))
    tier = tier_numbers(settings)
    decided = _DECIDED_BY_FAMILIES if "families" in settings else DECIDED

    def status(source: str, target: str, forward: float, reverse: float) -> str:
        if (source, target) in required:
            return ASSUMED
        if (target, source) in forbidden or tier.get(source, math.inf) < tier.get(target, -1):
            return DIRECTED
        split = forward < decided * (forward + reverse)
        return UNDECIDED if split or {(source, target), (target, source)} & doubted else FOUND

    return [status(*edge) for edge in edges]
