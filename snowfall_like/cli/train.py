"""`snowfall-like train` and `pretrain`."""

import os
from pathlib import Path

import click

from snowfall_like.cli.options import PATH


@click.command()
@click.option("--config", type=PATH, metavar="YAML", help="Settings; see docs/training.md.")
@click.option("--train", type=PATH, metavar="DIR", required=True, help="Prepared training set.")
@click.option("--valid", type=PATH, metavar="DIR", required=True, help="Prepared validation set.")
@click.option("--lang", type=PATH, metavar="DIR", required=True, help="The folder from `lang`.")
@click.option("--out", type=PATH, metavar="EXP", required=True, help="Where the model goes.")
@click.option("--init", type=PATH, metavar="EXP", help="Fine-tune this model.")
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

    train_acoustic_model(TrainConfig.read(config, overrides, train), train, valid, lang, out, init)


@click.command()
@click.option("--config", type=PATH, help="YAML settings. Without it: TERA at the base size.")
@click.option("--train", type=PATH, help="A prepared set; it needs no transcripts.")
@click.option("--valid", type=PATH, help="A prepared set to measure the reconstruction on.")
@click.option("--from-s3prl", type=PATH, help="Convert this s3prl checkpoint; train nothing.")
@click.option("--out", type=PATH, required=True, help="The folder for the encoder.")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
def pretrain(
    config: Path | None,
    train: Path | None,
    valid: Path | None,
    from_s3prl: Path | None,
    out: Path,
    overrides: tuple[str, ...],
) -> None:
    """Pre-train an encoder on audio without transcripts. Run it again to resume."""
    if from_s3prl is not None:
        if config or train or valid or overrides:
            raise click.UsageError("--from-s3prl takes only --out")
        from snowfall_like.models.encoders.s3prl import convert_s3prl

        encoder = convert_s3prl(from_s3prl, out)
        click.echo(
            f"{out}: {encoder.num_hidden_layers} layers of width {encoder.hidden_size} "
            f"over {encoder.input_dim} input channels"
        )
        return
    if train is None or valid is None:
        raise click.UsageError("give --train and --valid, or --from-s3prl")

    from snowfall_like.base.storage import read_json
    from snowfall_like.training.pretrain import task
    from snowfall_like.training.pretrain.config import read_pretrain_config

    task.pretrain(read_pretrain_config(config, overrides), train, valid, out)
    if os.environ.get("RANK", "0") != "0":
        return
    errors = read_json(out / task.ERRORS, task.FORMAT_VERSION)
    if errors["frames"]:
        click.echo(
            f"L1 error on {errors['frames']:,} masked frames: model {errors['model']:.4f}, "
            f"linear interpolation {errors['interpolation']:.4f}, "
            f"the utterance's mean {errors['mean']:.4f}"
        )
    else:
        click.echo("no validation utterance is long enough to mask a span of")
