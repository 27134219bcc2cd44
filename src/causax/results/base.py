"""What every result has, and the table of uncertain weights that two of them share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The fields of every result.

    Attributes
    ----------
    names
        Every input column, in input order.
    settings
        The settings that were used, with every default filled in.
    set_aside
        The columns that were not modelled, each with the reason. They stay isolated.
    notes
        What was done to the table before the fit.
    """

    names: tuple[str, ...]
    settings: dict[str, Any]
    set_aside: dict[str, str]
    notes: tuple[str, ...]


def weight_table(
    probability: Float[np.ndarray, "source target"],
    weights: Float[np.ndarray, "source target"],
    draws: Float[np.ndarray, "chain draw source target"],
    names: tuple[Sequence[str], Sequence[str]],
    min_probability: float,
    level: float,
) -> pd.DataFrame:
    """List the entries that are likely enough, with intervals from their non-zero draws."""
    if not 0 <= min_probability <= 1:
        raise ValueError(f"min_probability must be from 0 to 1, not {min_probability}")
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level}")
    source, target = np.nonzero((probability >= min_probability) & draws.any(axis=(0, 1)))
    order = np.argsort(-probability[source, target], kind="stable")
    source, target = source[order], target[order]
    picked = draws[:, :, source, target].reshape(draws.shape[0] * draws.shape[1], len(source))
    # Absent draws sort to the end, so each column's quantiles lie among its first `count` values.
    ranked, count = np.sort(np.where(picked != 0, picked, np.inf), axis=0), (picked != 0).sum(0)
    tail = np.floor((1 - level) / 2 * count).astype(int)
    column = np.arange(len(source))
    return pd.DataFrame(
        {
            "source": np.array(names[0], object)[source],
            "target": np.array(names[1], object)[target],
            "probability": probability[source, target],
            "weight": weights[source, target],
            "lower": ranked[tail, column].astype(float),
            "upper": ranked[count - 1 - tail, column].astype(float),
        }
    )


def format_table(table: pd.DataFrame, most: int = 30) -> str:
    """Render the first rows of a table for a terminal."""
    if table.empty:
        return "(none)"
    text = table.head(most).to_string(
        index=False, float_format="{:.3g}".format, formatters={"probability": "{:.2f}".format}
    )
    return text if len(table) <= most else f"{text}\n... and {len(table) - most} more"
