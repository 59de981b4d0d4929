"""All of the audio comes out or there is an error, whatever holds it and its header says."""

import io
import os
import threading

import av
import numpy as np
import pytest
import soundfile

from snowfall_like.base.errors import InputError
from snowfall_like.data.audio import audio_info, live_blocks, load_audio
from snowfall_like.data.front_end import Fbank


class Pipe(io.BytesIO):
    """An encoder cannot go back and write the length into this."""

    def seekable(self):
        return False


def encode(sound, rate, container, codec, *, piped=False, video=False, options=(), quality=None):
    """`sound` is (samples, channels)."""
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", container, options=dict(options)) as output:
        pictures = output.add_stream("mpeg4", 5, width=32, height=32) if video else None
        layout = ["mono", "stereo"][sound.shape[1] - 1]
        variable = {"flags": "+qscale", "global_quality": str(118 * quality)} if quality else {}
        track = output.add_stream(codec, rate, options=variable, layout=layout)
        frame = av.AudioFrame.from_ndarray(sound.T.astype(np.float32, order="C"), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(track.encode(frame) + track.encode())
        if pictures:
            black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
            output.mux(pictures.encode(black) + pictures.encode())
    return file.getvalue()


def write(sound, rate, container, subtype):
    file = io.BytesIO()
    soundfile.write(file, sound, rate, subtype, format=container)
    return file.getvalue()


def shortened_sphere(sound, rate):
    """Robinson's shorten at its simplest: Rice codes of the first differences."""

    def rice(value, low_bits):
        return "0" * (value >> low_bits) + "1" + f"{value:032b}"[32 - low_bits :]

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    values, channels = np.round(sound * 32767).astype(int), sound.shape[1]
    steps = np.diff(values, axis=0, prepend=0)
    # Signed little-endian samples, the channels, the block size; no predictor, mean or extra bytes.
    bits = [number(field) for field in (5, channels, 256, 0, 0, 0)]
    for first in range(0, len(steps), 256):
        block = steps[first : first + 256]
        if len(block) < 256:
            bits.append(rice(5, 2) + number(len(block)))
        for column in block.T.tolist():
            bits.append(rice(1, 2) + rice(11, 3))
            bits += [rice(2 * step if step >= 0 else -2 * step - 1, 12) for step in column]
    code = "".join(bits) + rice(4, 2)
    code += "0" * (-len(code) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i {channels}\nsample_rate -i {rate}\n"
        f"sample_count -i {len(values)}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + b"ajkg\x02" + int(code, 2).to_bytes(len(code) // 8, "big")


def wav_claiming(share):
    def make(sound, rate):
        content = bytearray(write(sound, rate, "WAV", "PCM_16"))
        size = int(len(sound) * share) * 2 * sound.shape[1]
        content[4:8], content[40:44] = (n.to_bytes(4, "little") for n in (size + 36, size))
        return bytes(content)

    return make


def flac_claiming(share):
    def make(sound, rate):
        content = bytearray(write(sound, rate, "FLAC", "PCM_16"))
        content[22:26] = int(len(sound) * share).to_bytes(4, "big")
        return bytes(content)

    return make


def by(maker, *arguments, **options):
    return lambda sound, rate: maker(sound, rate, *arguments, **options)


# How to make each, and how many samples of its own the encoder may add, which no header takes back.
FORMATS = {
    "8-bit.wav": (by(write, "WAV", "PCM_U8"), 0),
    "24-bit.wav": (by(write, "WAV", "PCM_24"), 0),
    "float.wav": (by(write, "WAV", "FLOAT"), 0),
    "piped.wav": (by(encode, "wav", "pcm_s16le", piped=True), 0),
    "no length.wav": (wav_claiming(0), 0),
    "too long.wav": (wav_claiming(3), 0),
    "24-bit.flac": (by(write, "FLAC", "PCM_24"), 0),
    "piped.flac": (by(encode, "flac", "flac", piped=True), 0),
    "too short.flac": (flac_claiming(0.5), 0),
    "too long.flac": (flac_claiming(3), 0),
    "vorbis.ogg": (by(write, "OGG", "VORBIS"), 1024),
    "opus.ogg": (by(encode, "ogg", "libopus"), 0),
    "lame.mp3": (by(write, "MP3", "MPEG_LAYER_III"), 0),
    "tagged.mp3": (by(encode, "mp3", "libmp3lame"), 576),
    "no xing.mp3": (by(encode, "mp3", "libmp3lame", options={"write_xing": "0"}, quality=4), 2304),
    "plain.sph": (by(write, "NIST", "PCM_16"), 0),
    "shortened.sph": (shortened_sphere, 0),
    "alac.m4a": (by(encode, "ipod", "alac"), 0),
    "aac.m4a": (by(encode, "ipod", "aac"), 1024),
    "adts.aac": (by(encode, "adts", "aac"), 2048),
    "opus.webm": (by(encode, "webm", "libopus"), 0),
    "piped.webm": (by(encode, "webm", "libopus", piped=True), 0),
    "video.mp4": (by(encode, "mp4", "aac", video=True), 1024),
    "video.mkv": (by(encode, "matroska", "flac", video=True), 0),
}


def sweep(samples, rate, channels=1, seed=0):
    """A wandering tone, in which no two stretches are alike."""
    time = np.arange(samples) / rate
    tone = 0.3 * np.sin(2 * np.pi * ((300 + 50 * seed) * time + 20 * time**2))
    return np.stack([tone] * channels, axis=1)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("form", [(2500, 8000, 2), (16001, 16000, 1), (19999, 48000, 2)])
def test_as_many_samples_are_read_as_were_written(tmp_path, name, form):
    (make, added), (samples, rate, _) = FORMATS[name], form
    (tmp_path / name).write_bytes(make(sweep(*form), rate))
    lost = 128 if "vorbis" in name else 0  # FFmpeg trims a file of one page by a short block more
    least, most = (samples - lost) * 16000 / rate, (samples + added) * 16000 / rate
    assert least - 1 < len(load_audio(tmp_path / name)) < most + 1


# Nothing in a WAV that states no length tells where another rate begins.
@pytest.mark.parametrize(
    ("name", "rate"),
    [
        (name, rate)
        for name in FORMATS
        for rate in (16000, 8000, 48000)
        if rate == 16000 or name not in ("piped.wav", "no length.wav", "too long.wav")
    ],
)
def test_joined_files_are_read_whole_or_refused(tmp_path, name, rate):
    make = FORMATS[name][0]
    parts = make(sweep(40000, 16000), 16000), make(sweep(2 * rate, rate), rate)
    (tmp_path / name).write_bytes(b"".join(parts))
    try:
        seconds = len(load_audio(tmp_path / name)) / 16000
    except InputError as refusal:
        assert name in str(refusal)
    else:
        assert 4.5 <= seconds < 4.85  # each part's header, or its encoder's delay, may be heard


def test_a_wav_that_goes_on_past_its_stated_length_is_refused(tmp_path):
    (tmp_path / "a.wav").write_bytes(wav_claiming(0.9)(sweep(80000, 16000), 16000))
    for start in 0, 3.5, 4.75:
        with pytest.raises(InputError, match="16,000 of its bytes cannot be decoded"):
            load_audio(tmp_path / "a.wav", start)


@pytest.mark.parametrize(
    ("container", "subtype"),
    [("FLAC", "PCM_16"), ("FLAC", "PCM_24")]
    + [("WAV", kind) for kind in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW")],
)
def test_lossless_files_have_the_very_samples_that_lhotse_reads(tmp_path, container, subtype):
    (tmp_path / "a").write_bytes(write(sweep(70001, 16000), 16000, container, subtype))
    expected, _ = soundfile.read(tmp_path / "a", dtype="float32")
    np.testing.assert_array_equal(load_audio(tmp_path / "a"), expected)
    np.testing.assert_array_equal(load_audio(tmp_path / "a", 3.01, 1.0), expected[48160:64160])


def test_opus_has_the_length_and_the_features_that_lhotse_reads(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.05, (40001, 1))
    path = tmp_path / "a.opus"
    path.write_bytes(write(noise, 16000, "OGG", "OPUS"))
    found, (expected, rate) = load_audio(path), soundfile.read(path, dtype="float32")
    assert len(found) == len(expected)
    assert audio_info(path) == (rate, 1, pytest.approx(len(expected) / rate, abs=1e-5))
    assert np.abs((Fbank()(found) - Fbank()(expected)).mean(axis=0)).max() < 0.1


@pytest.mark.parametrize("name", FORMATS)
def test_the_sound_is_right_and_a_stretch_is_that_part_of_the_whole(tmp_path, name):
    make, added = FORMATS[name]
    sound = sweep(80000, 16000)
    (tmp_path / name).write_bytes(make(sound, 16000))
    whole = load_audio(tmp_path / name)
    delay = np.correlate(whole[: 8000 + added], sound[:8000, 0]).argmax()
    assert error(whole[delay:][:80000], sound[:, 0]) < 0.1
    for start in 0.25, 3.5:
        first = round(start * 16000)
        stretch = load_audio(tmp_path / name, start, 1.0)
        # Matroska's time stamps are whole milliseconds.
        shifts = range(-16, 17) if name.endswith((".webm", ".mkv")) else [0]
        assert min(error(stretch, whole[first + shift :][:16000]) for shift in shifts) < 0.02
    assert abs(len(load_audio(tmp_path / name, 4.0, 9.0)) - len(whole[64000:])) <= 16
    assert not len(load_audio(tmp_path / name, 9.0, 1.0))


@pytest.mark.parametrize("name", ["24-bit.flac", "piped.flac", "opus.ogg"])
def test_stretches_of_joined_streams(tmp_path, name):
    sounds = [sweep(40000, 16000, seed=seed) for seed in (0, 1, 0)]
    (tmp_path / name).write_bytes(b"".join(FORMATS[name][0](sound, 16000) for sound in sounds))
    expected = np.concatenate(sounds)[:, 0]
    whole = load_audio(tmp_path / name)
    settled = np.arange(120000) % 40000 >= 4000  # Opus's decoder carries its state over a seam
    assert error(whole[settled], expected[settled]) < 0.1
    assert error(load_audio(tmp_path / name, 4.75, 1.0), whole[76000:92000]) < 0.02


def test_a_variable_rate_mp3_that_starts_loud_is_read_and_prepared_whole(tmp_path, run_prepare):
    sound = sweep(96000, 16000) / 30
    sound[:8000] = np.random.default_rng(0).normal(0, 0.3, (8000, 1))
    (tmp_path / "a.mp3").write_bytes(FORMATS["no xing.mp3"][0](sound, 16000))
    (tmp_path / "a.txt").write_text("one")
    assert soundfile.info(tmp_path / "a.mp3").duration < 4  # what its first frames suggest
    assert 600 <= run_prepare(tmp_path).found["a"].length <= 615


def test_the_length_limit_goes_by_the_audio_and_not_by_its_header(tmp_path, run_prepare):
    (tmp_path / "a.txt").write_text("one")
    (tmp_path / "a.flac").write_bytes(flac_claiming(0)(np.zeros((301_000, 1)), 1000))
    assert "limit of 300 s" in run_prepare(tmp_path, status=2)
    (tmp_path / "a.flac").write_bytes(flac_claiming(1000)(sweep(16000, 16000), 16000))
    assert audio_info(tmp_path / "a.flac").seconds == 1000
    assert run_prepare(tmp_path).found["a"].length == 100


def test_tags_after_a_wavs_samples_are_not_sound(tmp_path):
    content = write(sweep(1001, 16000), 16000, "WAV", "PCM_U8")
    for tail in b"LIST\x00\x10\x00\x00", b"ID3\x03":
        (tmp_path / "a.wav").write_bytes(content + tail + b"x" * 4096)
        assert len(load_audio(tmp_path / "a.wav")) == 1001


def test_a_large_cover_after_the_samples_is_not_undecoded_sound(tmp_path):
    picture = b"\0image/png\0\3\0\x89PNG\r\n\x1a\n" + bytes(100_000)
    frame = b"APIC" + len(picture).to_bytes(4, "big") + b"\0\0" + picture
    tag = b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame
    content = write(sweep(80000, 16000), 16000, "WAV", "PCM_16")
    (tmp_path / "a.wav").write_bytes(content + b"id3 " + len(tag).to_bytes(4, "little") + tag)
    assert len(load_audio(tmp_path / "a.wav")) == 80000
    assert len(load_audio(tmp_path / "a.wav", 4.0)) == 16000


def test_a_tag_in_another_encoding_does_no_harm(tmp_path):
    with soundfile.SoundFile(tmp_path / "a.flac", "w", 16000, 1) as file:
        file.title = "cafe au lait"
        file.write(sweep(5000, 16000))
    content = (tmp_path / "a.flac").read_bytes()
    (tmp_path / "a.flac").write_bytes(content.replace(b"cafe au", b"caf\xe9 au"))
    assert len(load_audio(tmp_path / "a.flac")) == 5000


@pytest.mark.parametrize("form", ["WAV", "FLAC"])
def test_standard_input_is_read_at_its_headers_rate(form, chirp, tmp_path, monkeypatch):
    path, sound = tmp_path / "sound", chirp(4, 44100)
    soundfile.write(path, np.stack([sound, sound], 1), 44100, format=form)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert np.array_equal(load_audio("-"), load_audio(path))
    stream = io.BytesIO(path.read_bytes())
    first = next(blocks := live_blocks(stream))
    assert form != "WAV" or stream.tell() < 44100 * 4  # under a second was waited for
    assert np.abs(np.concatenate([first, *blocks]) - chirp(4))[100:-100].max() < 1e-3


def test_a_wav_comes_through_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    content = write(sweep(5000, 16000), 16000, "WAV", "PCM_16")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
    assert len(load_audio(tmp_path / "pipe")) == 5000


def test_a_silent_video_and_a_playlist_are_not_audio(tmp_path):
    with av.open(str(tmp_path / "silent.mp4"), "w") as output:
        pictures = output.add_stream("mpeg4", 5, width=32, height=32)
        black = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))
        output.mux(pictures.encode(black) + pictures.encode())
    with pytest.raises(InputError, match="no sound"):
        load_audio(tmp_path / "silent.mp4")
    soundfile.write(tmp_path / "a.wav", sweep(5000, 16000), 16000)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=r"list\.wav"):
        patch.chdir(tmp_path)
        load_audio("list.wav")
