"""`snowfall-like train`."""

from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command("train")
@click.option("--config", type=_PATH, metavar="YAML", help="Settings; see docs/training.md.")
@click.option("--train", type=_PATH, metavar="DIR", required=True, help="Prepared training set.")
@click.option("--valid", type=_PATH, metavar="DIR", required=True, help="Prepared validation set.")
@click.option("--lang", type=_PATH, metavar="DIR", required=True, help="The folder from `lang`.")
@click.option("--out", type=_PATH, metavar="EXP", required=True, help="Where the model goes.")
@click.option("--init", type=_PATH, metavar="EXP", help="Fine-tune this model.")
@click.argument("overrides", nargs=-1, metavar="[SECTION.KEY=VALUE]...")
def command(
    config: Path | None,
    train: Path,
    valid: Path,
    lang: Path,
    out: Path,
    init: Path | None,
    overrides: tuple[str, ...],
) -> None:
    """Train an acoustic model with MMI and MBR.

    The same command carries on with an interrupted run, and runs under torchrun on several GPUs.
    """
    from snowfall_like.training.acoustic import TrainConfig, train_acoustic_model

    train_acoustic_model(TrainConfig.read(config, overrides), train, valid, lang, out, init)
