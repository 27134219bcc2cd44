"""Running many fits in lock step, so that each step of the work is done for all of them at once.

A fit is a coroutine that is written for one data set, and awaits every piece of work that is worth
batching. Fits that ask for the same kind of work get one answer between them. No event loop is
involved, and a single fit is a batch of one.
"""

import collections
import types
from collections.abc import (
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any, NamedTuple

from causax.sampling.layout import Layout
from causax.sampling.threads import check_stop

# From the layout, which is None for a fit alone, the kind of work and each fit's part, to answers.
Answer = Callable[[Layout | None, Any, list[Any]], Sequence[Any]]
Faults = tuple[type[Exception], ...]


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
    fits: Sequence[Coroutine[Any, Any, Any]], layout: Layout | None = None, faults: Faults = ()
) -> Iterator[tuple[int, Any]]:
    """Yield a fit's number with each `Caution` from it, and at last with its result.

    An error of a type in `faults` ends only the fit that it belongs to, and is its result. Any
    other is raised, and so is any error before a fit's first wait, which is about its options.
    """
    waiting: dict[tuple[Answer, Hashable], dict[int, Any]] = collections.defaultdict(dict)

    def advance(
        numbers: Iterable[int], replies: Iterable[Any], faults: Faults
    ) -> Iterator[tuple[int, Any]]:
        for number, reply in zip(numbers, replies, strict=True):
            fit = fits[number]
            try:
                message = fit.throw(reply) if isinstance(reply, Exception) else fit.send(reply)
                while not isinstance(message, _Request):
                    if isinstance(message, Caution):
                        yield number, message
                    message = fit.send(layout)
                waiting[message[:2]][number] = message.part
            except StopIteration as end:
                yield number, end.value
            except faults as error:
                yield number, error

    try:
        yield from advance(range(len(fits)), [None] * len(fits), ())
        # The kind that was first asked for goes first, so fits that went back can catch up.
        while work := next((work for work, parts in waiting.items() if parts), None):
            check_stop()
            parts, waiting[work] = waiting[work], {}
            # A step that most fits take keeps the layout, so that a short chunk compiles nothing.
            suited = (
                layout.narrowed(len(parts)) if layout and 2 * len(parts) <= len(fits) else layout
            )
            numbers, replies = list(parts), _replies(*work, suited, list(parts.values()), faults)
            del parts  # A fit can then let go of its arguments.
            yield from advance(numbers, replies, faults)
    finally:
        for fit in fits:
            fit.close()


def _replies(
    answer: Answer, kind: Hashable, layout: Layout | None, parts: list, faults: Faults
) -> Sequence[Any]:
    """Answer the parts together, or if one has a fault, alone, so that it finds its owner."""
    try:
        return answer(layout, kind, parts)
    except faults as error:
        if len(parts) == 1:
            return [error]
    return [
        _replies(answer, kind, layout and layout.narrowed(1), [part], faults)[0] for part in parts
    ]
