"""Times finer than a frame, boundaries that follow the sound, and the phones' scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from snowfall_like import Decoder, InputError, Lang, Lexicon
from snowfall_like.decoding.boundaries import FILTERBANK, bands
from snowfall_like.decoding.word_times import Heard

FRAME = 0.04


@pytest.fixture(scope="module")
def decoder():
    lexicon = Lexicon.from_entries([("A", ["a"]), ("B", ["b"]), ("AB", ["a", "b"])])
    return Decoder(Lang.build(lexicon, ["A B AB"]), frame_seconds=FRAME)


def scores(decoder, frames, spikes):
    """`spikes` maps a frame to its tokens' probabilities. The blank has the rest."""
    tokens = decoder.lang.tokens
    probs = np.full((frames, len(tokens)), 1e-6, np.float32)
    for frame, shares in spikes.items():
        for token, share in shares.items():
            probs[frame, tokens.index(token)] = share
    probs[:, 0] = np.maximum(1 - probs.sum(1), 1e-6)
    return np.log(probs)


def tones(seconds, *parts):
    """Faint noise with loud (start, end, Hz) bands of noise."""
    rng, time = np.random.default_rng(0), np.arange(round(seconds * 16_000)) / 16_000
    samples = rng.normal(0, 1e-3, len(time))
    for start, end, hertz in parts:
        sound = np.convolve(rng.normal(size=len(time)), np.hanning(12), "same")
        samples += 0.1 * sound * np.sin(2 * np.pi * hertz * time) * ((time >= start) & (time < end))
    return Heard(seconds, bands(FILTERBANK(samples)))


def test_a_start_moves_with_the_probability_in_the_frame_beside_it(decoder):
    def start(before, after):
        spikes = {9: {"a": before}, 10: {"a": 0.99}, 11: {"a": after}}
        return decoder.align(scores(decoder, 20, spikes), "A").words[0].start

    starts = [start(0.4, 1e-6), start(0.1, 1e-6), start(1e-6, 1e-6), start(1e-6, 0.4)]
    assert starts == sorted(set(starts)) and starts[2] == 0.38 and starts[3] - starts[0] < FRAME


@pytest.mark.parametrize("change", [0.77, 0.80, 0.83])
def test_words_begin_end_and_meet_where_the_sound_does(decoder, change):
    heard = tones(2, (0.5, change, 500), (change, 1.1, 6000))
    late = scores(decoder, 50, {18: {"a": 0.99}, 22: {"b": 0.99}})
    first, second = decoder.align_blocks([late], "A B", lambda: heard).words
    assert first.start == pytest.approx(0.5, abs=0.02)
    assert first.end == second.start == pytest.approx(change, abs=0.015)
    assert second.end == pytest.approx(1.1, abs=0.04)


@given(st.lists(st.sampled_from(["A", "B", "AB"]), min_size=1, max_size=6), st.randoms())
def test_phones_fill_their_words_in_order_whatever_the_sound(decoder, words, random):
    letters = "".join(words).lower()
    frames = np.cumsum([random.choice([2, 2, 9]) for _ in letters]) - 2
    spikes = {frame: {letter: 0.99} for frame, letter in zip(frames, letters, strict=True)}
    length = frames[-1] + random.choice([1, 8])
    sound = np.random.default_rng(random.randrange(9)).normal(0, 5, (length, 8)).repeat(4, axis=0)
    heard = Heard(round(length * FRAME, 3), sound)
    found = decoder.align_blocks([scores(decoder, length, spikes)], " ".join(words), lambda: heard)
    times = [time for w in found.words for p in w.phones for time in (p.start, p.end)]
    assert times == sorted(times) and times[0] >= 0 and times[-1] <= heard.seconds
    assert all(phone.end > phone.start for word in found.words for phone in word.phones)
    assert all((w.start, w.end) == (w.phones[0].start, w.phones[-1].end) for w in found.words)


def test_a_phone_is_scored_against_the_other_phones_and_not_the_blank(decoder):
    spikes = {3: {"a": 0.6}, 6: {"a": 0.6, "b": 0.3}}
    (word,) = decoder.align(scores(decoder, 10, spikes), "AB").words
    assert [phone.score for phone in word.phones] == pytest.approx([1, 1 / 3], abs=1e-3)


def test_one_misheard_phone_refuses_no_short_text_but_many_refuse_a_long_one(decoder):
    def misheard(count):
        spikes = {3 * n: {"b": 0.99, "a": 0.99 / np.exp(4)} for n in range(count)}
        return decoder.align(scores(decoder, 3 * count, spikes), " ".join("A" * count))

    assert misheard(1).text == "A"
    with pytest.raises(InputError, match="does not fit"):
        misheard(30)


def test_the_mark_of_a_words_start_has_no_time():
    lang = Lang.build(Lexicon.from_entries([("A", ["▁", "a"]), ("B", ["▁", "b"])]), ["A B"])
    decoder = Decoder(lang, frame_seconds=FRAME)
    spikes = {0: {"▁": 0.99}, 5: {"a": 0.99}, 6: {"▁": 0.99}, 20: {"b": 0.99}}
    words = decoder.align(scores(decoder, 25, spikes), "A B").words
    assert [(w.start, *(p.phone for p in w.phones)) for w in words] == [(0.18, "a"), (0.78, "b")]
