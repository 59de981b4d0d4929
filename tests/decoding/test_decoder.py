"""The public `Lang` and `Decoder`, on made-up scores whose words and times are known."""

import tempfile

import numpy as np
import pytest
import torch

from snowfall_like import Decoder, InputError, Lang, Lexicon
from snowfall_like.lm.arpa import write_arpa
from snowfall_like.lm.kneser_ney import train_ngram
from snowfall_like.objectives.loss import TokenBigram
from tests.decoding.test_decode_command import SAID, TOKENS, spoken

ONE, TWO = SAID["one"], SAID["two"]
VOCABULARY = {token: column for column, token in enumerate(TOKENS)}


@pytest.fixture(scope="module")
def lang():
    return Lang.build(VOCABULARY, train_ngram([[word] for word in f"{ONE} {TWO}".split()], 1))


def texts(transcripts):
    return [transcript.text for transcript in transcripts]


def test_a_padded_batch_is_decoded_with_no_file(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    rows = [torch.from_numpy(spoken(text)) for text in (TWO, "", ONE.replace("SAT", "?AT"))]
    padded = torch.nn.utils.rnn.pad_sequence(rows, True, torch.nan).requires_grad_()
    decoder = Decoder(Lang.build(VOCABULARY, [ONE, TWO] * 3), frame_seconds=0.02)
    found = decoder.decode(padded, torch.tensor([len(row) for row in rows]))
    assert texts(found) == [TWO, "", ONE]
    assert [transcript.duration for transcript in found] == [0.6, 0, 0.88]
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.bfloat16(),
        lambda x: x.half().log_softmax(-1, torch.float64),
        lambda x: x.softmax(-1).numpy().astype(">f2"),
        lambda x: x.masked_fill(x == 0, -torch.inf),
        lambda x: np.asfortranarray(x.numpy()),
        lambda x: list(x),
    ],
)
def test_scores_may_come_in_any_form(lang, convert):
    scores = convert(torch.from_numpy(spoken(TWO))[None])
    assert texts(Decoder(lang).decode(scores)) == [TWO]


def test_the_blank_may_be_in_any_column(lang, tmp_path):
    stored, scores = lang.save(tmp_path / "lang"), spoken(TWO)
    assert isinstance(stored, Lang)
    assert texts(Decoder(Lang.load(tmp_path / "lang")).decode([scores])) == [TWO]
    last = [column for column, token in enumerate(TOKENS) if token != "<pad>"] + [13]
    assert texts(Decoder(stored, blank=-1).decode([scores[:, last]])) == [TWO]
    padded = np.pad(scores[:, ::-1], [(0, 0), (0, 2)])
    assert texts(Decoder(stored, tokens=TOKENS[::-1]).decode([padded])) == [TWO]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_lexicon_is_put_in_the_order_of_the_models_tokens(tmp_path, as_file):
    entries = [("KAT", "C A T |"), ("ZE", "T H E |")]
    (tmp_path / "lexicon").write_text("".join(f"{word} {tokens}\n" for word, tokens in entries))
    lexicon = tmp_path / "lexicon" if as_file else Lexicon.from_entries(entries)
    lang = Lang.build(lexicon, ["ZE KAT"], tokens=TOKENS)
    assert texts(Decoder(lang).decode([spoken("THE CAT")])) == ["ZE KAT"]


@pytest.mark.parametrize(
    "method", ["best-path", "lattice-rescore", "nbest-rescore", "consensus", "lexicon-free"]
)
def test_every_method_gives_its_words_their_times(lang, tmp_path, method):
    write_arpa(train_ngram([ONE.split()] * 3, 3), tmp_path / "big.arpa")
    settings = {"rescore_lm": tmp_path / "big.arpa", "method": method, "onset_lag_seconds": 0}
    decoder = Decoder(lang, frame_seconds=0.5, **settings)
    (found,) = decoder.decode([spoken(ONE.replace("SAT", "?AT"))], confidence=True)
    first_pass = method in ("best-path", "lexicon-free")
    assert found.text == (ONE.replace("SAT", "MAT") if first_pass else ONE)
    # A letter takes two frames, so a second.
    assert [word.start for word in found.words] == [0, 4, 8, 12, 15, 19]
    assert [phone.start for phone in found.words[2].phones] == [8, 9, 10]
    if method != "lexicon-free":
        assert 0.1 < found.words[2].confidence < 0.9 < found.words[1].confidence


def test_a_lattice_lists_the_rivals_with_their_frames(lang):
    best, second = Decoder(lang).lattice(spoken("THE ?AT")).nbest(2)
    assert (best.text, second.text) == ("THE MAT", "THE SAT")
    assert best.frames == second.frames == (4, 12)
    assert best.acoustic - second.acoustic == pytest.approx(1.0)


def test_a_long_utterance_has_one_lattice_over_all_its_sentences(lang):
    pause = spoken("A")[1:].repeat(20, axis=0)
    scores = np.concatenate([spoken(TWO), pause] * 30)
    decoder = Decoder(lang, frame_seconds=0.04)
    (best,) = decoder.lattice(scores).nbest(1)
    assert best.text == " ".join([TWO] * 30) == decoder.decode([scores])[0].text
    assert best.frames[::4] == tuple(range(4, 1500, 50))


def test_alignment_needs_no_separator_at_the_ends_and_refuses_another_text(lang):
    decoder = Decoder(lang, frame_seconds=0.5, onset_lag_seconds=0)
    found = decoder.align(torch.from_numpy(spoken(TWO)), "The cat is here.")
    assert [(word.word, word.start) for word in found.words] == [
        *zip(TWO.split(), [0, 4, 8, 11], strict=True)
    ]
    with pytest.raises(InputError, match="does not fit"):
        decoder.align(spoken(TWO), "MAT ON MAT SAT")


def test_without_frame_seconds_no_time_is_guessed(lang):
    (found,) = Decoder(lang).decode([spoken(TWO)])
    assert (found.text, found.duration) == (TWO, None)
    parts = [part for word in found.words for part in (word, *word.phones)]
    assert {(part.start, part.end) for part in parts} == {(None, None)}
    with pytest.raises(InputError, match="frame_seconds"):
        Decoder(lang).align(spoken(TWO), TWO)
    with pytest.raises(InputError, match="frame_seconds"):
        Decoder(lang).decode([spoken(TWO)], confidence=True)


def test_a_bigram_decodes_with_no_word_lm(lang):
    table, scores = np.zeros((len(TOKENS),) * 2), [spoken("THE ?ADISH")]
    assert texts(Decoder(lang, bigram=table).decode(scores)) == ["THE MADISH"]
    table[lang.tokens.index("M"), lang.tokens.index("A")] = -3
    assert texts(Decoder(lang, bigram=TokenBigram(table)).decode(scores)) == ["THE SADISH"]


def test_new_words_reach_a_lang_in_memory(lang, tmp_path):
    (tmp_path / "words").write_text("RADISH\n")
    decoder = Decoder(lang, words=tmp_path / "words")
    assert texts(decoder.decode([spoken("THE RADISH")])) == ["THE RADISH"]


@pytest.mark.parametrize("method", ["best-path", "lattice-rescore"])
@pytest.mark.parametrize("boundary", ["|", "▁"])
def test_an_open_vocabulary_spells_what_the_lm_lacks(cli, tmp_path, method, boundary):
    # With a marked piece among the tokens, "▁" begins each word and is no separator.
    tokens = [{"|": boundary, "<s>": f"{boundary}X"}.get(token, token) for token in TOKENS]
    (tmp_path / "tokens").write_text("\n".join(tokens), "utf-8")
    write_arpa(train_ngram([ONE.split(), TWO.split()] * 3, 3), arpa := tmp_path / "lm.arpa")
    np.save(tmp_path / "one", scores := spoken(" THE RADISH ?AT ON THE CAT"))
    inputs, expected = ["--tokens", tmp_path / "tokens"], "THE RADISH SAT ON THE CAT"
    cli("lang", *inputs, "--arpa", arpa, "--out", tmp_path / "lang")
    settings = {"method": method, "rescore_lm": arpa}
    (found,) = Decoder(Lang.load(tmp_path / "lang"), **settings).decode([scores])
    assert found.text == expected
    assert (
        "RADISH"
        not in Decoder(Lang.build(tokens, arpa, open_vocabulary=False)).decode([scores])[0].text
    )
    inputs += ["--log-probs", tmp_path, "--lang", tmp_path / "lang", "--out", tmp_path / "out"]
    cli("decode", *inputs, *(f"{key}={value}" for key, value in settings.items()))
    assert (tmp_path / "out" / "hyp.txt").read_text() == f"one {expected}\n"


def test_phones_cannot_spell_an_open_vocabulary():
    with pytest.raises(InputError, match="needs letters or word pieces"):
        Lang.build(Lexicon.from_entries([("A", "AH")]), ["A"], open_vocabulary=True)


@pytest.mark.parametrize(
    ("scores", "lengths", "message"),
    [
        (spoken("THE"), [6], r"give log_probs\[None\]"),
        (spoken("THE")[None, :, :9], [6], "9 tokens and the graph has 16"),
        (spoken(ONE).T[None], None, "44 tokens and the graph has 16"),
        (spoken("THE")[None], [7], "a length is 7, and log_probs has 6"),
        (spoken("THE")[None], [-1], "a length is -1"),
        (spoken("THE")[None], [0.5], "a length is 0.5"),
        (spoken("THE")[None], [6, 6], "2 lengths for 1 utterances"),
        (spoken("THE")[None].astype(int), [6], "give floats"),
        ([spoken("THE"), spoken("THE") * np.nan], None, "utterance 1: the scores hold NaN"),
    ],
)
def test_bad_scores_are_explained(lang, scores, lengths, message):
    with pytest.raises(InputError, match=message):
        Decoder(lang).decode(scores, lengths)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lm_scales": 1}, "did you mean 'lm_scale'"),
        ({"frame_seconds": 0}, "frame_seconds must be"),
        ({"blank": 16}, "one of the 16 columns"),
        ({"window_seconds": 9}, "window_seconds applies to audio"),
        ({"pause_seconds": 1}, "pause_seconds needs the step"),
        ({"bigram": np.zeros((3, 3))}, r"bigram is \(3, 3\)"),
        ({"method": "oracle"}, "needs reference"),
    ],
)
def test_bad_settings_are_explained(lang, settings, message):
    with pytest.raises(InputError, match=message):
        Decoder(lang, **settings)
