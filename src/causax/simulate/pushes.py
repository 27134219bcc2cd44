"""How one edge pushes its target: along a line or a curve, or by the level of its source."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from causax.simulate.arguments import signed_uniform
from causax.simulate.laws import CHANNELS, Push, Values

STRAIGHT, BY_LEVEL = "linear", "by level"
# Smooth functions of a standardised source. None grows faster than a line, so tails stay as heavy
# as the noise's however deep the graph is.
CURVES: dict[str, Callable[[Values], Values]] = {
    "saturating": lambda z: np.tanh(2 * z),
    "hinge": lambda z: np.logaddexp(0, 4 * z),
    "valley": lambda z: np.hypot(1, z),
    "wave": lambda z: np.sin(2 * z),
}


class Edge:
    """A push of mean 0, whose standard deviation on each channel is within `weights`.

    Parameters
    ----------
    shape
        `STRAIGHT`, `BY_LEVEL` or a name from `CURVES`.
    source
        A sample of the source's values.
    """

    def __init__(
        self, rng: np.random.Generator, shape: str, source: Values, weights: tuple[float, float]
    ) -> None:
        self.shape = shape
        self.by_level = rng.standard_normal((CHANNELS + 1, CHANNELS))
        self.centre = source.mean() + rng.uniform(-0.5, 0.5) * source.std()
        self.width = rng.choice([-1, 1]) * source.std()
        bent = self._bent(source)
        self.mean = bent.mean(axis=0)
        self.weight = signed_uniform(rng, weights, (CHANNELS,)) / bent.std(axis=0)

    def push(self, source: Values) -> Push:
        return (self._bent(source) - self.mean) * self.weight

    def _bent(self, source: Values) -> Float[np.ndarray, "row #channel"]:
        if self.shape == BY_LEVEL:
            return self.by_level[source.astype(int)]
        z = (source - self.centre) / self.width
        return (z if self.shape == STRAIGHT else CURVES[self.shape](z))[:, None]
