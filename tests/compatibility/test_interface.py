"""Every call, command line and config key of a release still works. Additions break nobody."""

import dataclasses
import inspect
import math
import re
from pathlib import Path

import click
import pytest
import torch

import snowfall_like
from snowfall_like import GraphCompiler, InputError, Lexicon, MmiMbrLoss
from snowfall_like.base.config import build, read_settings
from tests.compatibility.interface import CONFIGS, LISTING, PROGRAMS, RETURNED, interface

RELEASES = sorted(Path(__file__).with_name("released").glob("*.txt"))
RELEASED = [line for path in RELEASES for line in path.read_text(encoding="utf-8").splitlines()]
SETTINGS = [line.split(" ", 2)[1:] for line in RELEASED if line.startswith("setting ")]
COMMAND_LINES = [line for line in RELEASED if line.split()[0] in PROGRAMS]
NAMES = [line for line in RELEASED if line.split()[0] not in ("setting", *PROGRAMS)]
# What a config must hold before one more key can be tried in it.
NEEDED = {
    "extractor": ["ckpt_file=encoder", "encoder={}"],
    "recipe": ["fine_tune={loss: {}}", "comparison={arms: {a: {}, b: {}}, controls: [a]}"],
}


def call_fault(released, function):
    """Why a call that fitted the parameter list `released` might not fit `function`, if so."""
    old = inspect.signature(eval(f"lambda {released}: None")).parameters.values()
    parameters = inspect.signature(function).parameters.values()
    new = inspect.Signature([parameter for parameter in parameters if parameter.name != "self"])
    positional = [p.name for p in old if p.kind is p.POSITIONAL_OR_KEYWORD]
    keywords = {p.name: p.name for p in old if p.kind in (p.KEYWORD_ONLY, p.VAR_KEYWORD)}
    try:
        by_place = new.bind(*positional, **keywords).arguments
        new.bind(**dict.fromkeys(positional), **keywords)
        new.bind(**{p.name: 0 for p in old if p.default is p.empty and p.kind is not p.VAR_KEYWORD})
    except TypeError as error:
        return str(error)
    if moved := [name for name in positional if by_place.get(name) != name]:
        return f"{moved} moved"
    for was in old:
        now = new.parameters.get(was.name, was)
        # None stands for a default that is worked out inside.
        if was.default is not was.empty and now.default not in (was.default, None):
            return f"the default of {was.name} changed"
    return None


def name_fault(line):
    owner, member, parameters = re.fullmatch(r"(\w+)(?:\.(\w+))?(?:\((.*)\))?", line).groups()
    value = getattr(snowfall_like, owner, {kind.__name__: kind for kind in RETURNED}.get(owner))
    if value and member:
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else []
        if member in (field.name for field in fields):
            return None
        value = getattr(value, member, None)
    if value is None:
        return "gone"
    if parameters is None:
        return "is now a method" if inspect.isroutine(value) and callable(value) else None
    return call_fault(parameters, value)


def command_fault(line, programs=PROGRAMS, released=COMMAND_LINES):
    name, *words = line.removesuffix(" (required)").split()
    command = programs[name]
    while words and words[0][0].islower():
        name += f" {words[0]}"
        if not (command := command.get_command(click.Context(command), words.pop(0))):
            return "gone"
    options = [p for p in command.params if isinstance(p, click.Option)]
    if words and words[0].startswith("-"):
        flag, *value = words
        option = next((o for o in options if flag in o.opts + o.secondary_opts), None)
        if option is None or option.is_flag == bool(value):
            return "gone, or takes another number of values"
        choices = getattr(option.type, "choices", value)
        return None if set(value) <= set(choices) else "no longer a choice"
    for option in filter(lambda option: option.required, options):
        given = tuple(f"{name} {flag} " for flag in option.opts)
        if not any(old.startswith(given) and old.endswith("(required)") for old in released):
            return f"{option.opts[0]} is now required"
    arguments = [p for p in command.params if p not in options]
    fewest = sum(not word.startswith("[") for word in words)
    most = math.inf if "..." in line else len(words)
    room = sum(math.inf if argument.nargs < 0 else argument.nargs for argument in arguments)
    fits = sum(argument.required for argument in arguments) <= fewest and room >= most
    return None if fits else "takes another number of arguments"


def setting_fault(config, setting):
    key, has_value, _ = setting.partition("=")
    try:
        overrides = [*NEEDED.get(config, []), setting if has_value else f"{key}={{}}"]
        build(CONFIGS[config], read_settings(None, overrides))
    except InputError as error:
        # Any other complaint is of a value that the other keys' defaults do not go with.
        about_key = f"{key} cannot be" in str(error) or f"{key} must be" in str(error)
        if "unknown setting" in str(error) or (has_value and about_key):
            return str(error)
    return None


def test_no_public_name_or_flag_has_gone():
    faults = {line: name_fault(line) for line in NAMES}
    faults |= {line: command_fault(line) for line in COMMAND_LINES}
    faults |= {" ".join(setting): setting_fault(*setting) for setting in SETTINGS}
    assert len(faults) > 400
    broken = {line: fault for line, fault in faults.items() if fault}
    assert not broken, "users' programs rely on these; docs/formats.md says what may change"


def test_the_attributes_that_the_manual_showed():
    lexicon = Lexicon.from_entries([("AB", ["A", "B"])])
    assert lexicon.tokens[:3] == ["<blk>", "A", "B"] and "AB" in lexicon.words
    assert [(tuple(p.tokens), p.log_prob) for p in lexicon.pronunciations("AB")] == [((1, 2), 0)]
    log_probs = MmiMbrLoss(GraphCompiler(lexicon, ["AB"])).bigram.log_probs()
    assert log_probs.requires_grad and log_probs[1].argmax() == 2
    torch.testing.assert_close(log_probs.exp().sum(1), torch.ones(len(lexicon.tokens)))


def test_every_public_name_and_flag_is_listed():
    new = sorted(set(interface()) - set(LISTING.read_text(encoding="utf-8").splitlines()))
    assert not new, "make them private, or run `python -m tests.compatibility.interface`"


@pytest.mark.parametrize(
    ("today", "breaks"),
    [
        (lambda a, b=1, d=0, *, c=2, e=3: 0, False),
        (lambda a=0, b=1, c=2: 0, False),
        (lambda a, b=1, **settings: 0, False),
        (lambda a, d=0, b=1, *, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda x, b=1, *, c=2: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(today, breaks):
    assert bool(call_fault("a, b=1, *, c=2", today)) == breaks


@pytest.mark.parametrize(
    "line", ["run --old", "run --how VALUE", "run --how slow", "run --how", "run A B", "run A"]
)
def test_a_changed_command_is_noticed(line):
    how = click.Option(["--how"], type=click.Choice(["fast"]), required=line == "run A")
    programs = {"run": click.Command("run", params=[how, click.Argument(["a"])])}
    assert command_fault(line, programs, []) and not command_fault("run --how fast", programs, [])


def test_a_lost_name_or_setting_is_noticed():
    assert name_fault("Lexicon.lost") and name_fault("Lost()") and name_fault("Lexicon.save")
    assert setting_fault("train", "optimizer.lost=1") and setting_fault("train", "loss.labels=lost")
