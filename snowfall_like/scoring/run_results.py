"""What a run's folder holds for the report: training curves and scored decodings."""

import json
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from snowfall_like.base.storage import check_version, read_json
from snowfall_like.base.textio import read_lines
from snowfall_like.scoring import wer
from snowfall_like.scoring.charts import Point
from snowfall_like.scoring.transcripts import read_kaldi_text, read_speakers
from snowfall_like.scoring.wer import Pairs, Score

logger = logging.getLogger(__name__)

_METRICS_VERSION = 1
_LARGEST = 1e30  # past this a figure is an overflow, and no axis could show it

Curves = dict[str, dict[str, list[Point]]]  # by figure, then by split


@dataclass(frozen=True)
class Decoding:
    name: str
    unit: str  # "word", "char", or "token" for lexicon-free decoding of phones
    pairs: Pairs
    scores: dict[str, Score]  # by utterance
    speakers: dict[str, str]
    settings: dict[str, Any]  # of the search

    @property
    def measure(self) -> str:
        return "token error rate" if self.unit == "token" else wer.measure(self.unit)

    @cached_property
    def total(self) -> Score:
        return sum(self.scores.values(), Score())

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


def find_metrics(out: Path) -> Path | None:
    places = (out / "exp" / "metrics.jsonl", out / "metrics.jsonl")
    return next((path for path in places if path.is_file()), None)


def read_decodings(out: Path, unit: str | None = None) -> list[Decoding]:
    """The scored folders in OUT/decode, or in OUT if it is one. The topmost is the main result.

    Each is scored in `unit`, or else in the one that it was decoded with.
    """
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
        own = str(stored.get("unit", "word"))
        chosen = own if own == "token" else unit or own
        refs, hyps = (read_kaldi_text(folder / name) for name in ("ref.txt", "hyp.txt"))
        pairs = wer.pair_up(refs, hyps, folder / "hyp.txt", chosen)
        decodings.append(
            Decoding(
                name=str(relative) if relative.parts else out.resolve().name,
                unit=chosen,
                pairs=pairs,
                scores={name: wer.score_utterance(*pair) for name, pair in pairs.items()},
                speakers=read_speakers(folder / "utt2spk") if (folder / "utt2spk").exists() else {},
                settings=stored["settings"] if isinstance(stored.get("settings"), dict) else {},
            )
        )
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
