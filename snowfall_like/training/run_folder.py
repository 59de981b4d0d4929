"""run.json: marks a folder as a training run, and says which run may resume in it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import read_json, write_json
from snowfall_like.models.registry import as_built

FORMAT_VERSION = 1
RECORD, CHECKPOINTS, METRICS, EVENTS = "run.json", "checkpoints", "metrics.jsonl", "tensorboard"


def claim(
    folder: Path, identity: Mapping[str, Any], outputs: Iterable[str], resuming: bool
) -> None:
    """Refuse a folder where this run would overwrite, or carry on from, something else."""
    if not (folder / RECORD).exists():
        for name in (*outputs, CHECKPOINTS, METRICS):
            if (folder / name).exists():
                message = f"already holds {name}, but no {RECORD} of a run; choose another --out"
                raise InputError(message, folder)
    else:
        stored = read_json(folder / RECORD, FORMAT_VERSION).get("identity")
        if resuming:
            stored = stored if isinstance(stored, dict) else {}
            if isinstance(stored.get("model"), dict):
                stored["model"] = as_built(stored["model"])
            if changed := changes(stored, identity):
                raise InputError(
                    f"holds a run that cannot be resumed with these changes: {'; '.join(changed)}. "
                    "Undo them, choose another --out, or delete this folder to start over",
                    folder,
                )
            return
    write_json(folder / RECORD, {"identity": identity}, FORMAT_VERSION)


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One phrase for each nested setting that differs."""
    # Through JSON, as the old ones came: it turns tuples into lists.
    before, after = _flatten(old), _flatten(json.loads(json.dumps(new)))
    return [
        f"{key} was {before.get(key)}, is now {after.get(key)}"
        for key in sorted({*before, *after})
        if before.get(key) != after.get(key)
    ]


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        flat |= _flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
