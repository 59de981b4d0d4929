"""Word and character error rates, and alignments.

Up to a million pairs of a reference and a hypothesis word, an utterance is aligned as Kaldi
does it, or in sclite's formats as sclite does. A longer one goes to RapidFuzz, whose
memory follows the length. Its total is Kaldi's, but may be divided differently among the kinds.
"""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import kaldialign

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import is_turkic, lower
from snowfall_like.base.storage import write_json, write_result
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.spelling import is_unspaced
from snowfall_like.scoring.alternatives import sclite_alignment
from snowfall_like.scoring.sides import Form, read_sides
from snowfall_like.scoring.transcripts import (
    Transcripts,
    as_field,
    line_of,
    write_transcripts,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Both count reference words times hypothesis words of one utterance. kaldialign divides errors into
# kinds as Kaldi does, but holds 4 bytes a cell. RapidFuzz's memory follows the length alone.
_KALDI_CELLS = 1_000_000
MAX_ALIGNMENT_CELLS = 100_000_000_000
GAP = ""  # the other side of an insertion or a deletion
_CHARACTER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]|.")  # a tag such as <UNK> is one

Unit = Literal["word", "char"]
Pairs = dict[str, tuple[Sequence[str], Sequence[str]]]  # id: (reference, hypothesis)


class _ScliteReference(list[str]):
    """Aligned at sclite's costs, which may take an error more to get more words right."""


@dataclass(frozen=True)
class Score:
    words: int = 0  # in the references
    ins: int = 0
    dels: int = 0
    subs: int = 0

    @property
    def errors(self) -> int:
        return self.ins + self.dels + self.subs

    @property
    def wer(self) -> float:
        """Per cent. With no reference words, each insertion counts as 100."""
        return 100.0 * self.errors / max(self.words, 1)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.words + other.words,
            self.ins + other.ins,
            self.dels + other.dels,
            self.subs + other.subs,
        )

    def kaldi_line(self, unit: str = "word") -> str:
        kinds = f"{self.ins} ins, {self.dels} del, {self.subs} sub"
        return f"%{measure(unit)} {self.wer:.2f} [ {self.errors} / {self.words}, {kinds} ]"

    def as_dict(self) -> dict[str, Any]:
        totals = {"wer": self.wer, "errors": self.errors, "words": self.words}
        return {**totals, "ins": self.ins, "del": self.dels, "sub": self.subs}


def measure(unit: str) -> str:
    return "CER" if unit == "char" else "WER"


def score(refs: Transcripts, hyps: Transcripts, unit: str = "word") -> Score:
    """Errors pooled over all reference words, or characters."""
    return pooled(pair_up(refs, hyps, unit=unit))


def pooled(pairs: Pairs) -> Score:
    return sum((score_utterance(*pair) for pair in pairs.values()), Score())


def score_utterance(ref: Sequence[str], hyp: Sequence[str]) -> Score:
    marks = [operation(*pair) for pair in align_words(ref, hyp)]
    return Score(len(ref), *map(marks.count, "IDS"))


def align_words(ref: Sequence[str], hyp: Sequence[str]) -> list[tuple[str, str]]:
    """(reference word, hypothesis word) in order, with `GAP` where one side has none."""
    if len(ref) * len(hyp) <= _KALDI_CELLS:
        if isinstance(ref, _ScliteReference):
            return sclite_alignment(ref, hyp, GAP)
        return kaldialign.align(list(ref), list(hyp), GAP)
    from rapidfuzz.distance import Levenshtein

    aligned: list[tuple[str, str]] = []
    for run in Levenshtein.opcodes(ref, hyp):
        said, heard = ref[run.src_start : run.src_end], hyp[run.dest_start : run.dest_end]
        aligned += zip_longest(said, heard, fillvalue=GAP)
    return aligned


def read_pairs(
    ref_path: StrPath,
    hyp_path: StrPath,
    unit: str = "word",
    encoding: str | None = None,
    form: Form | None = None,
) -> Pairs:
    """Without `form`, the files are as `write_scores` leaves them."""
    refs, hyps, is_sclites = read_sides(ref_path, hyp_path, encoding, form or Form())
    if not any(refs.values()):
        message = "the references have no words; write each line as `ID WORD WORD...`"
        raise InputError(message, ref_path)
    _check_unit(refs, unit)
    pairs = pair_up(refs, hyps, hyp_path, unit)
    if is_sclites:
        return {name: (_ScliteReference(ref), hyp) for name, (ref, hyp) in pairs.items()}
    return pairs


def pair_up(
    refs: Transcripts, hyps: Transcripts, hyp_path: StrPath | None = None, unit: str = "word"
) -> Pairs:
    """Each reference with its hypothesis, ready to compare unit by unit."""
    if unit == "char":
        refs, hyps = _characters(refs), _characters(hyps)
    if strangers := [name for name in hyps if name not in refs]:
        message = f"{len(strangers)} id(s) of the hypotheses have no reference: {_some(strangers)}"
        line = line_of(strangers[0], hyp_path)
        raise InputError(f"{message}; give the references of the same set", hyp_path, line)
    if missing := [name for name in refs if name not in hyps]:
        logger.warning(
            "%d id(s) have no hypothesis%s and count as deletions: %s",
            *(len(missing), f" in {hyp_path}" if hyp_path else "", _some(missing)),
        )
    pairs: Pairs = {name: (refs[name], hyps.get(name, [])) for name in sorted(refs)}
    for name, (ref, hyp) in pairs.items():
        if len(ref) * len(hyp) > MAX_ALIGNMENT_CELLS:
            message = f"{name!r} has {len(ref):,} by {len(hyp):,} {unit}s to align, over the limit"
            raise InputError(f"{message} of {MAX_ALIGNMENT_CELLS:,} pairs; split it", hyp_path)
    spelling = _reference_spelling(refs, hyps)
    if not spelling:
        return pairs
    example = "{!r} to {!r}".format(*min(spelling.items()))
    logger.info("one side has a single letter case, so case is ignored: matched %s", example)
    return {
        name: ([spelling.get(w, w) for w in ref], [spelling.get(w, w) for w in hyp])
        for name, (ref, hyp) in pairs.items()
    }


def write_scores(
    out_dir: StrPath,
    refs: Transcripts,
    hyps: Transcripts,
    speakers: Mapping[str, str] | None = None,
    extra: Mapping[str, Any] | None = None,
    unit: str = "word",
) -> Score:
    """Write ref.txt, hyp.txt, alignments.txt, utt2spk and last wer.json, with `extra` in it."""
    folder = Path(out_dir)
    _check_unit(refs, unit)
    pairs = pair_up(refs, hyps, unit=unit)
    total = pooled(pairs)
    # A folder with a wer.json is complete, so an old one must not outlive the files beside it.
    (folder / "wer.json").unlink(missing_ok=True)
    write_transcripts(folder / "ref.txt", refs)
    write_transcripts(folder / "hyp.txt", hyps)
    write_alignments(folder / "alignments.txt", pairs)
    by_id = {name: [as_field((speakers or {}).get(name) or name)] for name in refs}
    write_transcripts(folder / "utt2spk", by_id)
    write_json(
        folder / "wer.json", {"unit": unit, **(extra or {}), **total.as_dict()}, FORMAT_VERSION
    )
    return total


def write_alignments(path: StrPath, pairs: Pairs) -> None:
    """Four lines an utterance, in the layout of Kaldi's per_utt files."""
    lines = []
    for name, pair in pairs.items():
        aligned = align_words(*pair)
        marks = [operation(ref, hyp) for ref, hyp in aligned]
        rows = {
            "ref": [ref or "***" for ref, _ in aligned],
            "hyp": [hyp or "***" for _, hyp in aligned],
            "op ": marks,
        }
        widths = [max(map(len, column)) for column in zip(*rows.values(), strict=True)]
        for label, row in rows.items():
            lines.append(" ".join([as_field(name), label, *map(str.ljust, row, widths)]).rstrip())
        lines.append(" ".join([as_field(name), "#csid", *(str(marks.count(m)) for m in "CSID")]))
    write_result(path, "".join(line + "\n" for line in lines))


def operation(ref: str, hyp: str) -> str:
    """C, S, I or D for an aligned pair: correct, substituted, inserted or deleted."""
    return "C" if ref == hyp else "I" if ref == GAP else "D" if hyp == GAP else "S"


def _characters(transcripts: Transcripts) -> Transcripts:
    return {
        name: [part for word in words for part in _CHARACTER.findall(word)]
        for name, words in transcripts.items()
    }


def _check_unit(refs: Transcripts, unit: str) -> None:
    if unit == "word" and is_unspaced("".join(map("".join, refs.values()))):
        logger.warning(
            "the references are in a script without spaces, where a word error rate depends on "
            "how the text was divided; use --unit char"
        )


def _reference_spelling(refs: Transcripts, hyps: Transcripts) -> dict[str, str]:
    """Words to respell so that letter case is ignored. It counts if both sides mix cases."""
    sides = [{word for words in side.values() for word in words} for side in (refs, hyps)]
    if not any(map(_has_one_case, sides)):
        return {}
    # Not `casefold`, which would also make one word of "maße" and "masse".
    turkic = is_turkic(word for side in (refs, hyps) for words in side.values() for word in words)
    usual = {lower(word, turkic): word for word in sorted(sides[0])}
    respelled = {word: usual.get(lower(word, turkic), word) for word in sides[0] | sides[1]}
    return {word: other for word, other in respelled.items() if word != other}


def _has_one_case(words: Iterable[str]) -> bool:
    letters = "".join(word for word in words if word[:1] not in "<[")
    letters = letters.replace("ß", "")  # which normalised text has among its capitals
    return letters in (letters.upper(), letters.lower())


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
