"""A table as the node models see it: standardised cells, and all that is known about them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from causax.checks import check_instance, check_shape
from causax.kernels.base import Rules
from causax.kernels.limits import LEAST_FREE_ROWS
from causax.kernels.ties import Ties
from causax.kernels.xla import LANES, Cut, summed_in_parts

# A column that varies less than this among the used rows, as a share of its range, is constant.
_LEAST_SPREAD = 1e-8


class Experiment(NamedTuple):
    """The cells that were set from outside, and the rows in which each equation still applies.

    Targets that were set in the same rows share a `regime`. The first regime has every row.
    """

    forced: Bool[Array, "row variable"]
    applies: Bool[Array, "regime row"]
    regime: Int[Array, " target"]


class Sites(NamedTuple):
    """Each row's site, within which the columns are centred, and each regime's rows at each."""

    label: Int[Array, " row"]
    rows: Float[Array, "site regime"]


class Units(NamedTuple):
    """Each column's mean and standard deviation."""

    mean: Float[Array, " variable"]
    scale: Float[Array, " variable"]

    @classmethod
    def of(cls, values: Float[Array, "row variable"], counted: Bool[Array, "row #v"]) -> "Units":
        """Measure the cells that are counted."""
        count = jnp.maximum(counted.sum(axis=0), 1)

        def mean_of(term: Any) -> Float[Array, " variable"]:
            def total(cut: Cut) -> Array:
                return jnp.where(cut(counted), term(cut(values).astype(float)), 0).sum(axis=0)

            return summed_in_parts(total, *values.shape) / count

        mean = mean_of(lambda cells: cells)
        scale = jnp.sqrt(mean_of(lambda cells: (cells - mean[None]) ** 2))
        return cls(mean, jnp.where(scale > _LEAST_SPREAD, scale, 1))

    def standardise(self, values: Float[Array, "row variable"]) -> Float[Array, "row variable"]:
        return ((values - self.mean[None]) / self.scale[None]).astype(values.dtype)


class Design(NamedTuple):
    """One table. A part that is None costs nothing, since the code for it is never compiled.

    Attributes
    ----------
    values, used
        Columns of mean 0 and variance 1 over the rows that are used. The other rows are padding or
        outliers, and are zero.
    scale
        Each column's standard deviation in the data's units.
    missing
        The cells that were not recorded, which are zero until an `Augmentation` fills them in.
    arm
        Each row's experimental condition, as a number below the number of rows.
    sites, ties, rules
        The groups of rows that have their own noise level, the columns that repeat their values,
        and the edges that are required or forbidden.
    responses
        Each column's `Response`, for `Additive`. Without it, the discrete columns are ordered.
    given
        The columns, such as lags, whose dependence on each other is no fault of the model. The
        rules must forbid them parents.
    discount
        How many rows count as one, if they depend on each other.
    """

    values: Float[Array, "row variable"]
    used: Bool[Array, " row"]
    scale: Float[Array, " variable"]
    missing: Bool[Array, "row variable"] | None = None
    experiment: Experiment | None = None
    arm: Int[Array, " row"] | None = None
    sites: Sites | None = None
    ties: Ties | None = None
    rules: Rules | None = None
    responses: Int[Array, " variable"] | None = None
    given: Bool[Array, " variable"] | None = None
    discount: Float[Array, ""] | None = None

    @classmethod
    def of(
        cls,
        table: Real[ArrayLike, "..."],
        *,
        used: Bool[ArrayLike, " row"] | None = None,
        forced: Bool[ArrayLike, "row variable"] | None = None,
        rules: Rules | None = None,
    ) -> "Design":
        """Standardise a `[row, variable]` array in any units, and find its ties.

        Parameters
        ----------
        table
            NaN marks a missing cell.
        used
            The rows that count, so that tables of different lengths can be padded to one.
        forced
            The cells that were set from outside.
        rules
            The edges that are required or forbidden.
        """
        values = jnp.asarray(table, float)
        if values.ndim != 2 or min(values.shape) < 2:
            raise ValueError(
                f"The table must be a [row, variable] array with at least two of each, not of shape"
                f" {values.shape}. For a batch of tables, use jax.vmap."
            )
        rows, size = values.shape
        check_instance("rules", rules, Rules)
        for name, mask, shape in ("used", used, (rows,)), ("forced", forced, (rows, size)):
            if mask is not None and jnp.asarray(check_shape(name, mask, shape)).dtype != bool:
                raise TypeError(f"{name} must be a Boolean mask.")
        # Whole vectors of rows, and in a long table a length that can be halved many times.
        spare = (0, -rows % max(LANES, 1 << rows.bit_length() >> 5))
        values = jnp.pad(values, (spare, (0, 0)))
        kept = jnp.pad(jnp.ones(rows, bool) if used is None else jnp.asarray(used, bool), spare)
        missing = kept[:, None] & jnp.isnan(values)
        seen = kept[:, None] & ~missing

        # Moving the range to zero removes a large offset exactly, and its span bounds the squares.
        low = jnp.where(seen, values, jnp.inf).min(axis=0)
        high = jnp.where(seen, values, -jnp.inf).max(axis=0)
        span = high - low
        values = Units(jnp.clip(0, low, high), jnp.where(span > 0, span, 1)).standardise(values)
        units = Units.of(values, seen)
        values = jnp.where(seen, units.standardise(values), 0)

        experiment = None
        if forced is not None:
            was_set = jnp.pad(jnp.asarray(forced, bool), (spare, (0, 0)))
            free = kept[None] & ~was_set.T
            hidden = _hidden_edges(values, free)
            # What has no causes to show is a root, and every row gives its distribution.
            regime = jnp.where(hidden.diagonal(), 0, jnp.arange(1, size + 1))
            experiment = Experiment(was_set, jnp.concatenate([kept[None], free]), regime)
            rules = rules or Rules(jnp.zeros_like(hidden), hidden)
            rules = Rules(rules.required & ~hidden, hidden | rules.forbidden, rules.precedes)
            seen &= ~(was_set & free.any(axis=1)[None])
        ties = Ties.of(values, seen)
        return cls(values, kept, span * units.scale, missing, experiment, ties=ties, rules=rules)

    def restandardised(self, units: Units) -> "Design":
        """Standardise the cells by these units, and zero the rows that are not used."""
        return self._replace(
            values=jnp.where(self.used[:, None], units.standardise(self.values), 0),
            scale=self.scale * units.scale,
            ties=self.ties and self.ties._replace(step=self.ties.step / units.scale),
        )

    def rows_of(self, target: Int[Array, ""]) -> Bool[Array, " row"]:
        """Mark the rows that a target's equation describes."""
        if self.experiment is None:
            return self.used
        _, applies, regime = self.experiment
        return self.used & jnp.asarray(applies)[jnp.asarray(regime)[target]]

    @property
    def set_in_part(self) -> Bool[Array, "row #variable"]:
        """The forced cells, but for those of a treatment that was given out in every row."""
        if self.experiment is None:
            return jnp.zeros((len(self.used), 1), bool)
        forced = self.experiment.forced
        return forced & (self.used[:, None] & ~forced).any(axis=0)[None]


def _hidden_edges(
    values: Float[Array, "row variable"], free: Bool[Array, "target row"]
) -> Bool[Array, "source target"]:
    """Mark the edges that no row can show: an end is constant, where the target was not set."""

    def varying(rows: Bool[Array, " row"]) -> Bool[Array, " variable"]:
        differs = rows[:, None] & (values != values[rows.argmax()][None])
        return differs.any(axis=0) & (rows.sum() >= LEAST_FREE_ROWS)

    varies = jax.lax.map(varying, free).T
    return ~(varies & varies.diagonal()[None])


def oriented(was_set: Bool[Any, " variable"], rules: Rules | None) -> Bool[Any, "source target"]:
    """Mark the edges whose direction does not rest on the noise. It takes NumPy arrays too."""
    known = was_set[None] | was_set[:, None]
    return known if rules is None else known | rules.required | rules.forbidden.T
