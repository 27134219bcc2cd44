"""Packages whose names load on first use, so that a short script imports only what it needs."""

import ast
import contextlib
import gc
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Generator
from typing import Any


def lazy_names(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a package's `__getattr__` and `__dir__`.

    Its names are its submodules, and whatever it imports under `if TYPE_CHECKING:`.
    """
    module = sys.modules[package]
    homes = {
        name.name: statement.module
        for block in ast.parse(inspect.getsource(module)).body
        if isinstance(block, ast.If)
        for statement in block.body
        if isinstance(statement, ast.ImportFrom) and statement.module != package
        for name in statement.names
    }

    def find(name: str) -> Any:
        if home := homes.get(name):
            with _no_garbage_collection():
                return getattr(importlib.import_module(home), name)
        public = name.isidentifier() and not name.startswith("_")
        if public and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: sorted({*module.__all__, *filter(_is_special, vars(module))})


@contextlib.contextmanager
def _no_garbage_collection() -> Generator[None]:
    """Pause the collector, which would search an import's lasting objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _is_special(name: str) -> bool:
    return name.startswith("__")
