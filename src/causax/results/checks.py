"""Checks of a fit's assumptions, in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from causax.results.diagnostics import Diagnostics
from causax.tables.messages import listing


class Check(NamedTuple):
    """One assumption, whether the data bear it out, and the variables that do not."""

    name: str
    passed: bool
    variables: tuple[str, ...]
    message: str

    def __repr__(self) -> str:
        return f"{'ok' if self.passed else 'CHECK'}: {self.message}"


def failures(checks: Sequence[Check]) -> list[str]:
    """Return the message of each check that did not pass."""
    return [check.message for check in checks if not check.passed]


def noise_check(linked: Sequence[str], undecided: Sequence[tuple[str, str]]) -> Check:
    """An edge's direction shows unless both of its ends have Gaussian noise, or only ties."""
    text = "No direction is left open by noise that is Gaussian, or lost in tied values."
    if linked:
        text = (
            f"{listing(linked)} are discrete, or have noise that is close to Gaussian, which cannot"
            " tell cause from effect. Between two of them, a direction rests on the graph's shape,"
            " on knowledge or on interventions."
        )
    if edges := listing(f"{source} -> {target}" for source, target in undecided):
        text = (
            f"The direction of {edges} is uncertain, whatever its probability: the noise there is"
            " lost in tied values or fits no better than a Gaussian, which cannot tell cause from"
            " effect."
        )
    return Check("non-Gaussian noise", not linked, tuple(linked), text)


def residual_check(pairs: Sequence[tuple[str, str]], averaged: bool = False) -> Check:
    """The model leaves each variable a noise of its own. Only linear equations are tested."""
    text = "No two variables' residuals were found to depend on each other."
    if pairs and averaged:
        text = (
            f"Linear equations leave the residuals of {listing(map(' and '.join, pairs))}"
            " dependent. The fit allows for curves and changing spread, but a hidden common"
            " cause or a feedback loop would do the same, and could make edges there false or"
            " reversed."
        )
    elif pairs:
        text = (
            f"The residuals of {listing(f'{one} and {other}' for one, other in pairs)} depend on"
            " each other. A hidden common cause, a nonlinear effect or a feedback loop would do"
            " that, so edges at these variables may be false or reversed."
        )
    variables = tuple(dict.fromkeys(name for pair in pairs for name in pair))
    return Check("independent residuals", not pairs, variables, text)


def chain_check(diagnostics: Diagnostics, names: Sequence[str]) -> Check:
    """Chains that have converged give the same answer."""
    fine = "The draws are independent." if diagnostics.independent else "The chains agree."
    unsettled = diagnostics.unsettled
    forms = "[{}]", "[{} -> ", " -> {}]", "[{}, ", ", {}]"
    named = [
        name
        for name in names
        if any(form.format(name) in quantity for quantity in unsettled for form in forms)
    ]
    text = " ".join(diagnostics.problems) + f" This concerns {listing(named)}." * bool(named)
    return Check("agreeing chains", diagnostics.converged, tuple(named), text or fine)
