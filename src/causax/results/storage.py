"""Loading saved results. It builds only the records that are listed here, and runs no code."""

import os
from pathlib import Path
from typing import Any

from causax.results import netcdf
from causax.results.comparison import Comparison
from causax.results.curves import Curves
from causax.results.dag import BestOrderings, DagResult
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws
from causax.results.factors import FactorResult
from causax.results.groups import GroupWeights
from causax.results.hidden import Hidden
from causax.results.lagged import LaggedDagResult
from causax.results.netcdf import Stored
from causax.results.schema import FORMAT, RECORDS, Record, Value
from causax.results.skeleton import Certificates, Links, SkeletonResult

CLASSES: dict[str, Any] = {
    "dag": DagResult,
    "lagged_dag": LaggedDagResult,
    "edge_draws": EdgeDraws,
    "curves": Curves,
    "group_weights": GroupWeights,
    "hidden": Hidden,
    "orderings": BestOrderings,
    "diagnostics": Diagnostics,
    "factors": FactorResult,
    "comparison": Comparison,
    "skeleton": SkeletonResult,
    "links": Links,
    "certificates": Certificates,
}
# Format 1 called each record by the name that its class then had.
_KINDS_OF_FORMAT_1 = {
    "DagResult": "dag",
    "EdgeDraws": "edge_draws",
    "BestOrderings": "orderings",
    "Diagnostics": "diagnostics",
    "FactorResult": "factors",
    "Comparison": "comparison",
    "SkeletonResult": "skeleton",
    "Links": "links",
    "Certificates": "certificates",
}


class _Unknown(Exception):
    """A file holds something that only a later release knows."""


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save` wrote, in this version of causax or an earlier one."""
    import h5netcdf  # Slow to import.

    path = Path(path).expanduser()
    with path.open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                version, writer = int(file.attrs["causax_format"]), file.attrs["causax_version"]
                if version > FORMAT:
                    raise _Unknown(f"in format {version}, and this version reads up to {FORMAT}")
                stored = netcdf.read(file)
            return _built(_from_format_1(stored) if version == 1 else stored)
        except _Unknown as error:
            raise ValueError(
                f"Cannot load {path}: causax {writer} saved it {error}. Upgrade causax."
            ) from None
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"Cannot load {path}: it is cut short or damaged, or causax did not save it."
            ) from error


def _from_format_1(stored: Stored) -> Stored:
    """Rename the records, and add the indicators: every edge then had a weight other than zero."""
    kind, fields = _KINDS_OF_FORMAT_1[stored.kind], dict(stored.fields)
    fields |= {name: _from_format_1(it) for name, it in fields.items() if isinstance(it, Stored)}
    if kind == "edge_draws":
        fields["included"] = fields["weights"] != 0
    return Stored(kind, fields, stored.same_as)


def _built(stored: Stored) -> Any:
    entries, fields = RECORDS.get(stored.kind, {}), dict(stored.fields)
    for name, value in stored.fields.items():
        match entries.get(name):
            case None:  # To drop it could change what the result means.
                raise _Unknown(f"with {stored.kind}.{name}, which this version does not know")
            case Record():
                fields[name] = _built(value)
            case Value(restore):
                fields[name] = restore(value)
    fields |= {name: fields[other] for name, other in stored.same_as.items()}
    if stored.kind == "factors":  # A wide table's is not saved.
        fields.setdefault("covariance", None)
    names = (entries[key].argument or entries[key].attribute or key for key in fields)
    return CLASSES[stored.kind](**dict(zip(names, fields.values(), strict=True)))
