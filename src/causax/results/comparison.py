"""The verdict between a DAG and a factor model."""

import dataclasses
from html import escape
from typing import Any

import numpy as np
from jaxtyping import Float

from causax.results.base import Result
from causax.results.dag import DagResult
from causax.results.diagnostics import Diagnostics
from causax.results.factors import FactorResult
from causax.tables.messages import listing

_MODELS = {"dag": "DAG", "factor": "factor model"}
_MOST_NAMED = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What `compare_models` returns.

    Attributes
    ----------
    preferred
        "dag" or "factor".
    log_ratio
        The DAG's log predictive density less the factor model's, over the rows that were scored.
    standard_error
        The standard error of `log_ratio`, from its spread over those rows and between chains.
    dag_log_density, factor_log_density
        Each input row's log predictive density in the data's units; NaN if it was not scored.
    dag
        The posterior over DAGs, as `fit_dag` gives it: with nominal columns, and curves if need be.
    scored_dag
        The posterior over linear DAGs on the scored rows, whose most typical graph was scored.
        Under `preset="paper"` it is `dag`.
    factors
        The posterior of the factor model.
    touched
        If the factor model is preferred, the columns among which the DAG falls short.
    """

    preferred: str
    log_ratio: float
    standard_error: float
    dag_log_density: Float[np.ndarray, " row"]
    factor_log_density: Float[np.ndarray, " row"]
    dag: DagResult
    scored_dag: DagResult
    factors: FactorResult
    touched: tuple[str, ...] = ()

    _RECORD = "comparison"
    _FIGURES = ("comparison",)

    @property
    def decisive(self) -> bool:
        """Whether either model has a `clear_lead`, and the verdict is `settled`."""
        return self.settled and self.clear_lead

    @property
    def settled(self) -> bool:
        """Whether the chains converged, but for those of `factors` if another model was scored."""
        idle = {"factors"} if self.settings.get("refined") else set()
        return all(fit.converged for name, fit in self.diagnostics.items() if name not in idle)

    @property
    def clear_lead(self) -> bool:
        """Whether `log_ratio` is more than two standard errors from zero."""
        return abs(self.log_ratio) > 2 * self.standard_error

    @property
    def diagnostics(self) -> dict[str, Diagnostics]:
        """The diagnostics of each fit."""
        scored = {} if self.scored_dag is self.dag else {"scored_dag": self.scored_dag.diagnostics}
        return {"dag": self.dag.diagnostics, **scored, "factors": self.factors.diagnostics}

    @property
    def converged(self) -> bool:
        """Whether the chains of every fit converged."""
        return all(fit.converged for fit in self.diagnostics.values())

    @property
    def scope(self) -> str:
        """A remark on which DAG the verdict is about, if `dag` is not linear."""
        text = "The DAG in this verdict is linear, unlike the one whose edges are listed."
        if self.preferred == "factor":
            text += " Curves or nominal columns, which that one allows for, may be all it lacks."
        return text * bool(self.dag.splines)

    @property
    def where(self) -> str:
        """A sentence on the `touched` columns, if there are any."""
        text = f"The factors touch {listing(self.touched, limit=_MOST_NAMED)}."
        return text * bool(self.touched)

    @property
    def verdict(self) -> dict[str, Any]:
        """`preferred`, `decisive`, `log_ratio` and `standard_error`, by name."""
        fields = "preferred", "decisive", "log_ratio", "standard_error"
        return {field: getattr(self, field) for field in fields}

    def _no_such_figure(self, kind: object) -> str:
        return f"{super()._no_such_figure(kind)} Its dag and factors have plots of their own."

    def _draw(self, kind: str, on: Any) -> None:
        from causax import plots  # Matplotlib is slow to import.

        differences = self.dag_log_density - self.factor_log_density
        plots.comparison(on, differences, self.log_ratio, self.standard_error)

    def _html(self) -> str:
        return f"<p>{escape(repr(self))}</p>{self.dag._html()}{self.factors._html()}"

    def __repr__(self) -> str:
        meaning = {
            ("dag", True): "the DAG. It predicts the data better than the factor model.",
            ("dag", False): "the DAG, but not decisively. The factor model predicts about as well.",
            ("factor", True): "the factor model. Hidden causes, cycles, measurement error or\n"
            "nonlinearity may be at work, so read the DAG's edges with caution.",
            ("factor", False): "the factor model, but not decisively.",
        }[self.preferred, self.decisive]
        if self.clear_lead and not self.settled:
            meaning = f"the {_MODELS[self.preferred]}, but not decisively."
        return (
            f"Preferred: {meaning}\nLog predictive density, DAG less factor model:"
            f" {self.log_ratio:+.1f} (standard error {self.standard_error:.1f})."
            + f"\n{self.where}".rstrip()
            + f"\n{self.scope}".rstrip()
            + "".join(f"\n{sentence}" for sentence in self.decisions)
            + "\nThis verdict includes the outlying rows." * bool(len(self.dag.outlying_rows))
            + "\nSome chains have not converged, so these figures are rough." * (not self.settled)
        )
