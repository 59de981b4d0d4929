"""The encoder of any model that `AutoModelForCTC` loads, behind its own feature extractor."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.base.device import to_device
from snowfall_like.data.audio import SAMPLE_RATE
from snowfall_like.data.front_end import Waveform
from snowfall_like.models.encoders.layered import LayeredEncoder, Masks, kept_places

# With their mask, these give an utterance the same output in a padded batch. Others run it alone.
_MASK_EXACTLY = ("parakeet_encoder", "wav2vec2-bert")
_LENGTH_METHODS = ("_get_feat_extract_output_lengths", "_get_subsampling_output_length")
_MEASURED_SAMPLES = 61_440  # a multiple of every usual stride
_MASKED_FRAME_SAMPLES, _BANDS = 320, 8


class WholeEncoder(LayeredEncoder):
    """Its layers are not called one by one: all of it is the stem."""

    depth, rounds_up = 0, True

    def __init__(self, network: Any, extractor: Any, width: int) -> None:
        super().__init__()
        self.network: Any = network
        self.front_end, self.extractor, self.width = Waveform(), extractor, width
        self.reads_samples = extractor.model_input_names[0] == "input_values"
        self._leading_axes = self._extracted(torch.arange(SAMPLE_RATE).sin())[0].shape[:-1]
        has_adapter = getattr(network.config, "add_adapter", False)
        self.takes_batches = network.config.model_type in _MASK_EXACTLY and not has_adapter
        once, twice = (self._frames_of(n * _MEASURED_SAMPLES) for n in (1, 2))
        self.stride = round(_MEASURED_SAMPLES / (twice - once))
        sizes = count(2 * max(self.stride, _MASKED_FRAME_SAMPLES), self.stride)
        self._fewest = next(size for size in sizes if self._frames_of(size) >= 2)

    def features(self, samples: Tensor) -> tuple[Tensor, int]:
        """The network's input for one utterance, on the host, and how many of its rows are real."""
        inputs, mask = self._extracted(samples)
        rows = inputs.flatten() if self.reads_samples else inputs[0]
        return rows.float(), len(rows) if mask is None else int(mask.sum())

    def encode(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """A batch of `features` to (N, S, width). Samples come one utterance at a time."""
        if self.reads_samples:
            return self.network(inputs.reshape(*self._leading_axes, -1))[0]
        real = torch.arange(inputs.size(1), device=inputs.device) < lengths[:, None]
        return self.network(inputs, attention_mask=real.long())[0]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """From the real rows of `features`."""
        parts = [(part, name) for part in self.network.modules() for name in _LENGTH_METHODS]
        return next(getattr(*place) for place in parts if hasattr(*place))(lengths).long()

    def stems(self, utterances: Sequence[Tensor], masks: Masks | None = None) -> list[Tensor]:
        if len(utterances) > 1 and not self.takes_batches:
            return [self.stems([each], masks)[0] for each in utterances]
        padded = [functional.pad(u[:, 0], (0, max(self._fewest - len(u), 0))) for u in utterances]
        rows, sizes = zip(*map(self.features, padded), strict=True)
        inputs, lengths = pad_sequence(list(rows), batch_first=True), torch.tensor(sizes)
        if masks:
            inputs = self._masked(inputs, masks, len(padded[0]) / sizes[0])
        device = next(self.network.parameters()).device
        hidden = self.encode(to_device(inputs, device), to_device(lengths, device))
        counts = self.output_lengths(lengths).tolist()
        return [own[:size] for own, size in zip(hidden, counts, strict=True)]

    def stem(self, frames: Tensor) -> Tensor:
        return self.stems([frames])[0]

    def layer(self, number: int, hidden: Tensor, paddings: Tensor | None) -> Tensor:
        raise IndexError("this encoder has no separate layers")

    def read(self, number: int, hidden: Tensor) -> Tensor:
        return hidden

    def part(self, number: int) -> list[nn.Module]:
        return [self.network]

    def truncate(self, depth: int) -> None:
        """There is nothing after the stem."""

    def _extracted(self, samples: Tensor) -> tuple[Tensor, Tensor | None]:
        options = {"return_attention_mask": True, "return_tensors": "pt"}
        with torch.autocast("cpu", enabled=False):
            found = self.extractor(samples.cpu().numpy(), sampling_rate=SAMPLE_RATE, **options)
        return found[self.extractor.model_input_names[0]], found.get("attention_mask")

    def _frames_of(self, samples: int) -> int:
        _, rows = self.features(torch.arange(samples).sin())
        return int(self.output_lengths(torch.tensor([rows])))

    def _masked(self, inputs: Tensor, masks: Masks, samples_a_row: float) -> Tensor:
        """SpecAugment, or for samples only its spans of time. Extractors leave a mean of zero."""
        batch, rows = inputs.shape[:2]
        span = max(round(masks.time_frames * _MASKED_FRAME_SAMPLES / samples_a_row), 1)
        kept = kept_places(batch, rows, masks.time_share, span)
        if self.reads_samples:
            return inputs * kept
        bins = getattr(self.extractor, "num_mel_bins", inputs.size(2))  # a row may stack frames
        bands = kept_places(batch, bins, masks.channel_share, max(bins // _BANDS, 1))
        return inputs * kept[:, :, None] * bands.repeat(1, inputs.size(2) // bins)[:, None]
