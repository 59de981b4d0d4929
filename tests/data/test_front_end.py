import json
import sys

import lhotse
import numpy as np
import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.data.front_end import TRUST_VARIABLE, Fbank, Waveform, build_front_end

OTHER = Fbank(dim=40, hop_seconds=0.02, window_seconds=0.032, low_hz=60, high_hz=4000)


def noise(count):
    return np.random.default_rng(count).normal(0, 0.1, count).astype(np.float32)


@pytest.mark.parametrize("count", [600, 639, 640, 16000, 50001])
def test_fbank_equals_lhotse(count):
    other = lhotse.FbankConfig(
        num_filters=40, frame_shift=0.02, frame_length=0.032, low_freq=60, high_freq=4000
    )
    for ours, theirs in (Fbank(), lhotse.Fbank()), (OTHER, lhotse.Fbank(other)):
        expected = theirs.extract(noise(count), 16000)
        np.testing.assert_allclose(ours(noise(count)), expected, atol=1e-3)


@pytest.mark.parametrize("front_end", [Fbank(), OTHER, Fbank(hop_seconds=0.025), Waveform()])
@pytest.mark.parametrize("step", [7, 160, 1000])
def test_streaming_equals_whole(front_end, step):
    for count in 0, 79, 80, 279, 280, 281, 440, 3001:
        samples = noise(count)
        parts = front_end.stream(samples[i : i + step] for i in range(0, count, step))
        streamed = np.concatenate([np.zeros((0, front_end.dim)), *parts])
        assert len(streamed) == int(count / front_end.hop_samples + 0.5)
        np.testing.assert_allclose(streamed, front_end(samples), atol=1e-3)


@pytest.mark.parametrize("front_end", [Fbank(), OTHER, Waveform()])
def test_a_description_rebuilds_the_front_end_and_silence_is_known(front_end):
    assert build_front_end(json.loads(json.dumps(front_end.describe()))) == front_end
    silent = front_end.silent(front_end(np.concatenate([np.zeros(8000), noise(8000)])))
    assert silent[: len(silent) * 2 // 5].all() and not silent[len(silent) // 2 :].any()


def test_a_users_front_end_is_imported_only_when_trusted(tmp_path, monkeypatch):
    (tmp_path / "my_energy.py").write_text(
        "import dataclasses\n"
        "from snowfall_like import FrontEnd\n"
        "@dataclasses.dataclass(frozen=True)\n"
        "class Energy(FrontEnd):\n"
        "    power: int = 1\n"
        "    dim, hop_seconds = 1, 0.001\n"
        "    def __call__(self, samples):\n"
        "        return (samples.reshape(-1, 16) ** self.power).sum(1, keepdims=True)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    description = {"name": "my_energy:Energy", "options": {"power": 2}}
    with pytest.raises(InputError, match=TRUST_VARIABLE):
        build_front_end(description)
    assert "my_energy" not in sys.modules
    monkeypatch.setenv(TRUST_VARIABLE, "my_energy:Energy")
    energy = build_front_end(description)
    assert energy.describe() == description
    (frames,) = energy.stream([np.full(20, 0.5), np.full(12, 0.5)])
    assert frames.tolist() == [[4.0], [4.0]]


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ({"name": "fbnak"}, "did you mean 'fbank'"),
        ({"options": {"dims": 40}}, "did you mean 'front_end.options.dim'"),
        ({"options": {"hop_seconds": 0.01001}}, "whole number of samples"),
        ({"options": {"high_hz": 9000}}, "8000"),
        ({"name": "json:JSONDecoder"}, "derives from FrontEnd"),
    ],
)
def test_a_bad_description_names_its_fault(description, message):
    with pytest.raises(InputError, match=message):
        build_front_end(description, trust_code=True)
