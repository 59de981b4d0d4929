"""`snowfall-like doctor` and `gpu-check`."""

import os
import tempfile
from pathlib import Path

import click

from snowfall_like.diagnostics.doctor import findings, install

_GPU_JOBS = ("kernels", "loss", "host", "ctc", "step", "demo")


@click.command("doctor")
@click.option(
    "--fix",
    is_flag=True,
    help="Install what is missing, and k2 if there is one for this torch. "
    "A torch that works is never replaced by an older one.",
)
@click.option("--no-k2", is_flag=True, help="With --fix: install no k2.")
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


@click.command("gpu-check")
@click.option(
    "--device",
    type=click.Choice(["cuda", "cpu"]),
    default="cuda",
    help="`cpu` rehearses, at a small size and with the kernels in Triton's interpreter.",
)
@click.option("--only", multiple=True, type=click.Choice(_GPU_JOBS), help="Run only these jobs.")
def gpu_check(device: str, only: tuple[str, ...]) -> None:
    """Check the kernels against the CPU's, time the loss and a training step, and run the demo.

    It prints a table for a bug report. The status is 1 if a result is wrong, but not if it is slow.
    """
    if device == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is imported

    from snowfall_like.base.device import choose_device
    from snowfall_like.diagnostics.gpu_check import FAILED, FULL, REHEARSAL, GpuCheck

    sizes = FULL if device == "cuda" else REHEARSAL
    with tempfile.TemporaryDirectory() as folder:
        check = GpuCheck(choose_device(device), Path(folder), sizes)
        rows = check.run(only or _GPU_JOBS)
    click.echo(check.as_text(rows))
    if any(row.verdict == FAILED for row in rows):
        raise SystemExit(1)
