"""The hidden causes that a DAG's fit found."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causax.tables.messages import count, listing


class Hidden(NamedTuple):
    """The causes that are more likely than not. `confounded` also counts those that are not.

    `inclusion` is the probability that a cause is there and bears directly on a column.
    """

    loadings: Float[np.ndarray, "cause variable"]
    inclusion: Float[np.ndarray, "cause variable"]
    confounded: Float[np.ndarray, "variable variable"]
    remarks: tuple[str, ...] = ()

    @classmethod
    def none(cls, size: int) -> "Hidden":
        return cls(np.zeros((0, size)), np.zeros((0, size)), np.zeros((size, size)))

    @property
    def children(self) -> Bool[np.ndarray, "cause variable"]:
        return self.inclusion > 0.5

    def first(self, size: int) -> "Hidden":
        """Keep so many columns."""
        own = self.loadings[:, :size], self.inclusion[:, :size], self.confounded[:size, :size]
        return Hidden(*own, self.remarks)

    def labels(self, names: Sequence[str]) -> list[str]:
        """Name the causes, as no column is named."""
        stem = "hidden"
        while any(name.startswith(f"{stem} ") for name in names):
            stem += "'"
        return [f"{stem} {number + 1}" for number in range(len(self.loadings))]

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        cause, child = np.nonzero(self.children)
        return pd.DataFrame(
            {
                "cause": np.array(self.labels(names), object)[cause],
                "target": np.array(names, object)[child],
                "probability": self.inclusion[cause, child],
                "loading": self.loadings[cause, child],
            }
        )

    def sentences(self, names: Sequence[str]) -> list[str]:
        """Say what was found, and how to overrule it."""
        each = [f"behind {listing(np.array(names, object)[own])}" for own in self.children]
        each = [f"one {own}" for own in each] if len(each) > 1 else each
        text = (
            f"The columns share {count(len(each), 'cause')} that the table lacks,"
            f" {'; '.join(each)}. The edges and the effects allow for that, and hidden_causes()"
            " (hidden.csv) lists the loadings. hidden=False (--hidden no) leaves them out."
        )
        return [text, *self.remarks] * bool(each)
