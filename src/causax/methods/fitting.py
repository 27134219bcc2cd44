"""From a fit's coroutine to the function that users call, which `fit_many` can also batch."""

import contextlib
import functools
import inspect
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from causax.results import ConvergenceWarning, Diagnostics
from causax.sampling.lockstep import Caution, caution, in_lockstep, pooled
from causax.tables import DataError, DataWarning

# What our own code raises about one data set. Anything else from it is a wrong option or a bug.
DATA_FAULTS = (DataError, FloatingPointError, np.linalg.LinAlgError)
# These say nothing about the data set, which may well succeed another time.
_MACHINE_FAULTS = (ImportError, MemoryError, OSError, jax.errors.JaxRuntimeError)


class Method(NamedTuple):
    """A fit with its options, as a batch runs it. The defaults suit a caller's own function.

    Attributes
    ----------
    draws
        About how many square matrices it holds.
    quick
        Whether it takes milliseconds on a small table; those with a factor model take seconds.
    accelerated, threaded, seeded
        Whether it can use a GPU, is known to be safe in threads, and takes a seed.
    """

    steps: Callable[..., Coroutine[Any, Any, Any]]
    options: Mapping[str, Any]
    draws: int = 0
    quick: bool = False
    accelerated: bool = False
    threaded: bool = False
    seeded: bool = True

    @classmethod
    def of(cls, fit: Callable[..., Any], options: Mapping[str, Any]) -> "Method":
        """Describe a public fit, any other function of a table, or a `partial` of either."""
        while isinstance(fit, functools.partial) and not fit.args:
            options, fit = {**fit.keywords, **options}, fit.func
        takes = inspect.signature(fit).parameters
        # A callable object need not be hashable.
        if not (inspect.isfunction(fit) and fit in _BATCHABLE):
            seeded = "seed" in takes or any(one.kind is one.VAR_KEYWORD for one in takes.values())
            return cls(functools.partial(_plainly, fit), options, seeded=seeded)
        method = _BATCHABLE[fit]
        by_factors = options.get("method") == "factor" or options.get("preset") is not None
        quick = method.quick and not by_factors
        return method._replace(
            options={"progress": False, **options} if "progress" in takes else options,
            draws=method.draws * (1 if quick else 4),
            quick=quick,
        )

    def start(self, data: Any, seed: int) -> Coroutine[Any, Any, Any]:
        """Return the coroutine that fits one data set."""
        return self.steps(data, **{"seed": seed} if self.seeded else {}, **self.options)

    def check(self, seed: int = 0) -> None:
        """Raise if the options are wrong. A fit checks them before it first waits."""
        try:
            with contextlib.closing(self.start(None, seed)) as steps:
                steps.send(None)
        except TypeError as error:
            raise ValueError(str(error)) from error

    def footprint(self, shape: tuple[int, int]) -> int:
        """Estimate the numbers that it holds for a table of this shape."""
        return shape[0] * shape[1] + self.draws * shape[1] ** 2


_BATCHABLE: dict[Callable[..., Any], Method] = {}


async def _plainly(fit: Callable[..., Any], data: Any, /, **options: Any) -> Any:
    inspect.signature(fit).bind(data, **options)
    await pooled(_no_work, None, None)  # From the first wait on, an error is the data set's.
    return or_error(Exception, functools.partial(fit, data, **options))


def or_error(faults: Any, work: Callable[..., Any], *arguments: Any) -> Any:
    """Return the result, or an error of one of these types unless it is the machine's fault."""
    try:
        return work(*arguments)
    except _MACHINE_FAULTS:
        raise
    except faults as error:
        return error


def _no_work(layout: Any, kind: None, parts: list[None]) -> list[None]:
    return parts


def batchable[**Arguments, Fitted](
    draws: int, quick: bool = False, accelerated: bool = True
) -> Callable[[Callable[Arguments, Coroutine[Any, Any, Fitted]]], Callable[Arguments, Fitted]]:
    """Turn a coroutine into an ordinary function, which runs it as a batch of one."""

    def decorate(
        steps: Callable[Arguments, Coroutine[Any, Any, Fitted]],
    ) -> Callable[Arguments, Fitted]:
        @functools.wraps(steps)
        def fit(*arguments: Arguments.args, **options: Arguments.kwargs) -> Fitted:
            for _, event in in_lockstep([steps(*arguments, **options)], None, DATA_FAULTS):
                if isinstance(event, Caution):
                    warnings.warn(event.text, event.category, stacklevel=2)
            if isinstance(event, Exception):
                raise event
            return event

        _BATCHABLE[fit] = Method(steps, {}, draws, quick, accelerated, threaded=True)
        return fit

    return decorate


def warn_of_notes(notes: Sequence[str]) -> Awaitable[None]:
    """Tell the caller of a `fit_*` what was done to the table, or what it cannot show."""
    return caution(DataWarning, notes)


def warn_of_problems(model: str, diagnostics: Diagnostics) -> Awaitable[None]:
    """Tell the caller of a `fit_*` what went wrong with the chains."""
    return caution(ConvergenceWarning, [f"{model}: {text}" for text in diagnostics.problems])
