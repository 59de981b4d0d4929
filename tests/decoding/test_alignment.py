"""Loose alignment, a text's own spelling, and cutting a corpus."""

import itertools
import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from lhotse import load_manifest_lazy
from rapidfuzz.distance import LCSseq

from snowfall_like import Decoder, InputError, Lang, Lexicon
from snowfall_like.decoding.loose_alignment import common_runs
from snowfall_like.decoding.search import Search
from snowfall_like.decoding.transcript import Passage, Transcript, Word
from snowfall_like.lang.normalise import normalise_text, written_words
from snowfall_like.recipes.demo_speech.language import LEXICON, new_sentences
from snowfall_like.recipes.demo_speech.synthesiser import Voice, speak
from snowfall_like.recognition.cut_corpus import stretches

FRAME = 0.04
NAMES = ["".join(letters) for letters in itertools.permutations("abcdefgh", 4)]


@pytest.fixture(scope="module")
def lang():
    return Lang.build(Lexicon.from_entries((name, list(name)) for name in NAMES), NAMES[:2])


def align(lang, said, text, contrast=12):
    """With scores in which a word takes five frames: a blank and its four letters."""
    ids = [token for word in said for token in (0, *map(lang.tokens.index, word))]
    scores = np.where(np.eye(len(lang.tokens))[ids], 0, -contrast).astype(np.float32)
    return Decoder(lang, frame_seconds=FRAME, loose=True).align(scores, " ".join(text))


def places(items):
    """How many spoken words come before each."""
    return [round(item.start / (5 * FRAME)) for item in items]


def drawn(count, seed):
    return np.random.default_rng(seed).choice(NAMES, count).tolist()


@given(st.text("ab", max_size=14), st.text("ab", max_size=14), st.integers(1, 3))
def test_anchors_are_a_longest_common_subsequence_of_runs(left, right, size):
    runs = [[side[i : i + size] for i in range(len(side) - size + 1)] for side in (left, right)]
    pairs = common_runs(left, right, size)
    assert len(pairs) == LCSseq.similarity(*runs)
    assert all(runs[0][i] == runs[1][j] for i, j in pairs)
    assert all(a[0] < b[0] and a[1] < b[1] for a, b in itertools.pairwise(pairs))


@pytest.mark.parametrize("contrast", [1, 12, 1000])
def test_a_skipped_an_added_and_a_wrong_word_are_each_marked(lang, contrast):
    said = drawn(10, 0)
    text = [*said[:2], *said[3:5], "Fade,", *said[5:7], "chef", *said[8:]]
    found = align(lang, said, text, contrast)
    assert places(found.words) == [0, 1, 3, 4, 5, 6, 8, 9]
    assert [passage.text for passage in found.unspoken] == ["Fade,", "chef"]
    assert places(found.unspoken) == [5, 7] and places(found.untranscribed) == [2, 7]


def test_long_passages_may_be_missing_on_both_sides_of_a_refrain(lang):
    refrain, verse, preface, aside, appendix = map(drawn, (60, 30, 400, 300, 500), range(5))
    found = align(
        lang, [*refrain, *aside, *verse, *refrain], preface + refrain + verse + appendix + refrain
    )
    assert places(found.words) == [*range(60), *range(360, 450)]
    assert [passage.text.split() for passage in found.unspoken] == [preface, appendix]
    (passage,) = found.untranscribed
    assert (passage.start, passage.end) == pytest.approx((12, 72), abs=0.05)


def test_a_word_outside_the_lexicon_is_placed_but_swallows_no_passage(lang):
    before, after = drawn(5, 0), drawn(5, 1)
    found = align(lang, [*before, "abcd", "efgh", *after], [*before, "1984", *after])
    assert found.words[5].word == "1984" and not found.unspoken + found.untranscribed
    assert (found.words[5].start, found.words[5].end) == pytest.approx((1.0, 1.4), abs=0.05)
    found = align(lang, before + drawn(30, 2) + after, [*before, "1984", *after])
    assert [p.text for p in found.unspoken] == ["1984"] and places(found.untranscribed) == [5]


def test_an_unknown_word_does_not_trap_an_exact_text_that_the_model_hears_badly(lang):
    said = drawn(300, 0)
    ids = [token for word in said for token in (0, *map(lang.tokens.index, word))]
    scores = np.where(np.eye(len(lang.tokens))[ids], 0, -12).astype(np.float32)
    scores[:, lang.tokens.index("SPN")] = 1  # always a little likelier than the right token
    found = Decoder(lang, frame_seconds=FRAME, align_min_active=10).align(
        scores, " ".join(["1984", *said[1:]])
    )
    assert places(found.words)[1:] == [*range(1, 300)]


def test_a_written_word_is_found_whole_or_not_at_all(lang):
    said = drawn(6, 0)
    text = [f"{said[0]}-{said[1]}", said[2], f"{said[3]}-chef", *said[4:]]
    found = align(lang, said, text).as_written()
    assert [word.word for word in found.words] == [*text[:2], *text[3:]]
    assert [passage.text for passage in found.unspoken] == [text[2]]
    assert "".join(phone.phone for phone in found.words[0].phones) == said[0] + said[1]


def test_letters_with_a_word_separator_and_the_modified_topology():
    tokens, said = ["<pad>", "|", *"abcdefgh"], drawn(120, 0)
    lang = Lang.build(tokens, NAMES, topology="modified")
    scores = np.eye(len(tokens))[[tokens.index(each) for each in "|" + "|".join(said)]] * 12
    text = [*said[:50], *drawn(5, 1), *said[50:80], *said[90:]]
    found = Decoder(lang, frame_seconds=FRAME, loose=True).align(scores, " ".join(text))
    assert places(found.words) == [*range(80), *range(90, 120)]
    assert places(found.unspoken) == [50] and places(found.untranscribed) == [80]


def test_the_work_for_a_frame_does_not_grow_with_the_length(lang, monkeypatch):
    searches, advance = [], Search.advance
    monkeypatch.setattr(Search, "advance", lambda s, x: searches.append(s) or advance(s, x))
    said = drawn(3000, 0)
    assert len(align(lang, said, said[:1000] + drawn(1000, 1) + said[2000:]).words) >= 2000
    _, *pieces = searches
    assert sum(search.frames for search in pieces) == 5 * len(said)
    assert max(search.graph.num_arcs for search in pieces) < 20_000


@pytest.mark.parametrize("said", [[], drawn(3, 0), drawn(200, 0)])
@pytest.mark.parametrize("text", [["1984"], drawn(5, 1), drawn(200, 1)])
def test_an_unrelated_text_is_refused(lang, said, text):
    with pytest.raises(InputError, match="does not match the audio"):
        align(lang, said, text)


@given(st.lists(st.sampled_from([*"aß1,.-'«([]<> \n\u0301\u200b", "<i>", "</i>", "&amp;"])))
def test_written_words_are_the_normalised_ones(characters):
    text = "".join(characters)
    pairs = written_words(text)
    assert " ".join(word for word, _, _ in pairs) == normalise_text(text)
    assert not pairs or pairs[0][1]


def test_punctuation_stays_with_its_word():
    assert written_words("— 'Well-known <i>café</i>' –\n- « oui » [loud\nnoise]! So") == [
        ("WELL", "— 'Well-known", 0),
        ("KNOWN", "", 0),
        ("CAFÉ", "café' –", 0),
        ("OUI", "- « oui »", 1),
        ("[loud_noise]", "[loud noise]!", 1),
        ("SO", "So", 2),
    ]


def test_stretches_end_at_mismatches_and_at_the_longest_pause_that_fits():
    starts = [*np.arange(1, 11, 0.5), *np.arange(11.4, 20, 0.5), 23, 23.5, 24, 25]
    words = tuple(Word(f"w{n}", start, start + 0.5) for n, start in enumerate(starts))
    mismatches = (Passage("x", 23.5, 23.5),), (Passage("", 24.6, 24.9),)
    found = list(stretches(Transcript(words, 25.6, True, *mismatches)))
    assert [len(stretch.text.split()) for stretch in found] == [20, 18, 1, 2, 0, 1]
    assert [time for stretch in found for time in (stretch.start, stretch.end)] == pytest.approx(
        [0.75, 11.2, 11.2, 20.65, 22.75, 23.5, 23.5, 24.55, 24.55, 24.95, 24.95, 25.6]
    )


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Generated speech: its folder, the words said with their times, and the text's sentences.

    Sentences 8 and 9 have no text, the text has two more after sentence 18, and one wrong word.
    """
    folder, parts, said = tmp_path_factory.mktemp("talk"), [], []
    *spoken, one, other = new_sentences(32, set(), np.random.default_rng(5))
    for number, sentence in enumerate(spoken):
        rng, offset = np.random.default_rng(0), sum(map(len, parts)) / 16000
        phones = [LEXICON[word][0] for word in sentence.split()]
        samples, times = speak(phones, Voice.draw(rng), 25.0, rng)
        parts.append(samples * (0.03 / samples.std()))
        for word, (start, end) in zip(sentence.split(), times, strict=True):
            said.append((number, word, offset + start, offset + end))
    wrong = spoken[25].split()
    wrong[2] = "YELLOW"
    text = [*spoken[:8], *spoken[10:19], one, other, *spoken[19:25], " ".join(wrong), *spoken[26:]]
    text = [f"{sentence.capitalize()}." for sentence in text]
    soundfile.write(folder / "talk.wav", np.concatenate(parts), 16000)
    (folder / "talk.txt").write_text("\n".join(text))
    return folder, said, text


def test_the_command_finds_the_spoken_words_and_lists_the_rest(cli, demo_run, talk):
    folder, said, text = talk
    arguments = "align", demo_run / "exp", folder / "talk.wav", folder / "talk.txt"
    assert "--loose" in cli(*arguments, status=2).stderr
    result = cli(*arguments, "--loose", "--format=json")
    record = json.loads(result.stdout)
    starts = {(word["word"].upper().strip("."), word["start"]) for word in record["words"]}
    right = [(word, start) for number, word, start, _ in said if number not in (8, 9)]
    found = [any(a == b and abs(s - t) < 0.15 for a, s in starts) for b, t in right]
    assert np.mean(found) >= 0.95 and len(starts) <= sum(found) + 2
    unspoken = " ".join(passage["text"] for passage in record["unspoken"])
    assert " ".join(text[17:19]) in unspoken and "yellow" in unspoken
    missing = [time for number, _, *times in said if number in (8, 9) for time in times]
    expected = pytest.approx({"start": missing[0], "end": missing[-1]}, abs=0.2)
    assert expected in record["untranscribed"] and "not found" in result.stderr


def test_subtitles_and_json_keep_the_texts_own_words(cli, demo_run, tmp_path):
    audio = sorted((demo_run / "corpus" / "test").rglob("*.wav"))[0]
    first, second, *rest = words = audio.with_suffix(".txt").read_text().split()
    text = f"“{first.title()}-{second.lower()}” – {' '.join(rest).lower()}?"
    (tmp_path / "text.txt").write_text(text, "cp1252")
    arguments = "align", demo_run / "exp", audio, tmp_path / "text.txt", "--encoding=cp1252"
    record = json.loads(cli(*arguments, "--format=json").stdout)
    assert record["text"] == " ".join(word["word"] for word in record["words"]) == text
    assert " ".join(cli(*arguments, "--format=srt").stdout.splitlines()[2::4]) == text
    assert " ".join(cli(*arguments, "--format=vtt").stdout.splitlines()[3::3]) == text
    assert [row.split()[4] for row in cli(*arguments).stdout.splitlines()] == words


def test_prepare_keeps_what_matches_and_says_where_the_rest_went(cli, demo_run, talk, tmp_path):
    folder, said, _ = talk
    unrelated = " ".join(new_sentences(30, set(), np.random.default_rng(6)))
    rows = {"talk": " ".join(talk[2]), "other": unrelated}
    lines = [
        json.dumps({"id": k, "audio": f"{folder}/talk.wav", "text": v}) for k, v in rows.items()
    ]
    (tmp_path / "all.jsonl").write_text("\n".join(lines))
    arguments = "--out", tmp_path / "set", "--align-with", demo_run / "exp", "--jobs", 1
    result = cli("prepare", tmp_path / "all.jsonl", *arguments)
    cuts = list(load_manifest_lazy(tmp_path / "set" / "cuts.jsonl.gz"))
    for cut in cuts:
        inside = [word for _, word, start, end in said if cut.start < (start + end) / 2 < cut.end]
        assert cut.supervisions[0].text.split() == inside and 1 <= cut.duration <= 15
    assert sum(len(cut.supervisions[0].text.split()) for cut in cuts) > 0.8 * len(said)
    share = sum(cut.duration for cut in cuts) / (2 * soundfile.info(folder / "talk.wav").duration)
    assert f"({share:.1%})" in next(line for line in result.stdout.splitlines() if "kept:" in line)
    assert "speech without matching text" in result.stdout and "(50.0%)" in result.stdout
    assert "other: the text does not match the audio" in result.stderr
