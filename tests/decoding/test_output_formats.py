import re
from dataclasses import replace
from pathlib import Path

import pympi
import pysubs2

from snowfall_like.data.transcripts import parse_script
from snowfall_like.decoding.transcript import Passage, Phone, Transcript, Word
from snowfall_like.recognition.output_formats import ctm, distinct_names, eaf, srt, textgrid, vtt

SAY = Word("SAY", 0.5, 0.75, 0.9, (Phone("S", 0.5, 0.6), Phone("EY", 0.6, 0.75)))
QUOTED = Word('"A"', 3661.007, 3661.5, None, (Phone("EY", 3661.007, 3661.5),))
TRANSCRIPT = Transcript((SAY, QUOTED), 3662.0)


def test_ctm_has_durations_and_no_space_in_the_name():
    assert ctm(TRANSCRIPT, "my talk") == (
        'my_talk 1 0.500 0.250 SAY 0.9000\nmy_talk 1 3661.007 0.493 "A"\n'
    )
    assert ctm(TRANSCRIPT, "t", phones=True).splitlines()[1] == "t 1 0.600 0.150 EY"


def test_a_subtitle_ends_at_a_pause_or_when_its_line_is_full():
    assert srt(TRANSCRIPT) == (
        '1\n00:00:00,500 --> 00:00:00,750\nSAY\n\n2\n01:01:01,007 --> 01:01:01,500\n"A"\n\n'
    )
    fast = Transcript(tuple(Word("WORD", n / 10, (n + 1) / 10) for n in range(20)), 2.0)
    assert [len(line.split()) for line in srt(fast).splitlines()[2::4]] == [5, 5, 5, 5]


def test_webvtt_has_its_header_keeps_markup_as_text_and_breaks_after_a_sentence():
    texts = {"Mr.": 0, "<b>": 0.5, "--> &c.”": 1, "So": 1.8}
    assert vtt(Transcript(tuple(Word(w, t, t + 0.5) for w, t in texts.items()), 3)) == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nMr. &lt;b&gt; --&gt; &amp;c.”\n\n"
        "00:00:01.800 --> 00:00:02.300\nSo\n\n"
    )


def test_textgrid_tiers_cover_the_audio_and_double_their_quotes():
    _, words, phones = textgrid(TRANSCRIPT).split("    item [")
    interval = r'xmin = (\S+)\s+xmax = (\S+)\s+text = "(.*)"'
    assert [(float(a), float(b), text) for a, b, text in re.findall(interval, words)] == [
        (0, 0.5, ""),
        (0.5, 0.75, "SAY"),
        (0.75, 3661.007, ""),
        (3661.007, 3661.5, '""A""'),
        (3661.5, 3662, ""),
    ]
    assert "intervals: size = 6" in phones
    marked = textgrid(replace(TRANSCRIPT, untranscribed=(Passage("", 2, 9),)))
    assert "\nsize = 3 \n" in marked
    assert re.findall(interval, marked)[-2] == ("2", "9", "speech")


def spoken(text, step=0.3, **fields):
    words = (Word(w, n * step, (n + 1) * step, **fields) for n, w in enumerate(text))
    return Transcript(tuple(words), len(text) * step)


def test_subrip_keeps_markup_as_text():
    words = ["<i>a</i>", r"{\an8}", "-->", r"c:\new", "&lt;", "R&D"]
    written = srt(spoken(words))
    (event,) = pysubs2.SSAFile.from_string(written)
    shown = event.plaintext.replace("\u2060", "").replace("｛", "{").replace("｝", "}")
    assert shown == " ".join(words) and written.count("-->") == 1 and "&lt;" not in written


def test_chinese_subtitles_are_short_and_have_no_spaces():
    words = [*"今天天气很", "好。", *"我们一起去公园散", "步，", *"然后再回家吃晚饭看电视", "吧。"]
    lines = srt(spoken(words, 0.2)).splitlines()[2::4]
    assert lines == ["今天天气很好。", "我们一起去公园散步，", "然后再回家吃晚饭看电视吧。"]
    assert spoken(["用", "GPU", "跑", "a", "b", "한", "국"]).text == "用GPU跑a b 한 국"


def test_speakers_have_their_own_tiers_and_our_files_are_read_back(tmp_path):
    ann = spoken(["go", "R&D"], speaker="ann", line=0).words
    bob = spoken(["no"], 0.5, speaker="bob", line=1).words
    both = Transcript(ann + bob, 1.0)
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.eaf").write_text(eaf(both, tmp_path / "a.wav"))
    document = pympi.Eaf(tmp_path / "a.eaf")
    assert document.get_annotation_data_for_tier("ann - words")[1] == (300, 600, "R&D")
    assert document.media_descriptors[0]["MEDIA_URL"].endswith("/a.wav")
    found = [cue[:4] for cue in parse_script(eaf(both)).cues]
    assert found == [("go R&D", "ann", 0, 0.6), ("no", "bob", 0, 0.5)]
    assert parse_script(textgrid(both), tiers=["bob - words"]).text == "no"


def test_no_words_give_files_without_cues():
    silence = Transcript((), 0.0)
    assert (srt(silence), vtt(silence)) == ("", "WEBVTT\n\n")
    assert not parse_script(textgrid(silence)).cues and not parse_script(eaf(silence)).cues


def test_files_get_the_shortest_names_that_tell_them_apart():
    expected = {"a/1.flac": "a-1", "b/1.flac": "b-1", "b/2.wav": "2.wav", "b/2.mp3": "2.mp3"}
    expected |= {"c/talk.wav": "talk", "c/x y.wav": "x y-6", "c/x_y.wav": "x_y-7"}
    assert [*distinct_names([*map(Path, expected)]).values()] == [*expected.values()]
