import json
import resource
import shutil
import signal
import subprocess
import sys
import tracemalloc

import lhotse
import numpy as np
import pytest
import soundfile

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.data.loader import DataConfig, training_batches
from snowfall_like.data.prepare import PrepareConfig, prepare, writer
from snowfall_like.data.prepared import PreparedSet


@pytest.fixture
def corpus(tmp_path, write_audio):
    for number, name in enumerate(["ann/one", "ann/two", "bob/three"]):
        path = write_audio(tmp_path / "corpus" / f"{name}.wav", 0.5 + number / 4, pitch=300)
        path.with_suffix(".txt").write_text(f"It is {path.stem}.\n")
    return tmp_path / "corpus"


def test_summary(run_prepare, corpus):
    (corpus / "bob" / "lost.txt").write_text("no audio")
    assert run_prepare(corpus, "--speed-perturb").result.stdout.splitlines() == [
        *("utterances: 3", "hours: 0.001", "speakers: 2", "words: 9", "cuts: 9", "left out: 1"),
        "  transcript without audio: 1",
    ]


def test_lhotse_reads_the_result(corpus, tmp_path, chirp, contents, monkeypatch):
    sound = chirp(0.7, 44100)
    soundfile.write(corpus / "ann" / "two.wav", np.stack([sound, sound], 1), 44100)
    monkeypatch.setattr(writer, "SHARD_BYTES", 30_000)
    prepare(corpus, tmp_path / "set", PrepareConfig(speed_perturb=True))
    assert len(list((tmp_path / "set").glob("features-*.h5"))) > 2
    ours = contents(tmp_path / "set")
    cuts = list(lhotse.CutSet.from_file(tmp_path / "set" / "cuts.jsonl.gz"))
    assert sorted(cut.id for cut in cuts) == sorted(ours) and "two_sp0.9" in ours
    for cut in cuts:
        lhotse.validate(cut)
        assert cut.supervisions[0].text == ours[cut.id].text
        np.testing.assert_array_equal(cut.load_features(), ours[cut.id].features)
        if cut.id.startswith("two"):
            continue  # lhotse needs scipy or torchaudio to resample
        # lhotse changes the speed by itself here. The sound lies in the low bins.
        theirs = lhotse.Fbank().extract(cut.load_audio()[0], 16000)
        assert np.abs(theirs - ours[cut.id].features)[2:-2, :45].mean() < 0.05


def test_a_moved_set_needs_neither_its_old_place_nor_the_audio(corpus, tmp_path, contents):
    prepare(corpus, tmp_path / "set")
    before = contents(tmp_path / "set")["one"].features
    shutil.rmtree(corpus)
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    np.testing.assert_array_equal(contents(moved)["one"].features, before)


def test_threads_do_not_change_the_bytes(corpus, tmp_path):
    def files(jobs):
        prepare(corpus, tmp_path / "set", PrepareConfig(speed_perturb=True), jobs)
        return {path.name: path.read_bytes() for path in (tmp_path / "set").iterdir()}

    assert files(1) == files(3)


def test_bad_audio_is_named_and_skipped(run_prepare, corpus):
    (corpus / "ann" / "two.wav").write_bytes(b"RIFF junk")
    run = run_prepare(corpus, status=1)
    assert sorted(run.found) == ["one", "three"] and "two.wav" in run.result.stderr
    assert run.left_out == {"audio missing or unreadable": 1}


def test_all_bad_is_an_error(run_prepare, corpus):
    for path in corpus.rglob("*.wav"):
        path.write_bytes(b"")
    assert "no usable utterance" in run_prepare(corpus, status=2)


def test_silence_and_empty_text_are_kept_and_empty_audio_is_counted(run_prepare, corpus):
    for name, count in [("ann/one", 8000), ("ann/two", 0), ("bob/three", 20)]:
        soundfile.write(corpus / f"{name}.wav", np.zeros(count), 16000)
    (corpus / "ann" / "one.txt").write_text("")
    run = run_prepare(corpus)
    assert run.found["one"].text == "" and run.left_out == {"shorter than one frame": 2}


def test_untranscribed_audio_needs_the_flag(run_prepare, corpus):
    for path in corpus.rglob("*.txt"):
        path.unlink()
    assert "--allow-untranscribed" in run_prepare(corpus, status=2)
    run = run_prepare(corpus, "--allow-untranscribed")
    assert len(run.found) == 3 and not PreparedSet(run.out).transcribed


def test_keep_text(run_prepare, corpus):
    assert run_prepare(corpus, "--keep-text").found["one"].text == "It is one."


def test_an_overlong_utterance_is_refused_before_it_is_read(run_prepare, corpus):
    samples = int(limits.MAX_UTTERANCE_SECONDS + 1) * 16000
    soundfile.write(corpus / "bob" / "three.flac", np.zeros(samples, np.int16), 16000)
    (corpus / "bob" / "three.wav").unlink()
    run_prepare(corpus, status=2)  # imports
    tracemalloc.start()
    message = run_prepare(corpus, status=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "three.flac" in message and "limit of 300 s" in message and peak < samples


def test_only_our_own_folder_is_replaced(cli, corpus, tmp_path):
    assert "did not write" in cli("prepare", corpus, "--out", corpus, status=2).stderr
    prepare(corpus, tmp_path / "set")
    (tmp_path / "set" / "notes.md").write_text("mine")
    assert "notes.md" in cli("prepare", corpus, "--out", tmp_path / "set", status=2).stderr
    assert (tmp_path / "set" / "notes.md").exists()


@pytest.mark.parametrize("name", ["features-0000.h5", "index.bin", "labels.jsonl"])
def test_a_truncated_set_is_refused(corpus, tmp_path, name):
    prepare(corpus, tmp_path / "set")
    (tmp_path / "set" / name).write_bytes((tmp_path / "set" / name).read_bytes()[:-1])
    with pytest.raises(InputError, match=name):
        PreparedSet(tmp_path / "set")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "prepared.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="format_version 3"):
        PreparedSet(tmp_path)


def test_a_killed_run_keeps_the_old_set_and_the_same_command_works(cli, corpus, tmp_path, contents):
    out, once = tmp_path / "data" / "set", tmp_path / "once"
    prepare(corpus, out)
    # Commands come after files, so the run dies with features already written.
    wav = corpus / "ann" / "one.wav"
    lines = [f"u{number} {wav}" for number in range(8)]
    lines.append(f"z if mkdir '{once}'; then kill -KILL $PPID; else cat '{wav}'; fi |")
    (corpus / "wav.scp").write_text("\n".join(lines))
    arguments = ["prepare", corpus, "--out", out, "--allow-commands", "--allow-untranscribed"]
    killed = subprocess.run([sys.executable, "-m", "snowfall_like", *arguments, "--jobs", "1"])
    assert killed.returncode == -signal.SIGKILL and len(contents(out)) == 3
    cli(*arguments)
    assert len(contents(out)) == 9 and list(out.parent.iterdir()) == [out]


def test_a_full_disk_is_an_error_and_leaves_nothing(corpus, tmp_path):
    out = tmp_path / "data" / "set"
    result = subprocess.run(
        [sys.executable, "-B", "-m", "snowfall_like", "prepare", corpus, "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert str(out) in result.stderr and not list(out.parent.iterdir())


def test_memory_does_not_grow_with_the_corpus(tmp_path, write_audio):
    write_audio(tmp_path / "a.wav", 0.05)

    def peak(count, trace=True):
        rows = (f"u{number},a.wav,{'x' * 50_000}\n" for number in range(count))
        (tmp_path / "list.csv").write_text("id,audio,text\n" + "".join(rows))
        if trace:
            tracemalloc.start()
        prepare(tmp_path / "list.csv", tmp_path / "set", PrepareConfig(keep_text=True), jobs=1)
        config = DataConfig(batch_seconds=0.5)
        for _ in training_batches(PreparedSet(tmp_path / "set"), config, seed=0, epoch=0):
            pass
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1, trace=False)  # imports and compiles
    assert peak(70) - peak(20) < 50 * 50_000 / 4


def test_real_librispeech_chapter(run_prepare, shared_data):
    run = run_prepare(shared_data / "flac")
    lines = (shared_data / "flac" / "2803-154320.trans.txt").read_text().splitlines()
    assert {name: s.text for name, s in run.found.items()} == dict(x.split(" ", 1) for x in lines)
    assert {s.speaker for s in run.found.values()} == {"2803"}
