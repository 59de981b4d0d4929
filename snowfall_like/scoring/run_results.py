"""What a run's folder holds for the report: training curves and scored decodings."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from snowfall_like.base.storage import check_version, read_json
from snowfall_like.base.textio import read_lines
from snowfall_like.lang.spelling import is_unspaced
from snowfall_like.scoring import wer
from snowfall_like.scoring.charts import Point
from snowfall_like.scoring.transcripts import Transcripts, read_kaldi_text, read_speakers
from snowfall_like.scoring.wer import Pairs, Score

logger = logging.getLogger(__name__)

_METRICS_VERSION = 1
_LARGEST = 1e30  # past this a figure is an overflow, and no axis could show it

Curves = dict[str, dict[str, list[Point]]]  # by figure, then by split


@dataclass(frozen=True)
class Decoding:
    name: str
    unit: str  # "word", "char", or "token" for lexicon-free decoding of phones
    refs: Transcripts
    hyps: Transcripts
    speakers: dict[str, str]
    settings: dict[str, Any]  # of the search

    @property
    def measure(self) -> str:
        return "token error rate" if self.unit == "token" else wer.measure(self.unit)

    @cached_property
    def pairs(self) -> Pairs:
        return wer.pair_up(self.refs, self.hyps, unit=self.unit)

    @cached_property
    def scores(self) -> dict[str, Score]:
        """By utterance."""
        return {name: wer.score_utterance(*pair) for name, pair in self.pairs.items()}

    @cached_property
    def total(self) -> Score:
        return sum(self.scores.values(), Score())

    def includes(self, part: "Decoding | None") -> bool:
        """Whether all of `part`'s utterances are here. Ids alone may recur in another set."""
        return part is not None and all(
            (self.refs.get(name), self.speakers.get(name)) == (words, part.speakers.get(name))
            for name, words in part.refs.items()
        )

    def without(self, tuning: "Decoding") -> "Decoding | None":
        """The rest, under a name that says so. None if it has no words."""
        refs = {name: words for name, words in self.refs.items() if name not in tuning.refs}
        hyps = {name: words for name, words in self.hyps.items() if name in refs}
        left_out = "utterances" if len(set(self.speakers.values())) == 1 else "speakers"
        name = f"{self.name} without the tuning {left_out}"
        return replace(self, name=name, refs=refs, hyps=hyps) if any(refs.values()) else None

    def percent_outside(self, vocabulary: Collection[str]) -> float | None:
        """Of the references' words. None if there is no `vocabulary`, or they are not words."""
        words = [word.casefold() for words in self.refs.values() for word in words]
        if not (vocabulary and words) or self.unit == "token" or is_unspaced("".join(words)):
            return None
        return 100 * sum(word not in vocabulary for word in words) / len(words)

    def remarks(self, vocabulary: Collection[str]) -> list[str]:
        """What belongs beside a word error rate."""
        remarks = []
        if self.unit == "word":
            pairs = wer.pair_up(self.refs, self.hyps, unit="char").values()
            errors = sum(Levenshtein.distance(*pair) for pair in pairs)
            remarks.append(f"CER {100 * errors / max(sum(len(ref) for ref, _ in pairs), 1):.2f}%")
        if (outside := self.percent_outside(vocabulary)) is not None:
            remarks.append(f"{outside:.1f}% of the words outside the LM")
        return remarks

    def by_speaker(self) -> dict[str, Score]:
        """Empty if nobody's speaker is known, in which case each is named by its utterance."""
        totals: defaultdict[str, Score] = defaultdict(Score)
        if any(speaker != name for name, speaker in self.speakers.items()):
            for name, score in self.scores.items():
                totals[self.speakers.get(name, name)] += score
        return dict(totals)

    def confusions(self) -> Counter[tuple[str, str]]:
        """How often each reference word became each other word; `wer.GAP` is no word."""
        wrong = (self.pairs[name] for name, score in self.scores.items() if score.errors)
        return Counter((a, b) for pair in wrong for a, b in wer.align_words(*pair) if a != b)


def read_run_curves(out: Path) -> Curves:
    """Those of a recipe's folder or of a model's. Empty if it has none."""
    places = (out / "exp" / "metrics.jsonl", out / "metrics.jsonl")
    return next((read_curves(path) for path in places if path.is_file()), {})


def read_vocabulary(out: Path) -> set[str]:
    """The words of the graph of a recipe's model, case-folded. Empty if there is none."""
    path = out / "exp" / "lang" / "words.txt"
    return {line.split()[0].casefold() for _, line in read_lines(path)} if path.is_file() else set()


def read_tuning(out: Path) -> Decoding | None:
    """What a recipe tuned its decoder on."""
    folder = out / "tuning"
    return read_decoding(folder, "tuning") if (folder / "wer.json").is_file() else None


def read_decoding(folder: Path, name: str, unit: str | None = None) -> Decoding:
    """It is scored in `unit`, or else in the one that it was decoded with."""
    stored = read_json(folder / "wer.json", wer.FORMAT_VERSION)
    own = str(stored.get("unit", "word"))
    return Decoding(
        name=name,
        unit=own if own == "token" else unit or own,
        refs=read_kaldi_text(folder / "ref.txt"),
        hyps=read_kaldi_text(folder / "hyp.txt"),
        speakers=read_speakers(folder / "utt2spk") if (folder / "utt2spk").exists() else {},
        settings=stored["settings"] if isinstance(stored.get("settings"), dict) else {},
    )


def read_decodings(out: Path, unit: str | None = None) -> list[Decoding]:
    """The scored folders in OUT/decode, or in OUT if it is one. The topmost comes first."""
    top = out if (out / "wer.json").is_file() else out / "decode"
    records: dict[Path, dict[str, Any]] = {}
    decodings = []
    for folder in sorted(mark.parent for mark in top.rglob("wer.json")):
        relative = folder.relative_to(out)
        if any(part.startswith(".") for part in relative.parts):  # an unfinished atomic write
            continue
        stored = records[folder] = read_json(folder / "wer.json", wer.FORMAT_VERSION)
        if (main := records.get(folder.parent)) and folder.name == stored.get("method"):
            if stored.get("model") != main.get("model"):
                logger.warning("%s is left out: it is from an earlier model", folder)
                continue
            if stored == main:
                continue  # `decode` writes its first method's result in both places
        name = str(relative) if relative.parts else out.resolve().name
        decodings.append(read_decoding(folder, name, unit))
    return decodings


def read_curves(path: Path) -> Curves:
    """Each figure of metrics.jsonl against the step. `kept` is the share of frames kept."""
    curves: Curves = {}
    for number, line in read_lines(path):
        try:
            record = json.loads(line)
            figures = {key: value for key, value in record.items() if _is_number(value)}
            step, split = figures.pop("step"), str(record["split"])
        except (ValueError, KeyError, AttributeError, RecursionError):
            # A run that was killed, or is still going, can leave half a line.
            logger.warning("%s:%d: left out, as it is not a whole record", path, number)
            continue
        check_version(figures.pop("format_version", None), _METRICS_VERSION, path)
        if figures.get("all_frames", 0) >= 1 and "frames" in figures:
            figures["kept"] = 100.0 * figures["frames"] / figures["all_frames"]
        for name, value in figures.items():
            curves.setdefault(name, {}).setdefault(split, []).append((step, value))
    return curves


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < _LARGEST
