"""Write a corpus of generated speech."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from snowfall_like.base.storage import atomic_path, check_replaceable, write_json
from snowfall_like.base.textio import StrPath
from snowfall_like.recipes.demo_speech.language import LEXICON, new_sentences
from snowfall_like.recipes.demo_speech.synthesiser import SAMPLE_RATE, Voice, speak

FORMAT_VERSION = 1
_VOICES = {"train": 40, "valid": 4, "test": 6}
_SNR_DB = (8.0, 25.0)
_LM_SENTENCES = 2000


def write_corpus(
    folder: StrPath,
    train_utterances: int = 600,
    test_utterances: int = 90,
    seed: int = 0,
    valid_utterances: int = 40,
) -> None:
    """Write train/, valid/ and test/ (SPEAKER/ID.wav beside ID.txt), lexicon.txt, lm_text.txt and
    word_times.json, whose "utterances" maps an id to its [{"word", "start", "end"}] in seconds.

    No voice or sentence is in two sets, and the LM text holds no sentence of any of them.
    """
    check_replaceable(folder, "word_times.json", "lexicon.txt", "lm_text.txt", *_VOICES)
    counts = {"test": test_utterances, "valid": valid_utterances, "train": train_utterances}
    seen: set[str] = set()
    times = {}
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        for number, (split, count) in enumerate(counts.items()):
            # A generator for each set keeps the test set the same when the training set grows.
            rng = np.random.default_rng([seed, number])
            voices = [Voice.draw(rng) for _ in range(_VOICES[split])]
            for index, sentence in enumerate(new_sentences(count, seen, rng)):
                speaker = f"{split}{index % len(voices):02d}"
                stem = scratch / split / speaker / f"{speaker}-{index:04d}"
                times[stem.name] = _write_utterance(
                    stem, sentence, voices[index % len(voices)], rng
                )
        text = new_sentences(_LM_SENTENCES, seen, np.random.default_rng([seed, len(counts)]))
        (scratch / "lm_text.txt").write_text("\n".join(text) + "\n")
        entries = (f"{word} {' '.join(phones)}\n" for word in LEXICON for phones in LEXICON[word])
        (scratch / "lexicon.txt").write_text("".join(sorted(entries)))
        write_json(scratch / "word_times.json", {"utterances": times}, FORMAT_VERSION)


def _write_utterance(
    stem: Path, sentence: str, voice: Voice, rng: np.random.Generator
) -> list[dict[str, Any]]:
    words = sentence.split()
    phones = [LEXICON[word][rng.integers(len(LEXICON[word]))] for word in words]
    samples, times = speak(phones, voice, rng.uniform(*_SNR_DB), rng)
    stem.parent.mkdir(parents=True, exist_ok=True)
    wav = io.BytesIO()  # soundfile's own error for a full disk does not say so
    soundfile.write(wav, samples, SAMPLE_RATE, format="WAV", subtype="PCM_16")
    stem.with_suffix(".wav").write_bytes(wav.getvalue())
    stem.with_suffix(".txt").write_text(sentence + "\n")
    return [
        {"word": word, "start": start, "end": end}
        for word, (start, end) in zip(words, times, strict=True)
    ]
