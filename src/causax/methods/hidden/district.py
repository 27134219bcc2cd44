"""A district: the equations of one hidden cause's children, or of a column that stands alone."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from causax.methods.hidden.likelihood import Scores, Shapes, Sources, spreads

Edge = tuple[int, int]

# Starts of about unit variance. A column alone has more components, since a cause would otherwise
# gain from merely refining the shape of its noise.
_SHAPE = np.array([[0, 0, -0.7], [-0.6, 0.6, 0], np.log([0.55, 0.55, 1.3])])
_LONE_SHAPE = np.array(
    [[0, 0, 0, 0, -1], [-1, -0.3, 0.3, 1, 0], np.log([0.5, 0.35, 0.35, 0.5, 1.8])]
)
# The precision of a weak Gaussian prior about those, which keeps idle components in place.
_HELD = 0.3
_LEAST_SPREAD = 0.03
# Steps end when they promise fewer nats than this, and none moves a parameter further.
_SETTLED, _MOST_STEPS, _LONGEST_STEP = 0.15, 40, 0.8
# An ascent is given up once this many times its last gain, and a margin, would not reach the bar.
_HOPE, _HOPE_A_ROW, _TRIAL_STEPS = 5, 0.04, 3


class Columns(NamedTuple):
    """Standardised columns, with each one's spacing if it is rounded."""

    cells: list[Float[np.ndarray, " row"]]
    steps: Float[np.ndarray, " variable"]

    def of(self, columns: Iterable[int]) -> Float[np.ndarray, "column row"]:
        return np.array([self.cells[at] for at in columns]).reshape(-1, len(self.cells[0]))


@dataclasses.dataclass(frozen=True, eq=False)
class District:
    """Parameters, in which each member is measured in its `unit`, so that all are of order one.

    The last source of `shapes` is the cause, if there are `loadings`.
    """

    columns: Columns
    members: tuple[int, ...]
    unit: Float[np.ndarray, " member"]
    edges: tuple[Edge, ...]
    weights: Float[np.ndarray, " edge"]
    loadings: Float[np.ndarray, " loaded"]
    shapes: Shapes

    @classmethod
    def started(
        cls, columns: Columns, members: tuple[int, ...], edges: list[Edge], held: dict[Edge, float]
    ) -> "District":
        """Start from least squares, with some weights `held`. Earlier members cause later ones."""
        weights, errors = dict(held), []
        for member in members:
            own = [edge for edge in held if edge[1] == member]
            y = columns.cells[member] - [held[edge] for edge in own] @ columns.of(e[0] for e in own)
            free = [edge for edge in edges if edge[1] == member and edge not in held]
            # A mediator carries the cause too, unless the earlier residuals stand beside it.
            x = np.vstack([columns.of(edge[0] for edge in free), *errors])
            found = np.linalg.solve(x @ x.T + 1e-6 * np.eye(len(x)), x @ y)[: len(free)]
            weights |= zip(free, found.tolist(), strict=True)
            errors.append(y - found @ x[: len(free)])
        unit = np.std(errors, axis=1) + 1e-9
        scaled = np.array([own / unit[members.index(edge[1])] for edge, own in weights.items()])
        if len(members) == 1:
            return cls(
                columns, members, unit, (*weights,), scaled, np.empty(0), _LONE_SHAPE[:, None]
            )
        sizes, axes = np.linalg.eigh(np.corrcoef(errors))
        loadings = axes[:, -1] * np.sqrt(
            len(members) * np.clip((sizes[-1] - 1) / (len(members) - 1), 0.15, 0.85)
        )
        loadings = loadings.clip(-0.92, 0.92)
        shapes = resized(_SHAPE[:, None], np.r_[np.sqrt(1 - loadings**2), 1])
        return cls(columns, members, unit, (*weights,), scaled, loadings, shapes)

    @functools.cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """The members in their units, each edge's source, and the place of its target."""
        y, x = self.columns.of(self.members), self.columns.of(edge[0] for edge in self.edges)
        places = [self.members.index(edge[1]) for edge in self.edges]
        y = np.vstack([y / self.unit[:, None], 0 * y[: bool(self.loadings.size)]])
        return y.astype(np.float32), x.astype(np.float32), places

    @functools.cached_property
    def _least(self) -> Float[np.ndarray, " source"]:
        least = np.r_[self.columns.steps[list(self.members)] / 2 / self.unit, 0]
        return np.maximum(least, _LEAST_SPREAD)[: self.shapes.shape[1]]

    def residuals(self, weights: np.ndarray | None = None) -> Float[np.ndarray, "source row"]:
        y, x, places = self._terms
        matrix = np.zeros((len(y), len(x)), np.float32)
        matrix[places, range(len(x))] = self.weights if weights is None else weights
        return y - matrix @ x

    @property
    def vector(self) -> Float[np.ndarray, " parameter"]:
        return np.concatenate([self.weights, self.loadings, self.shapes.ravel()])

    def _parts(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, Shapes]:
        edges, rest = len(self.edges), len(self.edges) + len(self.loadings)
        return vector[:edges], vector[edges:rest], vector[rest:].reshape(self.shapes.shape)

    def sources(self, vector: np.ndarray | None = None) -> Sources:
        weights, loadings, shapes = self._parts(self.vector if vector is None else vector)
        loadings = np.append(loadings, -1) if loadings.size else None
        return Sources(self.residuals(weights), loadings, shapes, self._least)

    def gradients(self, scores: Scores) -> Float[np.ndarray, "parameter row"]:
        _, x, places = self._terms
        by_shape = scores.shapes.reshape(-1, x.shape[1])
        return np.concatenate([scores.pull[places] * x, scores.loadings[:-1], by_shape])

    @functools.cached_property
    def prior(self) -> tuple[Float[np.ndarray, " parameter"], Float[np.ndarray, " parameter"]]:
        """The centre and the precision of the prior. Only the shapes have one."""
        shape = _SHAPE if self.shapes.shape[2] == _SHAPE.shape[1] else _LONE_SHAPE
        shape = shape[:, -self.shapes.shape[2] :]
        centre = np.broadcast_to(shape[:, None], self.shapes.shape).ravel()
        flat = np.zeros(len(self.edges) + len(self.loadings))
        return np.r_[flat, centre], np.r_[flat + 1e-3, np.full(len(centre), _HELD)]

    def fitted(self, bar: float = -np.inf, near: bool = False) -> "Fit":
        """Climb by Newton's steps on the rows' outer products, unless `bar` is out of reach."""
        (centre, held), vector = self.prior, self.vector
        count, shaped = len(self.columns.cells[0]), np.s_[-self.shapes.size :]
        jacobian = count * np.log(self.unit).sum()

        def height(vector: np.ndarray) -> tuple[float, Sources]:
            sources = self.sources(vector)
            return sources.total - held @ (vector - centre) ** 2 / 2 - jacobian, sources

        value, sources = height(vector)
        scores, damping, gained = sources.scores(), count / (200 if near else 10), np.inf
        for steps in range(_MOST_STEPS):
            if steps >= _TRIAL_STEPS and value + _HOPE * gained + _HOPE_A_ROW * count / steps < bar:
                break
            rows = self.gradients(scores)
            slope, curvature = rows.sum(axis=1) - held * (vector - centre), rows @ rows.T
            # Far from the top, a few wild rows inflate the outer products and stall the climb.
            shrunk = np.ones(len(slope))
            shrunk[shaped] = (0.6 * scores.most.ravel() + 1) / (curvature.diagonal()[shaped] + 1)
            shrunk = np.sqrt(np.minimum(shrunk, 1))
            curvature = curvature * shrunk * shrunk[:, None]
            for _ in range(_MOST_STEPS):
                step = np.linalg.solve(curvature + np.diag(held + damping), slope)
                if slope @ step < 2 * _SETTLED:
                    return Fit(self.at(vector), value, scores)
                step *= min(1, _LONGEST_STEP / np.abs(step).max())
                higher, sources = height(vector + step)
                if higher > value:
                    break
                damping = 5 * damping + 2
            else:
                break
            gained, damping = higher - value, damping / 2
            vector, value, scores = vector + step, higher, sources.scores()
        return Fit(self.at(vector), value, scores)

    @functools.cached_property
    def top(self) -> "Fit":
        """The fit from a start that is near it."""
        return self.fitted(near=True)

    def at(self, vector: np.ndarray) -> "District":
        weights, loadings, shapes = self._parts(vector)
        return dataclasses.replace(self, weights=weights, loadings=loadings, shapes=shapes)

    @property
    def edge_weights(self) -> dict[Edge, float]:
        """The weights between standardised columns."""
        units = self.unit[self._terms[2]]
        return dict(zip(self.edges, (self.weights * units).tolist(), strict=True))

    @property
    def cause_weights(self) -> Float[np.ndarray, " member"]:
        """The loadings on standardised columns, for one standard deviation of the cause."""
        return self.loadings * self.unit * spreads(self.shapes)[-1]

    def with_edges(self, weights: dict[Edge, float]) -> "District":
        scaled = [own / self.unit[self.members.index(edge[1])] for edge, own in weights.items()]
        return dataclasses.replace(self, edges=(*weights,), weights=np.array(scaled))

    @property
    def spare(self) -> float:
        """What a cause's further components would gain by chance: half a nat a parameter."""
        return (
            bool(self.loadings.size) * (self.shapes.size - _SHAPE.size * self.shapes.shape[1]) / 2
        )

    def refined(self) -> "District":
        """Split each source's heaviest component in two."""
        sources, heaviest = np.arange(self.shapes.shape[1]), self.shapes[0].argmax(axis=1)
        shapes, (logit, mean, spread) = self.shapes.copy(), self.shapes[:, sources, heaviest]
        halves = [
            [logit - 0.7, mean + way * np.exp(spread), spread + way - 0.1] for way in (-0.4, 0.3)
        ]
        shapes[:, sources, heaviest] = halves[0]
        return dataclasses.replace(self, shapes=np.dstack([halves[1], shapes]))

    def swapped(self, place: int) -> "District":
        """Let the cause trade places with one member's noise, which leaves the likelihood as it is.

        The other members then depend on that one's residual, and so on it and on its parents.
        """
        member, own, weights = self.members[place], self.loadings[place], self.edge_weights
        others = np.arange(len(self.members)) != place
        residual = {member: 1.0} | {i: -w for (i, j), w in weights.items() if j == member}
        for at in np.flatnonzero(others):
            share = self.loadings[at] * self.unit[at] / (own * self.unit[place])
            for source, weight in residual.items():
                edge = source, self.members[at]
                weights[edge] = weights.get(edge, 0) + share * weight
        size, shapes = spreads(self.shapes)[place], self.shapes.copy()
        shapes[:, [place, -1]] = resized(self.shapes[:, [-1, place]], np.array([own, 1 / size]))
        loadings = np.where(others, -self.loadings / own, 1) * size
        return dataclasses.replace(self.with_edges(weights), loadings=loadings, shapes=shapes)


class Fit(NamedTuple):
    """A district at the top of its likelihood."""

    district: District
    value: float
    scores: Scores


def resized(shapes: Shapes, by: Float[np.ndarray, " source"]) -> Shapes:
    """Multiply each source by a number."""
    logits, means, spread = shapes + 0 * by[:, None]
    return np.array([logits, means * by[:, None], spread + np.log(np.abs(by))[:, None]])
