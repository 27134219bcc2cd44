"""A DAG's effects as users ask for them: by name, with contrasts, in the data's units."""

import statistics
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.results.adjustment import Adjustment, commonest
from causax.results.contrasts import check_range, described, read_contrast
from causax.results.curves import Contrast, Curve, Curves
from causax.results.draws import EdgeDraws, check_levels
from causax.results.effects import (
    NOTABLE,
    AdjustedEffect,
    Effect,
    effect_draws,
    mean_effect_draws,
    summarised,
)
from causax.results.groups import GroupWeights
from causax.results.sample import Sample
from causax.results.splines import Spline
from causax.tables.kinds import column_name
from causax.tables.messages import DataError, no_column

# The points at which a curve is tabulated, and the rows that a regression needs beyond its terms.
_POINTS, _LEAST_FREEDOM = 41, 5


class Dag(Protocol):
    """What is read here of a `DagResult`, whose fields are frozen."""

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def set_aside(self) -> dict[str, str]: ...
    @property
    def adjacency(self) -> Bool[np.ndarray, "source target"]: ...
    @property
    def edge_draws(self) -> EdgeDraws: ...
    @property
    def splines(self) -> tuple[Spline, ...]: ...
    @property
    def edge_curves(self) -> Curves: ...
    @property
    def contrasts(self) -> tuple[tuple[str, str, str], ...]: ...
    @property
    def saved_effects(self) -> Curves | None: ...
    @property
    def group_weights(self) -> GroupWeights: ...
    @property
    def sample(self) -> Sample | None: ...
    @property
    def deconfounded(self) -> Sample | None: ...


def one_effect(
    dag: Dag, source: Any, target: Any, level: float, contrast: Any, outcome: Any
) -> Effect:
    """Return `DagResult.total_effect`."""
    (i, j), names, asked = _asked(dag, source, target, level, contrast, outcome)
    parts = dag.group_weights.parts(dag.edge_draws)
    effects, paths = next(mean_effect_draws(parts, len(dag.names), np.array([i])))
    draws = effects[0, j] * (1 if asked.values is None else np.diff(asked.values)[0])
    if dag.splines and paths[0, j].any():
        draws = asked.of(dag.splines[i], dag.splines[j], _curves_of(dag)(i, j))
    mean, lower, upper = summarised(draws[None], level)[:, 0].tolist()
    return Effect(*names, mean, lower, upper, float(paths[0, j].mean()))


def effect_table(
    dag: Dag, source: Any, target: Any, min_probability: float, level: float
) -> pd.DataFrame:
    """Return `DagResult.total_effects`."""
    check_levels(min_probability, level)
    sources, targets = modelled(dag, source), modelled(dag, target)
    if source is not None and target is not None and sources == targets:
        raise ValueError(f"The source and the target are both {source!r}")
    names, parts, texts, done = np.array(dag.names, object), [], [], 0
    curve_of = _curves_of(dag) if dag.splines else None
    for effects, paths in mean_effect_draws(
        dag.group_weights.parts(dag.edge_draws), len(names), sources
    ):
        block, done = sources[done : done + len(effects)], done + len(effects)
        chance = paths[:, targets].mean(axis=2)
        row, column = np.nonzero((chance >= min_probability) & (block[:, None] != targets))
        draws, chance, ends = (
            effects[row, targets[column]],
            chance[row, column],
            (block[row], targets[column]),
        )
        for at, (i, j) in enumerate(np.transpose(ends).tolist() if curve_of else ()):
            texts.append("")
            if chance[at]:
                spline, curve = dag.splines[i], curve_of(i, j)  # type: ignore[misc]
                contrast = Contrast().settled(spline, curve)
                draws[at] = contrast.of(spline, dag.splines[j], curve)
                texts[-1] = described(dag.settings, names[i], names[j], contrast)
        parts.append([*(names[end] for end in ends), *summarised(draws, level), chance])
    columns = map(np.concatenate, zip(*parts, strict=True))
    table = pd.DataFrame(dict(zip(Effect._fields, columns, strict=True)))
    table = table.assign(contrast=np.array(texts, object)) if dag.contrasts else table
    return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)


def adjusted_effect(
    dag: Dag, source: Any, target: Any, level: float, contrast: Any, outcome: Any
) -> AdjustedEffect:
    """Return `DagResult.adjusted_effect`."""
    (i, j), names, asked = _asked(dag, source, target, level, contrast, outcome)
    if dag.sample is None:
        raise no_rows("adjusted_effect")
    adjustment = Adjustment(dag.edge_draws, dag.deconfounded or dag.sample, dag.settings)
    sets, change = adjustment.sets(i, j), asked.change(adjustment.regressions.spline(i))

    def fitted(draw: int) -> tuple[tuple[str, ...], float, float, int]:
        held = tuple(dag.names[at] for at in np.flatnonzero(sets.adjusted[draw]))
        fit = adjustment.regress(i, j, sets, draw, None)
        if fit is None or fit.freedom < _LEAST_FREEDOM:
            raise DataError(
                f"Too few rows have all of {', '.join((*names, *held))} for a regression,"
                " with nothing on the way set from outside."
            )
        weights, covariance = fit.block(0)
        own = change[: len(weights)]
        error = np.sqrt(max(own @ covariance[asked.outcome] @ own, 0))
        return held, float(own @ weights[:, asked.outcome]), float(error), fit.errors.shape[1]

    best = commonest(sets.adjusted, ~sets.backwards | sets.backwards.all())
    (held, estimate, error, rows), served = fitted(best), sets.served_by(sets.adjusted[best])
    others, rival = ~served & ~sets.backwards, (None, None)
    if others.mean() >= NOTABLE:
        rival = fitted(commonest(sets.adjusted, others))[:2]  # type: ignore[assignment]
    reach = statistics.NormalDist().inv_cdf((1 + level) / 2) * error
    most = np.inf if asked.values is None else adjustment.regressions.spline(j).span
    estimate, lower, upper = np.clip(estimate + np.array([0, -reach, reach]), -most, most).tolist()
    if dag.deconfounded:  # The regression takes a draw of the hidden causes as known.
        held, drawn = (
            (*held, "the hidden causes"),
            one_effect(dag, source, target, level, contrast, outcome),
        )
        if drawn.probability > 0.5:
            lower, upper = min(lower, drawn.lower), max(upper, drawn.upper)
    shares = float(served.mean()), float(sets.backwards.mean())
    return AdjustedEffect(*names, estimate, lower, upper, held, *shares, *rival, rows)


def edge_curve(dag: Dag, source: Any, target: Any, level: float) -> pd.DataFrame:
    """Return `DagResult.curve`."""
    check_levels(0, level)
    (i,), (j,) = modelled(dag, source).tolist(), modelled(dag, target).tolist()
    if not dag.adjacency[i, j]:
        raise ValueError(f"The summary graph has no edge {dag.names[i]} -> {dag.names[j]}.")
    edges, levels = dag.edge_draws, dag.settings.get("levels", {})
    (edge,) = np.flatnonzero((edges.source == i) & (edges.target == j))
    if dag.splines:
        spline, curve = dag.splines[i], dag.edge_curves.by_pair[i, j]
    else:  # Without the rows, nothing says where a line runs.
        spline = dag.sample.spline(i) if dag.sample else Spline((0.0, 1.0))
        curve = edges.weights[..., edge].reshape(-1, 1, 1) * np.ptp(spline.knots)
    labels, values = (
        levels.get(dag.names[i]),
        _values(spline, dag.settings.get("kinds", {}).get(dag.names[i])),
    )
    values = values if labels is None else np.arange(float(len(labels)))
    terms = spline.terms(values)[: curve.shape[1]]
    terms -= terms[:, [len(values) // 2 if len(values) == _POINTS else 0]]
    heights = np.einsum("dto,tp->opd", curve[edges.included[..., edge].ravel()], terms)
    heights = heights.clip(-dag.splines[j].span, dag.splines[j].span) if dag.splines else heights
    mean, lower, upper = summarised(heights.reshape(-1, heights.shape[2]), level)
    shown = np.tile(values if labels is None else np.array(labels, object), len(heights))
    table = pd.DataFrame({"value": shown, "mean": mean, "lower": lower, "upper": upper})
    if len(heights) > 1:
        table.insert(0, "outcome", np.array(levels[dag.names[j]], object).repeat(len(values)))
    return table


def _values(spline: Spline, kind: str | None) -> Float[np.ndarray, " point"]:
    if kind in ("binary", "ordinal", "nominal"):
        return np.round(spline.knots, 10) + 0.0
    return np.linspace(spline.knots[0], spline.knots[-1], _POINTS)


def all_curves(dag: Dag) -> Curves:
    """Draw the total effect of every pair that has a path, if the fit has curves."""
    curves: dict[tuple[int, int], Curve] = {}
    if dag.splines:
        curve_of = _curves_of(dag)
        for i in modelled(dag, None).tolist():
            _, (paths,) = next(effect_draws(dag.edge_draws, len(dag.names), np.array([i])))
            curves |= {(i, j): curve_of(i, j) for j in np.flatnonzero(paths.any(axis=1)).tolist()}
    return Curves.of(curves)


def no_rows(method: str) -> ValueError:
    return ValueError(
        f"{method}() needs the table's rows, which a saved result does not hold, nor one from the"
        " factor method. Call it on what fit_dag returns by default."
    )


def _curves_of(dag: Dag) -> Callable[[int, int], Curve]:
    if known := dag.saved_effects or vars(dag).get("effect_curves"):
        return lambda source, target: known.by_pair[source, target]
    assert dag.sample is not None
    return Adjustment(dag.edge_draws, dag.sample, dag.settings).curve


def _asked(
    dag: Dag, source: Any, target: Any, level: float, contrast: Any, outcome: Any
) -> tuple[tuple[int, int], tuple[str, str], Contrast]:
    check_levels(0, level)
    if source is None or target is None:
        raise ValueError("Name one source and one target; total_effects() lists many.")
    (i,), (j,) = modelled(dag, source).tolist(), modelled(dag, target).tolist()
    if i == j:
        raise ValueError(f"The source and the target are both {source!r}")
    names = dag.names[i], dag.names[j]
    asked = read_contrast(dag.settings, *names, contrast, outcome)
    if asked.values and (
        spline := dag.splines[i] if dag.splines else dag.sample and dag.sample.spline(i)
    ):
        check_range(names[0], spline, asked.values)
    return (i, j), names, asked


def modelled(dag: Dag, label: Any) -> Int[np.ndarray, " variable"]:
    """Return one column's position, or for None those of all that were modelled."""
    if label is None:
        return np.flatnonzero([name not in dag.set_aside for name in dag.names])
    if (name := column_name(dag.names, label)) not in dag.names:
        raise no_column("The effect", name, dag.names)
    if name in dag.set_aside:
        raise DataError(f"Nothing is known of the effects of {name!r}: {dag.set_aside[name]}.")
    return np.array([dag.names.index(name)])
