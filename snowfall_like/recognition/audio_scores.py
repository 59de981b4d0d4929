"""Audio of any length to the network's log-probabilities, piece by piece."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.front_end import Fbank
from snowfall_like.decoding.decode_config import AudioConfig
from snowfall_like.decoding.frame_scores import LOG_ZERO
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.interface import as_model
from snowfall_like.recognition.levels import level_jumps


class AudioScorer:
    """From frames of the model's front end to finite (frames, tokens) scores."""

    def __init__(
        self, model: torch.nn.Module, num_tokens: int, config: AudioConfig, device: torch.device
    ) -> None:
        self.model: Any = as_model(model)
        if isinstance(model, ModelWithEncoder) and config.precision == "auto":
            model.speed_up()
        self.config, self.device, self.front_end = config, device, self.model.front_end
        self.rate: int = self.model.subsampling
        self.frame_seconds: float = self.model.frame_seconds
        self._blank = np.where(np.arange(num_tokens) == 0, 0, LOG_ZERO).astype(np.float32)
        self._offsets = np.zeros(num_tokens, np.float32)
        if config.prior:
            self._offsets -= config.prior_scale * _read_prior(config.prior, num_tokens)
        self._no_frames = np.zeros((0, self.front_end.dim), np.float32)

    def batch(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What `windowed` gives for each, with those that need no windows in one pass."""
        whole = iter(self._scores([each for each in utterances if self._is_whole(each)]))
        return [
            next(whole) if self._is_whole(each) else np.concatenate(list(self.windowed([each])))
            for each in utterances
        ]

    def windowed(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Past `whole_seconds`, run on overlapping windows, and keep the middle of each."""
        rate = self.rate
        context = round(self.config.context_seconds / self.frame_seconds)
        window = max(round(self.config.window_seconds / self.frame_seconds), 2 * context + 1)
        held, is_whole = self._no_frames, True
        start = done = 0  # in output frames of `held`: the next window, and what was yielded
        for block in features:
            held = np.concatenate([held, block])
            is_whole = is_whole and self._is_whole(held)
            while not is_whole and len(held) // rate > start + window:
                held, done = held[start * rate :], done - start
                yield self._scores([held[: window * rate]])[0][done : window - context]
                start, done = window - 2 * context, window - context
        # The last window reaches back to be a full one, for its statistics to be as good.
        start = 0 if is_whole else max(0, len(held) // rate - window)
        yield self._scores([held[start * rate :]])[0][done - start :]

    def streamed(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Run a causal network on each block as it comes."""
        state = self.model.zero_state(1)
        held, silent = self._no_frames, np.zeros(0, bool)
        tail = np.zeros((self.model.right_context, self.front_end.dim), np.float32)
        for block in chain(features, [tail]):
            padded = block is tail
            if not padded:
                held = np.concatenate([held, block])
                block, held = np.split(held, [len(held) // self.rate * self.rate])
                silent = np.concatenate([silent, self._silent(block)])
            scores = self._blank[None][:0]
            if len(block):
                paddings = torch.full((1, len(block)), padded, device=self.device)
                with torch.no_grad():
                    step = self.model.stream_step(self._inputs([block]), paddings, state)
                outputs, paddings, state = step
                scores = _finite(outputs[0, ~paddings[0].bool()].cpu()) + self._offsets
            scores[silent[: len(scores)]] = self._blank
            silent = silent[len(scores) :]
            yield scores

    def _is_whole(self, features: np.ndarray) -> bool:
        return len(features) // self.rate * self.frame_seconds <= self.config.whole_seconds

    def _scores(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        sizes = [self.model.most_frames(len(each)) for each in utterances]
        scores = [np.tile(self._blank, (size, 1)) for size in sizes]
        clips = [
            (rows, *clip)
            for rows, features in zip(scores, utterances, strict=True)
            for clip in self._clips(features)
        ]
        if clips:
            inputs = [features for _, _, features in clips]
            with torch.no_grad():
                outputs, lengths = self.model(
                    self._inputs(inputs), torch.tensor([*map(len, inputs)])
                )
            for (rows, places, _), found, length in zip(
                clips, outputs.cpu(), lengths.tolist(), strict=True
            ):
                # A user's model may round its length the other way, or lose frames at the edges.
                rows[places[:length]] = _finite(found[: min(length, len(places))]) + self._offsets
        return scores

    def _clips(self, features: np.ndarray) -> Iterable[tuple[np.ndarray, np.ndarray]]:
        """The output frames and the features of each part that the network is to see by itself.

        It subtracts the mean of what it sees, which would fit neither of two different levels.
        """
        heard, rate, least = self._heard(features), self.rate, self.config.level_jump_db
        if not heard.any():
            return []
        places, kept = (
            np.flatnonzero(heard),
            features[np.append(heard, True).repeat(rate)[: len(features)]],
        )
        powers = self.front_end.powers(kept[: len(places) * rate]).reshape(-1, rate).mean(axis=1)
        cuts = level_jumps(powers, self.frame_seconds, least) if least else []
        if heard[-1]:  # the frame of what is left over, in a model that rounds up
            places = np.append(places, np.arange(len(heard), self.model.most_frames(len(features))))
        return zip(
            np.split(places, cuts), np.split(kept, [cut * rate for cut in cuts]), strict=True
        )

    def _inputs(self, utterances: Iterable[np.ndarray]) -> torch.Tensor:
        inputs = pad_sequence([torch.from_numpy(each) for each in utterances], batch_first=True)
        if isinstance(self.front_end, Fbank):
            # As `prepare` rounds them, so that a file and its stored features give the same words.
            inputs = inputs.half().float()
        return to_device(inputs, self.device)

    def _heard(self, features: np.ndarray) -> np.ndarray:
        """Which output frames the network is to see.

        Digital silence lies far below any recording. Left in, a long stretch of it would drag down
        the mean that the speech is normalised by, and alone it would be raised to speech's level.
        """
        silent = self._silent(features)
        edges = np.flatnonzero(np.diff(silent, prepend=False, append=False))
        heard = np.ones(len(silent), bool)
        for first, end in edges.reshape(-1, 2):
            length = end - first
            if length * self.frame_seconds >= self.config.silence_seconds or length == len(silent):
                heard[first:end] = False
        return heard

    def _silent(self, features: np.ndarray) -> np.ndarray:
        whole = features[: len(features) // self.rate * self.rate]
        return np.asarray(self.front_end.silent(whole).reshape(-1, self.rate).all(axis=1))


def _read_prior(path: str, num_tokens: int) -> np.ndarray:
    """(V,) logarithms, of which the largest is 0."""
    fields = [field for _, line in read_lines(path) for field in line.split()]
    with suppress(ValueError):
        counts = np.array(fields, float)
        if len(counts) == num_tokens and (np.isfinite(counts) & (counts > 0)).all():
            return np.log(counts / counts.max())
    message = f"must hold a positive number for each of the {num_tokens} tokens, the blank first"
    raise InputError(message, path)


def _finite(scores: torch.Tensor) -> np.ndarray:
    if not (scores < torch.inf).all():
        raise InputError("the network put out NaN or infinity; restore its weights, or train again")
    return scores.float().nan_to_num(neginf=LOG_ZERO).numpy()
