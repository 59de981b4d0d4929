"""The one config reader: YAML and `key=value` overrides into frozen dataclasses."""

import dataclasses
import re
import reprlib
import types
from collections.abc import Mapping, Sequence
from os.path import isfile
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import yaml

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.base.storage import check_version
from snowfall_like.base.textio import StrPath, read_lines

FORMAT_VERSION = 1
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
    """Nested settings from a YAML file, with `section.key=value` overrides applied."""
    settings = {} if path is None else _read_yaml(path)
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key:
            raise InputError(f"{override!r} is not a setting; write it as section.key=value")
        *parents, leaf = key.split(".")
        section = settings
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise InputError(f"cannot set {key!r}: {parent!r} is a value, not a section")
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
    hints = get_type_hints(kind)
    fields = {field.name: field for field in dataclasses.fields(kind) if field.init}  # type: ignore[arg-type]
    prefix = f"{section}." if section else ""
    values = {}
    for key, value in settings.items():
        if key not in fields:
            hint = suggest(f"{prefix}{key}", (prefix + name for name in fields))
            line = _line_of(f"{prefix}{key}", path)
            raise InputError(f"unknown setting '{prefix}{key}'; {hint}", path, line)
        values[key] = _convert(hints[key], value, prefix + key, path)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"the setting '{prefix}{name}' is missing; add it", path)
    try:
        return kind(**values)
    except ValueError as error:
        raise InputError(f"{section}: {error}" if section else str(error), path) from None


def _line_of(name: str, path: StrPath | None) -> int | None:
    """The line of the dotted key `name`, unless it came from elsewhere, such as an override."""
    if path is None or not isfile(path):
        return None
    try:
        node = yaml.compose(_yaml_text(path), _Loader)
    except _NOT_YAML:
        return None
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


def _convert(hint: Any, value: Any, name: str, path: StrPath | None) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return build(hint, value, section=name, path=path)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in arguments:
            return None
        *others, last = (option for option in arguments if option is not type(None))
        for option in others:
            try:
                return _convert(option, value, name, path)
            except InputError:
                continue
        return _convert(last, value, name, path)
    if origin is Literal:
        if value in arguments:
            return value
        shown = reprlib.repr(value)
        nearest = suggest(value if isinstance(value, str) else shown, map(str, arguments))
        raise InputError(f"{name} cannot be {shown}; {nearest}", path)
    if origin in (tuple, list) and isinstance(value, list | tuple):
        if origin is tuple and ... not in arguments and len(value) != len(arguments):
            raise InputError(f"{name} must be a list of {len(arguments)}, not {len(value)}", path)
        return origin(_convert(arguments[0], item, name, path) for item in value)
    if origin in (dict, Mapping) and isinstance(value, Mapping):
        return {
            key: _convert(arguments[1], item, f"{name}.{key}", path) for key, item in value.items()
        }
    converted = _scalar(hint, value)
    if converted is None:
        expected = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        wanted = expected.get(hint, "a list" if origin in (tuple, list) else "a section")
        raise InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}", path)
    return converted


def _scalar(hint: Any, value: Any) -> Any:
    """`value` as a `hint`, or None. Text is accepted too, since YAML reads `1e-3` as text."""
    if not isinstance(value, int | float | str):
        return None
    if hint is bool:
        return {"true": True, "false": False}.get(str(value).lower())
    if hint is str:
        return value if isinstance(value, str) else None
    if hint in (int, float) and not isinstance(value, bool):
        try:
            number = float(value)
        except (ValueError, OverflowError):
            return None
        if hint is float:
            return number if number == number else None
        return value if isinstance(value, int) else int(number) if number.is_integer() else None
    return None
