"""The public names and flags, one a line. `python -m tests.compatibility.interface` stores them."""

import dataclasses
import inspect
from functools import cached_property
from pathlib import Path

import click

import snowfall_like
from local import custom, librispeech
from snowfall_like.cli import main
from snowfall_like.decoding.transcript import Phone, Transcript, Word
from snowfall_like.objectives.output import LossOutput

LISTING = Path(__file__).with_name("interface.txt")
RETURNED = LossOutput, Transcript, Word, Phone
PROGRAMS = {
    "snowfall-like": main,
    "egs/librispeech/run.sh": librispeech.main,
    "egs/custom/run.sh": custom.main,
}


def interface():
    for name in snowfall_like.__all__:
        value = getattr(snowfall_like, name)
        yield name + _signature(value)
        if inspect.isclass(value):
            yield from _members(value)
    for kind in RETURNED:
        yield from _members(kind)
    for name, command in PROGRAMS.items():
        yield from _flags(name, command)


def _signature(function):
    """Without annotations, which Python's versions print differently."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature([_short_default(parameter) for parameter in bare]))


def _short_default(parameter):
    is_config = dataclasses.is_dataclass(parameter.default)
    return parameter.replace(default=...) if is_config else parameter


def _members(kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    yield from (f"{kind.__name__}.{name}" for name in fields)
    for name, member in sorted(vars(kind).items()):
        if name.startswith("_") or name in fields:
            continue
        is_value = isinstance(member, property | cached_property)
        yield f"{kind.__name__}.{name}" + ("" if is_value else _signature(getattr(kind, name)))


def _flags(name, command):
    context = click.Context(command)
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    yield " ".join([name, *(argument.make_metavar(context) for argument in arguments)])
    for option in command.params:
        for flag in [] if option in arguments else [*option.opts, *option.secondary_opts]:
            values = getattr(option.type, "choices", [] if option.is_flag else ["VALUE"])
            required = " (required)" if option.required else ""
            yield from [f"{name} {flag} {value}{required}" for value in values] or [
                f"{name} {flag}"
            ]
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from _flags(f"{name} {child}", command.get_command(context, child))


if __name__ == "__main__":
    LISTING.write_text("".join(f"{line}\n" for line in interface()), encoding="utf-8")
