"""The steps that a fit can wait for: compiled calls, and chains."""

import contextlib
import itertools
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int, UInt32

from causax.sampling.compiling import compiled, cpu_device, shapes_of
from causax.sampling.driver import Samples, Schedule, as_key, sample_many
from causax.sampling.layout import Layout, stack, stack_leaves, take, unstack
from causax.sampling.lockstep import current_layout, pooled
from causax.sampling.threads import check_stop, in_threads


class Place(NamedTuple):
    """Where a fit computes: in which precision, and whether alone it is too `small` for a GPU.

    If it is `quick`, its calls are compiled with the least effort.
    """

    double: bool
    small: bool
    quick: bool = False

    async def call(self, function: Callable[..., Any], *arguments: Any, static: tuple = ()) -> Any:
        """Return `function(*static, *arguments)`, compiled, as NumPy arrays."""
        return (await self.map(function, [arguments], static))[0]

    def map(
        self, function: Callable[..., Any], calls: Sequence[tuple], static: tuple = ()
    ) -> Awaitable[list[Any]]:
        """Make several calls whose arguments have the same shapes."""
        leaves, structure = jax.tree.flatten(calls[0])
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        flat = [leaves, *map(jax.tree.leaves, calls[1:])]
        return pooled(_answer_calls, (self, function, static, structure, shapes), flat)

    def sample(
        self,
        kernel: Any,
        seed: UInt32[np.ndarray, " 2"],
        data: Any,
        schedule: Schedule,
        *,
        starts: Any = None,
        states: Any = None,
        room: int = 0,
        **options: Any,
    ) -> Awaitable[Samples]:
        """Do what `sample` does. Fits with up to `room` starts each can run together."""
        part = kernel, seed, data, starts, states
        shapes = shapes_of(part[:3] if room else part)
        return pooled(_answer_chains, (self, schedule, tuple(options.items()), room, shapes), part)

    @contextlib.contextmanager
    def _taken(self, layout: Layout | None) -> Generator[Layout]:
        if layout is None:
            chosen = jax.default_device.value or (cpu_device() if self.small else None)
            with jax.default_device(chosen):
                layout = Layout.of(1)
        with jax.enable_x64(self.double), jax.default_device(layout.devices[0]):
            yield layout


async def vectorised() -> bool:
    """Whether this fit's calls are vmapped with other fits', so that both sides of a branch run."""
    layout = await current_layout()
    return layout is not None and layout.vectorised


def _answer_calls(given: Layout | None, kind: tuple, parts: list[list[list]]) -> list[Any]:
    place, function, static, structure, _ = kind
    calls = [leaves for part in parts for leaves in part]
    with place._taken(given) as layout:
        alone = layout.size == 1
        build = compiled if alone else layout.program
        program = build(function, *static, quick=place.quick)
        if layout.vectorised:
            layout = layout.within_memory(program, structure.unflatten(calls[0]))

        def run(block: Int[np.ndarray, " place"]) -> list[Any]:
            check_stop()
            if alone:
                return [jax.device_get(program(*structure.unflatten(calls[block[0]])))]
            spare = [np.diff(block, prepend=-1) == 0] * layout.in_turn
            batch = stack_leaves(structure, [calls[at] for at in block.tolist()])
            return unstack(program(*layout.put((*spare, *batch))), block[-1] - block[0] + 1)

        # Fits share the cores among themselves, but one fit's many calls need threads.
        several = len(calls) > len(parts) and not layout.vectorised
        blocks = list(layout.blocks(len(calls)))
        answers = itertools.chain(*(in_threads(run, blocks) if several else map(run, blocks)))
    return [[next(answers) for _ in part] for part in parts]


def _answer_chains(shared: Layout | None, kind: tuple, parts: list[tuple]) -> list[Samples]:
    place, schedule, options, room, _ = kind
    with place._taken(shared) as layout:

        def run(parts: list[tuple]) -> list[Samples]:
            kernels, seeds, data, starts, states = stack(parts)
            given: Any = dict(options, starts=starts, states=states, layout=layout)
            samples = sample_many(
                kernels, as_key(seeds), data, schedule, stacked_kernel=True, **given
            )
            return unstack(samples)

        if not room:
            return run(parts)
        if layout.size == 1:  # Spare chains would only cost time.
            return [run([part])[0] for part in parts]
        filled = [(*part[:3], part[3][np.arange(room) % len(part[3])], None) for part in parts]
        return [
            take(found, slice(len(part[3]))) for found, part in zip(run(filled), parts, strict=True)
        ]
