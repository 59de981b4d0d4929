"""Today's public names, flags and config keys, one a line.

`python -m tests.compatibility.interface` stores them. A release's copy in released/ never changes.
"""

import dataclasses
import inspect
import json
from functools import cached_property
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import click

import snowfall_like
from snowfall_like.cli import main, recipe
from snowfall_like.decoding.decode_config import DecodeConfig
from snowfall_like.decoding.lattices.lattice import Lattice
from snowfall_like.decoding.transcript import Passage, Phone, Transcript, Word
from snowfall_like.models.encoders.extractor import ExtractorOptions
from snowfall_like.models.encoders.pretrained import PretrainedOptions
from snowfall_like.models.registry import MODELS
from snowfall_like.objectives.output import LossOutput
from snowfall_like.recipes.recipe_config import RecipeConfig
from snowfall_like.training.acoustic import TrainConfig
from snowfall_like.training.pretrain.config import PretrainConfig

LISTING = Path(__file__).with_name("interface.txt")
RETURNED = LossOutput, Transcript, Word, Phone, Passage, Lattice
# The manual names only these members of a class that is otherwise internal.
ONLY = {Lattice: ("nbest", "openfst_text", "posteriors")}
PROGRAMS = {
    "snowfall-like": main,
    "egs/librispeech/run.sh": recipe.librispeech,
    "egs/custom/run.sh": recipe.custom,
}
CONFIGS = {
    "train": TrainConfig,
    "pretrain": PretrainConfig,
    "recipe": RecipeConfig,
    "decode": DecodeConfig,
    "transcribe": DecodeConfig,
    "extractor": ExtractorOptions,
    "model.encoder": PretrainedOptions,
    **{name: MODELS[name][1] for name in MODELS},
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
    for name, kind in CONFIGS.items():
        yield from (f"setting {name} {setting}" for setting in _settings(kind))


def _settings(kind, prefix=""):
    """Each key with its default, or with each of its choices."""
    hints = get_type_hints(kind)
    for field in filter(lambda field: field.init, dataclasses.fields(kind)):
        key, members = prefix + field.name, [hints[field.name], *get_args(hints[field.name])]
        if get_origin(members[0]) in (dict, list, tuple):
            members = []
        if sections := [member for member in members if dataclasses.is_dataclass(member)]:
            yield from _settings(sections[0], f"{key}.")
            continue
        values = [
            v for member in members if get_origin(member) is Literal for v in get_args(member)
        ]
        if field.default is not dataclasses.MISSING and field.default not in values:
            values.append(field.default)
        yield from [f"{key}={json.dumps(value, default=str)}" for value in values] or [key]


def _signature(function):
    """Without annotations, which Python's versions print differently."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature([_short_default(parameter) for parameter in bare]))


def _short_default(parameter):
    is_config = dataclasses.is_dataclass(parameter.default)
    return parameter.replace(default=...) if is_config else parameter


def _members(kind):
    if kind in ONLY:
        yield from (f"{kind.__name__}.{n}{_signature(getattr(kind, n))}" for n in ONLY[kind])
        return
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
    for option in (p for p in command.params if not getattr(p, "hidden", False)):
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
