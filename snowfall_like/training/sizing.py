"""A config's `by_hours`: settings that depend on how much speech there is to train on."""

from collections.abc import Mapping
from typing import Any

from snowfall_like.base.config import merged
from snowfall_like.base.errors import InputError

_BUDGETS = {"steps", "epochs", "minutes"}


def sized(settings: Mapping[str, Any], hours: float) -> dict[str, Any]:
    """`settings` over the entry of their `by_hours` with the most hours up to `hours`.

    A budget of their own replaces the entry's, whatever its unit, and so does another network.
    """
    own = dict(settings)
    entries = own.pop("by_hours", None) or {}
    if not isinstance(entries, Mapping) or not all(
        isinstance(least, int | float) and isinstance(entry, Mapping)
        for least, entry in entries.items()
    ):
        raise InputError("by_hours must hold sections of settings, each under a number of hours")
    reached = [least for least in entries if least <= hours]
    entry = dict(entries[max(reached)]) if reached else {}
    if any(_section(own, "training").get(key) for key in _BUDGETS):
        entry["training"] = {
            key: value for key, value in _section(entry, "training").items() if key not in _BUDGETS
        }
    name = _section(entry, "model").get("name")
    if name and _section(own, "model").get("name", name) != name:
        del entry["model"]
    return merged(entry, own)


def _section(settings: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = settings.get(name)
    return section if isinstance(section, Mapping) else {}
