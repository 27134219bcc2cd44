"""Which edges a district has, by a Gaussian approximation around its fit."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causax.methods.hidden.district import District, Edge, Fit
from causax.methods.hidden.likelihood import spread_slopes

# What an edge and a cause cost in nats, beyond BIC's charge for their weights.
_EDGE_PRICE, _CAUSE_PRICE = 2.0, 2.0
# Each member considers so many further parents.
_CANDIDATES = 10
_MOST_REFITS = 4
# A loading must be this many standard errors from zero.
_LEAST_Z = 3


class Allowed(NamedTuple):
    """The edges into some columns that keep the graph acyclic, and those that must be there."""

    edges: frozenset[Edge]
    required: frozenset[Edge]


class Choice(NamedTuple):
    """A fitted district with its price taken off, and the likelihood of all its possible weights.

    That is Gaussian, with this `precision` and `linear` term: the `edges`, and then the loadings.
    """

    district: District
    score: float
    edges: list[Edge]
    precision: Float[np.ndarray, "weight weight"]
    linear: Float[np.ndarray, " weight"]
    free: Bool[np.ndarray, " weight"]

    @property
    def held(self) -> Bool[np.ndarray, " weight"]:
        places = np.arange(len(self.free))
        return (places < len(self.district.edges)) | (places >= len(self.edges))

    def given(self, held: Bool[np.ndarray, " weight"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the covariance of the `held` weights."""
        covariance = np.linalg.inv(self.precision[held][:, held])
        return covariance @ self.linear[held], covariance

    def flips(self, held: Bool[np.ndarray, " weight"]) -> Float[np.ndarray, " weight"]:
        """Return the nats that adding or dropping each edge would gain."""
        (mean, covariance), cross = self.given(held), self.precision[:, held]
        left = self.precision.diagonal() - np.vecdot(cross @ covariance, cross)
        squares = (self.linear - cross @ mean) ** 2 / np.maximum(left, 1e-3)
        squares[held] = mean**2 / covariance.diagonal()
        gains = squares / 2 - edge_price(len(self.district.columns.cells[0]))
        return np.where(self.free, np.where(held, -gains, gains), -np.inf)

    def weights(self, held: np.ndarray, values: np.ndarray) -> dict[Edge, float]:
        """Turn values of the `held` weights into those of edges between standardised columns."""
        unit = dict(zip(self.district.members, self.district.unit, strict=True))
        edges = (edge for edge, kept in zip(self.edges, held, strict=False) if kept)
        return {edge: own * unit[edge[1]] for edge, own in zip(edges, values, strict=False)}


def edge_price(rows: int) -> float:
    return math.log(rows) / 2 + _EDGE_PRICE


def price(rows: int, edges: int, loadings: int) -> float:
    """Return the charge for so many edges, and for a cause if it has any loadings."""
    return edges * edge_price(rows) + bool(loadings) * _CAUSE_PRICE + loadings * math.log(rows) / 2


def chosen(fit: Fit, allowed: Allowed) -> Choice:
    """Add and drop edges for as long as that gains."""
    best = _approximated(fit, allowed)
    for _ in range(_MOST_REFITS):
        held = best.held
        for _ in range(2 * len(held)):
            if (gains := best.flips(held)).max() <= 0:
                break
            held[gains.argmax()] ^= True
        if (held == best.held).all():
            break
        start = best.district.with_edges(best.weights(held, best.given(held)[0]))
        if not (found := _approximated(start.top, allowed)).score > best.score:
            break
        best = found
    mean, covariance = best.given(best.held)
    # Each is judged given the others, since a pair's covariance may show only their product.
    own = np.s_[len(best.district.edges) :]
    faint = mean[own] ** 2 * np.linalg.inv(covariance[own, own]).diagonal() < _LEAST_Z**2
    return best._replace(score=-np.inf) if faint.any() else best


def _approximated(fit: Fit, allowed: Allowed) -> Choice:
    district, (centre, held) = fit.district, fit.district.prior
    others = sorted(
        edge for edge in allowed.edges - {*district.edges} if edge[1] in district.members
    )
    places = np.array([district.members.index(edge[1]) for edge in others], int)
    more = district.columns.of(edge[0] for edge in others).astype(np.float32)
    more *= fit.scores.pull[places]
    if len(others) > (most := _CANDIDATES * len(district.members)):
        kept = np.argsort(-(more.sum(axis=1) ** 2) / np.vecdot(more, more))[:most]
        others, more = [others[at] for at in kept], more[kept]
    own, edges = district.gradients(fit.scores), len(district.edges)
    rows = np.concatenate([own[:edges], more, own[edges:]]).astype(float)
    vector, centre, held = (
        np.insert(part, [edges] * len(others), fill)
        for part, fill in ((district.vector, 0), (centre, 0), (held, 1e-3))
    )
    size, precision = edges + len(others) + len(district.loadings), rows @ rows.T + np.diag(held)
    if district.loadings.size:  # The loadings' common scale is the cause's own.
        spread = np.zeros(district.shapes.shape)
        spread[:, -1] = spread_slopes(district.shapes)[:, -1]
        precision[size:, size:] += rows.shape[1] * np.outer(spread, spread)
    linear = rows.sum(axis=1) - held * (vector - centre) + precision @ vector
    shapes = np.linalg.solve(precision[size:, size:], precision[size:, :size]).T
    listed = [*district.edges, *others]
    free = [edge not in allowed.required for edge in listed] + [False] * len(district.loadings)
    return Choice(
        district,
        fit.value
        - price(rows.shape[1], sum(free[:edges]), len(district.loadings))
        - district.spare,
        listed,
        precision[:size, :size] - shapes @ precision[size:, :size],
        linear[:size] - shapes @ linear[size:],
        np.array(free, bool),
    )
