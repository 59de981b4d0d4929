"""Subtitles, TextGrids and ELAN files, as real programs write them."""

import json
import re
import tarfile

import pytest
from lhotse import load_manifest_lazy

from snowfall_like.base.errors import InputError
from snowfall_like.data.sources import read_source
from snowfall_like.data.transcripts import read_script
from snowfall_like.data.utterance import LeftOut

ANN, BOB = [(0.4, 1.2, "Their café."), (2.0, 2.8, 'Yes, "my" lord.')], [(1.3, 1.9, "What then?")]
SAID = sorted([(*each, "Ann") for each in ANN] + [(*each, "Bob") for each in BOB])
OTHER = [(0.4, 1.2, "Leur bistro."), (2.0, 2.8, "Oui, monseigneur.")]
SRT = """1
00:00:00,400 --> 00:00:01,200 X1:10 X2:20 Y1:1 Y2:2
{\\an8}<i>ANN: Their</i>
<font color="#fff">café.</font>

2
00:00:01,200 --> 00:00:01,300
[door slams
in the far end of the house]

3
00:00:01,300 --> 00:00:01,900
- BOB (O.S.): (softly) What
- then?

4
00:00:02.000 --> 00:00:02.800
>> ANN: ♪ Yes, &quot;my&quot; lord. ♪
"""
VTT = """WEBVTT - a talk

STYLE
::cue { color: red }

intro
00:00.400 --> 00:01.200 line:0
<v.loud Ann>Their <b>café.</b></v>

NOTE from 00:01.000 to 00:02.000
nobody says this

a-b-1
00:01.300 --> 00:01.900
<v Bob>What then?

00:00:02.000 --> 00:00:02.800
<v Ann>Yes,&nbsp;"my" <00:00:02.300><c>lord.</c>
"""
ASS = """[Script Info]
ScriptType: v4.00+

[V4+ Styles]

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:00.40,0:00:01.20,Default,Ann,0,0,0,,{\\i1}Their\\Ncafé.
Comment: 0,0:00:01.00,0:00:01.20,Default,Ann,0,0,0,,check this
Dialogue: 0,0:00:02.00,0:00:02.80,Default,Ann,0,0,0,,Yes, "my" lord.
Dialogue: 0,0:00:01.30,0:00:01.90,Default,Bob,0,0,0,,What then?
"""
ROLLING = """WEBVTT
Kind: captions

00:00:00.300 --> 00:00:01.150 align:start position:0%
\x20
no<00:00:00.650><c> my</c><00:00:00.810><c> lord</c>

00:00:01.150 --> 00:00:01.160 align:start position:0%
no my lord
\x20

00:00:01.160 --> 00:00:02.000 align:start position:0%
no my lord
no<00:00:01.310><c> my</c><00:00:01.550><c> lord</c>

00:00:02.000 --> 00:00:02.010 align:start position:0%
no my lord
\x20

00:00:02.010 --> 00:00:02.500 align:start position:0%
no my lord
never
"""


def subrip(*cues):
    clocks = ([f"00:00:{t:06.3f}".replace(".", ",") for t in cue[:2]] for cue in cues)
    rows = enumerate(zip(clocks, cues, strict=True), 1)
    return "".join(f"{n}\n{a} --> {b}\n{cue[2]}\n\n" for n, ((a, b), cue) in rows)


def textgrid(tiers, short=False):
    """With a point tier before the others, and pauses as empty intervals."""
    lines = ["xmin = 0", "xmax = 3", "tiers? <exists>", f"size = {len(tiers) + 1}", "item []:"]
    lines += ["item [1]:", 'class = "TextTier"', 'name = "bell"', "xmin = 0", "xmax = 3"]
    lines += ["points: size = 1", "points [1]:", "number = 0.5", 'mark = "H*"']
    for number, (name, intervals) in enumerate(tiers.items(), 2):
        edges = sorted({0, 3, *(time for interval in intervals for time in interval[:2])})
        texts = {start: text.replace('"', '""') for start, _, text in intervals}
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0"]
        lines += ["xmax = 3", f"intervals: size = {len(edges) - 1}"]
        for place, start in enumerate(edges[:-1], 1):
            lines += [f"intervals [{place}]:", f"xmin = {start}", f"xmax = {edges[place]}"]
            lines.append(f'text = "{texts.get(start, "")}"')
    if short:
        lines = [re.sub(r"^[^=]*= |tiers\? ", "", line) for line in lines if line[-1] != ":"]
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + " \n".join(lines) + " \n"


def elan(tiers, media=""):
    """A tier is (attributes, intervals), or with a parent (attributes, texts). None is no time."""
    slots, body = [], ""
    for name, (attributes, rows) in tiers.items():
        parent = re.search('PARENT_REF="(.*?)"', attributes)
        body += f'<TIER TIER_ID="{name}" LINGUISTIC_TYPE_REF="lt" {attributes}>'
        for number, row in enumerate(rows):
            if isinstance(row, str):
                kind, text, place = "REF", row, f'ANNOTATION_REF="{parent[1]}{number}"'
            else:
                kind, text = "ALIGNABLE", row[2]
                place = f'TIME_SLOT_REF1="t{len(slots)}" TIME_SLOT_REF2="t{len(slots) + 1}"'
                slots += ["" if t is None else f'TIME_VALUE="{round(t * 1000)}"' for t in row[:2]]
            body += f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{name}{number}" {place}>'
            body += (
                f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>\n"
            )
        body += "</TIER>\n"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" {value}/>' for n, value in enumerate(slots))
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT><HEADER>{media}</HEADER>\n'
        f"<TIME_ORDER>{order}</TIME_ORDER>\n{body}</ANNOTATION_DOCUMENT>\n"
    )


def numbered(intervals):
    return [(start, end, f"story.{start}") for start, end, _ in intervals]


TALKS = {
    "talk.srt": SRT,
    "talk.en-GB.vtt": VTT,
    "TALK.ass": ASS,
    "talk.txt": VTT,
    "talk.TextGrid": textgrid({"Ann": ANN, "Bob": BOB, "notes": [(0, 3, "a dog barks")], "x": []}),
    "talk.TEXTGRID": textgrid({"Ann": ANN, "Bob": BOB}, short=True),
    "talk.eaf": elan(
        {
            "A": ('PARTICIPANT="Ann"', ANN),
            "French": ('PARENT_REF="A"', [text for *_, text in OTHER]),
            "B": ('PARTICIPANT="Bob"', BOB),
        }
    ),
    "talk.EAF": elan(
        {
            "ref@Ann": ("", numbered(ANN)),
            "ft@Ann": ('PARENT_REF="ref@Ann"', [text for *_, text in OTHER]),
            "tx@Ann": ('PARENT_REF="ref@Ann"', [text for *_, text in ANN]),
            "wd@Ann": ('PARENT_REF="tx@Ann"', ["their", "yes"]),
            "n": ('PARTICIPANT="Bob"', numbered(BOB)),
            "said": ('PARENT_REF="n"', [text for *_, text in BOB]),
        }
    ),
}


@pytest.fixture
def cues(tmp_path):
    def read(content, *tiers, encoding="utf-8"):
        (tmp_path / "file").write_bytes(content.encode(encoding))
        found = read_script(tmp_path / "file", "utf-8", tiers).cues
        return [(c.start, c.end, c.text, c.speaker and c.speaker.title()) for c in found]

    return read


@pytest.fixture
def corpus(tmp_path, write_audio):
    """A folder with the recording talk.WAV and these files."""

    def write(files, seconds=3):
        write_audio(tmp_path / "corpus" / "talk.WAV", seconds, pitch=1000)
        for name, content in files.items():
            (tmp_path / "corpus" / name).parent.mkdir(exist_ok=True)
            (tmp_path / "corpus" / name).write_text(content, "utf-8")
        return tmp_path / "corpus"

    return write


def texts(folder, *tiers):
    return [each.segments[0].text for each in read_source(folder, LeftOut(), tiers=tiers)]


@pytest.mark.parametrize("name", TALKS)
def test_every_format_gives_the_words_their_times_and_their_speakers(name, cues):
    assert cues(TALKS[name]) == SAID
    assert cues(TALKS[name].replace("\n", "\r\n").rstrip(), encoding="utf-16") == SAID
    assert cues("\n" + TALKS[name].replace(" ", " \t"), encoding="utf-8-sig")[1][:3] == SAID[1][:3]


@pytest.mark.parametrize("name", TALKS)
def test_a_recording_with_such_a_file_is_a_corpus(name, corpus, run_prepare):
    folder = corpus({name: TALKS[name], "speakers.csv": "name,age\nAnn,40\n"})
    done = run_prepare(folder)
    cuts = load_manifest_lazy(done.out / "cuts.jsonl.gz")
    found = [(c.id, c.start, round(c.end, 3), c.supervisions[0]) for c in cuts]
    assert [(*row, said.text, said.speaker.title()) for *row, said in found] == [
        ("talk-0001", 0.4, 1.2, "THEIR CAFÉ", "Ann"),
        ("talk-0002", 1.3, 1.9, "WHAT THEN", "Bob"),
        ("talk-0003", 2.0, 2.8, "YES MY LORD", "Ann"),
    ]


def test_rolling_captions_are_read_once_and_repeated_speech_twice(cues):
    said = [(0.3, 1.16, "no my lord"), (1.16, 2.01, "no my lord"), (2.01, 2.5, "never")]
    assert [cue[:3] for cue in cues(ROLLING)] == said
    assert [cue[2] for cue in cues(subrip((0, 1, "No."), (1, 2, "No.")))] == ["No.", "No."]
    marked = subrip((0, 1, "<u>go</u> on"), (1, 2, "go <u>on</u>"))
    assert cues(marked) == [(0, 2, "go on", None)]


def test_a_number_that_ends_the_last_cue_is_a_word(cues):
    assert cues(subrip((0, 1, "in\n1898"), (1, 2, "and\n1904")))[1][2] == "and 1904"


def test_cues_that_stay_on_the_screen_end_when_the_next_begins(cues):
    assert [c[1] for c in cues(subrip((0, 4, "a"), (2, 6, "b"), (4, 7, "c")))] == [2, 4, 7]
    voices = subrip((0, 4, "ANN: a"), (2, 6, "BOB: b"))
    assert [c[1] for c in cues(voices)] == [4, 6]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ANN: Go on.\nBOB: No.", ["Go on.", "No."]),
        ("Ann Lee: Go\non.\nDr. Bob:\nHe said: no.", ["Go", "on.", "He said: no."]),
        ("[SPEAKER_00]: go on\nSpeaker 2 (00:03): no", ["go on", "no"]),
        ("张三：你好。\n李四：再见。", ["你好。", "再见。"]),
        ("[00:00.000 --> 00:02.000]  Go on.\n0:03\nNo.", ["Go on.", "No."]),
        ("0.4\t1.2\tGo on.\n1.3\t2.0\tNo.", ["Go on.", "No."]),
        ("a\n" * 12 + "Ann: b\n" * 3 + "Man: c", [*"a" * 12, *"bbbc"]),
        ("Speaker 1  0:01\nGo on.\n\nAnn Lee   1:02:04\nNo.", ["Go on.", "No."]),
        ("Go [00:00:06] on. #00:00:07-3#", ["Go on."]),
        ("00:00:01 Go on.\n00:00:02.5 - 00:00:04 No.", ["Go on.", "No."]),
        ("0 50 sil\n50 90 go\n90 95 sp\n95 200 on", ["go on"]),
        ("We meet at 10:30\nor at 11:15\n12:30 is late", None),
        ("1,200,000 came\n2,500,000 left", None),
        ("call 555 1234 now\nor 555 9876 later", None),
        ("Note: he left\nat 12:30.", None),
        ("He said: go.\nShe said: no.", None),
        ("HE SAID: GO", None),
        ("1 2 3\n4 5 6", None),
    ],
)
def test_labels_and_times_in_plain_text_are_no_words(text, expected, cues):
    assert [cue[2] for cue in cues(text)] == (expected or text.split("\n"))


def test_an_aligners_words_are_joined_and_its_phones_are_left(cues):
    words = [(0.3, 0.5, "go"), (0.5, 0.9, "on"), (0.9, 2, "sil"), (2, 2.2, "i"), (2.2, 2.6, "say")]
    phones = [(0.3, 0.4, "G"), (0.4, 0.5, "OW1")]
    joined = [(0.1, 1.1, "go on", None), (1.8, 2.6, "i say", None)]
    assert cues(textgrid({"words": words, "phones": phones})) == joined
    assert cues(textgrid({"ann - words": words, "ann - phones": phones}))[0][3] == "Ann"
    both = textgrid({"words": words, "sentence": [(0.3, 2.6, "Go on, I say.")]})
    assert cues(both) == [(0.3, 2.6, "Go on, I say.", None)]


@pytest.mark.parametrize(
    "content",
    [textgrid({"en": ANN, "fr": OTHER}), elan({"en": ("", ANN), "fr": ("", OTHER)})],
    ids=["textgrid", "elan"],
)
def test_rival_tiers_are_listed_and_the_option_chooses(content, corpus, run_prepare):
    folder = corpus({"talk.eaf": content})
    assert re.search(r"talk.eaf: .*'en'.*'fr'.*--tier", run_prepare(folder, status=2))
    assert "its tiers are 'en'" in run_prepare(folder, "--tier", "de", status=2)
    assert run_prepare(folder, "--tier", "F*").found["talk-0001"].text == "LEUR BISTRO"


def test_participants_may_talk_at_once_and_a_translation_is_never_taken_unasked(cues):
    both = {"a": ('PARTICIPANT="Ann"', ANN), "b": ('PARTICIPANT="Bob"', [(0.5, 1, "mhm")])}
    assert [cue[3] for cue in cues(elan(both))] == ["Ann", "Bob", "Ann"]
    blank = [(start, end, "") for start, end, _ in ANN]
    content = elan({"text": ("", blank), "English": ('PARENT_REF="text"', ["one", "two"])})
    assert cues(content) == [] and cues(content, "English")[1] == (2.0, 2.8, "two", "English")
    with pytest.raises(InputError, match="--tier"):
        cues(textgrid({"text": [], "translation": OTHER}))


def test_marks_of_pauses_and_noises_in_a_tier_are_no_speech(cues):
    def said(*labels):
        intervals = [(n / 4, n / 4 + 0.1, label) for n, label in enumerate(labels)]
        return [cue[2] for cue in cues(elan({"text": ("", intervals)}))]

    marks = "sil", "%ignore%", "***", "xxx", "((coughs))", "{LG}", "&lt;p:>"
    assert said("ua pau", *marks, "pau") == ["ua pau", "pau"]
    assert said("silent", "go on", "sounding") == said("pau", "go on", "pau") == ["go on"]
    assert said("na (laughs) &lt;eng>school&lt;/eng> (0.5) (ba)") == ["na school (ba)"]
    assert len(cues(elan({"text": ("", ANN), "interlinear-text-title-en": ("", OTHER)}))) == 2


def test_a_cue_of_two_voices_belongs_to_neither(cues):
    assert cues(subrip((0, 1, "ANN: Go.\nBOB: *sighs* No."))) == [(0, 1, "Go. No.", None)]
    assert cues("WEBVTT\n\n00:00.000 --> 00:01.000\n<v Ann>Go.</v> <v Bob>No.")[0][3] is None


def test_subtitles_in_two_languages_need_the_option(cues):
    stacked = subrip((0, 1, "我用iPhone。\nI use an iPhone."), (1, 2, "走吧\nLet us go"))
    apart = subrip((0, 1, "Да"), (0, 1, "Yes"), (1, 2, "Нет"), (1, 2, "No"))
    for content in stacked, apart:
        with pytest.raises(InputError, match=r"two languages.*latin.*--tier"):
            cues(content)
    assert [cue[2] for cue in cues(stacked, "cjk")] == ["我用iPhone。", "走吧"]
    assert cues(apart, "latin") == [(0, 1, "Yes", None), (1, 2, "No", None)]
    assert len(cues(subrip((0, 1, "今日は\nいいね"), (1, 2, "テレビ\n見た")))) == 2


def test_slots_without_a_time(cues):
    rows = [
        (0.4, None, "a b"),
        (None, 1.2, "c"),
        (1.5, None, "d e"),
        (2, 2.5, "f"),
        (None, None, "g"),
    ]
    expected = [(0.4, 1.2, "a b c"), (1.5, 2, "d e"), (2, 2.5, "f"), (2.5, None, "g")]
    assert [cue[:3] for cue in cues(elan({"default": ("", rows)}))] == expected


def test_an_elan_file_finds_the_recording_that_it_links_to(corpus):
    media = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/My%20Work/talk.wav" TIME_ORIGIN="100"/>'
    folder = corpus({"notes/session 1.eaf": elan({"default": ("", BOB)}, media)})
    (found,) = read_source(folder, LeftOut())
    assert (found.id, found.start, found.segments[0].speaker) == ("talk-0001", 1.4, "talk")


def test_the_choice_among_a_recordings_transcripts(corpus):
    folder = corpus({"talk.en.srt": subrip(*BOB), "talk.fr.srt": subrip(OTHER[0])})
    with pytest.raises(InputError, match=r"talk.en.srt.*talk.fr.srt.*--tier"):
        texts(folder)
    assert texts(folder, "fr") == ["Leur bistro."]
    assert texts(corpus({"talk.vtt": ROLLING}))[2] == "never"
    assert texts(corpus({"talk.txt": "plain"})) == ["plain"]
    assert texts(corpus({}, seconds=31))[2] == "never"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.srt", SRT.replace("01,300 -->", "01 -->"), "talk.srt:12: these times cannot"),
        ("talk.srt", subrip((2, 1, "a")), "talk.srt:2: the cue at 2 s ends before"),
        ("talk.vtt", VTT.replace("00:01.900", "00:01,900"), "talk.vtt:14: these times cannot"),
        ("talk.srt", "Their café.", "not in the format of a .srt file"),
        ("talk.TextGrid", TALKS["talk.TEXTGRID"][:-20], "cut short"),
        ("talk.eaf", TALKS["talk.eaf"][:-40], "not valid XML"),
        ("talk.eaf", TALKS["talk.eaf"].replace('ID="t1"', 'ID="x"'), "'t1' is missing"),
        ("talk.txt", '{"text": "Their café."}', "talk.txt: is JSON; give a transcript"),
        ("talk.txt", "<Trans>\n<Turn>a</Turn></Trans>", "talk.txt: is XML; give a transcript"),
        ("talk.txt", "{\\rtf1\\ansi Their}", "talk.txt: is rich text"),
        ("talk.txt", "A\t\t00:00:00.4\t00:00:01.2\tgo\nB\t\t1.3\t1.9\tno", "a table with times"),
        ("talk.txt", "start\tend\ttext\n0\t400\tgo on\n400\t900\tno", "a table with times"),
        ("talk.txt", "talk 1 0.50 0.18 GO 0.9\ntalk 1 0.68 0.5 ON 1", "a table with times"),
    ],
    ids=range(13),
)
def test_a_damaged_or_foreign_file_is_named(name, content, message, corpus, run_prepare):
    assert message in run_prepare(corpus({name: content}), status=2)


def test_subtitles_in_a_manifests_text_are_their_words(corpus):
    folder = corpus({"all.jsonl": json.dumps({"audio": "talk.WAV", "text": subrip(*ANN)})})
    assert texts(folder / "all.jsonl") == ['Their café.\nYes, "my" lord.']


def test_json_on_one_long_line_and_nemos_duration(corpus):
    rows = [{"audio_filepath": "talk.WAV", "duration": 1.5, "text": "a", "more": "x" * 2**20}]
    (found,) = read_source(corpus({"all.json": json.dumps(rows)}) / "all.json", LeftOut())
    assert (found.start, found.duration, found.segments[0].text) == (0, 1.5, "a")


def test_layouts_that_are_not_read_are_named(tmp_path, write_audio, run_prepare):
    for split in "train", "test":
        audio = write_audio(tmp_path / "hub" / split / "a.wav")
        audio.with_name("metadata.csv").write_text("file_name,transcription\na.wav,go\n")
    assert "audiofolder with splits (test, train)" in run_prepare(tmp_path / "hub", status=2)
    (tmp_path / "web").mkdir()
    with tarfile.open(tmp_path / "web" / "shard-000.tar", "w") as archive:
        archive.add(audio, "a.wav")
    for source in tmp_path / "web", tmp_path / "web" / "shard-000.tar":
        assert "WebDataset" in run_prepare(source, status=2)
    assert texts(audio.parent) == ["go"]


def test_turkish_capitals_go_by_the_whole_corpus(tmp_path, write_audio, run_prepare):
    def prepared(*sentences):
        for number, text in enumerate(sentences):
            write_audio(tmp_path / "c" / f"{number}.wav").with_suffix(".txt").write_text(
                text, "utf-8"
            )
        return [each.text for _, each in sorted(run_prepare(tmp_path / "c").found.items())]

    assert prepared("İki kır, iki kir.", "bir kir") == ["İKİ KIR İKİ KİR", "BİR KİR"]
    assert prepared("I live in İstanbul", "in it") == ["I LIVE IN İSTANBUL", "IN IT"]
