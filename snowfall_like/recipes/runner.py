"""The one stage runner. OUT/stages/NAME.json records how far each stage got, and from what."""

import dataclasses
import hashlib
import itertools
import json
import logging
import shlex
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from snowfall_like.base import config
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import exclusive, read_json, write_json, write_text
from snowfall_like.recipes.fingerprint import fingerprint
from snowfall_like.recipes.process import run_python

FORMAT_VERSION = 2
logger = logging.getLogger(__name__)

Command = Sequence[str | Path | int | float]
# A record keeps a moved program's first name, or an upgrade would repeat every stage after it.
_RECORDED_AS = {
    "snowfall_like.recipes.download": "local.download",
    "snowfall_like.recipes.link_parts": "local.link_parts",
}


class Unrecorded(str):
    """A word of a command that stays out of the record, so that a change of it repeats nothing."""


@dataclass(frozen=True)
class Stage:
    """A numbered step of a recipe: its number is its place in the list."""

    name: str
    commands: Sequence[Command] = ()  # arguments to Python; each must survive being run again
    inputs: Sequence[Path] = ()
    outputs: Sequence[Path] = ()
    # Outputs of earlier stages that users may edit, or leave out. An edit repeats this stage.
    editable: Sequence[Path] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # beyond those in the commands
    # Written before the commands run. A change repeats a finished stage, but an unfinished one
    # carries on with the new text: this is how a learning rate is changed on resume.
    files: Mapping[Path, str] = field(default_factory=dict)
    # The outputs hold checkpoints, so a fresh start has to move them out of the way.
    resumes: bool = False
    # Status 1 from a command that did write an output means that it named and skipped some input.
    may_skip_input: bool = False
    # The commands print the recipe's result, so they run every time.
    prints_results: bool = False
    # It has the number of the stage before it, but can be repeated without that one.
    shares_number: bool = False
    # It neither follows the stage before it nor leads the next: only `inputs` tie it to others.
    stands_apart: bool = False


@dataclass
class _Record:
    basis: str  # digest of the commands, inputs, settings and the run of the stage before
    files: str  # digest of Stage.files
    editable: str | None = None  # digest of Stage.editable; version 1 has none
    commands_done: int = 0
    run: str | None = None  # set on finishing, and new each time, so that later stages follow
    seconds: float = 0.0
    peak_bytes: int = 0


def run_stages(stages: Sequence[Stage], out: Path, first: int = 0, last: int | None = None) -> None:
    """Bring stages `first` to `last` up to date. A failed command's status ends the process."""
    numbers = [count - 1 for count in itertools.accumulate(not s.shares_number for s in stages)]
    if first > numbers[-1]:
        raise InputError(f"there is no stage {first}; the last is {numbers[-1]}")
    if last is not None and last < first:
        raise InputError(f"--stop-stage {last} comes before --stage {first}; raise it")
    out = out.resolve()
    with exclusive(out):
        previous_run = None
        for number, stage in zip(numbers, stages, strict=True):
            if not stage.commands or (last is not None and number > last):
                continue
            record = _read_record(stage, out)
            if number >= first:
                follows = None if stage.stands_apart else previous_run
                record = _update(stage, f"stage {number} ({stage.name})", out, record, follows)
            if not stage.stands_apart:
                previous_run = record.run if record else None


def _update(
    stage: Stage, title: str, out: Path, old: _Record | None, previous_run: str | None
) -> _Record:
    inputs = [_input_digest(path, out, title) for path in stage.inputs]
    commands = [
        [_portable(word, out) for word in command if not isinstance(word, Unrecorded)]
        for command in stage.commands
    ]
    record = _Record(
        _digest([commands, inputs, stage.settings, previous_run]),
        _digest([*stage.files.values()]),
        _digest([path.exists() and fingerprint(path, out) for path in stage.editable]),
    )
    if old is None:
        _refuse_foreign(stage)
    elif (
        old.basis != record.basis
        or old.editable not in (None, record.editable)
        or (old.run and old.files != record.files)
    ):
        logger.info(f"{title}: an input, a setting or an earlier stage has changed")
        _set_aside(stage)
    elif old.run is None:
        logger.info(f"{title}: carrying on")
        record = dataclasses.replace(old, files=record.files, editable=record.editable)
    elif not all(path.exists() for path in stage.outputs):
        logger.info(f"{title}: an output is missing")
    elif not stage.prints_results:
        logger.info(f"{title}: finished earlier, skipped")
        if old.editable is None:
            _write_record(stage, out, dataclasses.replace(old, editable=record.editable))
        return old
    _execute(stage, title, out, record)
    return record


def _execute(stage: Stage, title: str, out: Path, record: _Record) -> None:
    _write_record(stage, out, record)
    for path, text in stage.files.items():
        write_text(path, text)
    for command in stage.commands[record.commands_done :]:
        words = [str(word) for word in command]
        shown = shlex.join(["python", *words]).replace("python -m snowfall_like ", "snowfall-like ")
        logger.info(f"{title}: {shown}")
        start, before = time.monotonic(), _versions(stage.outputs)
        outcome = run_python(words, stage.prints_results)
        if outcome.status == 1 and stage.may_skip_input and _versions(stage.outputs) - before:
            logger.warning(f"{title}: some input was left out, as named above; going on")
            outcome = outcome._replace(status=0)
        record.seconds = round(record.seconds + time.monotonic() - start, 2)
        record.peak_bytes = max(record.peak_bytes, outcome.peak_bytes)
        record.commands_done += outcome.status == 0
        _write_record(stage, out, record)
        if outcome.status != 0:
            logger.info(f"{title}: stopped with status {outcome.status}; run again to carry on")
            raise SystemExit(outcome.status)
    record.run = uuid.uuid4().hex
    _write_record(stage, out, record)
    memory = record.peak_bytes / 1e9
    logger.info(f"{title}: finished in {record.seconds:.1f} s, peak memory {memory:.2f} GB")


def _versions(paths: Sequence[Path]) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_mtime_ns) for path in paths if path.exists()}


def _input_digest(path: Path, out: Path, title: str) -> str:
    if not path.exists() and path.is_relative_to(out):
        raise InputError(f"is missing, and {title} needs it; start from an earlier --stage", path)
    return fingerprint(path, ignore=out)


def _refuse_foreign(stage: Stage) -> None:
    for path in stage.outputs:
        if path.is_file() or (path.is_dir() and any(path.iterdir())):
            message = "was not made by this recipe; choose another --out, or a later --stage"
            raise InputError(f"{message} to use it as it is", path)


def _set_aside(stage: Stage) -> None:
    """Rename what a resuming stage made. It may be days of training, so it is never deleted."""
    for path in stage.outputs:
        if stage.resumes and path.exists():
            names = (path.with_name(f"{path.name}.old{count}") for count in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.info(f"the earlier {path.name} is kept as {kept}")


def _portable(word: object, out: Path) -> str:
    """`word` in a form that stays the same when the folder is moved."""
    if isinstance(word, Path) and word.is_relative_to(out):
        return str(word.relative_to(out))
    return _RECORDED_AS.get(str(word), str(word))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _read_record(stage: Stage, out: Path) -> _Record | None:
    path = out / "stages" / f"{stage.name}.json"
    if not path.exists():
        return None
    content = read_json(path, FORMAT_VERSION)
    del content["format_version"]
    return config.build(_Record, content, path=path)


def _write_record(stage: Stage, out: Path, record: _Record) -> None:
    write_json(out / "stages" / f"{stage.name}.json", dataclasses.asdict(record), FORMAT_VERSION)
