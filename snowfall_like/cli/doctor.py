import click

from snowfall_like import doctor


@click.command("doctor")
@click.option(
    "--fix",
    is_flag=True,
    help=f"Unless k2 already works, install k2 {doctor.K2_VERSION} with torch "
    f"{doctor.TORCH_VERSION} and numpy 1, in place of the installed ones.",
)
def command(fix: bool) -> None:
    """Check Python, torch, k2 and CUDA against each other. The status is 1 if they do not fit."""
    findings = doctor.examine()
    repaired = fix and not findings.healthy
    if repaired:
        doctor.repair(findings)
        findings = doctor.examine()
    click.echo("\n".join(doctor.report(findings)))
    if not findings.healthy:
        click.echo(f"error: {doctor.advice(findings, repaired)}", err=True)
        raise SystemExit(1)
