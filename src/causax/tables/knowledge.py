"""What the user knows about edges and paths before seeing the data."""

import dataclasses
import graphlib
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.tables.kinds import column_name
from causax.tables.messages import DataError, no_column
from causax.tables.table import Table

Edges = Bool[np.ndarray, "source target"]
Ends = Int[np.ndarray, "2 _pair"]
_FIELDS = "required", "forbidden", "tiers", "forbidden_paths"


@dataclasses.dataclass(frozen=True)
class Knowledge:
    """Edges that must be there, and edges and paths that cannot be, by their columns' names.

    Parameters
    ----------
    required, forbidden
        Pairs (source, target). Forbidding one direction leaves the other open.
    tiers
        Lists of names, earliest first. No edge goes from a later tier to an earlier one. A column
        that is in no tier is free.
    forbidden_paths
        Pairs (source, target) such that the source has no effect on the target, directly or
        through other columns. Unless the other knowledge already blocks every route, the target is
        put before the source in the causal ordering.
    """

    required: Sequence[Sequence[Any]] = ()
    forbidden: Sequence[Sequence[Any]] = ()
    tiers: Sequence[Sequence[Any]] = ()
    forbidden_paths: Sequence[Sequence[Any]] = ()

    def __post_init__(self) -> None:
        for field in _FIELDS:
            object.__setattr__(self, field, _lists_of_names(field, getattr(self, field)))
        tier: dict[Any, int] = {}
        for number, names in enumerate(self.tiers):
            for name in names:
                if tier.setdefault(name, number) != number:
                    raise ValueError(f"{name!r} is in more than one tier; keep it in one.")
        parents: dict[Any, list[Any]] = {}
        for source, target in self.required:
            edge = f"{source} -> {target}"
            if (source, target) in self.forbidden:
                raise ValueError(f"The edge {edge} is both required and forbidden.")
            if tier.get(source, -1) > tier.get(target, len(self.tiers)):
                raise ValueError(f"The required edge {edge} goes from a later tier to an earlier.")
            parents.setdefault(source, [])
            parents.setdefault(target, []).append(source)
        try:
            order = list(graphlib.TopologicalSorter(parents).static_order())
        except graphlib.CycleError as error:
            cycle = " -> ".join(map(str, error.args[1]))
            raise ValueError(f"The required edges form a cycle: {cycle}.") from None
        causes: dict[Any, set[Any]] = {}
        for name in order if self.forbidden_paths else ():
            causes[name] = set(parents[name]).union(*map(causes.__getitem__, parents[name]))
        for source, target in self.forbidden_paths:
            if source in causes.get(target, ()):
                raise ValueError(
                    f"A path from {source} to {target} is forbidden, but required edges form one."
                )

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Knowledge":
        """Read a TOML file whose keys are the names of the arguments."""
        try:
            content = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
            if unknown := content.keys() - set(_FIELDS):
                raise ValueError(f"it has {min(unknown)!r}; the keys are {', '.join(_FIELDS)}.")
            return cls(**content)
        except tomllib.TOMLDecodeError as error:
            example = 'names need quotes, as in required = [["rain", "wet"]]'
            raise ValueError(f"{path} is not TOML ({error}); {example}.") from error
        except ValueError as error:
            raise ValueError(f"Cannot use the knowledge in {path}: {error}") from error

    def as_lists(self, names: tuple[str, ...]) -> dict[str, list[list[str]]]:
        """Return the arguments, as a result's settings record them."""
        return {
            field: [[column_name(names, label) for label in group] for group in lists]
            for field, lists in vars(self).items()
        }

    def requiring(self, table: Table, names: Iterable[str], touched: bool) -> "Knowledge":
        """Keep the required edges that touch these columns, or else those that do not."""
        names = set(names)
        required = [
            edge
            for edge in self.required
            if touched == any(column_name(table.names, end) in names for end in edge)
        ]
        return dataclasses.replace(self, required=required)

    def matrices(self, table: Table) -> tuple[Edges, Edges]:
        """Return the required edges and the forbidden ones, among the table's modelled columns."""
        musts, bans, tier = self._placed(table)
        required, forbidden = np.zeros((len(tier), len(tier)), bool), tier[:, None] > tier
        required[*musts] = forbidden[*bans] = True
        return required, forbidden

    def links(self, table: Table) -> tuple[Ends, Ends]:
        """Return the required edges and the pairs forbidden both ways, with no square matrix."""
        musts, bans, tier = self._placed(table)
        source, target = bans
        mutual = np.isin(target * len(tier) + source, source * len(tier) + target)
        return musts, bans[:, mutual | (tier[target] > tier[source])]

    def _placed(self, table: Table) -> tuple[Ends, Ends, Float[np.ndarray, " variable"]]:
        """Return the required and the forbidden pairs of modelled columns, and each one's tier."""
        known = {name: place for place, name in enumerate(table.names)}

        def places(labels: Iterable[Any]) -> list[int]:
            names = [column_name(table.names, label) for label in labels]
            if unknown := [name for name in names if name not in known]:
                raise no_column("The knowledge", unknown[0], table.names)
            return [known[name] for name in names]

        def ends(pairs: Sequence[Sequence[Any]]) -> Ends:
            found = places(label for pair in pairs for label in pair)
            return np.unique(np.array(found, np.intp).reshape(-1, 2), axis=0).T

        musts, bans = ends(self.required), ends([*self.forbidden, *self.forbidden_paths])
        tier = np.full(len(known), np.nan)
        for number, names in enumerate(self.tiers):
            tier[places(names)] = number
        for name, reason in table.set_aside.items():
            if known[name] in musts:
                raise DataError(f"An edge of {name!r} is required, but {reason}.")
        bans = bans[:, np.isin(bans, table.used).all(axis=0)]
        return table.used.searchsorted(musts), table.used.searchsorted(bans), tier[table.used]


def check_knowledge(knowledge: Any) -> None:
    """Raise unless the argument is None or a `Knowledge`."""
    if not isinstance(knowledge, Knowledge | None):
        raise TypeError("knowledge must be a causax.Knowledge; Knowledge.read takes a TOML file.")


def _lists_of_names(field: str, given: Any) -> tuple[tuple[Any, ...], ...]:
    def is_list(value: Any) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)

    form = '[["a", "b"], ["c"]]' if field == "tiers" else '[["source", "target"], ...]'
    lists = [] if given is None else list(given) if is_list(given) else [given]
    # An iterator is read once.
    lists = [list(group) if is_list(group) else group for group in lists]
    for group in lists:
        if not is_list(group) or any(map(is_list, group)) or (field != "tiers" and len(group) != 2):
            raise ValueError(f"{field} must look like {form}, but it holds {group!r}.")
    return tuple(
        tuple(int(n) if isinstance(n, int | np.integer) else str(n) for n in group)
        for group in lists
    )
