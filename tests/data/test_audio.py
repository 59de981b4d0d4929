import numpy as np
import pytest
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import audio_blocks, load_audio
from snowfall_like.data.front_end import Fbank


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "tolerance"),
    [
        ("a.wav", 8000, "PCM_16", 0.01),
        ("a.wav", 22050, "PCM_24", 0.01),
        ("a.wav", 44100, "FLOAT", 0.01),
        ("with space 録音 é.flac", 48000, "PCM_24", 0.01),
        ("a.ogg", 44100, "VORBIS", 0.2),
        ("a.ogg", 48000, "OPUS", 0.2),
        ("a.mp3", 44100, "MPEG_LAYER_III", 0.2),
    ],
)
def test_any_format_gives_the_16_khz_mono_sound(tmp_path, chirp, name, rate, subtype, tolerance):
    sound = chirp(1.0, rate)
    soundfile.write(tmp_path / name, np.stack([1.2 * sound, 0.8 * sound], 1), rate, subtype)
    samples, expected = load_audio(tmp_path / name), chirp(1.0)
    assert samples.dtype == np.float32 and samples.shape == expected.shape
    assert np.linalg.norm(samples - expected) < tolerance * np.linalg.norm(expected)
    part = load_audio(tmp_path / name, start=0.5, duration=0.25, channel=1)
    expected = 0.8 * expected[8000:12000]
    assert np.linalg.norm(part - expected) < (tolerance + 0.03) * np.linalg.norm(expected)


def test_blocks_of_a_long_file_join_without_seams(tmp_path):
    tone = lambda rate: 0.5 * np.sin(2 * np.pi * 440 * np.arange(14 * rate) / rate)  # noqa: E731
    soundfile.write(tmp_path / "long.wav", tone(44100), 44100)
    blocks = list(audio_blocks(tmp_path / "long.wav"))
    assert len(blocks) > 2
    np.testing.assert_allclose(np.concatenate(blocks)[200:-200], tone(16000)[200:-200], atol=1e-3)


@pytest.mark.parametrize("rate", [16000, 44100])
@pytest.mark.parametrize("count", [0, 3, 300, 8000])
def test_silence_and_nearly_empty_files_give_finite_features(tmp_path, count, rate):
    soundfile.write(tmp_path / "a.wav", np.zeros(count), rate)
    features = Fbank()(load_audio(tmp_path / "a.wav"))
    assert features.shape == (round(count / rate * 100), 80) and np.isfinite(features).all()


def test_bad_files_are_named(tmp_path, write_audio):
    (tmp_path / "text.wav").write_text("not audio")
    (tmp_path / "headerless.raw").write_bytes(bytes(100))
    soundfile.write(tmp_path / "nan.wav", np.full(100, np.nan), 16000, "FLOAT")
    soundfile.write(tmp_path / "slow.wav", np.zeros(100), 1)
    cut = write_audio(tmp_path / "cut.flac", 2.0)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    for path in [*tmp_path.iterdir(), tmp_path / "missing.wav", tmp_path]:
        with pytest.raises(InputError, match=path.name):
            load_audio(path)


def test_channels_that_would_cancel_are_added_up(tmp_path, chirp):
    sound, noise = chirp(1.0), np.random.default_rng(0).normal(0, 0.02, (16000, 3))
    cases = {
        "exact": ([sound, -sound], sound),
        "weaker": ([0.5 * sound, -sound], 0.75 * sound),
        "noisy": ([sound + noise[:, 0], noise[:, 1] - sound], sound + (noise @ [0.5, -0.5, 0])),
        "one dead": ([0 * sound, sound, -sound], sound * 2 / 3),
        "unrelated": (noise.T, noise.mean(axis=1)),
    }
    for name, (channels, expected) in cases.items():
        soundfile.write(tmp_path / "a.wav", np.stack(channels, 1), 16000, "FLOAT")
        found = load_audio(tmp_path / "a.wav")
        np.testing.assert_allclose(
            found * np.sign(found @ expected), expected, 0, 1e-6, err_msg=name
        )
    np.testing.assert_allclose(
        load_audio(tmp_path / "a.wav", channel=[0, 2]), noise @ [0.5, 0, 0.5], atol=1e-6
    )
    with pytest.raises(InputError, match="no channel 3"):
        load_audio(tmp_path / "a.wav", channel=[0, 3])
