"""`snowfall-like demo`."""

from pathlib import Path

import click

from snowfall_like.cli.recipe import FOLDER, stage_options


@click.command("demo")
@click.option("--out", type=FOLDER, default="out/demo", show_default=True, help="Folder to write.")
@stage_options
def command(
    out: Path, stage: int, stop_stage: int | None, device: str | None, overrides: tuple[str, ...]
) -> None:
    """Train a recogniser on generated speech, and print its WER on new voices and sentences.

    The stages are 0 generate, 1 prepare, 2 lang, 3 train, 4 decode and 5 score.
    """
    from snowfall_like.recipes.demo import demo_stages
    from snowfall_like.recipes.runner import run_stages

    run_stages(demo_stages(out, overrides, device), out, stage, stop_stage)
