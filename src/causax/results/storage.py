"""Saving results as netCDF, and loading them. docs/saving.md gives the format.

Each record is a group. Its arrays are variables, its own records are subgroups, and its other
fields are JSON in an attribute. Loading builds only the records listed here, and runs no code.
"""

import dataclasses
import io
import json
import os
import typing
import zlib
from pathlib import Path
from typing import Any

import numpy as np

import causax
from causax.files import save_bytes
from causax.results.base import Result
from causax.results.comparison import Comparison
from causax.results.dag import BestOrderings, DagResult
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws
from causax.results.factors import FactorResult
from causax.results.skeleton import Certificates, Links, SkeletonResult

FORMAT = 1

_RESULTS = DagResult, FactorResult, Comparison, SkeletonResult
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_RESULTS, BestOrderings, Certificates, Diagnostics, EdgeDraws, Links)
}


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write a result. An earlier file of that name is replaced only once the new one is whole."""
    save_bytes(path, as_bytes(result))


def as_bytes(result: Any) -> bytes:
    """Return the file's contents."""
    import h5netcdf

    with h5netcdf.File(stream := io.BytesIO(), "w") as file:
        file.attrs["causax_format"], file.attrs["causax_version"] = FORMAT, causax.__version__
        _write(file, result)
    return stream.getvalue()


def load(path: str | os.PathLike[str]) -> Any:
    """Read a result that `save` wrote, in this version of causax or an earlier one."""
    import h5netcdf

    path = Path(path).expanduser()
    with path.open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                if (version := int(file.attrs["causax_format"])) <= FORMAT:
                    return _read(file)
                maker = file.attrs["causax_version"]
        except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"Cannot load {path}: it is cut short or damaged, or causax did not save it."
            ) from error
    raise ValueError(
        f"Cannot load {path}: causax {maker} saved it in format {version}, and this version reads"
        f" formats up to {FORMAT}. Upgrade causax."
    )


def _write(group: Any, record: Any) -> None:
    is_tuple = isinstance(record, tuple)
    names = record._fields if is_tuple else [field.name for field in dataclasses.fields(record)]
    plain, same, written = {}, {}, dict[int, str]()
    for name, value in ((name, getattr(record, name)) for name in names):
        if isinstance(value, np.ndarray):
            _write_array(group, type(record).__name__, name, value)
        elif type(value).__name__ not in _RECORDS:
            plain[name] = value
        elif written.setdefault(id(value), name) == name:
            _write(group.create_group(name), value)
        else:
            same[name] = written[id(value)]
    text = json.dumps({"fields": plain, "same_as": same}, default=lambda own: own.tolist())
    group.attrs["record"], group.attrs["content"] = type(record).__name__, text
    # HDF5 checks an array against its checksum, but not a long text.
    group.attrs["checksum"] = zlib.crc32(text.encode())


def _write_array(group: Any, owner: str, name: str, array: np.ndarray) -> None:
    # A group inherits its parent's axes, so their names must differ.
    axes = [f"{owner}_{name}_{axis}" for axis in range(array.ndim)]
    group.dimensions.update(dict(zip(axes, array.shape, strict=True)))
    stored = array.astype(np.int8) if array.dtype == bool else array
    packing = (
        {"fletcher32": True, "compression": "gzip", "compression_opts": 1} if array.size else {}
    )
    variable = group.create_variable(
        name, axes, stored.dtype, data=stored if array.size else None, **packing
    )
    variable.attrs["numpy_type"] = array.dtype.name


def _read(group: Any) -> Any:
    kind, text = _RECORDS[group.attrs["record"]], group.attrs["content"]
    if zlib.crc32(text.encode()) != group.attrs["checksum"]:
        raise ValueError("The checksum is wrong")
    content, types = json.loads(text), kind.__annotations__ | Result.__annotations__
    fields = {name: _typed(value, types[name]) for name, value in content["fields"].items()}
    for name, variable in group.variables.items():
        fields[name] = variable[...].astype(variable.attrs["numpy_type"])
    fields |= {name: _read(own) for name, own in group.groups.items()}
    if kind is EdgeDraws:
        fields.setdefault("included", fields["weights"] != 0)
    return kind(**fields, **{name: fields[other] for name, other in content["same_as"].items()})


def _typed(value: Any, annotation: Any) -> Any:
    """Restore the tuples and the whole-number keys, which JSON does not have."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        return tuple(_typed(own, inner[0]) for own in value)
    return {inner[0](key): own for key, own in value.items()} if origin is dict else value
