"""run.json: marks a folder as a training run, and says which run may resume in it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import check_outputs, is_versioned, read_json, write_json
from snowfall_like.base.textio import StrPath
from snowfall_like.models.registry import as_built

FORMAT_VERSION = 1
RECORD, CHECKPOINTS, METRICS, EVENTS = "run.json", "checkpoints", "metrics.jsonl", "tensorboard"


def check(folder: StrPath, outputs: Iterable[str], *inputs: StrPath | None) -> None:
    """Refuse a folder where a run would overwrite something that no run wrote, or its `inputs`."""
    is_a_run = is_versioned(Path(folder, RECORD))
    paths = (Path(folder, name) for name in (RECORD, *outputs, CHECKPOINTS, METRICS))
    check_outputs(paths, lambda _: is_a_run, inputs)


def claim(
    folder: Path, identity: Mapping[str, Any], outputs: Sequence[str], resuming: bool
) -> None:
    """Refuse a folder where this run would overwrite, or carry on from, something else."""
    check(folder, outputs)
    # A finished model may have lost its checkpoints, to save room.
    if resuming or any((folder / name).is_file() for name in outputs):
        stored = read_json(folder / RECORD, FORMAT_VERSION).get("identity")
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
        f"{key} was {before.get(key)!s:.200}, is now {after.get(key)!s:.200}"
        for key in sorted({*before, *after})
        if before.get(key) != after.get(key)
    ]


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        name = prefix + key
        flat |= _flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat
