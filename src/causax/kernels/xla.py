"""Plain operations, spelled as XLA compiles them well. None of these changes a formula."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

# The numbers in one of a CPU's vectors.
LANES = 16
# Longer sums are written out in stages, or they would take long to compile.
_UNROLLED = 8
# A long table is summed in parts of about this many cells, which stay in a core's cache.
_PART_CELLS = 2**17

# `cut(array, axis=0)` takes some of the rows, which lie along that axis.
Cut = Callable[..., Array]


def barrier(arrays: Any) -> Any:
    """Compute arrays once. XLA would otherwise repeat their random draws for each reader."""
    return jax.lax.optimization_barrier(arrays)


def constant(values: np.ndarray) -> Array:
    """Copy at the working precision. JAX remembers a shared array at the first one it met."""
    return jnp.asarray(values.astype(jnp.result_type(float)))


def turns(count: int) -> UInt32[Array, " count"]:
    """Return a loop's indices. Unsigned ones spare XLA a test for negatives at every use."""
    return jnp.arange(count, dtype=jnp.uint32)


def put(array: Array, index: Int[Array, ""], value: Array, axis: int = 0) -> Array:
    """Replace one slice. In a loop, `array.at[index].set` spends most of its time on bounds."""
    return jax.lax.dynamic_update_index_in_dim(array, value, index, axis)


def look_up(table: Array, index: Int[Array, "..."]) -> Array:
    """Index the flattened table, with no test of the bounds."""
    return jnp.ravel(table).at[index.astype(jnp.uint32)].get(mode="promise_in_bounds")


def fold(combine: Callable[[Array, Array], Array], terms: Array) -> Array:
    """Reduce a short first axis. Written out, it vectorises where XLA's own reduction does not."""
    while len(terms) > _UNROLLED and len(terms) % 4 == 0:
        terms = barrier(functools.reduce(combine, jnp.split(terms, 4)))
    return functools.reduce(combine, list(terms))


def log_sum(terms: Float[Array, "term ..."]) -> Float[Array, "..."]:
    """Return log(sum(exp(terms))) over the first axis. Some term must be finite."""
    top = barrier(fold(jnp.maximum, terms))
    return top + jnp.log(fold(jnp.add, jnp.exp(terms - top[None])))


def arg_max(values: Float[Array, "... option"]) -> Int[Array, "..."]:
    """Find the largest of positive values, to three digits at worst. `jnp.argmax` is slower."""
    low = (1 << (values.shape[-1] - 1).bit_length()) - 1
    bits = jax.lax.bitcast_convert_type(values.astype(jnp.float32), jnp.int32)
    index = jax.lax.broadcasted_iota(jnp.int32, values.shape, values.ndim - 1)
    return ((bits & ~low) | index).max(axis=-1) & low


def parts_of(rows: int, most: int) -> int:
    """Return how many equal parts the rows need, to have at most `most` each if they divide."""
    parts = 1
    while rows > most * parts and rows % (2 * parts) == 0:
        parts *= 2
    return parts


def all_rows(array: Array, axis: int = 0) -> Array:
    """The `Cut` that takes every row."""
    return array


def summed_in_parts(sums: Callable[[Cut], Any], rows: int, size: int) -> Any:
    """Add up `sums(cut)` over parts of a table, which bounds the temporary arrays."""
    parts = parts_of(rows, max(_PART_CELLS // size, size))
    if parts == 1:
        return sums(all_rows)

    def add(number: Int[Array, ""], total: Any) -> Any:
        return jax.tree.map(jnp.add, total, sums(_cut(number, rows // parts)))

    shapes = jax.eval_shape(lambda: sums(_cut(0, rows // parts)))
    return jax.lax.fori_loop(0, parts, add, jax.tree.map(jnp.zeros_like, shapes))


def joined_from_parts(compute: Callable[[Cut], Any], rows: int, size: int) -> Any:
    """Return `compute(all_rows)`, whose last axis is the rows, a part of the table at a time."""
    parts = parts_of(rows, max(_PART_CELLS // size, size))
    if parts == 1:
        return compute(all_rows)

    def fill(number: Int[Array, ""], done: Any) -> Any:
        def write(old: Array, new: Array) -> Array:
            return jax.lax.dynamic_update_slice_in_dim(old, new, number * (rows // parts), -1)

        return jax.tree.map(write, done, compute(_cut(number, rows // parts)))

    shapes = jax.eval_shape(lambda: compute(_cut(0, rows // parts)))
    start = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], rows), part.dtype), shapes)
    return jax.lax.fori_loop(0, parts, fill, start)


def _cut(number: Int[Array, ""] | int, length: int) -> Cut:
    return lambda array, axis=0: jax.lax.dynamic_slice_in_dim(array, number * length, length, axis)


def split_static(tree: Any) -> tuple[Hashable, list[Any]]:
    """Part a pytree into what `jit` must take as static, and its arrays and floats."""
    leaves, structure = jax.tree.flatten(tree)
    numeric = [isinstance(leaf, jax.Array | np.ndarray | np.generic | float) for leaf in leaves]
    static = tuple(None if flag else leaf for leaf, flag in zip(leaves, numeric, strict=True))
    return (structure, static), [leaf for leaf, flag in zip(leaves, numeric, strict=True) if flag]


def joined(static: Any, traced: list[Any]) -> Any:
    """Undo `split_static`."""
    (structure, leaves), arrays = static, iter(traced)
    return jax.tree.unflatten(
        structure, [next(arrays) if leaf is None else leaf for leaf in leaves]
    )


def at_working_precision(leaves: list[Any]) -> list[Any]:
    """Apply `constant` to the NumPy arrays of float64."""
    shared = [isinstance(leaf, np.ndarray) and leaf.dtype == float for leaf in leaves]
    return [constant(leaf) if flag else leaf for leaf, flag in zip(leaves, shared, strict=True)]


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace a function once for each shape, so that asking for its results' shapes is free."""

    def rejoined(static: Hashable, traced: list[Any]) -> Any:
        return function(*joined(static, traced))

    rejoined.__name__ = function.__name__
    jitted = jax.jit(rejoined, static_argnums=0)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        static, traced = split_static(arguments)
        return jitted(static, at_working_precision(traced))

    return call
