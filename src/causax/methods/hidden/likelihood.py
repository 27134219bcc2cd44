"""The likelihood of one hidden cause's children, with the cause summed out.

The cause and each child's noise are *sources*, each a small mixture of Gaussians. Given every
source's component the cause is Gaussian, so the sum is over the combinations of components. The
cause is written as one more child, whose residual is zero and whose loading is -1.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Cells = Float[np.ndarray, "source row"]
# Each component's log weight, mean and log standard deviation.
Shapes = Float[np.ndarray, "3 source component"]

# Smaller masses are nothing, and slow to multiply.
_LEAST_LOG = np.float32(-50)


class Scores(NamedTuple):
    """A log likelihood, and each row's derivatives. `pull` is minus that by the residual.

    `most` is the information on the shapes that there would be if the components were known.
    """

    total: float
    pull: Cells
    loadings: Cells
    shapes: Float[np.ndarray, "3 source component row"]
    most: Shapes


class Sources:
    """Residuals under one set of parameters. With no `loadings`, one column stands alone."""

    def __init__(
        self,
        residuals: Cells,
        loadings: Float[np.ndarray, " source"] | None,
        shapes: Shapes,
        least: Float[np.ndarray, " source"],
    ) -> None:
        """No component of a source has a standard deviation below its `least`."""
        logits, means, spread = shapes.astype(np.float32)[..., None]
        self.weight = _shares(logits)
        self.free = np.exp(2 * spread)
        self.precision = 1 / (self.free + least.astype(np.float32)[:, None, None] ** 2)
        self.gaps, self.loadings = residuals[:, None] - means, loadings
        pulled = self.precision * self.gaps
        logs = np.log(self.weight * np.sqrt(self.precision)) - pulled * self.gaps / 2
        logs = logs.reshape(-1, logs.shape[-1])
        if loadings is not None:
            self.loadings = loadings.astype(np.float32)[:, None, None]
            self.holds = _combinations(*shapes.shape[1:])
            self.variance = 1 / (self.holds.T @ (self.loadings**2 * self.precision).reshape(-1, 1))
            # The cause's mean in each combination, in units of its standard deviation there.
            told = self.holds.T * np.sqrt(self.variance) * self.loadings.repeat(len(means[0]))
            self.centre = told @ pulled.reshape(logs.shape)
            logs = self.holds.T @ (2 * logs)
            logs += self.centre * self.centre
            logs += np.log(self.variance)
            logs *= 0.5
        peak = logs.max(axis=0)
        logs -= peak
        self.masses = np.exp(np.maximum(logs, _LEAST_LOG, out=logs), out=logs)
        self.sums = self.masses.sum(axis=0)
        self.total = float((np.log(self.sums) + peak).sum(dtype=float))

    def scores(self) -> Scores:
        """Differentiate by Fisher's identity: expect the derivatives that a known cause gives."""
        gaps, precision, loadings = self.gaps, self.precision, self.loadings
        if loadings is None:
            share = (self.masses / self.sums)[None]
            first, by_loading = gaps * share, np.empty((0, gaps.shape[-1]), np.float32)
            second = gaps * first
        else:
            share, once, twice = self._moments()
            first, product = gaps * share - loadings * once, gaps * once - loadings * twice
            second, by_loading = (
                gaps * first - loadings * product,
                (precision * product).sum(axis=1),
            )
        first *= precision
        by_spread = (precision * second - share) * (self.free * precision)
        by_shape = np.stack([share - self.weight, first, by_spread])
        count = share.sum(axis=2)
        most = np.array([count, count * precision[..., 0], 2 * count])
        return Scores(self.total, first.sum(axis=1), by_loading, by_shape, most)

    def _moments(self) -> Float[np.ndarray, "3 source component row"]:
        """Return the chance of each component, and that times the cause and times its square."""
        holds, variance = self.holds, self.variance.T
        weighted = self.masses * self.centre
        once = holds * np.sqrt(variance) @ weighted
        weighted *= self.centre
        weighted += self.masses
        moments = np.stack([holds @ self.masses, once, holds * variance @ weighted])
        return (moments / self.sums).reshape(3, *self.gaps.shape)

    def draw(self, rng: np.random.Generator) -> Float[np.ndarray, " row"]:
        """Draw the cause in each row from its posterior."""
        rows = np.arange(len(self.sums))
        below = self.masses.cumsum(axis=0)[:-1] < rng.random(len(rows)) * self.sums
        chosen = below.sum(axis=0)
        return (self.centre[chosen, rows] + rng.normal(size=len(rows))) * np.sqrt(
            self.variance[chosen, 0]
        )


def spreads(shapes: Shapes) -> Float[np.ndarray, " source"]:
    """Return each source's standard deviation."""
    logits, means, spread = shapes
    weight = _shares(logits)
    return np.sqrt(np.vecdot(weight, means**2 + np.exp(2 * spread)) - np.vecdot(weight, means) ** 2)


def spread_slopes(shapes: Shapes) -> Shapes:
    """Differentiate the logarithms of `spreads`."""
    logits, means, spread = shapes
    weight = _shares(logits)
    gaps, own = means - np.vecdot(weight, means)[:, None], np.exp(2 * spread)
    variance = spreads(shapes)[:, None] ** 2
    return weight * np.array([(gaps**2 + own - variance) / 2, gaps, own]) / variance


def _shares(logits: np.ndarray) -> np.ndarray:
    """Return the weights of each source's components."""
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@functools.cache
def _combinations(sources: int, components: int) -> Float[np.ndarray, "held combination"]:
    """Mark the component that each source has in each combination."""
    chosen = np.indices((components,) * sources).reshape(sources, 1, -1)
    held = chosen == np.arange(components)[:, None]
    return held.reshape(sources * components, -1).astype(np.float32)
