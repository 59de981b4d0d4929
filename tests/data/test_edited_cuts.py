"""What a user does to `cuts.jsonl.gz` with lhotse is what training reads."""

import gzip
import json
import re
import shutil
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import Fbank, Waveform
from snowfall_like.data.loader import DataConfig, evaluation_batches, training_batches
from snowfall_like.data.prepare import PrepareConfig, prepare
from snowfall_like.data.prepared import PreparedSet

RELEASED = Path(__file__).parents[1] / "compatibility" / "v1" / "data"


def make_set(root, seed=0, prefix="u", **settings):
    rng = np.random.default_rng(seed)
    (root / "corpus").mkdir(parents=True)
    for number in range(4):
        noise = rng.normal(0, 0.1, 8000 + 4030 * number)
        soundfile.write(root / "corpus" / f"{prefix}{number}.wav", noise, 16000)
        (root / "corpus" / f"{prefix}{number}.txt").write_text(f"word {number}")
    prepare(root / "corpus", root / "set", PrepareConfig(**settings))
    return root / "set"


@pytest.fixture
def folder(tmp_path):
    return make_set(tmp_path)


def edit(folder, change):
    cuts = lhotse.CutSet(list(change(lhotse.CutSet.from_file(folder / "cuts.jsonl.gz").to_eager())))
    cuts.to_file(folder / "cuts.jsonl.gz")
    return cuts


def trained_on(folder):
    config = DataConfig(frequency_masks=0, time_masks_per_second=0)
    return {
        name: (frames[:length].numpy(), supervisions)
        for batch in training_batches(PreparedSet(folder), config, seed=0, epoch=0)
        for frames, length, name, supervisions in zip(*[*batch][:4], strict=True)
    }


def test_filtered_subset_and_retexted_cuts(folder):
    files = sorted(folder.iterdir())
    edit(folder, lambda cuts: cuts.filter(lambda cut: cut.duration > 0.6))
    assert sorted(trained_on(folder)) == ["u1", "u2", "u3"]
    edit(folder, lambda cuts: cuts.subset(first=2).transform_text(lambda text: f"A {text}"))
    texts = {name: s.text for name, (_, (s,)) in trained_on(folder).items()}
    assert texts == {"u1": "A WORD 1", "u2": "A WORD 2"}
    assert (len(PreparedSet(folder)), PreparedSet(folder).frames) == (2, 75 + 100)
    assert sorted(folder.iterdir()) == files


@pytest.mark.parametrize(
    "change",
    [
        lambda cuts: (cut.truncate(offset=0.123, duration=0.3) for cut in cuts),
        lambda cuts: (cut.truncate(offset=0.205) for cut in cuts),
        lambda cuts: cuts.truncate(0.6, offset_type="end"),
        lambda cuts: cuts.cut_into_windows(0.3).filter(lambda cut: cut.duration > 0.1),
    ],
)
def test_a_part_of_a_cut_has_the_frames_that_lhotse_loads(folder, tmp_path, change):
    def with_their_spans(cuts):
        return (cut.map_supervisions(lambda s, c=cut: s.trim(c.duration)) for cut in change(cuts))

    expected = {cut.id: cut.load_features() for cut in edit(folder, with_their_spans)}
    shutil.rmtree(tmp_path / "corpus")
    found = trained_on(folder.rename(tmp_path / "moved"))
    assert found.keys() == expected.keys()
    for name, (frames, (supervision,)) in found.items():
        np.testing.assert_array_equal(frames[: len(expected[name])], expected[name][: len(frames)])
        assert abs(len(frames) - len(expected[name])) <= 1
        assert (supervision.start, supervision.length) == (0, len(frames))


def test_the_text_of_a_truncated_supervision_is_never_trained_on(folder, caplog):
    def truncate(cuts):
        spans = [("a", 0.0, 0.3), ("b", 0.4, 0.5)]
        cuts["u3"].supervisions = [
            lhotse.SupervisionSegment(name, "u3", *times, text=name) for name, *times in spans
        ]
        return cuts.truncate(0.6, offset_type="start", preserve_id=True)

    edit(folder, truncate)
    texts = {name: [s.text for s in own] for name, (_, own) in trained_on(folder).items()}
    assert texts == {"u0": ["WORD 0"], "u3": ["a"]}
    assert "2 cut(s) left out (holds only a part of its supervision)" in caplog.text


def test_windows_of_transcribed_cuts_are_audio_to_pretrain_on(folder):
    windows = edit(
        folder, lambda cuts: cuts.cut_into_windows(0.3).filter(lambda c: c.duration > 0.1)
    )
    assert not PreparedSet(folder).transcribed and len(PreparedSet(folder)) == len(windows)


def test_new_supervisions_count_in_the_frames_of_any_front_end(folder):
    def split(cuts):
        spans = [("a", 0.1, 0.3), ("b", 0.5, 0.4)]
        cuts["u3"].supervisions = [
            lhotse.SupervisionSegment(name, "u3", *times, text=name) for name, *times in spans
        ]
        return [cuts["u3"]]

    edit(folder, split)
    for front_end, scale in (Fbank(), 10), (Fbank(hop_seconds=0.02), 5), (Waveform(), 1600):
        (batch,) = evaluation_batches(PreparedSet(folder), front_end=front_end)
        spans = [(s.text, s.start / scale, s.length / scale) for s in batch.supervisions[0]]
        assert spans == [("a", 1, 3), ("b", 5, 4)]


def test_cuts_without_stored_features_get_them_from_the_audio(folder, tmp_path):
    # The other set's file of features has the same name and layout, and other values.
    other = make_set(tmp_path / "other", seed=1, prefix="v")
    more = lhotse.CutSet.from_file(other / "cuts.jsonl.gz")
    cuts = edit(folder, lambda cuts: [*cuts, *more, cuts["u0"].drop_features().perturb_speed(0.8)])
    found = trained_on(folder)
    assert len(found) == 9 and len(found["u0_sp0.8"][0]) == 63
    for cut in list(cuts)[:8]:
        np.testing.assert_allclose(found[cut.id][0], cut.load_features(), atol=0.01)
    assert len(list(PreparedSet(folder).supervisions(perturbed=False))) == 8


def test_cuts_that_cannot_be_used_are_counted_each_time(folder, caplog):
    edit(folder, lambda c: [c["u0"], c["u1"].pad(duration=2), c["u2"].drop_supervisions()])
    for _ in range(2):
        caplog.clear()
        assert list(trained_on(folder)) == ["u0"] and PreparedSet(folder).transcribed
        assert "1 cut(s) left out (mixed or padded cut)" in caplog.text
        assert "1 cut(s) left out (audio without a transcript)" in caplog.text
    edit(folder, lambda cuts: [])
    with pytest.raises(InputError, match="no usable cut"):
        PreparedSet(folder)
    (folder / "cuts.jsonl.gz").unlink()
    assert len(trained_on(folder)) == 4


def test_the_manuals_front_end_and_edit(cli, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    front_end, editing = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("my_spectrum.py").write_text(front_end)
    Path("corpus").mkdir()
    for seconds in 1, 21:
        soundfile.write(f"corpus/{seconds}.wav", np.zeros(16000 * seconds), 16000)
        Path(f"corpus/{seconds}.txt").write_text("word")
    cli("prepare", "corpus", "--out", "data/train", "--front-end", "my_spectrum:Spectrum")
    exec(editing, {})
    monkeypatch.setenv("SNOWFALL_LIKE_TRUST_FRONT_END", "my_spectrum:Spectrum")
    assert {name: x.shape for name, (x, _) in trained_on("data/train").items()} == {"1": (100, 81)}


def test_training_runs_no_command_of_a_manifest(folder, tmp_path):
    def to_command(cuts):
        source = cuts["u0"].recording.sources[0]
        source.type, source.source = "command", f"touch {tmp_path}/ran; cat {source.source}"
        return [cuts["u0"]]

    edit(folder, to_command)
    assert list(trained_on(folder)) == ["u0"]
    with pytest.raises(InputError, match="--front-end waveform"):
        next(evaluation_batches(PreparedSet(folder), front_end=Waveform()))
    assert not (tmp_path / "ran").exists()


def test_a_set_of_waveforms_serves_any_front_end_without_the_audio(cli, folder, tmp_path):
    cli("prepare", tmp_path / "corpus", "--out", tmp_path / "waves", "--front-end", "waveform")
    wanted = "{name: fbank, options: {dim: 40}}"
    cli("prepare", tmp_path / "corpus", "--out", tmp_path / "small", "--front-end", wanted)
    shutil.rmtree(tmp_path / "corpus")
    waves, small = PreparedSet(tmp_path / "waves"), PreparedSet(tmp_path / "small")
    assert (waves.front_end, small.front_end) == (Waveform(), Fbank(dim=40))
    assert waves.hours == pytest.approx(small.hours, rel=0.01)
    for position in range(4):
        computed = waves.example(waves.record(position), Fbank(dim=40)).frames
        np.testing.assert_allclose(computed, small.example(small.record(position)).frames, atol=0.1)
    with pytest.raises(InputError, match=r"u0\.wav: no such audio file"):
        small.example(small.record(0), Waveform())


def test_a_released_set_is_read_with_or_without_its_manifest_and_edits_count(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED, tmp_path / "set")
    (tmp_path / "cache").write_text("a file, so that no cache can be made")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with_manifest = trained_on(folder)
    _, second = gzip.decompress((folder / "cuts.jsonl.gz").read_bytes()).splitlines()
    (folder / "cuts.jsonl.gz").unlink()
    for name, (frames, supervisions) in trained_on(folder).items():
        np.testing.assert_array_equal(frames, with_manifest[name][0])
        assert supervisions == with_manifest[name][1]
    (folder / "cuts.jsonl.gz").write_bytes(gzip.compress(second.replace(b"MOTH", b"CAT")))
    ((frames, (supervision,)),) = trained_on(folder).values()
    assert supervision.text == "ONE GIRL SHAKES MY CAT"
    np.testing.assert_array_equal(frames, with_manifest[json.loads(second)["id"]][0])
