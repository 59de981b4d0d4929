"""Fields of a dataclass that are also a command's options, and so are declared only there."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def flag(text: str, default: Any = None, **details: Any) -> Any:
    """A field with the help `text`. `details` are further keywords of `click.option`."""
    return dataclasses.field(default=default, metadata={"help": text, **details})


def given(options: Any) -> dict[str, Any]:
    """The fields of the dataclass `options` that are not at their defaults."""
    values = {field: getattr(options, field.name) for field in dataclasses.fields(options)}
    return {field.name: value for field, value in values.items() if value != field.default}


def as_flags(options: Mapping[str, Any]) -> list[str | Path]:
    """The words of a command line that set `options`. None sets nothing, and False `--no-NAME`."""
    words: list[str | Path] = []
    refused = []
    for key, value in options.items():
        name = key.replace("_", "-")
        if value is False:
            refused.append(f"--no-{name}")
        elif value is True:
            words.append(f"--{name}")
        elif isinstance(value, tuple):
            words += [word for each in value for word in as_flags({key: each})]
        elif value is not None:
            words += [f"--{name}", value if isinstance(value, Path) else str(value)]
    return [*words, *refused]
