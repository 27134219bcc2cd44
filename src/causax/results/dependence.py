"""What a fit found of how its rows depend on each other, in words."""

from typing import Any

from causax.tables.messages import count, listing


def sentences(settings: dict[str, Any]) -> list[str]:
    """Say each thing that was decided, with the option that overrules it."""
    found, said = settings.get("dependence") or {}, list[str]()
    time, unit, lags = settings.get("time"), settings.get("unit"), settings.get("lags", 0)
    if copies := found.get("copies"):
        said.append(f"Each row counts once, so {copies:,} exact copies were left out.")
    if unplaced := found.get("unplaced"):
        said.append(
            f"Left out {count(unplaced, 'row')} with no time, or that an earlier row repeats."
        )
    if unit:
        units = f"The rows come from {count(found.get('units', 0), 'unit')}, named by {unit!r}"
        if found.get("means"):
            said.append(f"{units}, and hardly vary within them, so each unit counts as one row.")
        elif found.get("firsts"):
            said.append(f"{units}. Most have one row, so only the first of each is used.")
        elif found.get("levels"):
            said.append(f"{units}, each with its own level.")
        else:
            said.append(f"{units}, whose levels are alike.")
    terms = ["a trend"] * bool(found.get("trend")) + ["each step's level"] * bool(
        found.get("shocks")
    )
    terms += [f"a season of {period:g} steps" for period in found.get("seasons", ())]
    order = f"in the order of {time!r}" if time else "in the file's order"
    if lags or terms:
        allowed = listing([count(lags, "lag")] * bool(lags) + terms)
        said.append(
            f"The rows are taken as steps in time, {order}, and the fit allows for {allowed}."
        )
        said += ["Their dates are uneven, so a lag is one row."] * bool(
            lags and found.get("uneven")
        )
        said += ["It models only what is new in each step."] * bool(found.get("innovations"))
    elif time and not unit:
        said.append(f"{time!r} gives the time, and the rows are taken as independent.")
    if said:
        said.append(
            "time, unit and lags overrule that; with lags=0 (--lags 0) none of it is inferred."
        )
    return [" ".join(said)] * bool(said)
