"""Which experiment, or which piece of knowledge, would settle the most open directions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.results.draws import EdgeDraws
from causax.results.status import DECIDED

# Each link's direction in each draw: 1 as listed, -1 reversed, 0 if the draw lacks the link.
Directions = Int[np.ndarray, "draw link"]

INTERVENTION, TIERS = "intervention", "tiers"


def open_questions(
    edges: EdgeDraws, names: Sequence[str], links: Int[np.ndarray, "link 2"]
) -> pd.DataFrame:
    """Rank what could be learned by how many of these open links it would `settle` on average.

    Setting a variable shows the direction of its own links. Tiers for a pair give that of one.
    Either also settles the links that point one way in most of the draws that agree with it.
    """
    included = np.concatenate(edges.included)
    place = {
        ends: at for at, ends in enumerate(zip(*(end.tolist() for end in edges[:2]), strict=True))
    }
    directions = np.zeros((len(included), len(links)), int)
    for link, (source, target) in enumerate(links.tolist()):
        for sign, ends in (1, (source, target)), (-1, (target, source)):
            directions[:, link] += sign * included[:, place[ends]] if ends in place else 0
    asked = [(TIERS, pair, (links == pair).all(axis=1)) for pair in links]
    asked += [(INTERVENTION, [at], (links == at).any(axis=1)) for at in np.unique(links)]
    rows = [
        (kind, tuple(names[at] for at in variables), _settled(directions, told))
        for kind, variables, told in asked
    ]
    table = pd.DataFrame(rows, columns=["by", "variables", "settles"])
    return table.sort_values("settles", ascending=False, kind="stable", ignore_index=True)


def _settled(directions: Directions, told: Bool[np.ndarray, " link"]) -> float:
    answer = np.unique(directions[:, told], return_inverse=True, axis=0)[1].ravel()
    groups = (answer == np.arange(answer.max() + 1)[:, None]).astype(np.float32)
    forward, backward = groups @ (directions > 0), groups @ (directions < 0)
    # Two more draws each way, so that a few cannot agree by chance.
    settled = told | (np.maximum(forward, backward) + 2 >= DECIDED * (forward + backward + 4))
    return float(groups.mean(axis=1) @ settled.sum(axis=1))


def advice(questions: pd.DataFrame) -> list[str]:
    """Name the best question of each kind, if there are any."""
    if not (links := np.count_nonzero(questions["by"] == TIERS)):
        return []
    best = questions.groupby("by").first()
    (first, second), (variable,) = best["variables"][TIERS], best["variables"][INTERVENTION]
    if links == 1:
        return [f"To settle the open direction, put {first} and {second} in tiers, or set either."]
    return [
        f"Of {links:,} open directions, tiers that order {first} and {second} would settle about"
        f" {best['settles'][TIERS]:.0f}, and setting {variable} from outside about"
        f" {best['settles'][INTERVENTION]:.0f}. open_questions() ranks the others."
    ]
