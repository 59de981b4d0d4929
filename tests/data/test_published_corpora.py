"""Corpora in the forms in which other toolkits publish them."""

import io
import json
import shutil

import lhotse
import numpy as np
import pytest
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Fbank, Waveform
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepare import list_utterances
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut
from tests.data.test_sources import said, write


def noise(samples, seed=0, channels=1):
    values = np.random.default_rng(seed).integers(-3000, 3000, (samples, channels)) / 32768
    return values.astype(np.float32)


def waveforms(folder):
    batches = evaluation_batches(PreparedSet(folder), front_end=Waveform())
    return {name: x[:n, 0].numpy() for b in batches for x, n, name, _ in zip(*b, strict=True)}


def test_ljspeech(run_prepare, tmp_path, write_audio):
    for name in "LJ1-1", "LJ1-2":
        write_audio(tmp_path / "LJ" / "wavs" / f"{name}.wav")
    rows = 'LJ1-1|"In 1465, a, file, b|"In fourteen sixty-five\nLJ1-2|It ends."|\nLJ1-3|lost|lost\n'
    run = run_prepare(write(tmp_path / "LJ", {"metadata.csv": rows}), status=1)
    assert said(run) == {
        "LJ1-1": ("LJ1-1", "IN FOURTEEN SIXTY FIVE"),
        "LJ1-2": ("LJ1-2", "IT ENDS"),
    }
    assert "metadata.csv:3" in run.result.stderr


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("ann|a b", "bob|file", [("ann", "A B"), ("bob", "FILE")]),
        ("a b|ann", "file|bob", [("ann", "A B"), ("bob", "FILE")]),
        ("yes|0", "no|12", [("0", "YES"), ("12", "NO")]),
        ("ann|你好", "bob|世界", [("ann", "你好"), ("bob", "世界")]),
        ("你好|ann", "世界|bob", [("ann", "你好"), ("bob", "世界")]),
        ("Dr.|Doctor", "Yes|Yes", [("a", "DOCTOR"), ("b", "YES")]),
        ("1|one", "22|twenty two", [("1", "ONE"), ("22", "TWENTY TWO")]),
    ],
)
def test_a_speaker_between_bars(run_prepare, tmp_path, write_audio, first, second, expected):
    write_audio(tmp_path / "wavs" / "a.wav"), write_audio(tmp_path / "wavs" / "b.wav")
    write(tmp_path, {"list.txt": f"wavs/a.wav|{first}\nb|{second}"})
    assert said(run_prepare(tmp_path / "list.txt")) == dict(zip("ab", expected, strict=True))


@pytest.mark.parametrize("indent", [None, 2])
def test_speechbrains_json(run_prepare, tmp_path, write_audio, indent):
    write_audio(tmp_path / "a.wav")
    row = {"wav": "{data_root}/a.wav", "length": 0.5, "spk_id": "ann"}
    rows = {"u1": row | {"words": "one"}, "u2": row | {"words": "two"}}
    run = run_prepare(write(tmp_path, {"train.json": json.dumps(rows, indent=indent)}))
    assert said(run) == {"u1": ("ann", "ONE"), "u2": ("ann", "TWO")}


def test_times_by_other_names_are_read_or_refused(run_prepare, tmp_path, write_audio):
    write_audio(tmp_path / "a.wav", 2.0)
    files = {
        "seconds.csv": "id,audio,text,begin_time,end_time\nu,a.wav,x,1.25,2",
        "named.csv": "id,audio,text,start_sec,end_sec,start_frame\nu,a.wav,x,1.25,2,125",
        "milli.csv": "id,audio,text,Start (ms),end_ms\nu,a.wav,x,1250,2000",
        "nemo.jsonl": '{"id": "u", "audio_filepath": "a.wav", "text": "x", "duration": 0.75}',
    }
    for name in files:
        assert run_prepare(write(tmp_path, files) / name).found["u"].length == 75, name
    (tmp_path / "frames.csv").write_text("audio,text,start_frame,end_frame\na.wav,x,125,200")
    with pytest.raises(InputError, match="start_frame, end_frame is not known"):
        list(read_source(tmp_path / "frames.csv", LeftOut()))


def test_a_channel_column_picks_the_side_of_a_call(tmp_path):
    sides = np.stack([np.full(800, 0.25), np.full(800, 0.5)], axis=1)
    soundfile.write(tmp_path / "call.wav", sides, 16000)
    soundfile.write(tmp_path / "mono.wav", sides[:, 0], 16000)
    table = tmp_path / "calls.csv"
    table.write_text("audio,text,channel\ncall.wav,x,A\ncall.wav,y,1\nmono.wav,z,News")
    levels = {u.id: u.audio.played(0, None).mean() for u in read_source(table, LeftOut())}
    assert levels == {"call-0": 0.25, "call-1": 0.5, "mono": 0.25}
    table.write_text("audio,text,channel\ncall.wav,x,1\ncall.wav,y,2")
    with pytest.raises(InputError, match=r"calls\.csv:3: .*count them from 0"):
        list(read_source(table, LeftOut()))


def test_speechbrains_times_are_samples_at_the_files_rate(run_prepare, tmp_path):
    sound = noise(64000)
    soundfile.write(tmp_path / "a.wav", sound, 16000)
    soundfile.write(tmp_path / "b.wav", sound, 8000)
    header = "ID,duration,wav,start,stop,spk_id,wrd\n"
    rows = (
        "one,1.5,$data_root/a.wav,8000,32000,ann,x\ntwo,2.0,{data_root}/b.wav,40000,56000,ann,x\n"
        "whole,4.0,a.wav,0,0,ann,x\nseconds,2,a.wav,1,3,ann,x\nparts,,a.wav,0.5,1.25,ann,x\n"
        "bare,,a.wav,16000,24000,ann,x\n"
    )
    run = run_prepare(write(tmp_path, {"train.csv": header + rows}))
    lengths = {"one": 150, "two": 200, "whole": 400, "seconds": 200, "parts": 75, "bare": 50}
    assert {name: s.length for name, s in run.found.items()} == lengths
    np.testing.assert_array_equal(waveforms(run.out)["one"], sound[8000:32000, 0])
    shutil.rmtree(run.out)
    write(tmp_path, {"train.csv": header + "odd,,a.wav,0,400,ann,x\n"})
    assert "samples or seconds" in run_prepare(tmp_path, status=2)
    write(tmp_path, {"train.csv": header.replace(",", ";") + "one;0,125;a.wav;1.000;3.000;ann;x\n"})
    assert "train.csv:2: start and stop are 2 s apart" in run_prepare(tmp_path, status=2)


def test_timit(run_prepare, tmp_path, write_audio):
    write_audio(tmp_path / "timit" / "FCJF0" / "SA1.WAV", format="NIST")
    write(tmp_path / "timit", {"FCJF0/SA1.TXT": "0 8000 She had 2 suits.\n"})
    assert said(run_prepare(tmp_path / "timit")) == {"SA1": ("FCJF0", "SHE HAD 2 SUITS")}
    assert run_prepare(tmp_path / "timit", "--keep-text").found["SA1"].text == "She had 2 suits."


def test_sphinx(run_prepare, tmp_path, write_audio):
    root = tmp_path / "an4"
    for name in "ann/1.wav", "bob/1.sph", "bob/2.wav", "bob/3.wav":
        write_audio(root / "wav" / name, format="NIST" if name.endswith("sph") else "WAV")
    transcripts = "<s> two </s> (2)\n<s> READ(2) <sil> it </s> (1)\nother (1)\n<s> lost </s> (4)\n"
    lists = {"etc/a.fileids": "ann/1\r\nbob/1\nbob/2\nbob/3", "etc/a.transcription": transcripts}
    for source in write(root, lists), *(root / name for name in lists):
        run = run_prepare(source)
        assert said(run) == {
            "ann-1": ("ann", "READ IT"),
            "bob-1": ("bob", "OTHER"),
            "2": ("bob", "TWO"),
        }
        assert run.left_out == {"transcript without audio": 1, "audio without a transcript": 1}


def test_a_hugging_face_dataset(run_prepare, cli, tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")

    def shard(name, rows):
        table = []
        for seed, path in rows:
            soundfile.write(file := io.BytesIO(), noise(4000, seed), 16000, format="FLAC")
            audio = {"bytes": file.getvalue(), "path": path}
            other = {"file": "/home/uploader/a.flac", "end_time": 912.5, "speaker_id": seed}
            table.append({"audio": audio, "sentence": f"Text {seed}.", **other})
        (tmp_path / "hub" / "data").mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.Table.from_pylist(table), tmp_path / "hub" / "data" / name)

    shard("train-00000-of-00002.parquet", [(0, "clips/a.flac"), (1, "a.flac")])
    shard("train-00001-of-00002.parquet", [(2, None)])
    names = ["a", "train-00000-of-00002-2", "train-00001-of-00002-1"]
    expected = {name: (str(seed), f"TEXT {seed}") for seed, name in enumerate(names)}
    assert said(run_prepare(tmp_path / "hub")) == expected
    assert dict(list_utterances(tmp_path / "hub")) == {n: [s] for n, (s, _) in expected.items()}
    shard("test-00000-of-00001.parquet", [(3, "b.flac")])
    message = cli("prepare", tmp_path / "hub", "--out", tmp_path / "no", status=2).stderr
    assert "several splits (test, train)" in message
    out = run_prepare(tmp_path / "hub" / "data" / "train*.parquet").out
    assert "its own input" in cli("prepare", out, "--out", out, status=2).stderr
    (cut, *_) = lhotse.CutSet.from_file(out / "cuts.jsonl.gz")
    np.testing.assert_array_equal(cut.load_audio()[0], noise(4000, 0)[:, 0])
    found = waveforms(out.rename(tmp_path / "moved"))
    for seed, name in enumerate(names):
        np.testing.assert_array_equal(found[name], noise(4000, seed)[:, 0])
    write(tmp_path, {"cut.parquet": b"PAR1"})
    assert "cannot be read as Parquet" in run_prepare(tmp_path / "cut.parquet", status=2)


@pytest.fixture
def meeting(tmp_path):
    """Four channels as one file, and as a file for each."""
    sound = noise(16000, channels=4)
    soundfile.write(tmp_path / "all.wav", sound, 16000)
    for channel in range(4):
        soundfile.write(tmp_path / f"{channel}.wav", sound[:, channel], 16000)
    files = [lhotse.AudioSource("file", [c], str(tmp_path / f"{c}.wav")) for c in range(4)]
    apart = lhotse.Recording("r", files, 16000, 16000, 1.0)
    return sound, lhotse.Recording.from_file(tmp_path / "all.wav", "r"), apart


def cut_of(recording, name, channel, start=0.25):
    kind = lhotse.MultiCut if isinstance(channel, list) else lhotse.MonoCut
    supervision = lhotse.SupervisionSegment(name, "r", 0, 0.5, channel, name)
    return kind(name, start, 0.5, channel, [supervision], recording=recording)


def test_a_cut_is_heard_on_the_channels_that_it_names(run_prepare, tmp_path, meeting):
    sound, *recordings = meeting
    channels = {"one": 2, "pair": [2, 3], "every": [0, 1, 2, 3]}
    for recording in recordings:
        cuts = lhotse.CutSet([cut_of(recording, name, c) for name, c in channels.items()])
        cuts.to_file(tmp_path / "cuts.jsonl")
        run = run_prepare(tmp_path / "cuts.jsonl")
        ours, theirs = waveforms(run.out), lhotse.load_manifest(run.out / "cuts.jsonl.gz")
        for name, channel in channels.items():
            expected = sound[4000:12000, np.atleast_1d(channel)].mean(axis=1)
            np.testing.assert_allclose(run.found[name].features, Fbank()(expected), atol=0.01)
            np.testing.assert_allclose(ours[name], expected, atol=1e-7)
            np.testing.assert_allclose(theirs[name].load_audio().mean(axis=0), expected, atol=1e-7)


def test_shar(run_prepare, tmp_path, meeting):
    sound, recording, _ = meeting
    cuts = [cut_of(recording, f"cut.{c}", c, start=c / 8) for c in range(3)]
    (tmp_path / "shar").mkdir()
    lhotse.CutSet(cuts).to_shar(tmp_path / "shar", {"recording": "flac"}, shard_size=2)
    (tmp_path / "all.wav").unlink()
    run = run_prepare(tmp_path / "shar")
    assert {name: s.text for name, s in run.found.items()} == {
        f"cut.{c}": f"CUT {c}" for c in range(3)
    }
    for c, samples in enumerate(waveforms(run.out)[cut.id] for cut in cuts):
        np.testing.assert_array_equal(samples, sound[2000 * c :][:8000, c])
    write(tmp_path, {"ids": "cut.1 ann\nabsent\n"})
    run = run_prepare(tmp_path / "shar", "--utterances", tmp_path / "ids")
    assert list(run.found) == ["cut.1"] and run.left_out == {"listed but not in the source": 1}
    assert len(list(run.out.rglob("*.flac"))) == 1
    shutil.rmtree(run.out)
    (tmp_path / "shar" / "recording.000001.tar").unlink()
    assert "recording.000001.tar: should hold" in run_prepare(tmp_path / "shar", status=2)


@pytest.mark.parametrize(
    "files",
    [
        {"list.csv": "audio,text\na.wav,\nb.wav, \n"},
        {"list.jsonl": '{"audio": "a.wav", "text": ""}\n{"audio": "b.wav", "text": " "}'},
    ],
)
def test_a_text_column_that_is_all_empty(run_prepare, tmp_path, write_audio, files):
    write_audio(tmp_path / "a.wav"), write_audio(tmp_path / "b.wav")
    assert "empty in every row" in run_prepare(write(tmp_path, files), status=2)
    assert len(run_prepare(tmp_path, "--allow-untranscribed").found) == 2


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "café"},
        {"1.trans.txt": "a café"},
        {"wav.scp": "a a.wav", "text": "a café"},
        {"list.csv": "audio,text\na.wav,café"},
        {"list.jsonl": '{"audio": "a.wav", "text": "café"}'},
        {"metadata.csv": "a|café"},
        {"x.fileids": "a", "x.transcription": "café (a)"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_another_encoding_is_offered_and_read(run_prepare, tmp_path, write_audio, files):
    root = write_audio(tmp_path / "corpus" / "a.wav").parent
    write(root, {name: text.encode("latin-1") for name, text in files.items()})
    assert "--encoding" in run_prepare(root, status=2)
    assert run_prepare(root, "--encoding", "latin-1").found["a"].text == "CAFÉ"
