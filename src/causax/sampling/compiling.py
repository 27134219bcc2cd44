"""Compiling with the options that suit the samplers, and releasing programs that lie unused."""

import contextlib
import functools
import inspect
import itertools
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from typing import Any, NamedTuple

import jax
import numpy as np

from causax.checks import check_choice
from causax.sampling.cache import Executable, cached

CPU_OPTIONS = {
    # XLA stops at 256-bit vectors unless told; the wider ones make random draws twice as quick.
    "xla_cpu_prefer_vector_width": 512,
    # LLVM spends a twentieth of its time on these hints, and no sampler runs quicker for them.
    "xla_llvm_enable_alias_scope_metadata": False,
    # Handing halves of a small operation to two threads takes longer than doing it.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# Without LLVM's optimiser, a program compiles in a fraction of the time, and runs far more slowly.
QUICK_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 0}
# This pass speeds up loops over less than a kilobyte, but fails if one holds a barrier.
TINY_LOOPS = "small-while-loop-hoisting"
# This one splits a long sum into a tree, for accuracy. Sums of integers are quicker without it.
TREE_SUMS = "tree_reduction_rewriter"

# Programs are kept up to this many jaxpr equations in all. On a CPU an equation takes about 10 kB
# and up to 0.4 memory mappings, of which Linux allows a process 65,530.
_MOST_EQUATIONS = 100_000
# A program with no equations takes as much memory as this many.
_OVERHEAD = 150
_LIBRARIES = ("jax.", "causax.")

_DEBUGGING = operator.attrgetter("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
# The settings that a running process may change, and that call for another executable.
_SETTINGS = operator.attrgetter(
    *("jax_disable_jit", "jax_debug_nans", "jax_debug_infs", "jax_enable_x64"),
    *("jax_default_device", "jax_default_matmul_precision", "jax_numpy_rank_promotion"),
    *("jax_default_prng_impl", "jax_threefry_partitionable"),
)


def on_cpu() -> bool:
    """Whether this thread's computations run on a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def cpu_device() -> Any:
    """Return the CPU, or None if JAX_PLATFORMS leaves it out."""
    with contextlib.suppress(RuntimeError):
        return jax.devices("cpu")[0]
    return None


def shapes_of(tree: Any) -> Hashable:
    """Return a pytree's structure and the shapes of its leaves."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, *[getattr(leaf, "shape", ()) for leaf in leaves]


def quick_compiling() -> bool:
    """Whether the user would rather have a small fit compile quickly than run quickly."""
    check_choice("CAUSAX_COMPILE", chosen := os.getenv("CAUSAX_COMPILE") or None, ("quick", "full"))
    return chosen == "quick"


def compiled(
    function: Callable[..., Any],
    *static: Hashable,
    without: tuple[str, ...] = (TINY_LOOPS,),
    quick: bool = False,
) -> "Compiled":
    """Return `function` jitted, with its first arguments fixed, and `without` some CPU passes."""
    return Compiled(_Source(function, static, without if on_cpu() else None, quick))


class _Source(NamedTuple):
    """What to compile. `without` is None on an accelerator, which takes no options."""

    function: Callable[..., Any]
    static: tuple[Hashable, ...]
    without: tuple[str, ...] | None
    quick: bool

    @property
    def options(self) -> dict[str, Any] | None:
        if self.without is None:
            return None
        skipped = ",".join([str(CPU_OPTIONS["xla_disable_hlo_passes"]), *self.without])
        effort = QUICK_OPTIONS if self.quick else {}
        return CPU_OPTIONS | effort | {"xla_disable_hlo_passes": skipped}

    def jit(self) -> Any:
        """Jit a new function object. JAX frees its traces and executables along with it."""
        bound = functools.partial(self.function, *self.static)
        functools.update_wrapper(bound, self.function, updated=())
        return jax.jit(bound, compiler_options=self.options)


class _Program:
    """A function for arguments of one shape, type and place, so that it can be released alone."""

    def __init__(self, key: tuple, jitted: Any) -> None:
        self.key, self.jitted = key, jitted
        self.run: Any = None
        self.equations = 0
        self.last_use = math.inf
        self.bytes_needed: int | None = None
        self._lock = threading.RLock()

    def prepare(self, arguments: tuple, named: dict[str, Any]) -> None:
        """Take the executable from the compile cache if it can be kept there, else from `jit`."""

        def traced() -> Any:  # Lowering and calling both reuse this trace.
            return self.jitted.trace(*arguments, **named)

        def build() -> Executable:
            return Executable(traced().lower().compile(), _equations(traced().jaxpr))

        source, (leaves, structure) = self.key[0], jax.tree.flatten((arguments, named))
        # Only `jit` itself can be transformed, or step through a program to debug it.
        transformed = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
        plain = not (transformed or any(_DEBUGGING(jax.config)))
        with self._lock:
            if self.run is None:
                found = cached((self.key, source.options), structure, build) if plain else None
                self.equations = found.equations if found else _equations(traced().jaxpr)
                self.run = found.run if found else self.jitted


class Compiled:
    """A jitted function whose programs, one for each shape, are shared and in time released."""

    def __init__(self, source: _Source) -> None:
        self._source = source
        # A loop keeps its program, however much other threads compile in the meantime.
        self._latest: _Program | None = None

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._prepared(arguments, named).run(*arguments, **named)

    def eval_shape(self, *arguments: Any) -> Any:
        """Return the shapes and types of the results, without compiling."""
        return self._program(arguments, {}).jitted.eval_shape(*arguments)

    def bytes_needed(self, *arguments: Any) -> int:
        """Compile for arguments like these, and return the memory of one call on one device."""
        program = self._prepared(arguments, {})
        if program.bytes_needed is None:
            run = program.run
            run = run.lower(*arguments).compile() if run is program.jitted else run
            sizes = run.memory_analysis()
            program.bytes_needed = (
                sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
            )
        return program.bytes_needed

    def _prepared(self, arguments: tuple, named: dict[str, Any]) -> _Program:
        if (program := self._program(arguments, named)).run is None:
            try:
                program.prepare(arguments, named)
            finally:
                _make_room()
        return program

    def _program(self, arguments: tuple, named: dict[str, Any]) -> _Program:
        leaves, structure = jax.tree_util.tree_flatten((arguments, named))
        key = self._source, _SETTINGS(jax.config), structure, tuple(map(_type_of, leaves))
        if (program := _PROGRAMS.get(key)) is None:
            with _LOCK:  # Two threads could otherwise each compile their own.
                if (program := self._latest) is None or program.key != key:
                    alike = *key[:2], shapes_of((arguments, named))
                    program = _Program(key, _JITTED.setdefault(alike, self._source.jit()))
                program = _PROGRAMS.setdefault(key, program)
        self._latest, program.last_use = program, next(_USES)
        return program


def _type_of(leaf: Any) -> tuple:
    """Return what an executable is specialised to."""
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype
    if isinstance(leaf, jax.core.Tracer):
        return leaf.shape
    if isinstance(leaf, jax.Array | jax.ShapeDtypeStruct):
        weak, committed = getattr(leaf, "weak_type", False), getattr(leaf, "committed", True)
        return leaf.shape, leaf.dtype, weak, leaf.sharding, committed
    return type(leaf), getattr(leaf, "shape", ())


# Programs that differ only in where their arguments lie share one trace.
_JITTED: MutableMapping[Hashable, Any] = weakref.WeakValueDictionary()
_PROGRAMS: dict[Hashable, _Program] = {}
_USES = itertools.count()
_LOCK = threading.Lock()


def _equations(jaxpr: Any) -> int:
    from jax.extend.core import subjaxprs  # It loads Pallas, which a cached program does without.

    return len(jaxpr.eqns) + sum(map(_equations, subjaxprs(jaxpr)))


def _make_room() -> None:
    """Release the programs that have lain unused longest, until the rest are within the limit."""
    with _LOCK:
        programs = sorted(_PROGRAMS.values(), key=lambda program: program.last_use, reverse=True)
        totals = itertools.accumulate(_OVERHEAD + program.equations for program in programs)
        kept = max(1, sum(total <= _MOST_EQUATIONS for total in totals))
        for program in programs[kept:]:
            del _PROGRAMS[program.key]
    if programs[kept:]:
        _forget_library_traces()


def _forget_library_traces() -> None:
    """Drop the traces of jitted helpers, such as `jnp.where`, which JAX keeps for every shape.

    They come to 2 MB for each width of DAG. Nothing public drops them and spares the user's
    functions, so a JAX without this private cache is left as it is. No executable goes with them.
    """
    with contextlib.suppress(ImportError, AttributeError, TypeError):
        from jax._src.interpreters.partial_eval import trace_to_jaxpr

        for function in [reference() for reference, *_ in trace_to_jaxpr.cache_keys()]:
            if inspect.isfunction(function) and str(function.__module__).startswith(_LIBRARIES):
                trace_to_jaxpr.evict_weakref(function)
