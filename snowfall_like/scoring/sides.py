"""Reading references and hypotheses in whichever formats they have, so that they can be compared.

- Lines whose first fields read as words have no ids, and are paired by their order.
- If either side is in a format of sclite's, letter case counts in neither ids nor words.
- If only one side has punctuation, both are normalised as in `prepare`. sclite would not do that.
"""

import logging
import re
from collections.abc import Iterator
from itertools import chain
from string import ascii_lowercase
from typing import NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import is_turkic, lower
from snowfall_like.base.textio import StrPath
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.scoring.alternatives import closest_readings
from snowfall_like.scoring.timed import by_segment
from snowfall_like.scoring.transcripts import HYP_KEYS, REF_KEYS, Side, Words, by_id, read_side

logger = logging.getLogger(__name__)

_ID_LIKE = re.compile(r"[\d_/]|\w-\w|[a-z]\.[a-z]{3}")
_PUNCTUATED = re.compile(r'[.,;:!?…"”»،؟।]$|[，。、；：？！]')
_STRAY_PUNCTUATION = 0.01  # a few words such as `A.` are a corpus's spelling


class Form(NamedTuple):
    """Whether plain lines begin with `ids`, and whether to `normalise`. None has the files tell."""

    ids: bool | None = True
    normalise: bool | None = False


def read_sides(
    ref_path: StrPath, hyp_path: StrPath, encoding: str | None, form: Form
) -> tuple[Words, Words, bool]:
    """References, hypotheses, and whether either is in a format of sclite's."""
    ids, normalise = form
    ref, hyp = read_side(ref_path, encoding, REF_KEYS), read_side(hyp_path, encoding, HYP_KEYS)
    if ref.is_sclites or hyp.is_sclites:
        return *_as_sclite_reads(ref, hyp), True
    if (
        ref.words is None
        and hyp.words is None
        and not (_have_ids(ref, hyp) if ids is None else ids)
    ):
        refs, hyps = _by_line(ref, hyp)
    else:
        refs, hyps = ref.by_id(), hyp.by_id()
    if normalise is False:
        return refs, hyps, False
    if not (normalise or _is_punctuation_one_sided(refs, hyps)):
        if min(map(_punctuated, (refs, hyps))) >= _STRAY_PUNCTUATION:
            logger.warning("both sides have punctuation, and it counts; remove it to ignore it")
        return _straight(refs), _straight(hyps), False
    logger.info("only one side has punctuation, so both are normalised as in `prepare`")
    turkic = is_turkic(_every_word(refs, hyps))
    refs, hyps = (
        {name: normalise_text(" ".join(words), turkic).split() for name, words in side.items()}
        for side in (refs, hyps)
    )
    return refs, hyps, False


def _straight(side: Words) -> Words:
    return {name: [word.replace("’", "'") for word in words] for name, words in side.items()}


def _have_ids(ref: Side, hyp: Side) -> bool:
    ours, theirs = ([fields[0] for _, fields in side.rows] for side in (ref, hyp))
    rest = "".join(word for _, fields in ref.rows for word in fields[1:] if word[0] not in "<[")
    if 2 * sum(bool(_ID_LIKE.search(name)) for name in ours) > len(ours):
        return True
    # Ids such as a, b and c, or in a letter case or a script that the words do not have.
    if set(ours) == set(ascii_lowercase[: len(ours)]):
        return True
    if rest and rest == rest.upper() and all(any(map(str.islower, name)) for name in ours):
        return True
    if len(set(ours)) < len(ours) or set(ours) != set(theirs) or not rest:
        return False
    if ours != theirs:
        return True
    message = f"the first field, such as {ours[0]!r}, may be an id or a word"
    raise InputError(f"{message}; say which with --ids or --no-ids", ref.path, ref.rows[0][0])


def _by_line(ref: Side, hyp: Side) -> tuple[Words, Words]:
    """An empty line is an utterance with no words, unless the sides only agree without those."""
    every = [[line.split() for _, line in side.lines] for side in (ref, hyp)]
    filled = [[words for words in side if words] for side in every]
    is_spacing = len(filled[0]) == len(filled[1]) and len(every[0]) != len(every[1])
    refs, hyps = filled if is_spacing else every
    if len(refs) != len(hyps):
        raise InputError(
            f"the lines seem to have no ids, and there are {len(hyps)} here and {len(refs)} in "
            f"{ref.path}; give each reference one line, or if they have ids say --ids",
            hyp.path,
        )
    logger.info("the lines have no ids, so they are paired in their order")
    names = [f"{number:0{len(str(len(refs)))}d}" for number in range(1, len(refs) + 1)]
    return dict(zip(names, refs, strict=True)), dict(zip(names, hyps, strict=True))


def _as_sclite_reads(ref: Side, hyp: Side) -> tuple[Words, Words]:
    if ref.tracks and hyp.tracks is not None and next(iter(ref.tracks.values()))[0].speaker:
        files = {file.lower(): file for file, _ in ref.tracks}
        heard = {(files.get(f.lower(), f), side): spans for (f, side), spans in hyp.tracks.items()}
        refs, hyps = by_segment(ref.tracks, heard)
    else:
        refs, hyps = ref.by_id(), hyp.by_id()
        names = {name.lower(): name for name in refs}
        rows = ((None, [n if n in refs else names.get(n.lower(), n), *w]) for n, w in hyps.items())
        hyps = by_id(rows, hyp.path)
    if _is_punctuation_one_sided(refs, hyps):
        logger.warning("only one side has punctuation, which counts here as in sclite; remove it")
    turkic = is_turkic(_every_word(refs, hyps))
    usual = {lower(word, turkic): word for word in _every_word(hyps, refs)}
    for name in refs:
        both = ([usual[lower(w, turkic)] for w in side.get(name, [])] for side in (refs, hyps))
        refs[name], words = closest_readings(*both)
        if name in hyps:
            hyps[name] = words
    return refs, hyps


def _every_word(*sides: Words) -> Iterator[str]:
    return chain.from_iterable(words for side in sides for words in side.values())


def _punctuated(side: Words) -> float:
    marks = [bool(_PUNCTUATED.search(word)) for word in _every_word(side)]
    return sum(marks) / max(len(marks), 1)


def _is_punctuation_one_sided(refs: Words, hyps: Words) -> bool:
    fewer, more = sorted(map(_punctuated, (refs, hyps)))
    have_words = any(refs.values()) and any(hyps.values())
    return have_words and more >= _STRAY_PUNCTUATION and 10 * fewer < more
