"""`snowfall-like doctor`."""

import click

from snowfall_like.doctor import findings, install


@click.command("doctor")
@click.option(
    "--fix",
    is_flag=True,
    help="Install what is missing, and k2 for this torch. If there is none, but torch "
    f"{install.PINNED_TORCH} fits this Python and GPU, that torch and its k2 replace this one.",
)
@click.option("--no-k2", is_flag=True, help="With --fix: install no k2, so a sound torch stays.")
def command(fix: bool, no_k2: bool) -> None:
    """Check Python, torch, k2 and the GPU against each other. The status is 1 if they do not fit.

    Having no k2 or no GPU is no fault. Having a GPU that cannot be used is one.
    """
    found = findings.examine()
    if fix:
        found = install.repair(found, with_k2=not no_k2)
    click.echo("\n".join(findings.report(found)))
    if advice := findings.advice(found, repaired=fix):
        click.echo(f"error: {advice}", err=True)
        raise SystemExit(1)
