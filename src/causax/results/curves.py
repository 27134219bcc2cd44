"""Draws of how a target's mean depends on a source, and the one number that stands for that."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causax.results.splines import Spline

# Weights on the first few of a source's terms, for the target or for each of its levels.
Curve = Float[np.ndarray, "draw term outcome"]
Pair = tuple[int, int]


@dataclasses.dataclass(frozen=True, eq=False)
class Curves:
    """The curves of some pairs, side by side as a file holds them. `shape` is each one's own."""

    pairs: Int[np.ndarray, "pair 2"]
    shapes: Int[np.ndarray, "pair 2"]
    draws: Float[np.ndarray, "draw entry"]

    @classmethod
    def of(cls, curves: Mapping[Pair, Curve] | None = None) -> "Curves":
        curves = curves or {}
        shapes = [curve.shape[1:] for curve in curves.values()]
        flat = [curve.reshape(len(curve), -1) for curve in curves.values()] or [np.empty((0, 0))]
        pairs, sizes = (np.array(listed, int).reshape(-1, 2) for listed in (list(curves), shapes))
        return cls(pairs, sizes, np.hstack(flat))

    @functools.cached_property
    def by_pair(self) -> dict[Pair, Curve]:
        parts = np.split(self.draws, np.cumsum(self.shapes.prod(axis=1)), axis=1)
        listed = zip(self.pairs.tolist(), self.shapes.tolist(), parts, strict=False)
        return {(i, j): part.reshape(-1, *shape) for (i, j), shape, part in listed}


def drawn(
    blocks: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]],
    count: int,
    rng: np.random.Generator,
) -> Curve:
    """Give each group of draws a regression's weights and covariance. The rest are zero."""
    terms, outcomes = max(len(weights) for _, weights, _ in blocks), blocks[0][1].shape[1]
    noise, curve = rng.standard_normal((terms, count)), np.zeros((count, terms, outcomes))
    if len(held := np.concatenate([draws for draws, *_ in blocks])) > 8:
        # The draws then have the estimate's mean and variance, and not only nearly.
        noise -= noise[:, held].mean(axis=1, keepdims=True)
        noise /= noise[:, held].std(axis=1, keepdims=True)
    for draws, weights, covariance in blocks:
        variances, axes = np.linalg.eigh(covariance)
        root = axes * np.sqrt(np.maximum(variances, 0))[:, None]
        curve[draws, : len(weights)] = weights + (root @ noise[: len(weights), draws]).T
    return curve


class Contrast(NamedTuple):
    """Two values of a source, or None for its average slope; and which of the target's outcomes."""

    values: tuple[float, float] | None = None
    outcome: int | None = None

    def settled(self, spline: Spline, curve: Curve) -> "Contrast":
        """Choose the levels between which a curve differs most clearly, or else its slope's."""
        held = curve[curve.any(axis=(1, 2))] if curve.any() else curve
        if not spline.levels:
            slopes = self.change(spline)[: curve.shape[1]] @ held.mean(axis=0)
            return Contrast(None, int(np.abs(slopes).argmax()))
        heights = np.concatenate([0 * held[:, :1], held], axis=1)
        heights -= np.median(heights, axis=1, keepdims=True)
        mean, doubt = heights.mean(axis=0), 2 * heights.std(axis=0)
        low, high = mean + doubt, mean - doubt
        outcome = int((high.max(axis=0) - low.min(axis=0)).argmax())
        start = int(low[:, outcome].argmin())
        high[start] = -np.inf
        return Contrast((start, int(high[:, outcome].argmax())), outcome)

    def change(self, spline: Spline) -> Float[np.ndarray, " term"]:
        """Return what it does to each of the source's terms."""
        if self.values is None:
            return np.array(spline.slopes)
        return np.diff(spline.terms(np.array(self.values, float)))[:, 0]

    def of(self, source: Spline, target: Spline, curve: Curve) -> Float[np.ndarray, " draw"]:
        """Return its size in each draw, once it is settled. A regression can overshoot a chance."""
        sizes = curve[..., self.outcome] @ self.change(source)[: curve.shape[1]]
        if self.values is None and np.isinf(source.span):
            return sizes
        most = target.span / (source.span if self.values is None else 1)
        return sizes.clip(-most, most)
