"""Tables of ten unrelated columns whose rows depend on each other. Each takes a generator."""

import functools

import numpy as np
import pandas as pd
from scipy.signal import lfilter

ROWS, COLUMNS = 500, 10
TIME = np.arange(ROWS)[:, None]


def noise(rng, rows=ROWS):
    return rng.laplace(size=(rows, COLUMNS)) / 2**0.5


def frame(values, **more):
    return pd.DataFrame(values).add_prefix("x").assign(**more)


def autoregression(weight, rng):
    return frame(lfilter([1], [1, -weight], noise(rng, ROWS + 200), axis=0)[200:])


def trending(rng):
    curves = (TIME / ROWS) ** rng.uniform(0.5, 3, COLUMNS)
    return frame(rng.normal(0, 4, COLUMNS) * curves + noise(rng))


def seasonal(period, rng):
    return frame(2 * np.sin(2 * np.pi * (TIME / period + rng.random(COLUMNS))) + noise(rng))


def weekly(rng):
    days = pd.date_range("2020-01-01", periods=ROWS)
    return frame(noise(rng, 7)[days.dayofweek] + noise(rng), date=days)


def clustered(size, named, rng):
    """Named clusters are shuffled, and the others lie together."""
    unit = np.arange(ROWS) // size
    table = frame(noise(rng, ROWS // size)[unit] + noise(rng))
    return table.assign(id=unit).sample(frac=1, random_state=rng) if named else table


def panel(steps, weight, rng):
    units = ROWS * 2 // steps
    pushes = noise(rng, units) + noise(rng, units * (steps + 50)).reshape(-1, units, COLUMNS)
    values = lfilter([1], [1, -weight], pushes, axis=0)[50:].reshape(-1, COLUMNS)
    year, firm = np.divmod(np.arange(len(values)), units)
    return frame(values, year=2000 + year, firm=firm)


def duplicated(rng):
    return frame(noise(rng, 125)[rng.integers(125, size=ROWS)])


def yes_no(rng):
    return autoregression(0.9, rng) > 0


def with_gaps(rng):
    return autoregression(0.9, rng).mask(rng.random((ROWS, COLUMNS)) < 0.05)


CASES = {"independent": lambda rng: frame(noise(rng))}
CASES |= {f"AR(1), {own}": functools.partial(autoregression, own) for own in (0.3, 0.6, 0.9, 0.99)}
CASES |= {
    "random walks": functools.partial(autoregression, 1),
    "trends": trending,
    "season of 12": functools.partial(seasonal, 12),
    "season of 52.2": functools.partial(seasonal, 52.2),
    "days of the week": weekly,
    "pairs with an ID": functools.partial(clustered, 2, True),
    "clusters of 25 with an ID": functools.partial(clustered, 25, True),
    "clusters of 5, no ID": functools.partial(clustered, 5, False),
    "clusters of 25, no ID": functools.partial(clustered, 25, False),
    "panel of 5 steps": functools.partial(panel, 5, 0.6),
    "panel of 20 steps": functools.partial(panel, 20, 0.9),
    "duplicated": duplicated,
    "yes/no, AR(1)": yes_no,
    "AR(1), 5% missing": with_gaps,
}
