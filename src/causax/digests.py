"""Names for settings and inputs that are the same in every process, and change when those do.

A library's functions and classes are known by name. The user's own are known by their code and by
the values that it reads, so that editing a method cannot bring back its old results.
"""

import functools
import hashlib
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def digest(value: Any) -> str:
    """Return 32 hexadecimal digits."""
    return hashlib.sha256(repr(_spelled(value, ())).encode()).hexdigest()[:32]


def _spelled(value: Any, within: tuple[int, ...]) -> Any:
    """Reduce a value to what has a faithful `repr`. `within` lists what holds it, to end cycles."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype != object:
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | range):
        return value
    if id(value) in within:
        return "again"
    spell = functools.partial(_spelled, within=(*within, id(value)))
    if isinstance(value, Mapping):
        return sorted(repr((spell(key), spell(own))) for key, own in value.items())
    if isinstance(value, set | frozenset):
        return sorted(repr(spell(own)) for own in value)
    if isinstance(value, list | tuple):
        return list(map(spell, value))
    return spell(_parts(value))


def _parts(value: Any) -> Any:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, value.co_consts
    if isinstance(value, property):
        return value.fget
    if isinstance(value, type):
        members = {name: own for name, own in vars(value).items() if _matters(name, own)}
        own = (value.__bases__, members) if _is_users(value.__module__) else ()
        return value.__module__, value.__qualname__, *own
    wrapped = inspect.getattr_static(value, "__wrapped__", None) and value.__wrapped__
    if isinstance(value, types.FunctionType):
        own = _function_parts(value) if _is_users(value.__globals__.get("__name__")) else ()
        return value.__module__, value.__qualname__, wrapped, *own
    if wrapped:
        return wrapped
    try:
        parts = value.__reduce_ex__(4)
    except TypeError:  # A lock or an open file has no value of its own.
        return type(value)
    return (
        parts
        if isinstance(parts, str)
        else [list(p) if isinstance(p, Iterator) else p for p in parts]
    )


def _function_parts(function: types.FunctionType) -> tuple[Any, ...]:
    names, scope = set(_names_in(function.__code__)), function.__globals__
    read = {name: scope[name] for name in names if name in scope}
    read |= inspect.getclosurevars(function).nonlocals
    for module in [own for own in read.values() if isinstance(own, types.ModuleType)]:
        if _is_users(module.__name__):
            read |= {f"{module.__name__}.{n}": vars(module)[n] for n in names & vars(module).keys()}
    return function.__code__, function.__defaults__, function.__kwdefaults__, read


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _matters(name: str, member: Any) -> bool:
    """Python keeps its own books on a class under names like these."""
    return callable(member) or not name.startswith(("__", "_abc"))


@functools.cache
def _is_users(name: str | None) -> bool:
    if (package := (name or "").partition(".")[0]) in {"causax", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not (file.startswith(_LIBRARIES) or "site-packages" in file)
