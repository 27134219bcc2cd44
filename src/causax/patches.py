"""Whether the causax that is running is still the one in its source files.

The compile cache knows our programs by those files, so it must stand aside when one has been edited
since the import, or when a function, method or constant has been replaced in memory.
"""

import functools
import hashlib
import importlib
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

_IMPORTED_AT = time.time()
# Each module and class, with its members as the import left them.
_ORIGINALS: list[tuple[Any, dict[str, Any]]] = []


class _Package(ModuleType):
    """A package that notes each submodule, which Python assigns to it straight after the import."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if isinstance(value, ModuleType) and value.__name__ == f"{self.__name__}.{name}":
            watch(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)  # As Dask pickles a plain module.


def watch(module: ModuleType) -> None:
    """Remember the members of a module and of its submodules, now or when they are imported."""
    classes = [member for member in vars(module).values() if isinstance(member, type)]
    for owner in module, *[kind for kind in classes if kind.__module__ == module.__name__]:
        _ORIGINALS.append((owner, _members(owner)))
    if "__path__" in vars(module):
        module.__class__ = _Package
        for name, submodule in sys.modules.copy().items():
            if name.rpartition(".")[0] == module.__name__:
                watch(submodule)


def is_patched() -> bool:
    """Whether any of our modules or classes has a member that its import did not give it."""
    for owner, originals in _ORIGINALS:
        members = _members(owner)
        # A module gains submodules, but a class that gains a member may override an inherited one.
        names = members | originals if isinstance(owner, type) else originals
        if any(members.get(name) is not originals.get(name) for name in names):
            return True
    return False


def source_digest() -> str | None:
    """Return a digest of our source, or None if there is none or it changed after the import."""
    files, digest = _source()
    # Some installers keep a file's old time of modification.
    changes = [at for status in map(Path.stat, files) for at in (status.st_mtime, status.st_ctime)]
    now = time.time()
    return digest if files and not any(_IMPORTED_AT <= at <= now for at in changes) else None


@functools.cache
def _source() -> tuple[list[Path], str]:
    files = sorted(Path(__file__).parent.rglob("*.py"), key=str)
    return files, hashlib.sha256(b"\0".join(map(Path.read_bytes, files))).hexdigest()


def _members(owner: Any) -> dict[str, Any]:
    """Leave out what Python itself keeps under names like `__annotations__`."""
    members = vars(owner).copy()
    return {
        name: member for name, member in members.items() if name[:2] != "__" or callable(member)
    }
