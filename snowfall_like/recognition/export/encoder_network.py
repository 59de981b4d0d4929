"""A model with a pretrained encoder, in the form that can be traced for ONNX."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from snowfall_like.models.encoders.families import normalised
from snowfall_like.models.encoders.fixed import convolutions_as_products
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.encoders.whole import WholeEncoder
from snowfall_like.models.interface import Model

_FAINT = 1e-4


class EncoderNetwork(Model):
    """It reads a batch of the feature extractor's output, or else one utterance's frames.

    An extractor is numpy's or Python's work, and so cannot be part of the trace. `scale` multiplies
    the scores.
    """

    def __init__(self, model: ModelWithEncoder, scale: float) -> None:
        super().__init__()
        self.model: Any = model
        self.scale = scale
        self.front_end, self.subsampling = model.front_end, model.subsampling
        encoder = model.encoder
        self.reads_features = isinstance(encoder, WholeEncoder) and not encoder.reads_samples
        self._floor = 0.0  # what the extractor adds to the variance, as a faint signal shows
        if (
            isinstance(encoder, WholeEncoder)
            and encoder.reads_samples
            and encoder.extractor.do_normalize
        ):
            scaled, _ = encoder.features(torch.tensor([_FAINT, -_FAINT]))
            self._floor = _FAINT**2 * (1 / float(scaled[0]) ** 2 - 1)
        convolutions_as_products(encoder.modules())

    def inputs_of(self, samples: np.ndarray) -> np.ndarray:
        if not self.reads_features:
            return self.front_end(samples)
        rows, count = self.model.encoder.features(torch.from_numpy(samples).float())
        return rows[:count].numpy()

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        log_probs, counts = self._scores(inputs, lengths)
        return log_probs * self.scale, counts

    def _scores(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        model, encoder = self.model, self.model.encoder
        if self.reads_features:
            return model.classify(
                [encoder.encode(inputs, lengths)], encoder.output_lengths(lengths)
            )
        frames = inputs[0, : lengths[0]]
        if isinstance(encoder, WholeEncoder):
            samples = normalised(frames[:, 0], self._floor) if self._floor else frames[:, 0]
            states = {0: encoder.encode(samples[None], lengths)}
        else:
            states = {0: encoder.stem(frames)[None]}
        counts = torch.ones_like(states[0][:, :, 0], dtype=torch.long).sum(1)
        states |= encoder.states_above(0, states[0], counts)
        return model.classify([encoder.read(n, states[n]) for n in model.layers], counts)
