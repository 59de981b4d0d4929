"""Measure grammars, keyword search, and joined clips of different levels, on a prepared set.

local/python.sh -m local.measure_recognition grammar EXP data/dev --speakers speakers/tuning.txt
"""

import math
import random
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from snowfall_like import Decoder, InputError
from snowfall_like.base.console import console
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.decoding.decode_config import DECODER_KEYS, AudioConfig, overridden
from snowfall_like.decoding.vocabulary.keywords import Keywords
from snowfall_like.recognition.audio_scores import AudioScorer
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.recognition.model_scores import read_speaker_list
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import score_utterance

LISTED = 200  # phrases or keywords
PHRASE_WORDS, PHRASE_PAUSE_SECONDS = range(2, 7), 0.15
KEYWORD_PHONES, KEYWORD_LETTERS = 6, 7
CLIPS, CLIPS_IN_A_FILE = 120, 10

Rows = Iterator[Sequence[Any]]  # a table's header, and then its rows


class Measures:
    def __init__(self, exp: Path, data: Path, speakers: Path, listing: Path) -> None:
        self.exp, self.listing, self.random = Experiment.load(exp), listing, random.Random(0)
        prepared = PreparedSet(data)
        chosen = read_speaker_list(speakers, {each for _, each, _ in prepared.supervisions()})
        self.hop, self.utterances = prepared.front_end.hop_seconds, []
        for position in range(len(prepared)):
            _, features, (supervision,) = prepared.example(prepared.record(position))
            if supervision.speaker in chosen:
                self.utterances.append((features.astype(np.float32), supervision.text))

    def grammar(self) -> Rows:
        """Phrases are what lies between two pauses of an utterance, by forced alignment."""
        phrases: list[tuple[np.ndarray, str]] = []
        aligner = self._decoder()
        for features, text in self.utterances:
            if all(word in self.exp.lexicon for word in text.split()):
                with suppress(InputError):
                    phrases += self._phrases(features, aligner.align(self._scores(features), text))
        self.random.shuffle(phrases)
        listed = list(dict.fromkeys(text for _, text in phrases))[:LISTED]
        self.listing.write_text("\n".join(listed), "utf-8")
        inside = [(self._scores(each), text) for each, text in phrases if text in listed]
        short, whole = (
            [(self._scores(each), "") for each, text in spoken if text not in listed]
            for spoken in (phrases, self.utterances[::3])
        )
        names = f"{len(inside)} listed", f"{len(short)} other phrases", f"{len(whole)} sentences"
        yield "reject_cost", f"{names[0]}, right", *(f"{name}, refused" for name in names[1:])
        for cost in (1, 1.5, 2, 2.5):
            decoder = self._decoder(grammar=self.listing, reject_cost=cost)
            shares = (
                np.mean([decoder.decode([scores])[0].text == text for scores, text in cases])
                for cases in (inside, short, whole)
            )
            yield cost, *(f"{share:.1%}" for share in shares)

    def keywords(self) -> Rows:
        """Long words drawn from the transcripts. A hit is right if its utterance has the word."""
        lexicon, said = self.exp.lexicon, [Counter(text.split()) for _, text in self.utterances]
        long = [
            word
            for word in sorted(set().union(*said))
            if (
                len(lexicon.pronunciations(word)[0].tokens) >= KEYWORD_PHONES
                if word in lexicon
                else len(word) >= KEYWORD_LETTERS
            )
        ]
        listed = set(self.random.sample(long, LISTED))
        self.listing.write_text("\n".join(sorted(listed)), "utf-8")
        decoder, keywords, hits = self._decoder(boost=self.listing), Keywords(self.listing), []
        for features, _ in self.utterances:
            (transcript,) = decoder.decode([self._scores(features)], confidence=True)
            hits.append(list(keywords.hits(transcript)))
        hours = sum(len(features) for features, _ in self.utterances) * self.hop / 3600
        new, spoken = listed.difference(self.exp.lang.words), sum(said, Counter())
        totals = [sum(spoken[word] for word in words) for words in (listed, new)]
        recalls = f"Recall of {totals[0]}", f"Of the {totals[1]} outside the LM"
        yield "Threshold", *recalls, "False alarms an hour", "A keyword in ten hours"
        for threshold in (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9):
            found = [Counter(hit.keyword for hit in own if hit.score >= threshold) for own in hits]
            right = sum((a & b for a, b in zip(found, said, strict=True)), Counter())
            shares = right.total() / totals[0], sum(right[w] for w in new) / max(totals[1], 1)
            rate = (sum(map(Counter.total, found)) - right.total()) / hours
            yield (
                threshold,
                *(f"{s:.1%}" for s in shares),
                f"{rate:.0f}",
                f"{10 * rate / LISTED:.2f}",
            )

    def levels(self) -> Rows:
        """Utterances in random order, given some gains in turn, and joined."""
        clips, decoder = self.random.sample(self.utterances, CLIPS), self._decoder(max_active=2000)
        files = [clips[at : at + CLIPS_IN_A_FILE] for at in range(0, CLIPS, CLIPS_IN_A_FILE)]

        def wer(groups: Sequence[Sequence[tuple[np.ndarray, str]]], scores: Any) -> str:
            texts = [" ".join(text for _, text in group).split() for group in groups]
            found = decoder.decode([scores([x for x, _ in group]) for group in groups])
            pairs = zip(texts, found, strict=True)
            errors = sum(score_utterance(text, each.text.split()).errors for text, each in pairs)
            return f"{100 * errors / sum(map(len, texts)):.2f}"

        def apart(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([*map(self._scores, parts)])

        def joined(gains: Sequence[int], parts: list[np.ndarray], **settings: Any) -> np.ndarray:
            steps = cycle(gain * math.log(10) / 10 for gain in gains)  # features are log powers
            return self._scores(np.concatenate([x + next(steps) for x in parts]), **settings)

        yield f"{sum(len(text.split()) for _, text in clips)} words", "WER"
        yield "alone", wer([[clip] for clip in clips], apart)
        yield "the scores of each alone, joined", wer(files, apart)
        for gains in ((0, -30), (0, -20, -10, -30)):
            yield f"joined at {gains} dB", wer(files, partial(joined, gains))
            yield "with level_jump_db=0", wer(files, partial(joined, gains, level_jump_db=0))

    def _phrases(self, features: np.ndarray, aligned: Any) -> Iterator[tuple[np.ndarray, str]]:
        words = aligned.words
        gaps = [(i, a.end, b.start) for i, (a, b) in enumerate(pairwise(words), 1)]
        cuts = [(i, (a + b) / 2) for i, a, b in gaps if b - a >= PHRASE_PAUSE_SECONDS]
        for (first, start), (last, end) in pairwise(
            [(0, 0), *cuts, (len(words), aligned.duration)]
        ):
            if last - first in PHRASE_WORDS:
                text = " ".join(word.word for word in words[first:last])
                yield features[round(start / self.hop) : round(end / self.hop)], text

    def _decoder(self, **settings: Any) -> Decoder:
        own = {
            k: v for k, v in overridden(self.exp.decoding, settings).items() if k in DECODER_KEYS
        }
        return Decoder(self.exp.lang, frame_seconds=self.exp.model.frame_seconds, **own)

    def _scores(self, features: np.ndarray, **settings: Any) -> np.ndarray:
        config, tokens = AudioConfig(**settings), len(self.exp.lang.tokens)
        return AudioScorer(self.exp.model, tokens, config, torch.device("cpu")).batch([features])[0]


@click.command(help=__doc__)
@click.argument("what", type=click.Choice(["grammar", "keywords", "levels"]))
@click.argument("exp", type=Path)
@click.argument("data", type=Path)
@click.option("--speakers", type=Path, required=True, help="A file of the speakers to use.")
def main(what: str, exp: Path, data: Path, speakers: Path) -> None:
    with console(), tempfile.TemporaryDirectory() as folder:
        header, *rows = getattr(Measures(exp, data, speakers, Path(folder, "listing")), what)()
        click.echo(markdown_table(header, rows))


if __name__ == "__main__":
    main()
