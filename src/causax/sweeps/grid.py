"""Reading a grid: the generators' settings, the methods and the seeds."""

import inspect
import itertools
import os
import tomllib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from causax import simulate
from causax.checks import check_whole
from causax.digests import digest
from causax.methods.compare import compare_models
from causax.methods.dag.fit import fit_dag
from causax.methods.factor.fit import fit_factors
from causax.methods.fitting import Method
from causax.methods.skeleton.fit import fit_skeleton

FITS: dict[str, Callable[..., Any]] = {
    "dag": fit_dag,
    "factors": fit_factors,
    "compare": compare_models,
    "skeleton": fit_skeleton,
}
_MODELS = {
    "sparse": simulate.sparse_dag,
    "sparse_dag": simulate.sparse_dag,
    "lingam": simulate.lingam,
    "factor": simulate.factor_model,
    "factor_model": simulate.factor_model,
    "linear": simulate.linear,
    "mixed": simulate.mixed,
    "discrete": simulate.discrete,
    "series": simulate.series,
    "confounded": simulate.confounded,
}
_KEYS = ("seeds", "simulate", "methods", "shard_size")
# These settings name a file, which is found from the grid's own folder.
_FILES = ("network", "graph")
_LISTS = ("weights", "persistence", "categorical", "kinds")
MAX_FITS = 10_000_000


class Choice(NamedTuple):
    """A generator or a fit, with its name in the table and one value of each setting."""

    name: str
    function: Callable[..., Any]
    settings: dict[str, Any]


class Grid(NamedTuple):
    """Every method meets every generator, once for each seed. Files are relative to `folder`."""

    generators: list[Choice]
    methods: list[Choice]
    seeds: range | list[int]
    shard_size: int | None
    folder: Path

    @classmethod
    def of(cls, grid: Mapping[str, Any] | str | os.PathLike[str]) -> "Grid":
        """Read a mapping, or a TOML file that holds one."""
        folder = Path()
        if not isinstance(grid, Mapping):
            path = Path(grid).expanduser()
            try:
                grid, folder = tomllib.loads(path.read_text("utf-8-sig")), path.parent
            except ValueError as error:
                raise ValueError(f"{path} is not TOML in UTF-8: {error}") from error
        if unknown := [key for key in grid if key not in _KEYS]:
            raise ValueError(f"A grid has no {unknown[0]!r}; it has {', '.join(_KEYS)}.")
        if "simulate" not in grid or "seeds" not in grid:
            raise ValueError("A grid needs `seeds` and `simulate`, such as {d = [5, 10], n = 500}.")
        if (size := grid.get("shard_size")) is not None:
            check_whole("shard_size", size, 1)
        generators, methods = _generators(grid["simulate"]), _methods(grid.get("methods", "dag"))
        found = cls(list(generators), list(methods), _seeds(grid["seeds"]), size, folder)
        fits = len(found.generators) * len(found.methods) * len(found.seeds)
        if not 0 < fits <= MAX_FITS:
            raise ValueError(f"The grid has {fits:,} fits; give from 1 to {MAX_FITS:,}.")
        return found

    def files(self, generator: Choice) -> dict[str, Path]:
        """Return the files that a generator's settings name."""
        given = {key: generator.settings.get(key) for key in _FILES}
        named = {key: value for key, value in given.items() if isinstance(value, str | os.PathLike)}
        return {
            key: (self.folder / Path(value).expanduser()).absolute() for key, value in named.items()
        }


def label(value: Any) -> Any:
    """Return a value as a cell of a table. Unlike a `repr`, it is the same in every process."""
    if value is None or np.isscalar(value):
        return value
    if isinstance(value, list | tuple | Mapping | os.PathLike):
        return str(value)
    return getattr(value, "__name__", None) or f"{type(value).__name__} {digest(value)[:8]}"


def _seeds(given: Any) -> range | list[int]:
    if isinstance(given, Mapping) and given.keys() == {"first", "count"}:
        check_whole("the first seed", given["first"], 0)
        return range(given["first"], given["first"] + len(_seeds(given["count"])))
    if not isinstance(given, list | tuple | range | np.ndarray):
        check_whole("seeds, unless it is a list or {first, count},", given, 1)
        return range(given)
    for seed in given[:MAX_FITS]:
        check_whole("each seed", seed, 0)
    if len(set(given[:MAX_FITS])) < len(given[:MAX_FITS]):
        raise ValueError("seeds lists one seed twice")
    return given if isinstance(given, range) else [int(seed) for seed in given]


def _generators(given: Any) -> Iterator[Choice]:
    for block in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(block, Mapping):
            raise ValueError(f"simulate must hold settings, such as d and n, not {block!r}")
        for settings in _product({"model": "sparse_dag", **block}):
            model = settings.pop("model")
            function = model if callable(model) else _named("model", model, _MODELS)
            yield _checked(label(model), function, settings, seed=0)


def _methods(given: Any) -> Iterator[Choice]:
    if not isinstance(given, Mapping):
        listed = given if isinstance(given, list | tuple) else [given]
        given = {_name_of(method): method for method in listed}
        if len(given) < len(listed):
            raise ValueError("Two methods have the same name; give a mapping from names to them.")
    for name, block in given.items():
        block = {"fit": name, **block} if isinstance(block, Mapping) else {"fit": block}
        fit, _ = block.pop("fit"), block.pop("name", None)
        function = fit if callable(fit) else _named(f"The fit of method {name!r}", fit, FITS)
        seed = {"seed": 0} if Method.of(function, {}).seeded else {}
        for settings in _product(block):
            yield _checked(str(name), function, settings, None, **seed)


def _name_of(method: Any) -> str:
    if isinstance(method, Mapping):
        return _name_of(method.get("name", method.get("fit")))
    return label(method)


def _named(what: str, name: Any, known: Mapping[str, Any]) -> Any:
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{what} must be one of {', '.join(known)}, not {name!r}")
    return known[name]


def _product(block: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    axes = [_axis(key, value) for key, value in block.items()]
    return (dict(zip(block, values, strict=True)) for values in itertools.product(*axes))


def _axis(key: str, value: Any) -> list[Any]:
    """A list holds the values to try, except for the settings whose one value is a list."""
    if isinstance(value, np.ndarray) and value.ndim == 1:
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value]
    if not value:
        raise ValueError(f"{key} is an empty list, so the grid would have nothing to fit")
    return [value] if key in _LISTS and np.isscalar(value[0]) else list(value)


def _checked(name: str, function: Any, settings: dict[str, Any], *data: Any, **seed: int) -> Choice:
    if "seed" in settings:
        raise ValueError(f"{name!r} cannot have a seed of its own; the grid's `seeds` gives them.")
    try:
        inspect.signature(function).bind_partial(**settings)  # Names a misspelt setting first.
        inspect.signature(function).bind(*data, **settings, **seed)
    except TypeError as error:
        raise ValueError(f"The settings of {name!r} are wrong: {error}.") from error
    return Choice(name, function, settings)
