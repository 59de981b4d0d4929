"""The program behind a recipe's comparison stage. Its arguments are --out and the config."""

from pathlib import Path

import click

from snowfall_like.base.storage import write_text
from snowfall_like.cli.recipe_script import run_script
from snowfall_like.recipes.comparison import compare_objectives
from snowfall_like.recipes.recipe import Recipe


@click.command()
@click.argument("out", type=Path)
@click.argument("config", type=Path)
def main(out: Path, config: Path) -> None:
    table = compare_objectives(Recipe.read(out, config, (), shipped=True))
    write_text(config.with_name("results.md"), table + "\n")
    click.echo(table)


if __name__ == "__main__":
    run_script(main, "run_comparison")
