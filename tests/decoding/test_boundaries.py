import numpy as np
import pytest

from snowfall_like.decoding.boundaries import between_spikes


@pytest.mark.parametrize("lead", [-0.02, 0.0, 0.02])
def test_boundaries_are_found_whether_a_network_spikes_early_or_late(lead):
    rng = np.random.default_rng(0)
    sound = rng.normal(0, 2, (60, 8)).repeat(10, axis=0) + rng.normal(0, 0.1, (600, 8))
    starts = 0.1 * np.arange(60)
    spikes = starts[:, None] + [0.03, 0.07] + lead
    errors = between_spikes(spikes, sound, 0.0) - starts[1:]
    assert abs(errors.mean()) < 0.002
