"""What do errors in the transcripts cost, and how much does `loss.transcript_errors` win back?

Run `python -m local.compare_faulty RECIPE OUT`, on a finished mini recipe. Run it again to resume.
"""

import gzip
import json
import random
from pathlib import Path

import click

from snowfall_like.base.storage import atomic_path
from snowfall_like.cli import main as snowfall_like
from snowfall_like.scoring.markdown import markdown_table

_CUTS = "cuts.jsonl.gz"
# An unsure model keeps many paths alive, so the search is narrower than the recipe's.
_SEARCH = "lm_scale=1.2", "search_beam=16", "max_active=3000"


def damaged(text: str, words: list[str], rate: float) -> str:
    """`rate` of the words replaced, given a neighbour or left out. Equal texts fare alike."""
    rng, result = random.Random(text), list[str]()
    for word in text.split():
        faults: list[list[str]] = [[rng.choice(words)], [word, rng.choice(words)], []]
        result += rng.choice(faults) if rng.random() < rate else [word]
    return " ".join(result)


def write_damaged(prepared: Path, out: Path, rate: float) -> None:
    """A prepared set that shares the features. Wrong words are drawn from the running text."""
    cuts = [
        json.loads(line) for line in gzip.decompress((prepared / _CUTS).read_bytes()).splitlines()
    ]
    supervisions = [supervision for cut in cuts for supervision in cut["supervisions"]]
    words = [word for supervision in supervisions for word in supervision["text"].split()]
    for supervision in supervisions:
        supervision["text"] = damaged(supervision["text"], words, rate)
    with atomic_path(out) as folder:
        folder.mkdir()
        for path in prepared.iterdir():
            if path.is_file() and path.name != _CUTS:
                (folder / path.name).symlink_to(path.resolve())
        (folder / _CUTS).write_bytes(gzip.compress("\n".join(map(json.dumps, cuts)).encode()))


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("recipe", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--rate", type=click.FloatRange(0, 1, max_open=True), default=0.3)
@click.option("--steps", type=click.IntRange(min=1), default=800)
def main(recipe: Path, out: Path, rate: float, steps: int) -> None:
    clean, faulty, dev = recipe / "data" / "train", out / f"data-{rate}", recipe / "data" / "dev"
    out.mkdir(parents=True, exist_ok=True)
    if not faulty.exists():
        write_damaged(clean, faulty, rate)
    arms = {"tolerant": (faulty, rate), "damaged": (faulty, 0), "clean": (clean, 0)}
    rows = []
    for name, (train, expected) in arms.items():
        exp = out / name
        for command in (
            (
                *("train", "--config", recipe / "base.yaml", "--train", train, "--valid", dev),
                *("--lang", recipe / "lang", "--out", exp, f"loss.transcript_errors={expected}"),
                *(f"training.steps={steps}", "training.minutes=null"),
            ),
            ("decode", exp, dev, "--out", exp / "decode", *_SEARCH),
        ):
            snowfall_like([str(word) for word in command], standalone_mode=False)
        rows.append([name, f"{json.loads((exp / 'decode' / 'wer.json').read_text())['wer']:.2f}"])
    click.echo(markdown_table(["Run", "WER"], rows))


if __name__ == "__main__":
    main()
