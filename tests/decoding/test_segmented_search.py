"""Word times, confidences, joins and alignment, on scores that are written by hand."""

import gc
import itertools
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from snowfall_like import Decoder, InputError, Lang, Lexicon, Recognizer
from snowfall_like.data.front_end import LOG_FLOOR
from snowfall_like.decoding.decode_config import AlignConfig, AudioConfig, DecodeConfig
from snowfall_like.decoding.forced_alignment import force_alignment
from snowfall_like.decoding.segmented_search import SegmentedSearch
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.recognition.audio_scores import AudioScorer

FRAME = 0.04
SPELLINGS = {"AB": "a b", "ABC": "a b c", "AD": "a d", "EE": "e e", "DEB": "d e b"}
LEXICON = Lexicon.from_entries([*SPELLINGS.items(), ("AD", "a f d")])
CONFIG = DecodeConfig(whole_seconds=0, segment_seconds=3, lookahead_seconds=0.8)
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def lang():
    # ABC is far likelier than AB, so an open path prefers to think that AB has not ended.
    text = [list(SPELLINGS)] * 3 + [["ABC"]] * 30
    return Lang.build(LEXICON, train_ngram(text, 1))


def scores(frames):
    """One character a frame, with . for blank."""
    ids = [0 if token == "." else LEXICON.tokens.index(token) for token in frames]
    return np.where(np.eye(len(LEXICON.tokens))[ids], 0, -12).astype(np.float32)


def search(lang, log_probs, config=CONFIG, step=10**6, confidence=False):
    decoder, spans = Decoder(lang, frame_seconds=FRAME, **vars(config)), []
    blocks = (log_probs[start : start + step] for start in range(0, len(log_probs), step))
    trial = config.trial(config.method)
    for sentence in decoder.sentences(blocks):
        ids = decoder.choose([sentence], trial)[sentence]
        spans += decoder.maker.spans_later(sentence, ids, trial, confidence)[1]() if ids else []
    return spans


def speech(count, pauses):
    rng, frames, expected = np.random.default_rng(0), "", []
    for word in rng.choice(list(SPELLINGS), count):
        frames += "." * rng.choice(pauses)
        expected.append((word, len(frames)))
        frames += ".".join(token * rng.integers(1, 3) for token in SPELLINGS[word].split())
    return frames, expected


def test_words_get_the_frames_of_their_own_pronunciation(lang):
    spans = search(lang, scores("..aa.fdd..e.eab"))
    assert [(s.word, s.onsets, s.end) for s in spans] == [
        ("AD", (2, 5, 6), 8),
        ("EE", (10, 12), 13),
        ("AB", (13, 14), 15),
    ]


@pytest.mark.parametrize(
    ("pauses", "pause_seconds"),
    [([1], 0.6), ([1, 2, 9, 15], 0.6), ([1, 40, 200], 0), ([1, 200], 1)],
)
@pytest.mark.parametrize(("step", "method"), [(7, "best-path"), (10**6, "consensus")])
def test_no_word_is_lost_doubled_or_moved_at_the_joins(lang, pauses, pause_seconds, step, method):
    frames, expected = speech(60, pauses)
    config = replace(CONFIG, pause_seconds=pause_seconds, method=method)
    spans = search(lang, scores(frames), config, step, confidence=True)
    assert [(span.word, span.start) for span in spans] == expected
    assert min(span.confidence for span in spans) > 0.9


def test_a_pause_ends_the_sentence_and_settles_its_words():
    # Of two homophones, one begins sentences and the other follows X.
    lexicon = Lexicon.from_entries([("X", "a b"), ("FIRST", "c d"), ("NEXT", "c d"), ("Y", "e f")])
    lang = Lang.build(lexicon, train_ngram([["X", "NEXT"], ["FIRST"], ["X"]] * 9, 2))
    for gap, expected in ((14, ([], ["X", "NEXT"])), (15, (["X"], ["FIRST"]))):
        searcher = SegmentedSearch(lang, CONFIG, FRAME)
        early = searcher.advance(scores(".ab" + "." * gap))
        late = searcher.advance(scores("cd" + "." * 20)) + searcher.finish()
        found = [[path.words for s in part for path in s.paths.values()] for part in (early, late)]
        assert tuple([lang.words[w] for words in part for w in words] for part in found) == expected
        assert all(sentence.complete for sentence in late)


def test_memory_does_not_grow_with_the_stream(lang):
    block = scores(speech(100, [1, 9])[0] + ".")
    searcher, peaks = SegmentedSearch(lang, CONFIG, FRAME), []
    searcher.advance(block)
    tracemalloc.start()
    for _ in range(6):
        searcher.advance(block.copy())
        gc.collect()  # also empties Python's free lists, which would pass for growth
        peaks.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert peaks[-1] - peaks[2] < block.nbytes


def test_confidence_is_the_posterior_pooled_over_shifted_copies(lang):
    log_probs = scores(".a...")
    b, d = LEXICON.tokens.index("b"), LEXICON.tokens.index("d")
    log_probs[2:4] = -30
    log_probs[2:4, [0, b, d]] = np.log([0.3, 0.4, 0.3])
    config = replace(CONFIG, lm_scale=0, confidence_scale=1, confidence_mismatch_weight=0)
    (span,) = search(lang, log_probs, config, confidence=True)
    # "bb", "b." and ".b" against "dd", "d." and ".d"
    assert span.word == "AB"
    assert span.confidence == pytest.approx(0.40 / (0.40 + 0.27), abs=1e-3)


def test_a_word_without_rivals_is_doubted_when_the_sounds_disagree(lang):
    config = replace(CONFIG, confidence_mismatch_weight=0.3)
    (clear,), (forced,) = (
        search(lang, scores(frames), config, confidence=True) for frames in (".deb.", ".dec.")
    )
    assert forced.confidence < 0.5 < 0.95 < clear.confidence


class Scripted(torch.nn.Module):
    subsampling = 4

    def __init__(self, frames):
        super().__init__()
        self.log_probs = torch.from_numpy(scores(frames))

    def forward(self, features, lengths):
        return self.log_probs[None], torch.tensor([len(self.log_probs)])


def test_without_a_final_state_the_partial_result_comes_with_a_warning(lang, caplog):
    frames = ".ad.de.."
    scorer = AudioScorer(Scripted(frames), len(lang.tokens), AudioConfig(), CPU)
    decoder = Decoder(lang, frame_seconds=FRAME, whole_seconds=0, search_beam=4, min_active=0)
    noise = np.random.default_rng(0).normal(0, 0.1, len(frames) * 640)
    transcript = Recognizer(scorer, decoder).transcribe(noise)
    assert (transcript.text, transcript.complete) == ("AD", False)
    assert "best partial result" in caplog.text


class Pointwise(torch.nn.Module):
    """Each output frame is its own first input frame, and how far it is from the nearer edge."""

    subsampling = 4

    def __init__(self):
        super().__init__()
        self.sizes = []

    def forward(self, features, lengths):
        size = int(lengths[0]) // 4
        self.sizes.append(size)
        inside = torch.minimum(torch.arange(size), torch.arange(size).flip(0))
        return torch.stack([features[0, : 4 * size : 4, 0], inside], 1)[None], torch.tensor([size])


@pytest.mark.parametrize("frames", [0, 3, 200, 203, 204, 320, 1001])
@pytest.mark.parametrize("step", [33, 5000])
def test_windows_give_each_frame_once_and_with_its_context(frames, step):
    model, config = (
        Pointwise(),
        AudioConfig(whole_seconds=0, window_seconds=2, context_seconds=0.4),
    )
    features = np.arange(frames, dtype=np.float32)[:, None].repeat(80, 1)
    blocks = (features[start : start + step] for start in range(0, frames, step))
    output = np.concatenate(list(AudioScorer(model, 2, config, CPU).windowed(blocks)))
    assert output[:, 0].tolist() == list(range(0, frames // 4 * 4, 4))
    assert (output[10:-10, 1] >= 10).all()
    assert set(model.sizes) <= {min(50, frames // 4)}


def test_long_digital_silence_is_blank_and_hidden_from_the_network():
    model, features = Pointwise(), np.ones((400, 80), np.float32)
    features[40:48] = features[100:300] = LOG_FLOOR
    (output,) = AudioScorer(model, 2, AudioConfig(), CPU).windowed([features])
    assert model.sizes == [50]
    assert (output[25:75].argmax(1) == 0).all() and (output[75:, 0] == 1).all()


def align(frames, text, topology="standard", **settings):
    log_probs = scores(frames) if isinstance(frames, str) else frames
    config = AlignConfig(**settings)
    lang = Lang.build(LEXICON, train_ngram([["AB"]], 1), topology=topology)
    return force_alignment([log_probs], text, lang, FRAME, config)


def test_alignment_is_the_best_of_all_paths_that_spell_the_transcript():
    a, f, d, e = (LEXICON.tokens.index(token) for token in "afde")
    log_probs = np.random.default_rng(1).normal(size=(7, len(LEXICON.tokens))).astype(np.float32)
    best = -math.inf, []
    for path in itertools.product([0, a, f, d, e], repeat=7):
        onsets = [t for t, token in enumerate(path) if token and (t == 0 or token != path[t - 1])]
        if [path[t] for t in onsets] in ([a, d, e, e], [a, f, d, e, e]):
            best = max(best, (log_probs[range(7), path].sum(), onsets))
    spans = align(log_probs, "AD EE", max_mismatch=99)
    assert [onset for span in spans for onset in span.onsets] == best[1]


def test_a_transcript_with_too_many_tokens_is_refused():
    with pytest.raises(InputError, match="does not fit"):
        align("ee", "EE")
    assert align("ee", "EE", "modified")[0].onsets == (0, 1)


def test_a_missing_passage_in_a_long_recording_is_located():
    frames, expected = speech(600, [2])
    words = [word for word, _ in expected]
    assert [(s.word, s.start) for s in align(frames, " ".join(words))] == expected
    with pytest.raises(InputError, match="does not fit the audio from") as refusal:
        align(frames, " ".join(words[:300] + words[330:]))
    assert float(str(refusal.value).split("from ")[1].split()[0]) == pytest.approx(
        expected[300][1] * FRAME, abs=8
    )


def test_stray_sounds_are_forgiven_beside_a_word_and_not_far_from_all():
    word, stray = scores("a.b"), scores("c.d.e.f.c") * 5.5 / 12  # 2.2 a token, with the margin
    assert align(np.concatenate([word, stray]), "AB")[0].onsets == (0, 2)
    with pytest.raises(InputError, match=r"mismatch 4\.5"):
        align(np.concatenate([word, scores("." * 15), stray]), "AB")


def test_a_word_outside_the_lexicon_takes_the_sounds_between_its_neighbours():
    spans = align(".ab..c.f.c...e.e", "AB STRANGE EE")
    assert [(s.word, s.start, s.end) for s in spans] == [
        ("AB", 1, 3),
        ("STRANGE", 5, 10),
        ("EE", 13, 16),
    ]
