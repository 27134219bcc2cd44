"""Least squares on splines, with only the curves that the rows support, and robust errors."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causax.results.splines import Terms

# The prior on a term's weight is worth this many rows. It only settles terms that coincide.
_RIDGE_ROWS = 1e-4
# A curve stays if its chi-square exceeds twice its degrees of freedom by this much, which chance
# does about once in 25.
_CURVE_MARGIN = 2
# With fewer rows than this for each term, every source is straight.
_ROWS_PER_TERM = 4
# A level's noise is pooled with so many rows of the usual, or one with no events would have none.
_EVEN_ROWS = 4


class Block(NamedTuple):
    """A source's terms, of which the first few are `straight` and the rest are its curve."""

    terms: Terms
    straight: int


class Regression(NamedTuple):
    """A fit of several responses. The terms that were dropped have zeros in `inverse`.

    In the standard errors, `discount` rows count as one.
    """

    centred: Terms
    inverse: Float[np.ndarray, "term term"]
    weights: Float[np.ndarray, "term response"]
    errors: Float[np.ndarray, "response row"]
    spans: list[slice]
    freedom: int
    discount: float = 1

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        responses: Float[np.ndarray, "response row"],
        rows: Bool[np.ndarray, " row"] | None = None,
    ) -> "Regression":
        """Fit every term on these rows, and then drop the weakest curve while it is weak."""
        x = np.vstack([responses, *(block.terms for block in blocks)])
        x = x if rows is None or rows.all() else x.compress(rows, axis=1)
        x -= x.mean(axis=1, keepdims=True)
        y, x, count = x[: len(responses)], x[len(responses) :], x.shape[1]
        gram, cross = x @ x.T, x @ y.T
        squares = np.diagonal(gram)
        inverse = np.linalg.inv(
            gram + np.diag(np.where(squares > 1e-12, squares, 1) * _RIDGE_ROWS / count)
        )
        ends = np.cumsum([0, *(len(block.terms) for block in blocks)]).tolist()
        spans = list(itertools.starmap(slice, itertools.pairwise(ends)))
        curves = [slice(s.start + b.straight, s.stop) for s, b in zip(spans, blocks, strict=True)]
        curves, size = [curve for curve in curves if curve.stop > curve.start], len(x)
        total = np.vecdot(y, y)
        while curves:
            weights = inverse @ cross
            noise = np.maximum(total - np.vecdot(weights.T, cross.T), 1e-12 * total + 1e-300)
            scaled = weights * np.sqrt(max(count - size - 1, 1) / noise)
            surplus = [
                np.vdot(scaled[at], np.linalg.solve(inverse[at, at], scaled[at]))
                - 2 * scaled[at].size
                for at in curves
            ]
            if min(surplus) > _CURVE_MARGIN and count > _ROWS_PER_TERM * size:
                break
            at = curves.pop(int(np.argmin(surplus)))
            inverse = inverse - inverse[:, at] @ np.linalg.solve(inverse[at, at], inverse[at])
            inverse[at], inverse[:, at], size = 0, 0, size - (at.stop - at.start)
        weights = inverse @ cross
        return cls(x, inverse, weights, y - weights.T @ x, spans, max(count - size - 1, 1))

    def block(
        self, number: int
    ) -> tuple[Float[np.ndarray, "term response"], Float[np.ndarray, "response term term"]]:
        """Return one source's weights and White's covariance of them, without a dropped curve."""
        span, count = self.spans[number], self.errors.shape[1]
        at = slice(span.start, span.start + np.count_nonzero(self.inverse.diagonal()[span]))
        influence, own = self.inverse[at] @ self.centred, self.inverse[at, at]
        pooled = _EVEN_ROWS * np.vecdot(np.linalg.solve(own, influence).T, influence.T)
        # The second factor widens a Gaussian's 90% interval to about that of Student's t.
        squares = self.discount * self.errors**2 * (count / self.freedom) * (1 + 2.5 / self.freedom)
        usual = squares.mean(axis=1, keepdims=True)
        noise = (squares + pooled * usual) / (1 + pooled)
        # What the rows leave open, as when two sources coincide, has the prior's variance.
        unsettled = usual[..., None] * (own - influence @ influence.T)
        sandwiches = np.array([(influence * own) @ influence.T for own in noise])
        return self.weights[at], sandwiches + unsettled
