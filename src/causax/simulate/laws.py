"""How a variable of each kind follows from the push of its parents.

Each law turns the same random numbers into values whatever the push, so that two runs from one
seed differ only by what an intervention changed.
"""

import string
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.simulate.noise import fixed_shape, standardised

# Parents push on several channels. The first moves the mean, the second a changing spread, and a
# nominal variable takes one for each level but its first.
CHANNELS = 4
Push = Float[np.ndarray, "row channel"]
Values = Float[np.ndarray, " row"]

# With these, a push shows about as plainly on a logit or a log scale as beside noise of variance 1.
_LOGIT, _LOG = 2.0, 0.5
# Without a limit on the log of a mean, a chain of counts would grow as exp(exp(x)).
_MOST_LOG_MEAN = 4.0
# The most by which the log of a changing spread moves either way.
_MOST_LOG_SPREAD = 0.75
# Each increasing map of a standardised value, and its inverse.
WARPS = {"exp": (np.exp, np.log), "sinh": (np.sinh, np.arcsinh)}


class Law(ABC):
    """One variable's distribution. Its parameters are drawn to suit a sample of its push."""

    kind: ClassVar[str]

    @abstractmethod
    def __init__(self, rng: np.random.Generator, push: Push) -> None: ...

    @abstractmethod
    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        """Draw the values that act on the variable's children."""

    def measure(self, values: Values) -> Values:
        """Return the values in the table's units."""
        return values

    def column(self, values: Values) -> Any:
        """Return the values as the table holds them."""
        return self.measure(values)

    def value(self, cell: Any) -> float:
        """Return the value that `column` shows as this cell, or one that is not finite."""
        return float(cell)


class Continuous(Law):
    """The push plus noise, scaled to variance 1, and then recorded through any warp."""

    kind = "continuous"

    def __init__(
        self,
        rng: np.random.Generator,
        push: Push,
        noise: str = "heavy",
        heteroscedastic: bool = False,
        warp: str | None = None,
    ) -> None:
        self.noise, self.noise_sd = fixed_shape(rng, noise), rng.uniform(0.5, 1.5)
        self.heteroscedastic, self.warp = heteroscedastic, warp
        self.scale = np.sqrt(push[:, 0].var() + np.mean(self._spread(push) ** 2))

    def _spread(self, push: Push) -> Values:
        return self.noise_sd * np.exp(self.heteroscedastic * _MOST_LOG_SPREAD * np.tanh(push[:, 1]))

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        noise = standardised(self.noise(rng, len(push)))
        return (push[:, 0] + self._spread(push) * noise) / self.scale

    def measure(self, values: Values) -> Values:
        return WARPS[self.warp][0](values) if self.warp else values

    def value(self, cell: Any) -> float:
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(WARPS[self.warp][1](float(cell)) if self.warp else cell)


class Binary(Law):
    """Logistic regression."""

    kind = "binary"

    def __init__(self, rng: np.random.Generator, push: Push) -> None:
        self.cut = np.quantile(_liability(rng, push), rng.uniform(0.25, 0.75))

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        return 1.0 * (_liability(rng, push) > self.cut)

    def column(self, values: Values) -> Any:
        return values.astype(bool)

    def value(self, cell: Any) -> float:
        return float(cell) if cell in (0, 1) else np.nan


class Ordinal(Law):
    """An ordered logit, with 3 to 7 levels that are numbered from 1."""

    kind = "ordinal"

    def __init__(self, rng: np.random.Generator, push: Push) -> None:
        shares = rng.uniform(1, 3, rng.integers(3, 8)).cumsum()
        self.cuts = np.quantile(_liability(rng, push), shares[:-1] / shares[-1])
        self.levels = range(1, len(shares) + 1)

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        return 1.0 + self.cuts.searchsorted(_liability(rng, push))

    def column(self, values: Values) -> Any:
        return pd.Categorical(values.astype(int), self.levels, ordered=True)

    def value(self, cell: Any) -> float:
        return float(cell) if cell in self.levels else np.nan


class Count(Law):
    """A negative binomial with a log link."""

    kind = "count"

    def __init__(self, rng: np.random.Generator, push: Push) -> None:
        self.typical, self.shape = rng.uniform(1.5, 6), rng.uniform(3, 10)

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        from scipy.stats import nbinom

        chance = self.shape / (self.shape + self.typical * _mean_ratio(push))
        return nbinom.ppf(rng.random(len(push)), self.shape, chance)

    def column(self, values: Values) -> Any:
        return values.astype(int)


class Nominal(Law):
    """A multinomial logit, with 3 to 5 levels that are named by letters."""

    kind = "nominal"

    def __init__(self, rng: np.random.Generator, push: Push) -> None:
        self.intercepts = rng.uniform(-0.5, 0.5, rng.integers(3, CHANNELS + 2))
        self.levels = list(string.ascii_lowercase[: len(self.intercepts)])

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        logits = _LOGIT * np.pad(push, ((0, 0), (1, 0)))[:, : len(self.levels)] + self.intercepts
        return 1.0 * (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)

    def column(self, values: Values) -> Any:
        return pd.Categorical.from_codes(values.astype(int), dtype=pd.CategoricalDtype(self.levels))

    def value(self, cell: Any) -> float:
        return float(self.levels.index(cell)) if cell in self.levels else np.nan


class Amount(Law):
    """A hurdle: logistic regression for being above zero, and then a gamma with a log link."""

    kind = "amount"

    def __init__(self, rng: np.random.Generator, push: Push) -> None:
        self.hurdle, self.shape = Binary(rng, push), rng.uniform(2, 5)

    def draw(self, rng: np.random.Generator, push: Push) -> Values:
        size = _mean_ratio(push) * rng.gamma(self.shape, 1 / self.shape, len(push))
        return self.hurdle.draw(rng, push) * size


DISCRETE: dict[str, type[Law]] = {
    law.kind: law for law in (Binary, Ordinal, Count, Nominal, Amount)
}


def _liability(rng: np.random.Generator, push: Push) -> Values:
    return _LOGIT * push[:, 0] + rng.logistic(size=len(push))


def _mean_ratio(push: Push) -> Values:
    return np.exp(np.clip(_LOG * push[:, 0], -_MOST_LOG_MEAN, _MOST_LOG_MEAN))
