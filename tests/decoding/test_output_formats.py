import re
from dataclasses import replace
from pathlib import Path

from snowfall_like.decoding.transcript import Passage, Phone, Transcript, Word
from snowfall_like.recognition.output_formats import ctm, distinct_names, srt, textgrid, vtt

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
    assert [len(line.split()) for line in srt(fast).splitlines()[2::4]] == [8, 8, 4]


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
    assert "\nsize = 3\n" in marked and re.findall(interval, marked)[-2] == ("2", "9", "speech")


def test_files_get_the_shortest_names_that_tell_them_apart():
    expected = {"a/1.flac": "a-1", "b/1.flac": "b-1", "b/2.wav": "2.wav", "b/2.mp3": "2.mp3"}
    expected |= {"c/talk.wav": "talk", "c/x y.wav": "x y-6", "c/x_y.wav": "x_y-7"}
    assert [*distinct_names([*map(Path, expected)]).values()] == [*expected.values()]
