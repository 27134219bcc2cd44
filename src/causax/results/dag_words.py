"""What a `DagResult` says in words of how it was fitted."""

import collections
from typing import Any

from causax.results.checks import noise_check, residual_check
from causax.tables.messages import count, listing

_AS = {"binary": "yes/no", "count": "counts"}
_UPSETTING = "an extreme residual, because some of these are extreme in several columns at once"
_IGNORED = "an extreme value, because these are ignored by the columns that should follow"


def decisions(dag: Any) -> list[str]:
    """Return `DagResult.decisions`, but for those about the rows."""
    found, named = list[str](), collections.defaultdict(list)
    for name, kind in dag.kinds.items() if dag.splines else ():
        named[kind].append(name)
    named.pop("continuous", None)
    if kinds := [f"{listing(own)} as {_AS.get(kind, kind)}" for kind, own in named.items()]:
        found.append(f"The fit takes {'; '.join(kinds)}. kinds (--kind) overrules that.")
    if edges := listing(map(" -> ".join, dag.differing_edges)):
        found.append(
            f"The weight of {edges} differs between the groups. The one listed is an average,"
            ' and by_group() has them all. model="linear" (--model linear) keeps to one.'
        )
    found += dag.hidden.sentences(dag.names) if dag.hidden else []
    if dag.averaged:
        why = "Linear equations do not suit this table"
        why = why if len(dag.kinds) > 2 else "Two columns cannot vouch for a linear equation"
        found.append(
            f"{why}, so the probabilities are an average over"
            f" {dag.settings['families']} families with curves, changing spread or warps. A"
            ' weight is an average slope. model="linear" (--model linear) keeps them linear.'
        )
    return found


def cautions(dag: Any) -> list[str]:
    """Return `DagResult.cautions`."""
    found = []
    if dag.shifted_variables:
        found.append(
            f"The level of {listing(dag.shifted_variables)} differs between the arms beyond"
            " what the interventions explain, as under batch effects or side effects. The fit"
            " used only the variation within each arm; robust=False (--no-robust) uses it all."
        )
    if rows := len(dag.outlying_rows):
        found.append(
            f"Left out {count(rows, 'row')} with {_IGNORED if dag.splines else _UPSETTING}, as"
            " wrong cells are. The result lists them as outlying_rows; robust=False"
            " (--no-robust) keeps them."
        )
    if dag.misfit > 1:
        found.append(
            "The residuals depend on each other, as under nonlinearity, rounding or a hidden"
            f" cause. The data were given {1 / dag.misfit:.0%} of their usual weight, which"
            " drops faint edges; read the directions with caution. robust=False"
            " (--no-robust) gives them full weight."
        )
    if dag.dependent_pairs and not dag.averaged:
        found.append(residual_check(dag.dependent_pairs).message)
    if dag.gaussian_edges:
        found.append(noise_check(dag.gaussian_variables, dag.gaussian_edges).message)
    return found
