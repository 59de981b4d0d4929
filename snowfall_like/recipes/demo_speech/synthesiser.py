"""A source-filter formant synthesiser.

Glottal pulses and white noise are cut into overlapping frames, shaped in the frequency domain by
that frame's formants and noise band, and added up again. This needs no sample-by-sample filter, so
plain numpy is fast enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from snowfall_like.recipes.demo_speech.phones import PHONES, Target, silence

SAMPLE_RATE = 16000
_HOP = 160
_FRAME_SECONDS = _HOP / SAMPLE_RATE
_FFT = 3 * _HOP
_FREQUENCIES = np.fft.rfftfreq(_FFT, 1 / SAMPLE_RATE).astype(np.float32)
# The zeros on both sides take the ringing of the filter, which would otherwise wrap around.
_WINDOW = np.pad(np.hanning(2 * _HOP + 1)[:-1], _HOP // 2)
_BANDWIDTHS = (80.0, 110.0, 150.0)
_FORMANT_GAINS = (1.0, 0.6, 0.35)
_PAUSE_PROBABILITY = 0.2


@dataclass(frozen=True)
class Voice:
    pitch: float  # Hz
    formant_scale: float  # above 1 for a shorter vocal tract
    tempo: float  # above 1 for faster speech
    brightness: float  # the exponent of the spectral slope
    breathiness: float

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Voice":
        size = rng.uniform()
        return cls(
            pitch=(210 - 115 * size) * rng.uniform(0.88, 1.12),
            formant_scale=(1.14 - 0.24 * size) * rng.uniform(0.97, 1.03),
            tempo=rng.uniform(0.85, 1.15),
            brightness=rng.uniform(-0.4, 0.3),
            breathiness=rng.uniform(0.02, 0.15),
        )


def speak(
    words: Sequence[Sequence[str]], voice: Voice, snr_db: float, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[float, float]]]:
    """Samples for `words`, each a list of phones, and every word's start and end in seconds."""
    targets, frames, times = _plan(words, voice, rng)
    speech = _render(targets, frames, voice, rng)
    noise = _background(len(speech), rng)
    samples = speech / speech.std() + noise / noise.std() * 10 ** (-snr_db / 20)
    return (samples * rng.uniform(0.2, 0.8) / np.abs(samples).max()).astype(np.float32), times


def _plan(
    words: Sequence[Sequence[str]], voice: Voice, rng: np.random.Generator
) -> tuple[list[Target], list[int], list[tuple[float, float]]]:
    """The targets in order, how many frames each lasts, and the words' times."""
    targets: list[Target] = []
    frames: list[int] = []

    def add(target: Target) -> None:
        seconds = target.seconds * rng.uniform(0.8, 1.25) / voice.tempo
        targets.append(target)
        frames.append(max(2, round(seconds / _FRAME_SECONDS)))

    times = []
    for index, phones in enumerate(words):
        if index == 0 or rng.uniform() < _PAUSE_PROBABILITY:
            add(silence(rng.uniform(0.08, 0.22)))
        start = sum(frames)
        for phone in phones:
            for target in PHONES[phone]:
                add(target)
        times.append((round(start * _FRAME_SECONDS, 2), round(sum(frames) * _FRAME_SECONDS, 2)))
    add(silence(rng.uniform(0.1, 0.22)))
    return targets, frames, times


def _render(
    targets: list[Target], frames: list[int], voice: Voice, rng: np.random.Generator
) -> np.ndarray:
    def track(values: object, glide_frames: int) -> np.ndarray:
        """(frames, 1): the values, each held for its target, with the steps smoothed."""
        held = np.pad(np.repeat(np.asarray(values), frames), glide_frames // 2, mode="edge")
        kernel = np.hanning(glide_frames + 2)[1:-1]
        return np.convolve(held, kernel / kernel.sum(), "valid").astype(np.float32)[:, None]

    # Nobody hits the same target twice.
    formants = np.array([target.formants for target in targets]) * voice.formant_scale
    formants *= rng.normal(1, 0.03, formants.shape)
    tract = np.zeros((sum(frames), len(_FREQUENCIES)), np.float32)
    for centres, bandwidth, gain in zip(formants.T, _BANDWIDTHS, _FORMANT_GAINS, strict=True):
        tract += gain / (1 + ((_FREQUENCIES - track(centres, 7)) / bandwidth) ** 2)
    tract *= track([target.voicing for target in targets], 3)

    centre = track([target.hiss_centre * voice.formant_scale for target in targets], 1)
    width = track([target.hiss_width for target in targets], 1)
    hiss = np.exp(-0.5 * np.minimum(((_FREQUENCIES - centre) / width) ** 2, 50))
    hiss *= 0.25 * track([target.hiss for target in targets], 3)

    length = sum(frames) * _HOP
    spectrum = _analyse(_pulses(length, voice.pitch, rng)) * tract
    spectrum += _analyse(rng.standard_normal(length)) * (hiss + voice.breathiness * tract)
    return _overlap_add(spectrum * (1 + _FREQUENCIES / 1000) ** voice.brightness)


def _pulses(length: int, pitch: float, rng: np.random.Generator) -> np.ndarray:
    """A pulse train of unit power whose pitch wanders and sinks over the sentence."""
    corners = np.linspace(1.1, 0.9, 8) * rng.normal(1, 0.05, 8)
    contour = pitch * np.interp(np.linspace(0, 7, length), np.arange(8), corners)
    cycles = np.floor(np.cumsum(contour) / SAMPLE_RATE)
    return np.diff(cycles, prepend=0) * np.sqrt(SAMPLE_RATE / pitch)


def _background(length: int, rng: np.random.Generator) -> np.ndarray:
    """Noise of a random colour, from hiss to rumble, over a mains hum."""
    kernel = rng.uniform(0, 0.85) ** np.arange(24)
    noise = np.convolve(rng.standard_normal(length), kernel, "same")
    hum = np.sin(2 * np.pi * rng.choice([100, 120]) * np.arange(length) / SAMPLE_RATE)
    return noise + rng.uniform(0, 0.7) * noise.std() * hum


def _analyse(signal: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(signal, _HOP), _FFT)[::_HOP]
    return np.fft.rfft(windows * _WINDOW)


def _overlap_add(spectrum: np.ndarray) -> np.ndarray:
    thirds = np.fft.irfft(spectrum, _FFT).reshape(len(spectrum), 3, _HOP)
    signal = thirds[:, 1].copy()
    signal[:-1] += thirds[1:, 0]
    signal[1:] += thirds[:-1, 2]
    return signal.reshape(-1)
