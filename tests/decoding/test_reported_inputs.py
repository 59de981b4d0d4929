"""The small inputs in ../shared/inputs, on real speech with wav2vec2.

SNOWFALL_LIKE_TEST_WAV2VEC2 names the folder of `snowfall-like import facebook/wav2vec2-base-960h`.
"""

import os
import shutil

import pytest
from lhotse import load_manifest_lazy

TALK = (
    "THEIR FRIENDS DID THEIR BEST TO AMUSE THEM WHAT THEN MY LORD YES MY LORD WE SHOULD TRY IN VAIN"
)


@pytest.fixture
def inputs(shared_data, monkeypatch):
    monkeypatch.chdir(shared_data.parent / "inputs")


@pytest.fixture
def w2v(inputs):
    if not (folder := os.environ.get("SNOWFALL_LIKE_TEST_WAV2VEC2")):
        pytest.skip("needs the imported wav2vec2 in SNOWFALL_LIKE_TEST_WAV2VEC2")
    return folder


def timed(result):
    return [(row[4], float(row[2])) for row in map(str.split, result.stdout.splitlines())]


def cuts(folder):
    return list(load_manifest_lazy(folder / "cuts.jsonl.gz"))


@pytest.mark.parametrize("text", ["talk.srt", "talk.vtt", "talk-speakers.txt"])
def test_only_the_words_are_timed(cli, w2v, text):
    words, starts = zip(*timed(cli("align", w2v, "talk.flac", text)), strict=True)
    assert " ".join(words) == TALK and starts[0] == pytest.approx(0.52, abs=0.06)


@pytest.mark.parametrize("text", ["yes.vtt --loose", "yes.eaf", "yes.TextGrid"])
def test_rolling_cues_and_tiers(cli, w2v, text):
    found = timed(cli("align", w2v, "yes.flac", *text.split()))
    assert [word for word, _ in found] == TALK.split()[-8:]


def test_subtitles_give_training_labels(cli, w2v, tmp_path):
    for name in "talk.flac", "talk.srt":
        shutil.copy(name, tmp_path)
    cli("prepare", tmp_path, "--align-with", w2v, "--out", tmp_path / ".set")
    assert " ".join(cut.supervisions[0].text for cut in cuts(tmp_path / ".set")) == TALK


def test_lines_are_cues(cli, w2v):
    result = cli("align", w2v, "talk.flac", "talk-lines.txt", "--format=srt")
    assert [len(line.split()) for line in result.stdout.splitlines()[2::4]] == [8, 4, 8]


@pytest.mark.parametrize(
    ("audio", "text", "message"),
    [
        ("talk.flac", "no-such-file.srt", "no such file"),
        ("years.flac", "1898 and 1904.", "knows only 1 of its 3 words"),
        ("years.flac", "Eighteen ninety-eight and 1904.", "speech than '1904' can be"),
        ("yes.flac", "Yes, my lord, 1904, we should try in vain.", "speech than '1904' can be"),
        ("yes.flac", "نعم يا سيدي سنحاول عبثا", "knows only 0 of its 5 words"),
        ("yes.flac", "Oui, monseigneur, nous essaierions en vain.", "does not fit"),
    ],
)
def test_refusals(cli, w2v, audio, text, message):
    assert message in cli("align", w2v, audio, text, status=2).stderr


def test_a_number_and_abbreviations_are_timed_where_they_are_spoken(cli, w2v):
    text = "Mr. Meekin expressed some alarm, but Dr. Macklewain re-assured him."
    starts = dict(timed(cli("align", w2v, "mister.flac", text)))
    assert (starts["MR"], starts["DR"]) == pytest.approx((0.26, 2.48), abs=0.06)
    text = "1898 and 1904. Yes, my lord, we should try in vain."
    row = cli("align", w2v, "years.flac", text).stdout.splitlines()[2].split()
    assert (float(row[2]), float(row[2]) + float(row[3])) == pytest.approx((1.86, 2.64), abs=0.15)


def test_nemos_duration(cli, inputs, tmp_path):
    cli("prepare", "talk-nemo.json", "--out", tmp_path / "set")
    assert min(cuts(tmp_path / "set"), key=lambda cut: cut.start).duration == 3.53


def test_a_grammar_as_a_json_list(cli, w2v):
    result = cli("transcribe", w2v, "what.flac", "--grammar", "phrases.json")
    assert result.stdout == "WHAT THEN MY LORD\n"
