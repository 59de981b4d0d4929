"""Texts as people have them: numbers, abbreviations, other scripts, subtitles and tiers."""

import json
import unicodedata
from functools import cache

import numpy as np
import pysubs2
import pytest
import soundfile
from lhotse import load_manifest_lazy
from praatio import textgrid

from snowfall_like import Decoder, InputError, Lang
from snowfall_like.recipes.demo_speech.language import LEXICON, new_sentences
from snowfall_like.recipes.demo_speech.synthesiser import Voice, speak
from snowfall_like.recognition.output_formats import render

FRAME = 0.04
ENGLISH = "abcdefghijklmnopqrstuvwxyz'"


@cache
def letters_lang(letters):
    return Lang.build(["<pad>", "|", *letters], [letters[0]])


def scores_of(heard, letters):
    """A character of `heard` takes a frame. A space is the separator, and _ the blank."""
    return 12.0 * np.eye(len(letters) + 2)[[f"_ {letters}".index(c) for c in heard]]


def align(heard, text, letters=ENGLISH, **settings):
    decoder = Decoder(letters_lang(letters), frame_seconds=FRAME, **settings)
    return decoder.align(scores_of(heard, letters), text)


def starts(transcript):
    return {word.word: round(word.start / FRAME + 0.4) for word in transcript.as_written().words}


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("Mr.", "mister"),
        ("Dr.", "doctor"),
        ("Gen.", "jeneral"),
        ("1904", "ninetin o four"),
        ("$5", "five dolars"),
        ("&", "and"),
        ("giornàle", "giornale"),
        ("Straße", "shtrase"),
    ],
)
def test_a_word_that_is_not_spelt_as_said_is_timed_where_it_is_spoken(written, said, loose):
    heard = f"__we saw {'_' * 20}{said} {'_' * 20}in town__"
    found = align(heard, f"We saw {written} in town", loose=loose)
    assert starts(found) == {
        "We": 2,
        "saw": 5,
        written: 29,
        "in": 50 + len(said),
        "town": 53 + len(said),
    }
    assert found.words[2].end == pytest.approx((29 + len(said)) * FRAME, abs=0.1)


@pytest.mark.parametrize(
    "heard",
    [
        "in ninetin o four " + "_" * 15 + "yes my lord it was",
        "in ninetin o four " + "yes my lord we should try in vain " * 3 + "it was",
        "in " + "_" * 20 + "it was",
        "in_n___" + "_" * 20 + "it was",
    ],
    ids=["after a pause", "much more", "not said", "a stray letter"],
)
def test_a_number_is_neither_other_speech_nor_silence(heard):
    with pytest.raises(InputError, match="does not fit the audio from"):
        align(heard, "in 1904 it was")
    assert [p.text for p in align(heard, "in 1904 it was", loose=True).unspoken] == ["1904"]


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize(("pause", "second"), [(0, 22), (15, 34)])
def test_two_numbers_in_a_row_part_at_a_pause_or_by_their_lengths(pause, second, loose):
    heard = f"_it is ninetin ten {'_' * pause}ninetin ninety one to me"
    assert starts(align(heard, "it is 1904 1991 to me", loose=loose))["1991"] == pytest.approx(
        second, abs=0 if pause else 5
    )


@pytest.mark.parametrize("loose", [False, True])
@pytest.mark.parametrize("text", ["نعم يا سيدي سنحاول عبثا", "yes мой господин", "1898 and 1904"])
def test_a_text_of_mostly_unknown_words_is_refused(text, loose):
    with pytest.raises(InputError, match=r"knows only . of its . words"):
        align("_yes my lord we should try in vain_", text, loose=loose)


def test_words_that_only_this_text_has_anchor_a_long_loose_alignment():
    rng = np.random.default_rng(0)
    words = ["a" + "".join(rng.permutation([*"bcdefghijk"])[:4]) for _ in range(150)]
    assert len(align(" ".join(words), " ".join(words), loose=True).words) == len(words)


def test_turkish_words_keep_their_own_letters():
    found = align("_iki kır kir_", "İki KIR, kir.", letters="ıikr")
    assert ["".join(p.phone for p in word.phones) for word in found.words] == ["iki", "kır", "kir"]


@pytest.mark.parametrize(
    ("heard", "text"),
    [
        (unicodedata.normalize("NFD", "한국어 말"), "한국어 말"),
        ("ㅎㅏㄴㄱㅜㄱㅇㅓ ㅁㅏㄹ", "한국어 말"),
        ("iki kır kir", "İKİ KIR KİR"),
    ],
    ids=["joining jamo", "keyboard jamo", "turkish"],
)
def test_a_models_letters_spell_the_words_as_they_are_written(heard, text):
    letters = "".join(sorted(set(heard) - {" "}))
    scores, tokens = scores_of(heard, letters), ["<pad>", "|", *letters]
    for known in text, text.split()[0] + " " + text.split()[1]:  # then the last may be spelt out
        decoder = Decoder(Lang.build(tokens, [known]), frame_seconds=FRAME)
        assert decoder.decode([scores])[0].text == text
    greedy = Decoder(decoder.lang, method="lexicon-free").decode([scores])[0]
    assert greedy.text == (heard if "ı" in heard else text)
    assert "".join(
        p.phone for w in decoder.align(scores, text).words for p in w.phones
    ) == heard.replace(" ", "")


def test_chinese_is_decoded_without_spaces():
    scores = 12.0 * np.eye(4)[[1, 0, 2, 0, 3]]
    lang = Lang.build(["<blk>", *"你好吗"], ["你 好 吗"])
    for method in "best-path", "lexicon-free":
        assert Decoder(lang, method=method).decode([scores])[0].text == "你好吗"


def test_chinese_sentences_become_subtitles_of_their_own():
    sentences = ["今天天气很好。", "我们去“公园”散步吧！", "好的，用GPU回家。"]
    heard = "".join(f"{c}___" for c in "".join(sentences).lower() if c.isalpha())
    found = align(heard, "".join(sentences), letters="".join(sorted(set(heard) - {"_"})))
    assert render("srt", found, "").splitlines()[2::4] == sentences
    assert starts(found)["我"] == 24


def test_a_subtitle_on_each_line_stays_so_and_no_word_is_left_alone():
    lines = ["Their friends did their best to amuse them.", "- What then,", "my lord?"]
    heard = "their friends did their best to amuse them what then my lord"
    assert render("srt", align(heard, "\n".join(lines)), "").splitlines()[2::4] == lines
    alone = render("srt", align(heard[:42], lines[0]), "").splitlines()[2::4]
    assert alone == ["Their friends did their", "best to amuse them."]


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """Four generated sentences in one recording, and the (start, end, text) of each."""
    path, parts, said = tmp_path_factory.mktemp("talk") / "talk.wav", [], []
    for text in new_sentences(4, set(), np.random.default_rng(5)):
        rng, start = np.random.default_rng(0), sum(map(len, parts)) / 16000
        samples, _ = speak([LEXICON[word][0] for word in text.split()], Voice.draw(rng), 25.0, rng)
        parts.append(samples * (0.03 / samples.std()))
        said.append((start, sum(map(len, parts)) / 16000, text))
    soundfile.write(path, np.concatenate(parts), 16000)
    return path, said


def test_subtitles_that_are_out_of_step_are_timed_anew_and_cut_by_voice(
    cli, demo_run, talk, tmp_path
):
    audio, said = talk
    names = ["Ann", "Bob"] * 2
    events = pysubs2.SSAFile()
    events += (pysubs2.SSAEvent(n, n + 1, f"{names[n]}: {cue[2]}") for n, cue in enumerate(said))
    events.save(tmp_path / "talk.srt")
    result = cli("align", demo_run / "exp", audio, tmp_path / "talk.srt", "--format=srt")
    for event, (start, end, text) in zip(
        pysubs2.SSAFile.from_string(result.stdout), said, strict=True
    ):
        assert event.text == text and start <= event.start / 1000 < event.end / 1000 <= end
    (tmp_path / "talk.wav").symlink_to(audio)
    cli("prepare", tmp_path, "--align-with", demo_run / "exp", "--out", tmp_path / ".set")
    kept = [cut.supervisions[0] for cut in load_manifest_lazy(tmp_path / ".set" / "cuts.jsonl.gz")]
    assert [s.speaker for s in kept] == names
    # The demo's model differs from CPU to CPU, and a word that it mishears is not kept.
    assert all(s.text in cue[2] for s, cue in zip(kept, said, strict=True))
    assert sum(len(cue[2].split()) for cue in said) - sum(len(s.text.split()) for s in kept) <= 2


def test_intervals_are_aligned_within_their_times(cli, demo_run, talk, tmp_path):
    audio, said = talk
    grid = textgrid.Textgrid(0, said[-1][1])
    wrong = (*said[3][:2], "YELLOW SPOON SLOWLY SHAKES HEAVY MOTH")
    for name, intervals in ("ann", [said[0], wrong]), ("bob", [said[2]]):
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, said[-1][1]))
    grid.save(str(tmp_path / "talk.TextGrid"), "short_textgrid", True)
    result = cli(
        "align", demo_run / "exp", audio, tmp_path / "talk.TextGrid", "--format=json", status=1
    )
    record = json.loads(result.stdout)
    bobs = [word for word in record["words"] if word["speaker"] == "bob"]
    assert (
        record["text"] == f"{said[0][2]} {said[2][2]}" and record["unspoken"][0]["text"] == wrong[2]
    )
    assert said[2][0] <= bobs[0]["phones"][0]["start"] < bobs[-1]["end"] <= said[2][1]


@pytest.mark.parametrize("form", ["TextGrid", "eaf"])
def test_what_transcribe_writes_for_standard_input_is_a_transcript(
    form, cli, demo_run, talk, tmp_path
):
    arguments = demo_run / "exp", "-"
    sound = talk[0].read_bytes()
    cli("transcribe", *arguments, "--format", form, "--out", tmp_path, input=sound)
    aligned = cli("align", *arguments, tmp_path / f"stdin.{form}", "--format=json", input=sound)
    assert (
        json.loads(aligned.stdout)["text"] + "\n" == cli("transcribe", arguments[0], talk[0]).stdout
    )


@pytest.mark.parametrize("name", ["gone.srt", "my talk.EAF", "texts/gone.text", "./gone"])
def test_a_missing_file_is_not_aligned_as_a_text(name, cli):
    assert "no such file" in cli("align", "exp", "talk.wav", name, status=2).stderr
