"""What the command lines of the demo and of the recipes in egs/ have in common."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from snowfall_like.base.errors import InputError
from snowfall_like.cli import log_to_stderr

SOURCE = click.Path(path_type=Path, exists=True, resolve_path=True)
FOLDER = click.Path(path_type=Path, file_okay=False)
_NUMBER = click.IntRange(min=0)


def stage_options(function: Callable[..., None]) -> Callable[..., None]:
    """Adds the parameters `stage`, `stop_stage` and `overrides`."""
    for option in (
        click.argument("overrides", nargs=-1, metavar="[SECTION.KEY=VALUE]..."),
        click.option("--stop-stage", type=_NUMBER, metavar="M", help="The last stage to run."),
        click.option(
            "--stage", type=_NUMBER, default=0, metavar="N", help="The first stage to run."
        ),
    ):
        function = option(function)
    return function


def run_script(command: click.Command, name: str) -> None:
    """Run `command` with the logging and the error messages of `snowfall-like`."""
    log_to_stderr()
    try:
        command(prog_name=name)
    except (InputError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)
