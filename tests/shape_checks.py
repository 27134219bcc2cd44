"""The checker that jaxtyping's import hook puts on each function, in the tests alone.

It checks the axes of every annotated array, and whether it holds truths, integers or floats. The
rest is Pyrefly's: under `jit` a Python number becomes an array, and JAX takes NumPy's arrays for
its own, so plain run-time checks of classes would fail on code that is right.
"""

import functools
import types
from typing import Annotated, Any, Union, get_args, get_origin

from beartype import beartype
from beartype.door import die_if_unbearable
from beartype.vale import Is
from jaxtyping import AbstractArray, Int, Integer, jaxtyped

# What else a union with an array may hold: None, a number, a slice and so on.
_NO_AXES = Annotated[object, Is[lambda value: not getattr(value, "shape", ())]]


def checked(function):
    """Return `function` with checks of its array annotations."""
    hints = {name: _arrays_in(hint) for name, hint in function.__annotations__.items()}
    function.__annotations__ = {name: hint for name, hint in hints.items() if hint is not Any}
    return beartype(function) if function.__annotations__ else function


def _arrays_in(hint, prefix=""):
    """Reduce a hint to what it says of arrays, alone or in unions, tuples and named tuples."""
    origin = get_origin(hint)
    if origin in (Union, types.UnionType, tuple):
        if ... in (given := get_args(hint)):
            return Any
        parts = [_arrays_in(part, prefix) for part in given]
        if all(part is Any for part in parts):
            return Any
        if origin is tuple:
            return tuple[*parts]
        arrays = [part for part in parts if part is not Any]
        return Union[*arrays, _NO_AXES]
    if not isinstance(hint, type):
        return Any
    if issubclass(hint, AbstractArray):
        kind = Integer if hint.dtype is Int else hint.dtype  # Loops count in unsigned integers.
        fixed_axes = len(hint.dims) - (variadic := hint.index_variadic is not None)
        array = kind[Any, prefix * (not variadic) + hint.dim_str]
        return array if fixed_axes else array | int | float
    return _record(hint) if hasattr(hint, "_fields") else Any


@functools.cache
def _record(kind):
    """Check a named tuple's arrays against each other. They may be stacked, or left out as None."""
    hints = {name: _arrays_in(hint, "*#stacked ") for name, hint in kind.__annotations__.items()}
    hints = {name: hint | None for name, hint in hints.items() if hint is not Any}

    def agrees(record):
        with jaxtyped("context"):
            for name, hint in hints.items():
                field = f"{kind.__name__}.{name} "
                die_if_unbearable(getattr(record, name), hint, exception_prefix=field)
        return True

    valid = Is[lambda value: not isinstance(value, kind) or agrees(value)]
    return Annotated[object, valid] if hints else Any
