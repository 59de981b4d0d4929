import threading
import time
from collections import Counter
from dataclasses import dataclass, replace

import lhotse
import numpy as np
import pytest
import soundfile
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.data.augment import augment
from snowfall_like.data.batch import Supervision
from snowfall_like.data.buckets import Permutation
from snowfall_like.data.front_end import Fbank, FrontEnd, Waveform
from snowfall_like.data.loader import (
    DataConfig,
    count_training_batches,
    evaluation_batches,
    training_batches,
)
from snowfall_like.data.workers import prefetched
from snowfall_like.diagnostics.bench import loader as bench

fbank = Fbank()
PLAIN = DataConfig(batch_seconds=6, buckets=6, frequency_masks=0, time_masks_per_second=0)
EVERYTHING = replace(
    PLAIN,
    frequency_masks=2,
    time_masks_per_second=2,
    time_warp_frames=5,
    gain_db=6,
    equalizer_db=3,
    frequency_warp=0.1,
    time_stretch=0.1,
    pad_multiple=16,
    margin_seconds=0.2,
    join_seconds=4,
)


def ids(batches):
    return [name for batch in batches for name in batch.cut_ids]


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 300])
def test_permutation_is_one(size):
    assert sorted(Permutation(size, 1, 2)) == list(range(size))


def test_permutations_are_about_uniform():
    counts = Counter(tuple(Permutation(4, seed)) for seed in range(1200))
    # The 99.9th percentile of chi-squared with 23 degrees of freedom.
    assert len(counts) == 24 and sum((n - 50) ** 2 / 50 for n in counts.values()) < 49.7


def test_an_epoch_holds_each_cut_once_as_stored(prepared, contents):
    stored = contents(prepared.folder)
    batches = list(training_batches(prepared, PLAIN, seed=0, epoch=0))
    assert sorted(ids(batches)) == sorted(stored) and len(stored) == 180
    assert len(batches) == count_training_batches(prepared, PLAIN)
    for batch in batches:
        assert batch.features[..., 0].numel() <= 600
        for features, length, name, (supervision,) in zip(*[*batch][:4], strict=True):
            np.testing.assert_allclose(features[:length], stored[name].features, atol=0.01)
            assert not features[length:].any()
            assert supervision[2:] == (stored[name].text, 0, length)


def test_epochs_and_seeds_regroup_the_cuts(prepared):
    groups = [
        {frozenset(b.cut_ids) for b in training_batches(prepared, PLAIN, seed=seed, epoch=epoch)}
        for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    assert all(len(groups[0] & other) < len(other) / 4 for other in groups[1:])
    lengths = [b.features.shape[1] for b in training_batches(prepared, PLAIN, seed=0, epoch=0)]
    assert abs(np.corrcoef(lengths, range(len(lengths)))[0, 1]) < 0.6


def test_buckets_keep_padding_low(prepared):
    def padding(buckets):
        batches = list(training_batches(prepared, replace(PLAIN, buckets=buckets), seed=0, epoch=0))
        padded = sum(b.features[..., 0].numel() for b in batches)
        return 1 - prepared.frames / padded

    assert padding(60) < 0.05 and padding(1) > 0.2


def test_skip_resumes_exactly(prepared):
    where = {"seed": 3, "epoch": 2, "rank": 1, "world_size": 2}
    whole = list(training_batches(prepared, EVERYTHING, **where))
    resumed = training_batches(prepared, EVERYTHING, skip=5, **where)
    for a, b in zip(whole[5:], resumed, strict=True):
        assert torch.equal(a.features, b.features) and a.supervisions == b.supervisions
        assert a.features.shape[1] % 16 == 0
        assert [sum(s.length for s in row) for row in a.supervisions] == a.lengths.tolist()


@pytest.mark.parametrize("front_end", [None, Waveform()])
def test_workers_change_nothing_and_resume_exactly(prepared, front_end):
    where = {"seed": 3, "epoch": 2, "front_end": front_end}
    alone = list(training_batches(prepared, EVERYTHING, **where))
    ahead = training_batches(prepared, replace(EVERYTHING, workers=3), skip=4, **where)
    for a, b in zip(alone[4:], ahead, strict=True):
        assert torch.equal(a.features, b.features) and a.supervisions == b.supervisions
    evaluated = evaluation_batches(prepared, replace(PLAIN, workers=3), speakers={"s1"})
    assert ids(evaluated) == ids(evaluation_batches(prepared, PLAIN, speakers={"s1"}))


def test_workers_run_a_few_items_ahead_pass_errors_on_and_end_with_their_reader():
    done, before = [], threading.active_count()
    items = prefetched(lambda number: done.append(number) or number, range(100), workers=2)
    assert next(items) == 0
    deadline = time.monotonic() + 10
    while len(done) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    del items
    assert sorted(done) == [0, 1, 2, 3, 4] and threading.active_count() == before
    inverses = prefetched(lambda number: 1 / number, [2, 0, 4], workers=2)
    assert next(inverses) == 0.5
    with pytest.raises(ZeroDivisionError):
        next(inverses)


def test_the_benchmark_times_each_input_with_one_worker_and_with_two(monkeypatch):
    monkeypatch.setattr(bench, "_GENERATED_UTTERANCES", 2)
    rows = bench.loader_rows(None, seconds=0.1)
    assert [row["workers"] for row in rows] == [1, 2] * 3
    assert len({row["input"] for row in rows}) == 3 and all(row["per_second"] > 0 for row in rows)
    assert len(bench.loader_table(rows).splitlines()) == 2 + len(rows)


def test_padding_to_the_bucket_leaves_few_shapes_and_the_same_frames(prepared):
    def epochs(**settings):
        config = replace(EVERYTHING, pad_multiple=1, **settings)
        return [b for e in range(3) for b in training_batches(prepared, config, seed=0, epoch=e)]

    assert len({b.features.shape for b in epochs(pad_to_bucket=True)}) <= 32  # joined or not
    free, padded = epochs(join_seconds=0), epochs(join_seconds=0, pad_to_bucket=True)
    # Two tempos for each of at most seven buckets, and for the last bucket's small batch.
    assert len({b.features.shape for b in padded}) <= 16 < len({b.features.shape for b in free}) / 2
    for a, b in zip(free, padded, strict=True):
        width = a.features.shape[1]
        assert torch.equal(a.features, b.features[:, :width]) and not b.features[:, width:].any()


def test_another_front_end_is_computed_from_the_audio(prepared):
    def originals(front_end):
        for batch in evaluation_batches(prepared, PLAIN, front_end=front_end, perturbed=False):
            for frames, length, name, (supervision,) in zip(*[*batch][:4], strict=True):
                assert supervision[3:] == (0, length)
                (path,) = prepared.folder.parent.glob(f"corpus/*/{name}.wav")
                yield frames[:length].numpy(), soundfile.read(path, dtype="float32")[0]

    waveforms = list(originals(Waveform()))
    assert len(waveforms) == 60
    assert all(np.array_equal(frames[:, 0], samples) for frames, samples in waveforms)
    theirs = lhotse.Fbank(lhotse.FbankConfig(num_filters=40, frame_shift=0.02))
    for frames, samples in originals(Fbank(dim=40, hop_seconds=0.02)):
        np.testing.assert_allclose(frames, theirs.extract(samples, 16000), atol=0.01)


def test_perturbed_copies_from_the_audio_are_the_stored_ones(prepared):
    for record in map(prepared.record, range(0, len(prepared), 7)):
        computed, stored = fbank(prepared.samples(record)), prepared.example(record).frames
        np.testing.assert_allclose(computed[:-2], stored[:-2], atol=0.02)


@dataclass(frozen=True)
class Peaks(FrontEnd):
    dim: int = 2
    hop_seconds = 0.005

    def __call__(self, samples):
        hops = samples[: len(samples) // 80 * 80].reshape(-1, 80)
        return np.stack([hops.min(1), hops.max(1)], 1)


def test_each_front_end_gets_the_augmentations_that_fit_it(prepared, caplog):
    def first(front_end, config):
        return next(training_batches(prepared, config, seed=0, epoch=0, front_end=front_end))

    clean = first(Waveform(), PLAIN).features
    louder = first(Waveform(), replace(EVERYTHING, time_stretch=0.2)).features
    gains = louder.norm(dim=1, keepdim=True) / clean.norm(dim=1, keepdim=True)
    torch.testing.assert_close(louder[:, : clean.shape[1]], gains * clean)
    assert gains.min() > 0.5 and gains.max() < 2 and gains.std() > 0.1
    assert "data.time_stretch does not apply" in caplog.text
    clean = first(Peaks(), PLAIN).features
    assert torch.equal(first(Peaks(), replace(PLAIN, gain_db=6)).features, clean)
    masked = first(Peaks(), replace(PLAIN, time_masks_per_second=4)).features
    assert 0.1 < (masked != clean).float().mean() < 0.3
    with pytest.raises(InputError, match=r"not about \(\d+, 3\)"):
        first(Peaks(dim=3), PLAIN)


@pytest.mark.parametrize("world_size", [2, 7, 50])
def test_ranks_share_the_work(prepared, world_size):
    ranks = [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
    training = [list(training_batches(prepared, PLAIN, seed=0, epoch=0, **r)) for r in ranks]
    assert {len(b) for b in training} == {count_training_batches(prepared, PLAIN, world_size)}
    assert len({name for batches in training for name in ids(batches)}) == len(prepared)
    evaluated = [name for r in ranks for name in ids(evaluation_batches(prepared, PLAIN, **r))]
    assert sorted(evaluated) == sorted(name for name, _, _ in prepared.supervisions())


def test_selections(prepared):
    originals = [f"u{number:02d}" for number in range(60)]
    assert [name for name, _, _ in prepared.supervisions(perturbed=False)] == originals
    assert (
        sorted(ids(evaluation_batches(prepared, speakers={"s1"}, perturbed=False)))
        == originals[1::3]
    )
    third = replace(PLAIN, max_hours=prepared.hours / 3)
    epochs = [list(training_batches(prepared, third, seed=0, epoch=epoch)) for epoch in (0, 1)]
    assert set(ids(epochs[0])) == set(ids(epochs[1]))
    frames = sum(int(batch.lengths.sum()) for batch in epochs[0])
    assert frames == pytest.approx(prepared.frames / 3, rel=0.02)


@pytest.mark.parametrize("setting", [{"buckets": 0}, {"gain_db": -1}, {"time_stretch": 10}])
def test_bad_settings(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        DataConfig(**setting)


class Extreme:
    """A generator whose uniform draws are their upper bounds."""

    random = np.random.default_rng(0).random

    def uniform(self, low, high, size=None):
        return high if size is None else np.full(size, float(high))


def augmented(stored, rng, frames=None, supervisions=(), **settings):
    out = np.empty((frames or len(stored), 80), np.float32)
    config = replace(PLAIN, **settings)
    return out, augment(stored.astype(np.float16), list(supervisions), out, fbank, config, rng)[0]


def test_gain_equals_amplifying_the_waveform():
    noise = np.random.default_rng(0).normal(0, 0.05, 8000)
    out, _ = augmented(fbank(noise), Extreme(), gain_db=20)
    np.testing.assert_allclose(out, fbank(10 * noise), atol=0.01)


@pytest.mark.parametrize("hertz", [500, 1500, 4000])
def test_frequency_warp_moves_a_tone_as_raising_it_does(hertz):
    phase = 2 * np.pi * hertz * np.arange(4000) / 16000
    out, _ = augmented(fbank(np.sin(phase)), Extreme(), frequency_warp=0.2)
    assert abs(out[10].argmax() - fbank(np.sin(1.2 * phase))[10].argmax()) <= 1


@pytest.mark.parametrize("frames", [170, 230])
def test_supervisions_follow_stretch_and_warp(frames):
    stored = np.zeros((200, 80))
    stored[60:130] = 1
    spans = [Supervision("a", "s", "A", 60, 70)]
    rng = np.random.default_rng(frames)
    out, (moved,) = augmented(stored, rng, frames, spans, time_warp_frames=20)
    assert np.flatnonzero(out[:, 0]).tolist() == [*range(moved.start, moved.start + moved.length)]


@pytest.mark.parametrize("frames", [100, 1500])
def test_masks_cover_the_stated_share_at_any_length(frames):
    rng = np.random.default_rng(0)
    stored = rng.choice([-1.0, 1.0], (frames, 80))
    settings = {"time_masks_per_second": 0.5, "time_mask_frames": 20, "frequency_masks": 1}
    changed = np.stack([augmented(stored, rng, **settings)[0] != stored for _ in range(200)])
    assert changed.all(axis=2).mean() == pytest.approx(0.5 * 10 / 100, rel=0.2)
    assert changed.all(axis=1).mean() == pytest.approx(7.5 / 80, rel=0.2)
