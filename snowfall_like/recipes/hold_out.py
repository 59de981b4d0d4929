"""Splits by speaker: of a corpus to train and validate on, and of a set to tune and report on."""

import hashlib
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from snowfall_like.base.errors import InputError
from snowfall_like.base.storage import write_text

logger = logging.getLogger(__name__)

# Whole speakers may come to this many times the share that was asked for.
_OVERSHOOT = 2.5


def held_out(speakers: Mapping[str, Sequence[str]], share: float, most: int) -> set[str]:
    """The ids to validate on: about `share` of them, or `most`. `speakers` has those of each id."""
    if len(speakers) < 2:
        raise InputError("holding some out takes two transcribed utterances; check --train")
    wanted = min(math.ceil(share * len(speakers)), most, len(speakers) - 1)
    room = min(max(_OVERSHOOT * share * len(speakers), 1), len(speakers) - 1)
    sizes = Counter(name for names in speakers.values() for name in set(names))
    chosen: set[str] = set()
    total = 0
    for name in _shuffled(sizes):
        # With two speakers, one can tune the decoder and the other be scored untuned.
        if (total < wanted or len(chosen) < 2) and total + sizes[name] <= room:
            chosen.add(name)
            total += sizes[name]
    if total < wanted / _OVERSHOOT:
        logger.warning(
            "too few speakers to hold whole ones out, so the validation set has the training "
            "set's voices and its WER will be too good; give --valid with other speakers"
        )
        return set(_shuffled(speakers)[:wanted])
    if max(sizes.values()) == 1:
        logger.warning("the corpus names no speaker twice, so a voice may be in both sets")
    else:
        logger.info(f"held out {len(chosen)} of {len(sizes)} speakers for validation")
    return {name for name, own in speakers.items() if chosen.intersection(own)}


def _shuffled(names: Iterable[str]) -> list[str]:
    """An order that depends on the names alone, so that the split outlives small edits."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def write_held_out(
    source: Path, folder: Path, share: float, most: int, encoding: str, *tiers: str
) -> None:
    """List the ids of the corpus `source` in train.txt and valid.txt."""
    from snowfall_like.data.prepare import list_utterances

    speakers = dict(list_utterances(source, encoding, tiers))
    valid = held_out(speakers, share, most)
    # `prepare` reads the lists in the corpus's encoding, unless a byte order mark overrules it.
    mark = "" if encoding == "utf-8" else "\ufeff"
    for name, ids in ("train.txt", speakers.keys() - valid), ("valid.txt", valid):
        write_text(folder / name, mark + "".join(f"{one}\n" for one in sorted(ids)))


def write_halves(prepared: Path, folder: Path) -> None:
    """tuning.txt gets the first, third, ... speaker in sorted order, reporting.txt the others.

    A set of one speaker is split by its utterances' ids.
    """
    from snowfall_like.data.prepared import PreparedSet

    speakers = {name: speaker for name, speaker, _ in PreparedSet(prepared).supervisions()}
    names = sorted(set(speakers.values()))
    names = names if names[1:] else sorted(speakers)
    for file, half in ("tuning.txt", names[::2]), ("reporting.txt", names[1::2]):
        write_text(folder / file, "".join(f"{name}\n" for name in half))
