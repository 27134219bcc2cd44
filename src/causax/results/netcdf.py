"""Records as the groups of a netCDF file, written by the schema and read back as plain values."""

import io
import json
import zlib
from typing import Any, NamedTuple

import numpy as np

from causax.results.schema import FORMAT, RECORDS, Array, Record
from causax.version import __version__


class Stored(NamedTuple):
    """A record as a file holds it. `same_as` names each inner record that is another of them."""

    kind: str
    fields: dict[str, Any]
    same_as: dict[str, str]


def write(kind: str, record: Any) -> bytes:
    """Return the contents of a file that holds this record."""
    import h5netcdf  # Slow to import.

    with h5netcdf.File(stream := io.BytesIO(), "w") as file:
        file.attrs["causax_format"], file.attrs["causax_version"] = FORMAT, __version__
        _write_group(file, kind, record)
    return stream.getvalue()


def read(group: Any) -> Stored:
    """Return what a group holds, in any format so far."""
    text = group.attrs["content"]
    if zlib.crc32(text.encode()) != group.attrs["checksum"]:
        raise ValueError("The checksum is wrong")
    content = json.loads(text)
    fields = content["fields"] | {name: read(inner) for name, inner in group.groups.items()}
    for name, variable in group.variables.items():
        fields[name] = variable[...].astype(variable.attrs["numpy_type"])
    return Stored(group.attrs["record"], fields, content["same_as"])


def _write_group(group: Any, kind: str, record: Any) -> None:
    plain, same, written = {}, {}, dict[int, str]()
    for name, entry in RECORDS[kind].items():
        value = getattr(record, entry.attribute or name)
        if isinstance(entry, Array):
            if value is not None:
                _write_array(group, name, entry.axes.split(), np.asarray(value))
        elif not isinstance(entry, Record):
            plain[name] = value
        elif value is None:
            continue
        elif written.setdefault(id(value), name) == name:
            _write_group(group.create_group(name), getattr(value, "_RECORD", entry.kind), value)
        else:
            same[name] = written[id(value)]
    text = json.dumps({"fields": plain, "same_as": same}, default=lambda array: array.tolist())
    group.attrs["record"], group.attrs["content"] = kind, text
    # HDF5 checks an array against its checksum, but not a long text.
    group.attrs["checksum"] = zlib.crc32(text.encode())


def _write_array(group: Any, name: str, axes: list[str], array: np.ndarray) -> None:
    for axis, length in zip(axes, array.shape, strict=True):
        if axis not in group.dimensions:
            group.dimensions[axis] = length
        elif len(group.dimensions[axis]) != length:
            raise ValueError(f"Cannot save {name}: its {axis} axis differs from the other arrays'")
    stored = array.astype(np.int8) if array.dtype == bool else array
    # netCDF takes an empty axis for one that can grow, and has nothing to compress there.
    filled = {"data": stored, "fletcher32": True, "compression": "gzip", "compression_opts": 1}
    variable = group.create_variable(name, axes, stored.dtype, **filled if array.size else {})
    variable.attrs["numpy_type"] = array.dtype.name
