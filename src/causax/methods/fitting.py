"""From a fit's coroutine to the function that users call, which `fit_many` can also batch."""

import contextlib
import functools
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from causax.results import ConvergenceWarning, Diagnostics
from causax.sampling.lockstep import Caution, caution, in_lockstep
from causax.tables import DataWarning

Arguments = ParamSpec("Arguments")
Fitted = TypeVar("Fitted")


class Method(NamedTuple):
    """The coroutine behind a public fit, about how many square matrices it holds, and whether
    it can use a GPU.
    """

    steps: Callable[..., Coroutine[Any, Any, Any]]
    draws: int
    accelerated: bool

    def check(self, options: dict[str, Any]) -> None:
        """Raise if the options are wrong. A fit checks them before it first waits."""
        try:
            with contextlib.closing(self.steps(None, **options)) as steps:
                steps.send(None)
        except TypeError as error:
            raise ValueError(str(error)) from error


METHODS: dict[Callable[..., Any], Method] = {}


def batchable(
    draws: int, accelerated: bool = True
) -> Callable[[Callable[Arguments, Coroutine[Any, Any, Fitted]]], Callable[Arguments, Fitted]]:
    """Turn a coroutine into an ordinary function, which runs it as a batch of one."""

    def decorate(
        steps: Callable[Arguments, Coroutine[Any, Any, Fitted]],
    ) -> Callable[Arguments, Fitted]:
        @functools.wraps(steps)
        def fit(*arguments: Arguments.args, **options: Arguments.kwargs) -> Fitted:
            for _, event in in_lockstep([steps(*arguments, **options)]):
                if isinstance(event, Caution):
                    warnings.warn(event.text, event.category, stacklevel=2)
            if isinstance(event, Exception):
                raise event
            return event

        METHODS[fit] = Method(steps, draws, accelerated)
        return fit

    return decorate


def is_quick(fit: Callable[..., Any], options: dict[str, Any]) -> bool:
    """Whether a fit takes milliseconds on a small table; those with a factor model take seconds."""
    by_factors = options.get("method") == "factor" or options.get("preset") is not None
    return fit in METHODS and fit.__name__ in ("fit_dag", "fit_skeleton") and not by_factors


def warn_of_notes(notes: Sequence[str]) -> Awaitable[None]:
    """Tell the caller of a `fit_*` what was done to the table, or what it cannot show."""
    return caution(DataWarning, notes)


def warn_of_problems(model: str, diagnostics: Diagnostics) -> Awaitable[None]:
    """Tell the caller of a `fit_*` what went wrong with the chains."""
    return caution(ConvergenceWarning, [f"{model}: {text}" for text in diagnostics.problems])
