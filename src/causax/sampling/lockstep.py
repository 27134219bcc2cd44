"""Running many fits in lock step, so that each step of the work is done for all of them at once.

A fit is a coroutine that is written for one data set, and awaits every piece of work that is worth
batching. Fits that ask for the same kind of work get one answer between them. No event loop is
involved, and a single fit is a batch of one.
"""

import types
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax

from causax.sampling.layout import Layout
from causax.sampling.threads import check_stop

# From the layout, which is None for a fit alone, the kind of work and each fit's part, to answers.
Answer = Callable[[Layout | None, Any, list[Any]], Sequence[Any]]

# These say nothing about the data set, which may well succeed another time.
MACHINE_FAULTS = (ImportError, MemoryError, OSError, jax.errors.JaxRuntimeError)


class Caution(NamedTuple):
    """A warning, which is for the caller of the batch to issue or count."""

    category: type[Warning]
    text: str


class _Request(NamedTuple):
    answer: Answer
    kind: Hashable
    part: Any


# The question that `current_layout` asks, which is answered without waiting for the other fits.
_LAYOUT = object()


@types.coroutine
def _send(message: object) -> Generator[Any, Any, Any]:
    return (yield message)


def pooled(answer: Answer, kind: Hashable, part: Any) -> Awaitable[Any]:
    """Wait for `answer` to be given this part, along with the other fits' parts of its kind."""
    return _send(_Request(answer, kind, part))


def current_layout() -> Awaitable[Layout | None]:
    """Return the layout of this fit's batch, which is None for a fit alone."""
    return _send(_LAYOUT)


async def caution(category: type[Warning], texts: Sequence[str]) -> None:
    """Pass warnings to the caller."""
    for text in texts:
        await _send(Caution(category, text))


def in_lockstep(
    fits: Sequence[Coroutine[Any, Any, Any]], layout: Layout | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield a fit's number with each `Caution` from it, and at last with its result or error.

    An error before a fit's first wait is about its options, so it is raised.
    """
    waiting: dict[tuple[Answer, Hashable], list[tuple[int, Any]]] = {}

    def advance(number: int, reply: Any, started: bool = True) -> Iterator[tuple[int, Any]]:
        fit = fits[number]
        try:
            message = fit.throw(reply) if isinstance(reply, Exception) else fit.send(reply)
            while not isinstance(message, _Request):
                if isinstance(message, Caution):
                    yield number, message
                message = fit.send(layout)
            waiting.setdefault(message[:2], []).append((number, message.part))
        except StopIteration as end:
            yield number, end.value
        except Exception as error:
            if not started or isinstance(error, MACHINE_FAULTS):
                raise
            yield number, error

    try:
        for number in range(len(fits)):
            yield from advance(number, None, started=False)
        # The kind that was first asked for goes first, so fits that went back can catch up.
        while work := next((work for work, queue in waiting.items() if queue), None):
            check_stop()
            (numbers, parts), waiting[work] = zip(*waiting[work], strict=True), []
            for number, reply in zip(numbers, _replies(*work, layout, list(parts)), strict=True):
                yield from advance(number, reply)
    finally:
        for fit in fits:
            fit.close()


def _replies(answer: Answer, kind: Hashable, layout: Layout | None, parts: list) -> Sequence[Any]:
    """Answer the parts together; if that fails, alone, so that the error finds its owner."""
    try:
        return answer(layout, kind, parts)
    except MACHINE_FAULTS:
        raise
    except Exception as error:
        if len(parts) == 1:
            return [error]
    return [_replies(answer, kind, layout, [part])[0] for part in parts]
