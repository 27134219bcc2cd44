"""Compiled programs on disk, so that a later process neither traces nor compiles them."""

import contextlib
import functools
import pickle
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from causax.sampling import cache_files
from causax.sampling.cache_keys import program_key

_EVENTS: ContextVar[set[str]] = ContextVar("events")


class Executable(NamedTuple):
    """A compiled program, and the size of its jaxpr."""

    run: jax.stages.Compiled
    equations: int


def cached(program: Any, takes: Any, build: Callable[[], Executable]) -> Executable | None:
    """Load the program that this describes, or build and save it. None if it cannot be cached.

    `takes` is the structure of its arguments and keyword arguments.
    """
    if not ((folder := cache_files.cache_folder()) and (key := program_key(program))):
        return None
    if content := cache_files.read(folder, key):
        with contextlib.suppress(Exception):  # What this process cannot load, it replaces.
            return _loaded(content, takes)
    with _events() as events:
        executable = build()
    # An executable that JAX took from a cache of its own would be saved without its machine code.
    fresh = "backend_compile_duration" in events and "cache_hits" not in events
    # Tracing may have imported modules, which may have been edited in the meantime.
    if fresh and program_key(program) == key:
        with contextlib.suppress(Exception):  # Not every backend can serialise every program.
            cache_files.write(folder, key, _saved(executable))
    return executable


@contextlib.contextmanager
def _events() -> Generator[set[str]]:
    """Collect the names of what JAX reports from this thread."""
    _listen()
    token = _EVENTS.set(events := set[str]())
    try:
        yield events
    finally:
        _EVENTS.reset(token)


@functools.cache
def _listen() -> None:
    def note(event: str, *values: Any, **more: Any) -> None:
        _EVENTS.get(set()).add(event.rpartition("/")[2])

    jax.monitoring.register_event_listener(note)
    jax.monitoring.register_event_duration_secs_listener(note)


def _saved(executable: Executable) -> bytes:
    devices = executable.run.runtime_executable().local_devices()  # type: ignore[union-attr]
    place = devices[0].platform, [device.id for device in devices]
    code, _, gives = serialize(executable.run)
    if pickle.loads(pickle.dumps(gives)) != gives:  # As with an `eqx.Module` among the results.
        raise pickle.PicklingError("The structure of the results would not come back.")
    return pickle.dumps((code, gives, place, executable.equations))


def _loaded(content: bytes, takes: Any) -> Executable:
    code, gives, (platform, ids), equations = pickle.loads(content)
    if b"lapack_" in content:
        _link_lapack()
    devices = {device.id: device for device in jax.local_devices(backend=platform)}
    run = deserialize_and_load(code, takes, gives, platform, [devices[number] for number in ids])
    return Executable(run, equations)


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. A loaded program would crash before."""
    factorise = jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False))
    factorise.trace(np.ones((1, 1), np.float32)).lower(lowering_platforms=("cpu",))


def cache_compiled_code() -> None:
    """Keep programs with code of your own between runs too, by turning on JAX's cache.

    The fits need no such call. This one changes JAX's settings for the whole process.
    """
    folder = cache_files.cache_folder()
    if folder and jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(folder.parent))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
