"""`snowfall-like pretrain`."""

import os
from pathlib import Path

import click

_PATH = click.Path(path_type=Path)


@click.command("pretrain")
@click.option("--config", type=_PATH, help="YAML settings. Without it: TERA at the base size.")
@click.option("--train", type=_PATH, help="A prepared set; it needs no transcripts.")
@click.option("--valid", type=_PATH, help="A prepared set to measure the reconstruction on.")
@click.option("--from-s3prl", type=_PATH, help="Convert this s3prl checkpoint; train nothing.")
@click.option("--out", type=_PATH, required=True, help="The folder for the encoder.")
@click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
def command(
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
    from snowfall_like.pretrain.config import read_pretrain_config
    from snowfall_like.pretrain.task import ERRORS, FORMAT_VERSION, pretrain

    pretrain(read_pretrain_config(config, overrides), train, valid, out)
    if os.environ.get("RANK", "0") != "0":
        return
    errors = read_json(out / ERRORS, FORMAT_VERSION)
    if errors["frames"]:
        click.echo(
            f"L1 error on {errors['frames']:,} masked frames: model {errors['model']:.4f}, "
            f"linear interpolation {errors['interpolation']:.4f}, "
            f"the utterance's mean {errors['mean']:.4f}"
        )
    else:
        click.echo("no validation utterance is long enough to mask a span of")
