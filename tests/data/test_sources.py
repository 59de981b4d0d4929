import gzip
import json
import lzma
import re
from pathlib import Path
from types import SimpleNamespace

import lhotse
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Fbank
from snowfall_like.data.prepare import prepare
from snowfall_like.lang.normalise import normalise_text

fbank = Fbank()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def said(run):
    return {name: (s.speaker, s.text) for name, s in run.found.items()}


@pytest.fixture
def root(tmp_path, write_audio):
    write_audio(tmp_path / "corpus" / "clips" / "a.wav", 2.0)
    write_audio(tmp_path / "corpus" / "clips" / "b c.flac", 0.5)
    return tmp_path / "corpus"


def test_librispeech_tree(run_prepare, tmp_path, write_audio):
    chapter = tmp_path / "LibriSpeech" / "dev" / "84" / "7"
    write_audio(chapter / "84-7-0000.flac")
    write_audio(chapter / "84-7-0001.opus", format="OGG", subtype="OPUS")
    write(chapter, {"84-7.trans.txt": "84-7-0000 ONE\n84-7-0001 TWO\n84-7-0002 LOST\n"})
    run = run_prepare(write(tmp_path / "LibriSpeech", {"SPEAKERS.TXT": "84 | F"}))
    assert said(run) == {"84-7-0000": ("84", "ONE"), "84-7-0001": ("84", "TWO")}
    assert run.left_out == {"transcript without audio": 1}


def test_folder_with_a_transcript_beside_each_file(run_prepare, tmp_path, write_audio):
    root = tmp_path / "corpus"
    for name in ["ann/1.wav", "bob/1.WAV", "bob/my 録音.v2.flac", "top.wav", "bob/bare.wav"]:
        write_audio(root / name)
    (root / "ann" / "loop").symlink_to(root)
    files = {
        "ann/1.txt": "two\r\nlines".encode("utf-16"),
        "ann/._1.wav": "left by macOS",
        "bob/1.lab": "0 100 timed\n100 200 words",
        "bob/my 録音.v2.TXT": "3 4 five",
        "top.lab": "top",
    }
    run = run_prepare(write(root, files))
    assert said(run) == {
        "ann-1": ("ann", "TWO LINES"),
        "bob-1": ("bob", "TIMED WORDS"),
        "my_録音.v2": ("bob", "3 4 FIVE"),
        "top": ("top", "TOP"),
    }
    assert run.left_out == {"audio without a transcript": 1}


def test_untidy_kaldi_folder(run_prepare, root):
    files = {
        "wav.scp": f"rb\tclips/b c.flac\nra {root}/clips/a.wav\nra {root}/clips/a.wav\n",
        "segments": "u2 ra 1.5 2.3\nu1 ra 0.25 1.0\nu3 rb 0 -1\nfar ra 1 9\nx gone 0 1\ny ra 0 1",
        "text.gz": gzip.compress("\ufeffu3 c\r\n\r\nu1  a\u00a0a\nu2 b\nfar d\nx e\nz f".encode()),
    }
    run = run_prepare(write(root, files))
    assert said(run) == {"u1": ("u1", "A A"), "u2": ("u2", "B"), "u3": ("u3", "C")}
    assert [run.found[name].length for name in ("u1", "u2", "u3")] == [75, 50, 50]
    samples, _ = soundfile.read(root / "clips" / "a.wav", start=4000, stop=16000)
    np.testing.assert_allclose(run.found["u1"].features, fbank(samples), atol=0.01)
    assert len(run.left_out) == 4 and set(run.left_out.values()) == {1}


KALDI = {"wav.scp": "a clips/a.wav\n", "text": "a one\n", "utt2spk": "a ann\n"}


def test_kaldi_speakers(run_prepare, root):
    assert said(run_prepare(write(root, KALDI))) == {"a": ("ann", "ONE")}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("text", "a one\na two\n", "something else"),
        ("text", b"a one\nb caf\xe9\n", "UTF-8"),
        ("wav.scp", "a clips/a.wav\na other.wav\n", "something else"),
        ("wav.scp", "a clips/a.wav\nb\n", "no audio"),
        ("utt2spk", "a ann\nb\n", "no speaker"),
        ("segments", "a a 0 1\nb a 1\n", "3 fields"),
        ("segments", "a a 0 1\nb a 1 nan\n", "in seconds"),
        ("segments", "a a 0 1\nb a 1 0.5\n", "before the start"),
    ],
)
def test_kaldi_errors(run_prepare, root, name, content, cause):
    message = run_prepare(write(root, KALDI | {name: content}), status=2)
    assert f"{name}:2" in message and cause in message


@pytest.mark.parametrize("kind", ["kaldi", "lhotse"])
def test_commands_run_only_when_allowed_and_once(run_prepare, root, kind):
    command = f"echo ran >> '{root}/log'; cat '{root}/clips/a.wav'"
    if kind == "kaldi":
        files = {"wav.scp": f"r {command} |", "segments": "a r 0 1\nb r 1 2", "text": "a x\nb y"}
    else:
        source = {"type": "command", "channels": [0], "source": command}
        spans = [{"id": "a", "start": 0}, {"id": "b", "start": 1}]
        shared = {"recording_id": "r", "duration": 1, "text": "x"}
        files = {
            "recordings.jsonl": json.dumps({"id": "r", "sources": [source]}),
            "supervisions.json": json.dumps([span | shared for span in spans], indent=2),
        }
    assert "--allow-commands" in run_prepare(write(root, files), status=2)
    assert not (root / "log").exists()
    run = run_prepare(root, "--allow-commands")
    assert [s.length for s in run.found.values()] == [100, 100]
    assert (root / "log").read_text() == "ran\n"


def test_a_failed_command_is_named_and_skipped(run_prepare, root):
    files = {"wav.scp": "a clips/a.wav\nb echo broken >&2; false |", "text": "a x\nb y"}
    run = run_prepare(write(root, files), "--allow-commands", status=1)
    assert list(run.found) == ["a"] and "wav.scp:2" in run.result.stderr


@pytest.fixture
def manifests(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, (48000, 2))
    soundfile.write(tmp_path / "call.wav", noise, 16000)
    recordings = lhotse.RecordingSet([lhotse.Recording.from_file(tmp_path / "call.wav")])
    supervisions = lhotse.SupervisionSet(
        [
            lhotse.SupervisionSegment("a", "call", 0.5, 1.0, 1, "one", speaker="ann"),
            lhotse.SupervisionSegment("b", "call", 2.0, 0.6, 1, "two", speaker="bob"),
        ]
    )
    (tmp_path / "manifests").mkdir()
    return tmp_path / "manifests", recordings, supervisions


def test_lhotse_recordings_and_supervisions(run_prepare, manifests):
    folder, recordings, supervisions = manifests
    recordings.to_file(folder / "x_recordings_dev.jsonl.gz")
    supervisions.to_file(folder / "x_supervisions_dev.jsonl.gz")
    expected = fbank(recordings["call"].load_audio(1, 0.5, 1.0)[0])
    for source in [folder, *folder.iterdir()]:
        run = run_prepare(source)
        assert said(run) == {"a": ("ann", "ONE"), "b": ("bob", "TWO")}
        np.testing.assert_allclose(run.found["a"].features, expected, atol=0.01)


def test_lhotse_cut_with_several_supervisions(run_prepare, manifests):
    folder, recordings, supervisions = manifests
    cut = lhotse.MonoCut("c", 0, 3, 1, list(supervisions), recording=recordings["call"])
    cut = cut.truncate(offset=0.2, preserve_id=True)
    lhotse.CutSet([cut, cut.pad(duration=5)]).to_file(folder / "cuts.jsonl.gz")
    run = run_prepare(folder, "--speed-perturb")
    spans = {name: (s.start, s.length) for name, s in run.found.items()}
    assert (spans["a"], spans["b"], spans["b_sp0.9"]) == ((30, 100), (180, 60), (200, 67))
    np.testing.assert_allclose(run.found["a"].features, fbank(cut.load_audio()[0]), atol=0.01)
    assert run.left_out == {"mixed or padded cut": 1}


@pytest.mark.parametrize("flags", [(), ("--speed-perturb",)])
def test_our_own_cuts_are_a_source(run_prepare, root, tmp_path, contents, cli, flags):
    cli("prepare", write(root, KALDI), "--out", tmp_path / "first", "--speed-perturb")
    first, second = contents(tmp_path / "first"), run_prepare(tmp_path / "first", *flags).found
    assert list(first) == list(second)
    for name in first:
        assert np.abs(first[name].features - second[name].features).mean() < 0.01


CLEAN = 'audio,text,speaker\nclips/a.wav,"One, ""two""",ann\nclips/b c.flac,Thré,bob\n'
TABLES = {
    "clean.csv": CLEAN,
    "excel.csv": CLEAN.replace("\n", ",,\r\n").encode("utf-16"),
    "packed.csv.xz": lzma.compress(CLEAN.replace("é", "e\u0301").encode()),
    "titled.csv": "My audio; 2024\n\n;;\nSPEAKER;Audio Path;Transcript\n"
    'ann;clips\\a.wav;"One;\ntwo"\n;;\n bob ; clips/b c.flac ; Thré',
    "validated.tsv": "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\n"
    'ann\ta.wav\t7\t"One two\t2\t\nbob\tb c.flac\t8\tThré"\t2\n',
    "excel.tsv": 'speaker\taudio\ttext\nann\tclips/a.wav\t"One\n\n""two"""\n'
    'bob\tclips/b c.flac\t"\tThré\t."',
    "nemo.json": '{"audio_filepath": "clips/a.wav", "duration": 1.8, "text": "one two", '
    '"speaker": "ann"}\n{"audio_filepath": "clips/b c.flac", "text": "thré", "speaker": "bob"}',
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(run_prepare, root, name):
    write(root, {name: TABLES[name]})
    for source in (root / name, root):
        run = run_prepare(source)
        assert said(run) == {"a": ("ann", "ONE TWO"), "b_c": ("bob", "THRÉ")}
        assert run.found["a"].length == 200


def test_rows_that_are_parts_of_a_file(run_prepare, root):
    nemo = {"audio_filepath": "clips/a.wav", "duration": 0.5, "text": "x"}
    files = {
        "parts.jsonl": "\n".join(json.dumps(nemo | {"offset": offset}) for offset in (0, 1.25)),
        "parts.csv": "file;start;end;text\nclips/a.wav;0;0,5;x\nclips/a.wav;1,25;1,75;x",
    }
    assert "several manifests" in run_prepare(write(root, files), status=2)
    for name in files:
        lengths = {name: s.length for name, s in run_prepare(root / name).found.items()}
        assert lengths == {"a-00000000": 50, "a-00001250": 50}


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("clips/a.wav,one\n", 1, "no header"),
        ("audio,text\nclips/a.wav,one, two\n", 2, "3 cell(s)"),
        ('audio,text\n\nclips/a.wav,"one\nclips/a.wav,two\n', 3, "quotation mark"),
        ("audio,text\n,one\n", 2, "no audio"),
        ("audio,text\nclips/a.wav,one\nclips/a.wav,two\n", 3, "something else"),
        ('{"audio": "clips/a.wav", "text": "x"}\n{"audio": \n', 2, "not valid JSON"),
        ('audio,text,end\nclips/a.wav,one,"1,250"\n', 2, "1.250 or 1250"),
        ("audio\ttext\nclips/a.wav\tone\ntwo\n", 3, "1 cell(s)"),
        ('{"audio": "clips/a.wav", "text": ["x"]}', 1, "string"),
        ('{"audio": "clips/a.wav", "text": "\\ud800"}', 1, "escape"),
    ],
)
def test_table_errors(run_prepare, root, content, line, cause):
    message = run_prepare(write(root, {"list": content}) / "list", status=2)
    assert f"list:{line}:" in message and cause in message


def test_a_json_manifest_is_not_taken_for_a_table(run_prepare, root):
    files = {"list.jsonl": '// exported\n{"audio": "clips/a.wav", "text": "x"}'}
    assert "list.jsonl:1: not valid JSON" in run_prepare(write(root, files), status=2)


@pytest.fixture(scope="module")
def prepare_files(tmp_path_factory, write_audio, contents):
    """What is made of a sound entry `ok` followed by `files`, or else the `error`.

    Whatever follows it, `ok` must come out right.
    """
    audio = write_audio(tmp_path_factory.mktemp("audio") / "a.wav", 0.1)
    expected = fbank(soundfile.read(audio)[0])

    def attempt(files):
        folder = tmp_path_factory.mktemp("any")
        write(folder, {name: SOUND[name].encode() + content for name, content in files.items()})
        write(folder, dict.fromkeys(["a.wav", "ok.wav"], audio.read_bytes()))
        try:
            summary = prepare(folder, folder / "out", jobs=1)
        except InputError as error:
            # It must name a line that was added, and not one of the sound entry.
            name = Path(error.path).name
            added = len(files[name].splitlines())
            assert 0 < error.line - SOUND[name].count("\n") <= added, error
            assert not (folder / "out").exists()
            return SimpleNamespace(error=error, file=name)
        found = contents(folder / "out")
        sound = found.pop("ok")
        assert (sound.text, sound.length) == ("FINE", 10)
        np.testing.assert_allclose(sound.features, expected, atol=0.01)
        return SimpleNamespace(error=None, found=found, left_out=sum(summary.left_out.values()))

    return attempt


PIECES = [*'\n\t ,;|"{}[]:\\/\x00é\u2028', "a.wav", "audio", "text", "-1", "1e999", "0.05", "a"]
JUNK = st.binary(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=6).map(
    lambda pieces: "".join(pieces).encode()
)
SPAN = {"id": "a", "recording_id": "r", "start": 0, "duration": 0.05, "channel": 0, "text": "x"}
RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
    "transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}],
}
CUT = SPAN | {"type": "MonoCut", "recording": RECORDING, "supervisions": [SPAN]}
ROW = {"id": "a", "audio": "a.wav", "text": "x", "speaker": "s", "offset": 0, "duration": 0.05}
JSON_SOURCES = [
    {"cuts.jsonl": CUT},
    {"recordings.jsonl": RECORDING, "supervisions.jsonl": SPAN},
    {"list.jsonl": ROW},
]
TEXT_SOURCES = [
    {"wav.scp": "r a.wav\n", "segments": "a r 0 0.05 0\n", "text": "a x\n", "utt2spk": "a s\n"},
    {"list.csv": 'a,a.wav,"x",0,0.05\n'},
    {"list.tsv": "a.wav\tx\n"},
    {"1.trans.txt": "a x\n"},
    *({name: json.dumps(value) for name, value in files.items()} for files in JSON_SOURCES),
]
OK_SPAN = SPAN | {"id": "ok", "recording_id": "ok", "duration": 0.1, "text": "fine"}
OK_RECORDING = RECORDING | {"id": "ok", "transforms": []}
OK_JSON = {
    "cuts.jsonl": CUT | OK_SPAN | {"recording": OK_RECORDING, "supervisions": [OK_SPAN]},
    "recordings.jsonl": OK_RECORDING,
    "supervisions.jsonl": OK_SPAN,
    "list.jsonl": {"id": "ok", "audio": "ok.wav", "text": "fine"},
}
SOUND = {
    **{"wav.scp": "ok ok.wav\n", "segments": "ok ok 0 0.1\n", "utt2spk": "ok s\n"},
    **dict.fromkeys(["text", "1.trans.txt"], "ok fine\n"),
    "list.csv": "id,audio,text,start,end\nok,ok.wav,fine,0,0.1\n",
    "list.tsv": "path\tsentence\nok.wav\tfine\n",
    **{name: json.dumps(value) + "\n" for name, value in OK_JSON.items()},
}
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*PIECES, "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*CUT]), inner),
    max_leaves=3,
)


@pytest.mark.parametrize("files", TEXT_SOURCES, ids=lambda files: next(iter(files)))
def test_the_sources_that_are_damaged_below_are_read_right_when_whole(prepare_files, files):
    run = prepare_files({name: text.encode() for name, text in files.items()})
    frames = 10 if {"list.tsv", "1.trans.txt"} & files.keys() else 5
    assert {name: (s.text, s.length) for name, s in run.found.items()} == {"a": ("X", frames)}


@pytest.mark.parametrize("files", TEXT_SOURCES, ids=lambda files: next(iter(files)))
@given(data=st.data())
def test_any_bytes_give_what_they_say_or_a_clear_error(prepare_files, files, data):
    whole = {name: text.encode() for name, text in files.items()}
    name = data.draw(st.sampled_from(sorted(files)))
    start = data.draw(st.integers(0, len(whole[name])))
    end = start + data.draw(st.sampled_from([0, 1, 5, len(whole[name])]))
    damaged = whole | {name: whole[name][:start] + data.draw(JUNK) + whole[name][end:]}
    run = prepare_files(damaged)
    if damaged[name].strip(b"\n") == whole[name].strip(b"\n"):
        assert run.found["a"].text == "X"
    elif run.error:
        # Another file is to blame only if it names an id that the damage took away.
        ids = [file[name].split()[:1] for file in (whole, damaged)]
        assert run.file == name or ids[0] != ids[1] or name.endswith(".jsonl"), run.error
    elif damaged[name].strip(b' \t\r\n\f\v,"[]'):
        assert run.found or run.left_out
        written = normalise_text(b" ".join(damaged.values()).decode())
        assert all(word in written for s in run.found.values() for word in s.text.split())


@pytest.mark.parametrize("files", TEXT_SOURCES, ids=lambda files: next(iter(files)))
@settings(max_examples=10)
@given(
    words=st.lists(st.text("abé'ßж語", min_size=1, max_size=4), max_size=3),
    before=st.sampled_from(["", "\n", "\r\n\n"]),
    after=st.sampled_from(["", "\n", "\r\n", "\n\n"]),
)
def test_other_words_and_line_ends_are_never_refused(prepare_files, files, words, before, after):
    text = " ".join(["y", *words])
    lines = {name: re.sub(r"\bx\b", text, line.rstrip("\n")) for name, line in files.items()}
    run = prepare_files({name: (before + line + after).encode() for name, line in lines.items()})
    assert not run.error and run.found["a"].text == normalise_text(text)


@pytest.mark.parametrize("files", JSON_SOURCES, ids=lambda files: next(iter(files)))
@pytest.mark.parametrize(
    ("key", "value", "frames"),
    [
        *(("duration", 0.03, 3), ("speaker", "é 1", 5), ("remark", {"any": [None]}, 5)),
        *(("duration", value, None) for value in ("soon", [], float("nan"))),
        *(("text", value, None) for value in (["x"], {"x": 1}, "\ud800")),
    ],
)
def test_a_sound_value_is_read_and_a_senseless_one_refused(
    prepare_files, files, key, value, frames
):
    files = json.loads(json.dumps(files))
    name = list(files)[-1]
    for entry in files[name], *files[name].get("supervisions", []):
        entry[key] = value
    run = prepare_files({name: json.dumps(content).encode() for name, content in files.items()})
    if frames:
        assert not run.error and (run.found["a"].text, run.found["a"].length) == ("X", frames)
    else:
        assert run.error and (run.file, run.error.line) == (name, 2)


def places(value):
    """Every (container, key) in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("files", JSON_SOURCES, ids=lambda files: next(iter(files)))
@given(data=st.data())
def test_any_json_value_gives_what_it_says_or_a_clear_error(prepare_files, files, data):
    whole, files = files, json.loads(json.dumps(files))
    choices = list(places(files))
    container, key = choices[data.draw(st.integers(0, len(choices) - 1))]
    before = container[key]
    value = container[key] = data.draw(VALUES)
    run = prepare_files({name: json.dumps(content).encode() for name, content in files.items()})
    if key == "text" and value in PIECES and value != "\x00":
        assert run.found["a"].text == normalise_text(value)
    elif run.error:
        assert repr(value) != repr(before), run.error
        changed = [name for name in files if repr(files[name]) != repr(whole[name])]
        # A supervision is to blame when its recording has gone.
        assert [run.file] == changed or key in ("id", "recordings.jsonl"), run.error
    elif [] not in files.values():
        assert len(run.found) == 1 or (run.left_out and not run.found)
        for found in run.found.values():
            assert found.text == "X" or key == "text"
            is_timing = key in ("start", "offset", "duration", "factor", "transforms")
            assert found.length == 5 or (is_timing and found.length <= 40)
