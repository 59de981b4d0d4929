"""How a program of ours speaks: its log on stderr, and bad input as one line and status 2."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from snowfall_like.base.errors import InputError


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


@contextmanager
def console() -> Iterator[None]:
    logger = logging.getLogger("snowfall_like")
    logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(_StderrHandler())
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly on this one
    except (InputError, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)
