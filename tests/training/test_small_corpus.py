"""A minute of generated speech, of two words with long pauses, is enough to learn from."""

import numpy as np
import pytest
import soundfile

from snowfall_like import Recognizer
from snowfall_like.recipes.demo_speech.synthesiser import SAMPLE_RATE, Voice, speak

PHONES = {"YES": ["Y", "EH", "S"], "NO": ["N", "OW"]}
VOICE = Voice.draw(np.random.default_rng(0))


def recording(rng, first):
    """Samples, six words and their starts."""
    words, pieces, starts = [first, *rng.choice(list(PHONES), 5).tolist()], [np.zeros(8_000)], []
    for word in words:
        samples, [(start, _)] = speak([PHONES[word]], VOICE, 80, rng)
        starts.append(sum(map(len, pieces)) / SAMPLE_RATE + start)
        pieces.append(samples)
    samples = np.concatenate([*pieces, np.zeros(8_000)])
    return samples + rng.normal(0, 0.01 * samples.std(), len(samples)), words, starts


def test_the_default_config_listens_and_does_not_count_from_the_edges(cli, tmp_path):
    rng = np.random.default_rng(0)
    (corpus := tmp_path / "corpus").mkdir()
    for number in range(14):
        samples, words, _ = recording(rng, "NO")  # so that no edge tells where YES begins
        soundfile.write(corpus / f"{number}.wav", samples, SAMPLE_RATE)
        (corpus / f"{number}.txt").write_text(" ".join(words))
    data, lang, exp = (tmp_path / name for name in ("data", "lang", "exp"))
    cli("prepare", corpus, "--out", data)
    cli("lang", "--transcripts", data, "--units", "letters", "--order", 1, "--out", lang)
    (config := tmp_path / "config.yaml").write_text("include: custom/default")
    quick = "training.steps=100", "training.valid_steps=100", "data.batch_seconds=15"
    folders = "--train", data, "--valid", data, "--lang", lang, "--out", exp
    cli("train", "--config", config, *folders, *quick)
    recognizer = Recognizer.load(exp)
    for _ in range(5):
        samples, words, starts = recording(rng, "YES")
        found = recognizer.transcribe(samples, confidence=False).words
        assert [word.word for word in found] == words
        assert [word.start for word in found] == pytest.approx(starts, abs=0.08)
