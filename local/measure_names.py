"""How many of the words outside the LM does a list bring in, and what does it cost?

Run `python -m local.measure_names EXP DATA [KEY=VALUE]...`, on a model and a prepared set. The list
has each word of the transcripts that the graph lacks. It is filled up with words of the lexicon
that nobody says, alone and in pairs. Decoding is by best path.
"""

import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from snowfall_like import Recognizer
from snowfall_like.base.config import read_settings
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.recognition.model_scores import model_scores
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import align_words


def filled(names: set[str], unspoken: Sequence[str], size: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    more = (" ".join(rng.choices(unspoken, k=1 + n % 2)) for n in range(size - len(names)))
    return [*sorted(names), *more]


def count(said: Sequence[str], heard: Sequence[str], names: set[str]) -> Counter[str]:
    """An insertion beside a name is an error on other words too."""
    pairs = align_words(said, heard)
    wrong = sum(a != b for a, b in pairs if a not in names)
    found = sum(a == b for a, b in pairs if a in names)
    return Counter(found=found, others=wrong, elsewhere=wrong * names.isdisjoint(said))


@click.command(help=__doc__)
@click.argument("exp", type=click.Path(exists=True, path_type=Path))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("settings", nargs=-1)
@click.option("--phrases", default=1000, help="The length of the list.")
def main(exp: Path, data: Path, settings: tuple[str, ...], phrases: int) -> None:
    logging.disable(logging.INFO)
    recognizer = Recognizer.load(exp, method="best-path", **read_settings(None, settings))
    decoder, scored = recognizer.decoder, list(model_scores(recognizer.scorer, PreparedSet(data)))
    spoken = Counter(word for each in scored for word in each.text.split())
    names = set(spoken).difference(decoder.lang.words)
    unspoken = [word for word in decoder.lang.words if word.isalpha() and word not in spoken]
    total, rows = sum(spoken[name] for name in names), []

    def cost(kind: str | None, seed: int) -> tuple[float, dict[str, Any]]:
        """The CPU time of a call on ten frames, with a list that the decoder has not seen."""
        lists: dict[str, Any] = {kind: filled(names, unspoken, phrases, seed)} if kind else {}
        start = time.process_time()
        decoder.decode([scored[0].log_probs[:10]], **lists)
        return time.process_time() - start, lists

    decoder.load("best-path")
    click.echo(f"A decoder's first list takes {cost('boost', 0)[0]:.1f} CPU seconds.")
    for kind in None, "words", "boost":
        (seconds, lists), counts = cost(kind, 1), Counter[str]()
        for each in scored:
            (heard,) = decoder.decode([each.log_probs], **lists)
            counts += count(each.text.split(), heard.text.split(), names)
        share = f"{100 * counts['found'] / max(total, 1):.1f}"
        rows.append(
            [kind or "none", f"{seconds:.3f}", share, counts["others"], counts["elsewhere"]]
        )
    found = f"Of {total} names, % found"
    header = ["List", "Seconds", found, "Errors on other words", "in utterances with no name"]
    click.echo(markdown_table(header, rows))


if __name__ == "__main__":
    main()
