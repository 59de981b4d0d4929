"""`snowfall-like decode`."""

from pathlib import Path
from typing import Any

import click

from snowfall_like.cli.options import DEVICE, PATH, encoding_option, unit_option


def _numbers(ctx: click.Context, option: click.Parameter, text: str | None) -> list[float]:
    try:
        return [] if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a number or a list such as 0.8,1,1.2") from None


@click.command()
@click.argument("arguments", nargs=-1, metavar="EXP DIR [KEY=VALUE]...")
@click.option("--out", required=True, type=PATH, help="Folder for hyp.txt, ref.txt and wer.json.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="NAME[,NAME]",
    help="best-path, nbest-rescore, lattice-rescore, neural-rescore, consensus, "
    "lexicon-free or oracle. Several share the network's pass and the lattices.  "
    "[default: the model's own]",
)
@click.option("--search", type=click.Choice(["fused", "k2"]), help="[default: fused]")
@click.option("--lang", type=PATH, help="Decode with this lang folder, not the model's own.")
@click.option("--rescore-lm", type=PATH, help="A larger ARPA language model for rescoring.")
@click.option("--neural-lm", metavar="NAME", help="From `lm train-neural`, or of Hugging Face.")
@click.option(
    "--lm-scale", "lm_scales", callback=_numbers, metavar="X[,X]", help="Several: a sweep."
)
@click.option(
    "--word-penalty", "word_penalties", callback=_numbers, metavar="X[,X]", help="Several: a sweep."
)
@click.option("--sweep", is_flag=True, help="Try a grid around the present scale and penalty.")
@click.option(
    "--save-best",
    is_flag=True,
    help="Store the first method, its settings and its LMs with the model.",
)
@click.option("--speakers", type=PATH, help="Decode only the speakers listed in this file.")
@click.option("--words", type=PATH, help="New words: lines of `WORD` or `WORD PH O NES`.")
@click.option("--boost", type=PATH, help="Phrases to favour, one a line.")
@click.option("--save-lattices", is_flag=True, help="Write OUT/lattices/ID.fst.txt for OpenFst.")
@click.option("--log-probs", type=PATH, help="Decode this folder of ID.npy from any CTC model.")
@click.option("--tokens", type=PATH, help="The token table of --log-probs.")
@click.option("--ref", type=PATH, help="Lines of `ID WORDS` to score against, in place of DIR's.")
@unit_option
@encoding_option
@click.option("--device", type=DEVICE, default="auto")
def command(arguments: tuple[str, ...], methods: tuple[str, ...], **options: Any) -> None:
    """Decode the prepared set DIR with EXP, a model folder or a hub name, and print the WER.

    KEY=VALUE sets a beam or another setting, such as search_beam=14. With --log-probs, give --lang
    or EXP for the graph; DIR or --ref, for the references, is optional.
    """
    from snowfall_like.base.config import read_settings
    from snowfall_like.recognition.job import DecodeJob, decode

    settings = [word for word in arguments if "=" in word and not Path(word).exists()]
    folders: list[Path | None] = [Path(word) for word in arguments if word not in settings]
    if len(folders) > 2 or (len(folders) < 2 and options["log_probs"] is None):
        raise click.UsageError("give EXP and DIR, or --log-probs with --tokens and --lang")
    exp, data, *_ = *folders, None, None
    names = [name.strip() for listed in methods for name in listed.split(",")]
    job = DecodeJob(exp, data, settings=read_settings(None, settings), methods=names, **options)
    results, skipped = decode(job)
    for (method, weights), score, unit in results:
        line = score.kaldi_line(unit)
        if len(results) > 1 or job.grid.has_choice:
            line += f" {method} lm_scale={weights.lm_scale:g} word_penalty={weights.word_penalty:g}"
        click.echo(line + (" (tokens, not words)" if unit == "token" else ""))
    if skipped:
        click.echo(f"error: {len(skipped)} file(s) could not be read and were skipped", err=True)
        raise SystemExit(1)
