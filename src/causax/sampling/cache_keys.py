"""Names for compiled programs, which are found without tracing and change when the program would.

Only a program that is made wholly of our code has a name. Anyone else's code can change, or hold
data, in ways that only tracing it would show.
"""

import functools
import hashlib
import importlib.metadata
import io
import itertools
import os
import pickle
import platform
import re
import sys
import types
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from causax.patches import is_patched, source_digest

# The key holds the version of each of these, so their functions and classes are known by name.
_VERSIONED = {"causax", "jax", "jaxlib", "equinox", "numpy", "builtins", "functools"}
# JAX's settings count, except these, which only say what to log and where to keep things.
_IDLE_SETTINGS = re.compile("cache|_log_|logging|traceback|pprint")
_PROCESSOR_LINES = ("vendor_id", "model", "cpu family", "flags", "Features", "CPU ", "isa")
# JAX keeps the traces of jitted helpers, so a patch can outlive its removal.
_SEEN_PATCHED: set[bool] = set()


def program_key(program: Any) -> str | None:
    """Name a function with its options and its arguments' types, as it would compile here."""
    _SEEN_PATCHED.add(is_patched())
    if True in _SEEN_PATCHED:
        return None
    settings = {
        name: str(value)
        for name, value in jax.config.values.items()
        if not _IDLE_SETTINGS.search(name)
    }
    flags = {name: value for name, value in os.environ.items() if name.endswith("XLA_FLAGS")}
    spelling = io.BytesIO()
    try:
        if (source := source_digest()) is None:
            return None
        _Speller(spelling).dump(
            (program, source, sorted(settings.items()), sorted(flags.items()), _installation())
        )
    except Exception:  # Whatever cannot be pickled is not known to be ours.
        return None
    return hashlib.sha256(spelling.getvalue()).hexdigest()


class _Speller(pickle.Pickler):
    """Spells equal values alike, and refuses arrays and other people's code."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # No back references, which depend on what is the same object.

    def reducer_override(self, value: Any) -> Any:
        parts: tuple[Any, ...]
        if isinstance(value, np.ndarray | jax.Array):
            raise pickle.PicklingError("An array would become a constant of the program.")
        if isinstance(value, types.FunctionType):
            module, code = value.__globals__["__name__"], value.__code__
            captured = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            parts = code.co_qualname, code.co_firstlineno, code.co_linetable, captured, defaults
        elif isinstance(value, jax.Device):
            module, parts = "jax", (value.id, value.device_kind, value.client.platform_version)
        elif isinstance(value, jax.sharding.Sharding):
            module, parts = "jax", (repr(value), sorted(value.device_set, key=lambda d: d.id))
        else:
            module, parts = (value if isinstance(value, type) else type(value)).__module__, ()
        if module.partition(".")[0] not in _VERSIONED:
            raise pickle.PicklingError(f"{module} may change without notice.")
        return (tuple, ((module, *parts),)) if parts else NotImplemented


@functools.cache
def _installation() -> tuple[Any, ...]:
    """Return the versions and the hardware."""
    equinox = importlib.metadata.version("equinox")  # A loaded program need not import it.
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    return versions, equinox, platform.system(), _processor(), jax.local_devices()


def _processor() -> list[str]:
    """Describe the CPU, since XLA uses every instruction that it has. Failing that, the machine."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first = itertools.takewhile(str.strip, lines)
            described = [line for line in first if line.startswith(_PROCESSOR_LINES)]
    except OSError:
        described = []
    return described or [platform.machine(), platform.node()]
