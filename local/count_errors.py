"""Which errors could no acoustic model avoid?

Run `python -m local.count_errors LANG DECODE`, on a lang folder and the --out of `decode`.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, product
from pathlib import Path

import click

from snowfall_like import Lang, Lexicon
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import GAP, align_words, read_pairs

_LONGEST_HOMOPHONE = 4  # words


def sounds(lexicon: Lexicon, words: Sequence[str]) -> set[tuple[int, ...]]:
    choices = ([spelling.tokens for spelling in lexicon.pronunciations(word)] for word in words)
    return {sum(choice, ()) for choice in product(*choices)}


def count_errors(lang: Lang, said: Sequence[str], heard: Sequence[str], known: set[str]) -> Counter:
    """Errors in a row share one cause."""
    counts: Counter[str] = Counter()
    for wrong, group in groupby(align_words(said, heard), lambda pair: pair[0] != pair[1]):
        run = list(group)
        if not wrong:
            continue
        ref, hyp = ([word for word in side if word != GAP] for side in zip(*run, strict=True))
        is_short = len(run) <= _LONGEST_HOMOPHONE
        if not known.issuperset(ref):
            counts["a word outside the LM"] += len(run)
        elif is_short and sounds(lang.lexicon, ref) & sounds(lang.lexicon, hyp):
            counts["other words with the same tokens"] += len(run)
        else:
            counts["other tokens"] += len(run)
    return counts


@click.command(help=__doc__)
@click.argument("folder", metavar="LANG", type=click.Path(exists=True, path_type=Path))
@click.argument("decode", type=click.Path(exists=True, path_type=Path))
def main(folder: Path, decode: Path) -> None:
    lang, pairs = Lang.load(folder), read_pairs(decode / "ref.txt", decode / "hyp.txt").values()
    known, words = set(lang.words), sum(len(said) for said, _ in pairs)
    counts = sum((count_errors(lang, *pair, known) for pair in pairs), Counter[str]())
    rows = [[cause, count, f"{100 * count / words:.2f}"] for cause, count in sorted(counts.items())]
    click.echo(markdown_table(["Runs of errors with", "Errors", "Points of WER"], rows))


if __name__ == "__main__":
    main()
