"""Pauses, margins and joined cuts: what keeps a network from counting off from the edges."""

import numpy as np
import pytest

from snowfall_like.data.batch import Supervision
from snowfall_like.data.front_end import Fbank
from snowfall_like.data.loader import DataConfig, training_batches
from snowfall_like.data.pauses import find_pauses, with_margins
from snowfall_like.data.prepared import Example


def bursts(gain=1.0):
    """Two seconds of faint noise, loud from 0.5 to 1.0 s and, after a closure, up to 1.5 s."""
    samples = np.random.default_rng(0).normal(0, 0.001 * gain, 32_000)
    samples[8_000:16_000] *= 100
    samples[17_000:24_000] *= 100
    return samples


@pytest.mark.parametrize("gain", [0.03, 1])
def test_pauses_keep_clear_of_the_speech_at_any_level(gain):
    pauses = find_pauses(Fbank()(bursts(gain)), 0.01)
    assert pauses[:42].all() and pauses[158:].all() and not pauses[45:155].any()


def test_digital_silence_is_a_pause_and_hides_none():
    pauses = find_pauses(Fbank()(np.concatenate([np.zeros(16_000), bursts()])), 0.01)
    assert pauses[:142].all() and not pauses[145:255].any()
    assert find_pauses(Fbank()(np.zeros(1_000)), 0.01).all()


def test_a_steady_sound_has_no_pause():
    assert not find_pauses(Fbank()(bursts()[8_000:16_000]), 0.01).any()


def test_margins_are_background_and_go_to_the_supervisions_at_the_ends():
    frames = Fbank()(bursts())
    parts = [Supervision(n, "", "", *span) for n, span in (("a", (0, 100)), ("b", (120, 80)))]
    added = set()
    for seed in range(20):
        _, longer, (a, b) = with_margins(
            Example("", frames, parts), 30, np.random.default_rng(seed)
        )
        before, after = a.length - 100, b.length - 80
        assert (a.start, b.start, len(longer)) == (0, 120 + before, 200 + before + after)
        np.testing.assert_array_equal(longer[before : before + 200], frames)
        margins = np.delete(longer, slice(before, before + 200), axis=0)
        assert (margins.mean(1) < frames[:40].mean()).all()
        added |= {before, after}
    assert min(added) == 0 and 20 < max(added) <= 30


def test_joined_cuts_keep_their_own_frames_and_texts(prepared, contents):
    stored, seen, most = contents(prepared.folder), [], 0
    config = DataConfig(batch_seconds=8, join_seconds=4, frequency_masks=0, time_masks_per_second=0)
    for batch in training_batches(prepared, config, seed=0, epoch=0):
        assert batch.features.shape[1] <= 400 and batch.pauses.shape == batch.features.shape[:2]
        for row, length, parts in zip(
            batch.features, batch.lengths, batch.supervisions, strict=True
        ):
            assert sum(part.length for part in parts) == length
            for part in parts:
                own = row[part.start : part.start + part.length].numpy()
                np.testing.assert_allclose(own, stored[part.id].features, atol=0.01)
                seen.append(part.id)
            most = max(most, len(parts))
    assert sorted(seen) == sorted(stored) and most > 2
