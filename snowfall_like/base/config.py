"""The one config reader: YAML and `key=value` overrides into frozen dataclasses."""

import dataclasses
import importlib
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial, reduce
from operator import getitem
from os.path import expanduser, isfile
from pathlib import Path
from typing import Any, TypeVar

import yaml

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.settings import checked, fields_of
from snowfall_like.base.storage import check_version
from snowfall_like.base.textio import StrPath, read_lines

FORMAT_VERSION = 1
SHIPPED = Path(__file__).resolve().parents[1] / "conf"
Config = TypeVar("Config")

# White space that lays a line out. YAML takes only plain spaces there, and editors put others.
_LAYOUT = re.compile(r"^[\s-]+|(?<=[:,])\s+|(?<!\s)\s+(?=#|$)")
# PyYAML lets the errors of Python's own conversions through, as for the date 2024-13-01.
_NOT_YAML = (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first one with its whole section."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"{key.value!r} is set twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def read_settings(path: StrPath | None, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Nested settings from a YAML file and its includes, with `section.key=value` overrides."""
    settings = {} if path is None else merged(*(own for _, own in _layers(path)))
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key:
            raise InputError(f"{override!r} is not a setting; write it as section.key=value")
        *parents, leaf = key.split(".")
        section = settings
        for parent in parents:
            inner = {} if section.get(parent) is None else section[parent]
            if not isinstance(inner, dict):
                raise InputError(f"cannot set {key!r}: {parent!r} is a value, not a section")
            section[parent] = dict(inner)  # a YAML alias may share it with another section
            section = section[parent]
        try:
            section[leaf] = yaml.safe_load(value)
        except _NOT_YAML:
            section[leaf] = value
    return settings


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings in which each layer overrides those before it, key by key."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
            result[key] = merged(result[key], value) if nested else value
    return result


def build(
    kind: type[Config], settings: object, *, section: str = "", path: StrPath | None = None
) -> Config:
    """Check `settings` against the dataclass `kind`. `section` and `path` are for messages."""
    if settings is None:
        settings = {}
    if not isinstance(settings, Mapping):
        raise InputError(f"{section or 'the config'} must hold `key: value` settings", path)
    fields, values = fields_of(kind), {}
    prefix = f"{section}." if section else ""
    for key, value in settings.items():
        name = f"{prefix}{key}"
        if key not in fields:
            hint = suggest(name, (prefix + known for known in fields))
            raise InputError(f"unknown setting '{name}'; {hint}", *_place_of(name, path))
        try:
            values[key] = checked(kind, key, value, prefix, partial(build, section=name, path=path))
        except InputError as error:
            if error.path:
                raise
            raise InputError(str(error), *_place_of(name, path, value)) from None
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"the setting '{prefix}{name}' is missing; add it", path)
    try:
        return kind(**values)
    except ValueError as error:
        raise InputError(f"{section}: {error}" if section else str(error), path) from None


def import_class(path: str, base: type, variable: str, trust_code: bool) -> Any:
    """The subclass of `base` that a config names as `package.module:Class`.

    Importing runs code, and a config may come with a download. So it takes `trust_code`, or the
    environment `variable` set to that same path.
    """
    if not trust_code and os.environ.get(variable) != path:
        message = f"{path} is a class to import, and loading it would run that code"
        raise InputError(f"{message}; if you trust it, set {variable}={path}")
    module, _, name = path.partition(":")
    try:
        members = vars(importlib.import_module(module))
    except (ImportError, SyntaxError, ValueError, TypeError) as error:
        message = f"cannot import {path} ({error})"
        raise InputError(f"{message}; install it or add its folder to PYTHONPATH") from None
    classes = {n: c for n, c in members.items() if isinstance(c, type) and issubclass(c, base)}
    if name not in classes:
        hint = suggest(name, classes) if classes else "define it there"
        raise InputError(f"{module} has no {name!r} that derives from {base.__name__}; {hint}")
    return classes[name]


def _layers(path: StrPath, within: tuple[Path, ...] = ()) -> list[tuple[StrPath, dict[str, Any]]]:
    """Each file that `path` includes, then `path` itself, with the settings that it holds."""
    settings, layers = _read_yaml(path), []
    within = (*within, Path(path).resolve())
    names = settings.pop("include", None) or []
    for name in names if isinstance(names, list) else [names]:
        if not isinstance(name, str):
            raise InputError("include must name a config, or be a list of such names", path)
        shipped = shipped_configs()
        beside = Path(path).parent / expanduser(name)
        included = beside if isfile(beside) else shipped.get(name)
        if included is None:
            message = f"cannot include {name!r}: there is no file {beside}, and no shipped config"
            hint = suggest(name, shipped)
            raise InputError(f"{message} of that name; {hint}", path, _line_of("include", path))
        if included.resolve() in within:
            message = f"including {name!r} goes round in a circle; remove one include"
            raise InputError(message, path, _line_of("include", path))
        layers += _layers(included, within)
    return [*layers, (path, settings)]


def shipped_configs() -> dict[str, Path]:
    """The package's own configs, by names such as `librispeech/mini`."""
    paths = sorted(SHIPPED.rglob("*.yaml"))
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in paths}


def _place_of(
    name: str, path: StrPath | None, value: object = ...
) -> tuple[StrPath | None, int | None]:
    """The file and line that set the dotted key `name`, to `value`. An override has no line."""
    with suppress(InputError):  # stored settings come from files that are not YAML
        for file, own in reversed(_layers(path)) if path and isfile(path) else []:
            with suppress(LookupError, TypeError):
                written: Any = reduce(getitem, name.split("."), own)
                if value is ... or written == value:
                    return file, _line_of(name, file)
    return path, None


def _line_of(name: str, path: StrPath) -> int | None:
    node = yaml.compose(_yaml_text(path), _Loader)
    for part in name.split("."):
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        key, node = next((pair for pair in pairs if pair[0].value == part), (None, None))
    return key and key.start_mark.line + 1


def _yaml_text(path: StrPath) -> str:
    lines = list(read_lines(path, keep_blank=True, compose=False))
    _check_indentation(lines, path)
    return "\n".join(_LAYOUT.sub(_plain_spaces, line) for _, line in lines)


def _read_yaml(path: StrPath) -> dict[str, Any]:
    text = _yaml_text(path)
    try:
        settings = yaml.load(text, _Loader)
    except _NOT_YAML as error:
        mark = getattr(error, "problem_mark", None)
        message = f"not valid YAML ({getattr(error, 'problem', error)}); mend the line"
        raise InputError(message, path, mark and mark.line + 1) from None
    if settings is None:
        return {}
    if not isinstance(settings, dict):
        raise InputError("a config must hold `key: value` settings", path)
    # A section whose keys are all commented out is a null, which would drop the included one.
    for event in yaml.parse(text) if settings.get("include") else ():
        if isinstance(event, yaml.ScalarEvent) and not event.value and not event.style:
            message = "nothing follows the colon; delete the line to keep what is included"
            line = event.start_mark.line + 1 if event.start_mark else None
            raise InputError(f"{message}, or write null to drop it", path, line)
    check_version(settings.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, path)
    return settings


def _check_indentation(lines: list[tuple[int, str]], path: StrPath) -> None:
    """Tabs alone are clear enough. Beside spaces, their depth would be a guess."""
    indents = [(n, match[1]) for n, line in lines if (match := re.match(r"(\s+)[^\s#]", line))]
    tabbed = [number for number, indent in indents if "\t" in indent]
    if tabbed and any(indent.strip("\t") for _, indent in indents):
        raise InputError("the indentation mixes tabs and spaces; use spaces", path, tabbed[0])


def _plain_spaces(match: re.Match[str]) -> str:
    return re.sub(r"\s", " ", match[0].expandtabs(4))
