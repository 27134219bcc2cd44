"""Files that appear whole or not at all, and digests that say what went into them."""

import functools
import hashlib
import inspect
import os
import pickle
import secrets
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yield a place to write, which takes the name `path` once the block has succeeded."""
    draft = path.with_name(f".draft-{secrets.token_hex(8)}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def check_unchanged(path: Path, content: str) -> None:
    """Raise unless a file still has this digest, on whichever machine this is."""
    if file_digest(path) != content:
        raise OSError(f"{path} changed while the job ran; run it again.")


def digest(value: Any) -> str:
    """Return a name for a value that is the same in every process, and changes if it does."""
    return hashlib.sha256(repr(_spelled(value, ())).encode()).hexdigest()[:32]


def _spelled(value: Any, within: tuple[Any, ...]) -> Any:
    """Reduce a value to what has a faithful `repr`. `within` lists the functions that use it."""
    if value is None or isinstance(value, bool | int | float | str | bytes | range):
        return value
    if isinstance(value, Mapping):
        return sorted((repr(key), _spelled(own, within)) for key, own in value.items())
    if isinstance(value, list | tuple):
        return [_spelled(own, within) for own in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_spelled(own, within)) for own in value)
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    if isinstance(value, functools.partial):
        return _spelled((value.func, value.args, value.keywords), within)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, _spelled(value.co_consts, within)
    if isinstance(value, types.FunctionType):
        return _spelled_function(value, within)
    return hashlib.sha256(pickle.dumps(value)).digest()


def _spelled_function(function: types.FunctionType, within: tuple[Any, ...]) -> Any:
    """Spell a caller's own function by its code and the values that it reads."""
    module = function.__module__ or ""
    foreign = within and module != within[0].__module__
    if foreign or function in within or module.partition(".")[0] == "causax":
        return module, function.__qualname__
    names = function.__globals__
    read = {name: names[name] for name in _names_in(function.__code__) if name in names}
    read |= inspect.getclosurevars(function).nonlocals
    parts = function.__code__, function.__defaults__, function.__kwdefaults__, read
    return _spelled(parts, (*within, function))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
