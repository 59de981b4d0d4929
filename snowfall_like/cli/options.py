"""Options that several commands share."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin

import click

if TYPE_CHECKING:
    from snowfall_like.recognition.recognizer import Recognizer

PATH = click.Path(path_type=Path)
FILE = click.Path(path_type=Path, dir_okay=False)
INPUT = click.Path(path_type=Path, readable=False)  # its reader names or skips it
DEVICE, UNIT = click.Choice(["auto", "cpu", "cuda"]), click.Choice(["word", "char"])

encoding_option = click.option(
    "--encoding",
    default="utf-8",
    show_default=True,
    help="Of all the text files that have no byte order mark, such as latin-1 or gbk.",
)
keep_text_option = click.option(
    "--keep-text", is_flag=True, help="Keep the text's letter case and punctuation."
)
tier_option = click.option(
    "--tier",
    multiple=True,
    metavar="NAME",
    help="The TextGrid or ELAN tier that holds the transcript. Repeat it, or use * as in 'tx@*'.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
unit_option = click.option(
    "--unit",
    type=UNIT,
    default="word",
    show_default=True,
    help="Count errors in words, or in characters without the spaces.",
)


def together(*options: Callable[..., Any]) -> Callable[..., Any]:
    """Several options as one decorator."""
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def options_of(kind: Any) -> Callable[..., Any]:
    """An option for each field of the dataclass `kind` that `base.flags.flag` made."""
    return together(*(_option(field) for field in dataclasses.fields(kind) if field.metadata))


def _option(field: dataclasses.Field[Any]) -> Callable[..., Any]:
    name, origin = field.name.replace("_", "-"), get_origin(field.type)
    value: Any = field.type
    if origin in (Union, UnionType, tuple):
        value = next(member for member in get_args(value) if member is not NoneType)
    if value is bool:
        names = f"--{name}/--no-{name}" if origin else f"--{name}"
        return click.option(names, is_flag=True, default=field.default, **field.metadata)
    if get_origin(value) is Literal:
        value = click.Choice(get_args(value))
    value = PATH if value is Path else value
    return click.option(f"--{name}", type=value, multiple=origin is tuple, **field.metadata)


recognizer_options = together(
    click.option("--words", type=INPUT, help="New words, one a line, perhaps with phones."),
    encoding_option,
    click.option("--device", type=DEVICE, default="auto"),
    click.option(
        "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Any other setting."
    ),
)


def load_recognizer(exp: Path, settings: Sequence[str], **options: Any) -> "Recognizer":
    from snowfall_like.base.config import read_settings
    from snowfall_like.recognition.recognizer import Recognizer

    # `--set words=F` is then the same as `--words F`, and not a clash of keywords.
    return Recognizer.load(exp, **options | read_settings(None, settings))
