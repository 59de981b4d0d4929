"""Front ends: what turns 16 kHz samples into the frames that an acoustic model reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from snowfall_like.base.config import build, import_class
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.data.audio import SAMPLE_RATE

TRUST_VARIABLE = "SNOWFALL_LIKE_TRUST_FRONT_END"
# The value of every filterbank bin in digital silence.
LOG_FLOOR = float(np.log(np.finfo(np.float32).eps))
# Few enough for the filterbank's intermediate arrays to stay in the cache.
_FRAMES_AT_ONCE = 256


class FrontEnd(ABC):
    """Turns samples into the frames that a model reads.

    A subclass is a frozen dataclass with `dim`, `hop_seconds` and `__call__`. Its fields are its
    options, which are stored as JSON. Equal front ends must give equal frames.
    """

    dim: int
    hop_seconds: float

    @abstractmethod
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """(T, dim) float32 from 16 kHz `samples` in [-1, 1]. Frame t stands for hop t."""

    @property
    def hop_samples(self) -> int:
        return round(self.hop_seconds * SAMPLE_RATE)

    def checked(self, samples: np.ndarray) -> np.ndarray:
        """The frames, or an error if they contradict `dim` and `hop_seconds`."""
        frames, hops = np.asarray(self(samples), np.float32), len(samples) / self.hop_samples
        # A front end may lose a window's worth of frames at the edges.
        if frames.shape[1:] != (self.dim,) or abs(len(frames) - hops) > 1 + 0.1 / self.hop_seconds:
            message = f"{self} gives the shape {frames.shape} for {len(samples)} samples"
            raise InputError(f"{message}, not about ({hops:.0f}, {self.dim}); mend the class")
        return frames

    def stream(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """The frames of the joined `blocks`, in pieces of any size, none included.

        This one waits for the last block. A front end that can answer sooner overrides it.
        """
        yield self(np.concatenate([np.zeros(0, np.float32), *blocks]))

    def silent(self, frames: np.ndarray) -> np.ndarray:
        """(T,) bool: the frames that are known to be digital silence."""
        return np.zeros(len(frames), bool)

    def powers(self, frames: np.ndarray) -> np.ndarray:
        """(T,): each frame's power in any unit, or a constant if the frames do not tell."""
        return np.ones(len(frames))

    def describe(self) -> dict[str, Any]:
        """The JSON from which `build_front_end` makes an equal front end."""
        kind = type(self)
        name = next((name for name, known in FRONT_ENDS.items() if known is kind), None)
        options: dict[str, Any] = asdict(self) if is_dataclass(self) else {}
        return {"name": name or f"{kind.__module__}:{kind.__name__}", "options": options}


@dataclass(frozen=True)
class Fbank(FrontEnd):
    """`dim` log-mel energies, as Kaldi computes them. The defaults are lhotse's."""

    dim: int = 80
    hop_seconds: float = 0.01
    window_seconds: float = 0.025
    low_hz: float = 20.0
    high_hz: float = 7600.0

    def __post_init__(self) -> None:
        if not 4 <= self.dim <= 512:
            raise InputError(f"dim must be from 4 to 512, not {self.dim}")
        if not 0.001 <= self.hop_seconds <= self.window_seconds <= 1:
            raise InputError("hop_seconds must be from 0.001 to window_seconds, which is at most 1")
        if abs(self.hop_samples - self.hop_seconds * SAMPLE_RATE) > 1e-6:
            raise InputError(f"hop_seconds must be a whole number of samples at {SAMPLE_RATE} Hz")
        if not 0 <= self.low_hz < self.high_hz <= SAMPLE_RATE / 2:
            raise InputError(f"low_hz must be below high_hz, and both from 0 to {SAMPLE_RATE // 2}")

    @cached_property
    def centre_mels(self) -> np.ndarray:
        """(dim,): where each filter peaks, as log(1 + Hz / 700)."""
        low, high = np.log1p(self.low_hz / 700), np.log1p(self.high_hz / 700)
        return np.linspace(low, high, self.dim + 2)[1:-1]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.stream([samples])))

    def stream(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """One piece for each block, with the frames that it completes, and one for the end."""
        hop, window = self.hop_samples, round(self.window_seconds * SAMPLE_RATE)
        # Frame t is centred on the middle of hop t, so the first begins before the signal.
        overhang = (window - hop) // 2
        pending, heard, done = np.zeros(0, np.float32), 0, 0

        def frames_up_to(total: int, mirrored_tail: int) -> np.ndarray:
            nonlocal pending, done
            frames = np.empty((total - done, self.dim), np.float32)
            if len(frames):
                # Kaldi continues a signal past both ends with its mirror image.
                signal = np.pad(pending, (0 if done else overhang, mirrored_tail), "symmetric")
                for first in range(0, len(frames), _FRAMES_AT_ONCE):
                    last = min(first + _FRAMES_AT_ONCE, len(frames))
                    frames[first:last] = _bank(self)(
                        signal[first * hop : (last - 1) * hop + window]
                    )
                pending, done = signal[len(frames) * hop :].copy(), total
            return frames

        for block in blocks:
            heard += len(block)
            pending = np.concatenate([pending, np.asarray(block, dtype=np.float32)])
            yield frames_up_to(max(0, (heard + overhang - window) // hop + 1), 0)
        yield frames_up_to((heard + hop // 2) // hop, window)

    def silent(self, frames: np.ndarray) -> np.ndarray:
        # The margin allows for features that were stored in half precision.
        return np.asarray((frames < LOG_FLOOR + 0.01).all(axis=1))

    def powers(self, frames: np.ndarray) -> np.ndarray:
        # Rounded as stored features are, which must be cut at the same places.
        return np.exp(frames.astype(np.float16).astype(np.float32).clip(max=50)).sum(axis=1)


@dataclass(frozen=True)
class Waveform(FrontEnd):
    """The samples themselves, as (T, 1), for encoders such as wav2vec 2.0."""

    dim = 1
    hop_seconds = 1 / SAMPLE_RATE

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return np.asarray(samples, dtype=np.float32)[:, None]

    def stream(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return map(self, blocks)

    def silent(self, frames: np.ndarray) -> np.ndarray:
        return frames[:, 0] == 0

    def powers(self, frames: np.ndarray) -> np.ndarray:
        return frames[:, 0] ** 2


FRONT_ENDS: dict[str, type[FrontEnd]] = {"fbank": Fbank, "waveform": Waveform}


def build_front_end(description: Mapping[str, Any] | None, *, trust_code: bool = False) -> FrontEnd:
    """From `{"name": ..., "options": {...}}`. None is the default filterbank.

    The name is a key of `FRONT_ENDS` or `package.module:Class`, which `import_class` loads.
    """
    given = build(_Description, description, section="front_end")
    kind = FRONT_ENDS.get(given.name) or _import_class(given.name, trust_code)
    return build(kind, given.options, section="front_end.options")


@dataclass(frozen=True)
class _Description:
    name: str = "fbank"
    options: dict[str, Any] = field(default_factory=dict)


def _import_class(name: str, trust_code: bool) -> type[FrontEnd]:
    if ":" not in name:
        hint = f"{suggest(name, FRONT_ENDS)} (a class of your own is written package.module:Class)"
        raise InputError(f"unknown front end {name!r}; {hint}")
    kind: type[FrontEnd] = import_class(name, FrontEnd, TRUST_VARIABLE, trust_code)
    if not is_dataclass(kind):
        raise InputError(f"the front end {name} must be a dataclass")
    return kind


@cache
def _bank(fbank: Fbank) -> Callable[[np.ndarray], np.ndarray]:
    """lhotse's filterbank over the windows that fit wholly in a signal."""
    # Imported late: training on stored features need not wait for lhotse.
    import torch
    from lhotse.features.kaldi.layers import Wav2LogFilterBank

    layer = Wav2LogFilterBank(
        SAMPLE_RATE,
        # lhotse rounds seconds down to samples, and 0.0145 * 16000 is just under 232.
        frame_length=(round(fbank.window_seconds * SAMPLE_RATE) + 0.5) / SAMPLE_RATE,
        frame_shift=(fbank.hop_samples + 0.5) / SAMPLE_RATE,
        num_filters=fbank.dim,
        low_freq=fbank.low_hz,
        high_freq=fbank.high_hz,
    ).eval()
    # Set afterwards, as the constructor warns about frame counts that `stream` handles itself.
    layer.wav2win.snip_edges = True

    def extract(signal: np.ndarray) -> np.ndarray:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return layer(torch.from_numpy(signal)[None])[0].numpy()

    return extract
