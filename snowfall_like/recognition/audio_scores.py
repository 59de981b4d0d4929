"""Audio of any length to the network's log-probabilities, piece by piece."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from snowfall_like.data.features import FRAME_SHIFT, LOG_FLOOR, NUM_MEL, StreamingFbank
from snowfall_like.decoding.frame_scores import LOG_ZERO
from snowfall_like.decoding.recognizer_config import RecognizerConfig


def feature_blocks(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    fbank = StreamingFbank()
    yield from map(fbank.push, blocks)
    yield fbank.flush()


class AudioScorer:
    """Both methods take blocks of features and yield (frames, tokens) blocks that join up."""

    def __init__(
        self, model: Any, num_tokens: int, config: RecognizerConfig, device: torch.device
    ) -> None:
        self.model, self.num_tokens, self.config, self.device = model, num_tokens, config, device
        self.rate: int = model.subsampling
        self.frame_seconds = self.rate * FRAME_SHIFT

    def windowed(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Run the network on overlapping windows, and keep the middle of each."""
        rate = self.rate
        context = round(self.config.context_seconds / self.frame_seconds)
        window = max(round(self.config.window_seconds / self.frame_seconds), 2 * context + 1)
        held = np.zeros((0, NUM_MEL), np.float32)
        start = done = 0  # in output frames of `held`: the next window, and what was yielded
        for block in features:
            held = np.concatenate([held, block])
            while len(held) // rate > start + window:
                held, done = held[start * rate :], done - start
                yield self._scores(held[: window * rate])[done : window - context]
                start, done = window - 2 * context, window - context
        # The last window reaches back to be a full one, for its statistics to be as good.
        start = max(0, len(held) // rate - window)
        yield self._scores(held[start * rate :])[done - start :]

    def streamed(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Run a causal network on each block as it comes."""
        state = self.model.zero_state(1)
        held, silent = np.zeros((0, NUM_MEL), np.float32), np.zeros(0, bool)
        for block, padded in _then_padding(features, self.model.right_context):
            if not padded:
                held = np.concatenate([held, block])
                whole = len(held) // self.rate * self.rate
                block, held = held[:whole], held[whole:]
                silent = np.concatenate([silent, self._silent(block)])
            scores = np.zeros((0, self.num_tokens), np.float32)
            if len(block):
                inputs = torch.from_numpy(block)[None].to(self.device)
                paddings = torch.full((1, len(block)), padded, device=self.device)
                with torch.no_grad():
                    outputs, paddings, state = self.model.stream_step(inputs, paddings, state)
                scores = _finite(outputs[0, ~paddings[0].bool()])
            scores[silent[: len(scores)]] = self._blank()
            silent = silent[len(scores) :]
            yield scores

    def _scores(self, features: np.ndarray) -> np.ndarray:
        # Digital silence lies far below any recording. Left in, a long stretch of it would drag
        # down the mean that the speech is normalised by, and on its own it would be raised to the
        # level of speech.
        silent = self._silent(features)
        edges = np.flatnonzero(np.diff(silent, prepend=False, append=False))
        heard = np.ones(len(silent), bool)
        for first, end in edges.reshape(-1, 2):
            length = end - first
            if length * self.frame_seconds >= self.config.silence_seconds or length == len(silent):
                heard[first:end] = False
        scores = np.tile(self._blank(), (len(heard), 1))
        if heard.any():
            kept = features[np.append(heard, True).repeat(self.rate)[: len(features)]]
            lengths = torch.tensor([len(kept)], device=self.device)
            with torch.no_grad():
                outputs, lengths = self.model(torch.from_numpy(kept)[None].to(self.device), lengths)
            # A user's model may round its length the other way, or lose frames at the edges.
            places = np.flatnonzero(heard)[: int(lengths[0])]
            scores[places] = _finite(outputs[0, : len(places)])
        return scores

    def _silent(self, features: np.ndarray) -> np.ndarray:
        """For each output frame, whether all of its features are at the floor."""
        whole = features[: len(features) // self.rate * self.rate]
        # The margin allows for features that were stored in half precision.
        return (whole.reshape(-1, self.rate * NUM_MEL) < LOG_FLOOR + 0.01).all(axis=1)

    def _blank(self) -> np.ndarray:
        return np.where(np.arange(self.num_tokens) == 0, 0, LOG_ZERO).astype(np.float32)


def _finite(scores: torch.Tensor) -> np.ndarray:
    return scores.float().nan_to_num(LOG_ZERO, LOG_ZERO, LOG_ZERO).cpu().numpy()


def _then_padding(features: Iterable[np.ndarray], frames: int) -> Iterator[tuple[np.ndarray, bool]]:
    for block in features:
        yield block, False
    yield np.zeros((frames, NUM_MEL), np.float32), True
