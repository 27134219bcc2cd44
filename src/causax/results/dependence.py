"""What a fit found of how its rows depend on each other, in words."""

from typing import Any

from causax.tables.messages import count, listing

_OVERRULE = (
    "The options time, unit and lags overrule this; lags=0 (--lags 0) turns off all that was"
    " inferred."
)


def sentences(settings: dict[str, Any]) -> list[str]:
    """Return one paragraph, if anything was decided, that ends with how to overrule it."""
    found, said = settings.get("dependence") or {}, list[str]()
    if copies := found.get("copies"):
        said.append(f"Each row counts once, so {copies:,} exact copies were left out.")
    if unplaced := found.get("unplaced"):
        said.append(
            f"Left out {count(unplaced, 'row')} whose time is missing, unreadable or repeated."
        )
    if unit := settings.get("unit"):
        units = f"The rows come from {count(found.get('units', 0), 'unit')}, named by {unit!r}"
        said.append(units + _of_units(found))
    if clusters := found.get("clusters"):
        said.append(
            f"The rows lie together in about {count(clusters, 'cluster')}{_of_units(found)}"
        )
    if discount := found.get("discount"):
        said.append(
            f"Neighbouring rows resemble each other, so {discount:.2g} of them count as one."
        )
    said += _of_time(settings.get("time"), settings.get("lags", 0), found)
    return [" ".join([*said, _OVERRULE])] * bool(said)


def _of_units(found: dict[str, Any]) -> str:
    if found.get("means"):
        return ". Fewer than two columns change within them, so the fit is of their means."
    if found.get("firsts"):
        return ". Most have one row, so only the first of each is used."
    return ", each with its own level." if found.get("levels") else ", whose levels are alike."


def _of_time(time: str | None, lags: int, found: dict[str, Any]) -> list[str]:
    terms = [count(lags, "lag")] * bool(lags) + ["a trend"] * bool(found.get("trend"))
    terms += ["shocks that the units share"] * bool(found.get("shocks"))
    terms += [f"a season of {period:g} steps" for period in found.get("seasons", ())]
    order = {None: "in the file's order", "index": "in the order of the index"}.get(
        time, f"in the order of {time!r}"
    )
    if not terms:
        return [f"The rows, {order}, are taken as independent steps."] * bool(
            time and "discount" not in found
        )
    said = [f"The rows are taken as steps in time, {order}, with {listing(terms)}."]
    if found.get("reversible"):
        said = [
            "Neighbouring rows resemble each other, as in time or in clusters, and the fit allows"
            f" for that with {listing(terms)}. Nothing shows which way time would run, so no lag"
            " between two columns is listed."
        ]
    if lags and found.get("uneven"):
        said.append("Their dates are uneven, so a lag is one row.")
    if found.get("innovations"):
        said.append("This model is of what the earlier rows do not predict.")
    return said
