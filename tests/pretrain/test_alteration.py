import numpy as np
import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.training.pretrain.alteration import AlterationConfig, alter, interpolate

DRAWS = 3000


def draws(config, frames=140):
    rng = np.random.default_rng(0)
    clean = rng.uniform(1, 2, (frames, 80)).astype(np.float32)
    return clean, [alter(clean, config, rng) for _ in range(DRAWS)]


def test_time_spans_are_zeroed_replaced_or_kept_at_the_stated_rates():
    clean, results = draws(AlterationConfig(max_band=0, noise_probability=0))
    kinds, sizes = [], []
    for features, cells in results:
        frames = cells.any(1)
        assert (features[~frames] == clean[~frames]).all() and cells[frames].all()
        edges = np.flatnonzero(np.diff(frames, prepend=False, append=False))
        assert (edges[1::2] - edges[::2] >= 7).all()
        sizes.append(frames.sum())
        if not features[frames].any():
            kinds.append("zeroed")
        elif (features == clean).all():
            kinds.append("kept")
        else:
            assert np.isin(features[frames, 0], clean[:, 0]).all()
            kinds.append("replaced")
    # round(0.15 * 140 / 7) = 3 spans, which may overlap.
    assert max(sizes) == 21 and np.mean(sizes) > 19.5
    rates = [kinds.count(kind) / DRAWS for kind in ("zeroed", "replaced", "kept")]
    assert rates == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_one_band_of_0_to_16_channels_is_zeroed():
    _, results = draws(AlterationConfig(time_proportion=0, noise_probability=0), frames=5)
    bands = [np.flatnonzero(cells[0]) for _, cells in results]
    assert all(((features == 0) == cells).all() for features, cells in results)
    assert all((np.diff(band) == 1).all() for band in bands)
    assert np.bincount([len(band) for band in bands]) / DRAWS == pytest.approx(
        [1 / 17] * 17, abs=0.015
    )
    assert set(np.concatenate(bands)) == set(range(80))


def test_noise_has_the_stated_rate_and_deviation():
    clean, results = draws(AlterationConfig(time_proportion=0, max_band=0), frames=5)
    noises = [features - clean for features, cells in results if cells.all()]
    assert len(noises) / DRAWS == pytest.approx(0.15, abs=0.02)
    assert np.std(noises) == pytest.approx(0.2, abs=0.002)


@pytest.mark.parametrize("frames", [0, 1, 6, 7])
def test_an_utterance_as_short_as_a_span_is_altered_without_error(frames):
    config = AlterationConfig(time_proportion=1)
    altered = alter(np.ones((frames, 80), np.float32), config, np.random.default_rng(0))
    assert altered.cells.all(1).sum() == (7 if frames == 7 else 0)


def test_interpolation_joins_the_neighbours_and_holds_at_the_edges():
    features = np.array([9, 1, 9, 9, 4, 9], np.float32)[:, None]
    filled = interpolate(features, features[:, 0] == 9)
    assert filled[:, 0] == pytest.approx([1, 1, 2, 3, 4, 4])


def test_a_wrong_rate_is_named():
    with pytest.raises(InputError, match="noise_probability"):
        AlterationConfig(noise_probability=2)
