"""The one stage runner. OUT/stages/NAME.json records how far each stage got, and from what."""

import dataclasses
import hashlib
import itertools
import json
import logging
import shlex
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from snowfall_like.base import config
from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import check_outputs, exclusive, read_json, write_json, write_text
from snowfall_like.recipes.fingerprint import fingerprint
from snowfall_like.recipes.process import Call, ForkServer, run_here

FORMAT_VERSION = 3
logger = logging.getLogger(__name__)

Words = Sequence[str | Path | int | float]
# Records digest each step as a command line of Python, under the name that it first had.
_RECORDED_AS = {"download": "local.download", "link_parts": "local.link_parts"}


class Unrecorded(str):
    """A word of a step that stays out of the record, so that a change of it repeats nothing."""


class Step(NamedTuple):
    """A call of a function. It must be picklable, and survive being run again."""

    call: Call
    words: Words  # the `snowfall-like` command that does the same
    # For a step that is no command. Its `words` are then a name and what its result depends on.
    purpose: str | None = None
    recorded: Words | None = None  # in place of `words`, if those do not say all that it depends on
    is_light: bool = False  # it needs no torch and little memory, so the runner calls it itself


@dataclass(frozen=True)
class Stage:
    """A numbered part of a recipe: its number is its place in the list."""

    name: str
    steps: Sequence[Step] = ()
    inputs: Sequence[Path] = ()
    outputs: Sequence[Path] = ()
    # Outputs of earlier stages that users may edit, or leave out. An edit repeats this stage.
    editable: Sequence[Path] = ()
    # Gives a digest of what the inputs point to, such as the audio of a manifest.
    behind: Callable[[], str] | None = None
    by_products: Sequence[Path] = ()  # what else it writes; it is not repeated for lack of those
    settings: Mapping[str, Any] = field(default_factory=dict)  # beyond those in the steps' words
    # Written before the steps run. A change repeats a finished stage, but an unfinished one
    # carries on with the new text: this is how a learning rate is changed on resume.
    files: Mapping[Path, str] = field(default_factory=dict)
    # The outputs hold checkpoints, so a fresh start has to move them out of the way.
    resumes: bool = False
    # The steps print the recipe's result, so they run every time.
    prints_results: bool = False
    # It has the number of the stage before it, but can be repeated without that one.
    shares_number: bool = False
    # It neither follows the stage before it nor leads the next: only `inputs` tie it to others.
    stands_apart: bool = False

    @property
    def written(self) -> list[Path]:
        return [*self.outputs, *self.by_products, *self.files]


@dataclass
class _Record:
    basis: str  # digest of the steps, inputs, settings and the run of the stage before
    files: str  # digest of Stage.files
    editable: str | None = None  # digest of Stage.editable; version 1 has none
    behind: str | None = None  # from Stage.behind; versions 1 and 2 have none
    written: list[str] | None = None  # all that the stage has ever written; likewise
    commands_done: int = 0
    run: str | None = None  # set on finishing, and new each time, so that later stages follow
    seconds: float = 0.0
    peak_bytes: int = 0


def run_stages(
    stages: Sequence[Stage],
    out: Path,
    first: int = 0,
    last: int | None = None,
    check: Call | None = None,
    inputs: Sequence[Path] = (),
) -> None:
    """Bring stages `first` to `last` up to date. A failed step's status ends the process.

    `check` runs before anything is written, and is to fail on a wrong setting. `inputs` are
    the user's files that no stage lists, such as the config.
    """
    numbers = [count - 1 for count in itertools.accumulate(not s.shares_number for s in stages)]
    if first > numbers[-1]:
        raise InputError(f"there is no stage {first}; the last is {numbers[-1]}")
    if last is not None and last < first:
        raise InputError(f"--stop-stage {last} comes before --stage {first}; raise it")
    out, last = out.resolve(), numbers[-1] if last is None else last
    planned = [(n, s) for n, s in zip(numbers, stages, strict=True) if s.steps and n <= last]
    with closing(ForkServer()) as server:
        if check and (status := server.run(check).status):
            raise SystemExit(status)
        with exclusive(out):
            _refuse_foreign(
                [stage for number, stage in planned if number >= first], stages, out, inputs
            )
            previous_run = None
            for number, stage in planned:
                record = _read_record(stage, out)
                title = f"stage {number} ({stage.name})"
                follows = None if stage.stands_apart else previous_run
                if number < first:
                    _warn_if_outdated(stage, title, out, record, follows)
                else:
                    record = _next_record(stage, title, out, record, follows)
                    if record.run is None:
                        _execute(stage, title, out, record, server)
                if not stage.stands_apart:
                    previous_run = record.run if record else None


def has_run(name: str, out: Path) -> bool:
    """Whether the stage `name` was ever begun in `out`."""
    return _record_path(name, out).exists()


def _new_record(
    stage: Stage, title: str, out: Path, old: _Record | None, previous_run: str | None
) -> _Record:
    inputs = [_input_digest(path, out, title) for path in stage.inputs]
    steps = [_recorded(step, out) for step in stage.steps]
    written = {_portable(path, out) for path in stage.written}
    return _Record(
        _digest([steps, inputs, stage.settings, previous_run]),
        _digest([*stage.files.values()]),
        _digest([path.exists() and fingerprint(path, out) for path in stage.editable]),
        stage.behind() if stage.behind else None,
        sorted(written.union(old.written or () if old else ())),
    )


def _has_changed(old: _Record, new: _Record) -> bool:
    return bool(
        old.basis != new.basis
        or old.editable not in (None, new.editable)
        or old.behind not in (None, new.behind)
        or (old.run and old.files != new.files)
    )


def _warn_if_outdated(
    stage: Stage, title: str, out: Path, old: _Record | None, previous_run: str | None
) -> None:
    """For a stage that --stage passes over, whose inputs need not even be there."""
    with suppress(InputError):
        if old and _has_changed(old, _new_record(stage, title, out, old, previous_run)):
            message = "has changed inputs or settings, but --stage keeps its earlier result"
            logger.warning(f"{title} {message}")


def _next_record(
    stage: Stage, title: str, out: Path, old: _Record | None, previous_run: str | None
) -> _Record:
    """The record to go on from, which is finished only if there is nothing to do."""
    record = _new_record(stage, title, out, old, previous_run)
    if old is None:
        _set_aside(stage)  # another stage may have written there, under other settings
        return record
    kept = dataclasses.replace(
        old, files=record.files, editable=record.editable, behind=record.behind
    )
    if _has_changed(old, record):
        logger.info(f"{title}: an input, a setting or an earlier stage has changed")
        _set_aside(stage)
    elif old.run is None:
        logger.info(f"{title}: carrying on")
        return kept
    elif not all(path.exists() for path in stage.outputs):
        logger.info(f"{title}: an output is missing")
    elif not stage.prints_results:
        logger.info(f"{title}: finished earlier, skipped")
        if kept != old:
            _write_record(stage, out, kept)
        return kept
    return record


def _execute(stage: Stage, title: str, out: Path, record: _Record, server: ForkServer) -> None:
    results = []
    if stage.prints_results:
        record.commands_done = 0
    _write_record(stage, out, record)
    for path, text in stage.files.items():
        write_text(path, text)
    for step in stage.steps[record.commands_done :]:
        command = shlex.join(["snowfall-like", *map(str, step.words)])
        logger.info(f"{title}: {step.purpose or command}")
        start = time.monotonic()
        outcome = run_here(step.call) if step.is_light else server.run(step.call)
        if stage.prints_results:
            results.append(outcome.printed)
        else:
            sys.stderr.write(outcome.printed)
        record.seconds = round(record.seconds + time.monotonic() - start, 2)
        record.peak_bytes = max(record.peak_bytes, outcome.peak_bytes)
        record.commands_done += outcome.status == 0
        _write_record(stage, out, record)
        if outcome.status != 0:
            way_on = "" if stage.prints_results else "; run again to carry on"
            logger.info(f"{title}: stopped with status {outcome.status}{way_on}")
            print(*results, sep="", end="", flush=True)
            raise SystemExit(outcome.status)
    record.run = uuid.uuid4().hex
    _write_record(stage, out, record)
    memory = record.peak_bytes / 1e9
    logger.info(f"{title}: finished in {record.seconds:.1f} s, peak memory {memory:.2f} GB")
    print(*results, sep="", end="", flush=True)  # after the log, so that they end it


def _input_digest(path: Path, out: Path, title: str) -> str:
    if not path.exists() and path.is_relative_to(out):
        raise InputError(f"is missing, and {title} needs it; start from an earlier --stage", path)
    return fingerprint(path, ignore=out)


def _refuse_foreign(
    wanted: Sequence[Stage], stages: Sequence[Stage], out: Path, given: Sequence[Path]
) -> None:
    """Raise if one of the `wanted` stages would write where none of the `stages` has written.

    Nor may it write over what it reads itself, or what a stage before it does.
    """
    ours: list[Path] = []
    texts = set()
    for stage in stages:
        if record := _read_record(stage, out):
            ours += stage.written if record.written is None else map(out.joinpath, record.written)
            texts.add(record.files)

    def is_ours(path: Path) -> bool:
        if path.is_file() and any(
            path in stage.files for stage in stages
        ):  # settings, which invite an edit
            texts_match = _digest([path.read_text("utf-8", "replace")]) in texts
            return texts_match and path in ours
        return any(map(path.is_relative_to, ours))

    way_out = "move it, choose another --out, or pass over its stage with --stage"
    inputs = list(given)
    for stage in stages:
        inputs += stage.inputs
        if any(stage is each for each in wanted):
            check_outputs(stage.written, is_ours, inputs, way_out)


def _set_aside(stage: Stage) -> None:
    """Rename what a resuming stage made. It may be days of training, so it is never deleted."""
    for path in stage.outputs:
        if stage.resumes and path.exists() and any(path.iterdir()):
            names = (path.with_name(f"{path.name}.old{count}") for count in itertools.count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.info(f"the earlier {path.name} is kept as {kept}")


def _recorded(step: Step, out: Path) -> list[str]:
    kept = (word for word in step.recorded or step.words if not isinstance(word, Unrecorded))
    name, *rest = (_portable(word, out) for word in kept)
    if step.purpose is None:
        return ["-m", "snowfall_like", name, *rest]
    return ["-m", _RECORDED_AS.get(name, f"snowfall_like.recipes.{name}"), *rest]


def _portable(word: object, out: Path) -> str:
    """`word` in a form that stays the same when the folder is moved."""
    if isinstance(word, Path) and word.is_relative_to(out):
        return str(word.relative_to(out))
    return str(word)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _record_path(name: str, out: Path) -> Path:
    return out / "stages" / f"{name}.json"


def _read_record(stage: Stage, out: Path) -> _Record | None:
    if not has_run(stage.name, out):
        return None
    path = _record_path(stage.name, out)
    content = read_json(path, FORMAT_VERSION)
    del content["format_version"]
    return config.build(_Record, content, path=path)


def _write_record(stage: Stage, out: Path, record: _Record) -> None:
    write_json(_record_path(stage.name, out), dataclasses.asdict(record), FORMAT_VERSION)
