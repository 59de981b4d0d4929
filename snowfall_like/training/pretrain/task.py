"""Masked acoustic modelling as a task of the training loop."""

import dataclasses
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.storage import write_json, write_text
from snowfall_like.base.textio import StrPath
from snowfall_like.data.batch import Batch
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.models.encoders import encoder_file
from snowfall_like.models.encoders.encoder import MaskedAcousticModel, normalize_utterances
from snowfall_like.models.tensors import to_arrays
from snowfall_like.scoring.charts import heat_maps
from snowfall_like.training import run_folder
from snowfall_like.training.batches import PreparedBatches
from snowfall_like.training.loop import train
from snowfall_like.training.pretrain.alteration import AlterationConfig, alter, interpolate
from snowfall_like.training.pretrain.config import PretrainConfig
from snowfall_like.training.pretrain.spectrogram import Spectrograms
from snowfall_like.training.task import BatchLoss, Task

FORMAT_VERSION = 1
ERRORS, PICTURE, ATTENTION = "reconstruction.json", "reconstruction.svg", "attention.svg"


class Reconstruction(NamedTuple):
    """Each is (N, T, channels), cut to a whole number of stacked frames."""

    clean: Tensor
    altered: Tensor
    target: Tensor
    cells: Tensor  # of the target: where the loss is taken
    prediction: Tensor
    lengths: list[int]
    attention: list[Tensor]


class MaskedAcousticTask(Task):
    metric_names = ("l1",)
    host_fields = ("features", "lengths")  # they are altered there
    outputs = (encoder_file.SETTINGS, encoder_file.WEIGHTS, ERRORS, PICTURE, ATTENTION)

    def __init__(self, config: PretrainConfig, train_set: PreparedSet, valid: PreparedSet) -> None:
        super().__init__()
        self.config, self.valid, self.front_end = config, valid, config.encoder.build_front_end()
        self.spectrograms: dict[bool, Spectrograms] = {}  # by whether the task is training
        if config.target == "spectrogram":
            for training, prepared in ((True, train_set), (False, valid)):
                self.spectrograms[training] = Spectrograms(prepared, config.spectrogram_bins)
        target_dim = config.spectrogram_bins if self.spectrograms else None
        self.model = MaskedAcousticModel(config.encoder, target_dim)

    def start(self) -> None:
        if self.config.init is not None:
            for part in self.config.init_parts:
                encoder_file.load_part(getattr(self.model, part), self.config.init, part)

    def identity(self) -> dict[str, Any]:
        return {"encoder": dataclasses.asdict(self.config.encoder), "target": self.config.target}

    def settings(self) -> dict[str, Any]:
        return {"alteration": dataclasses.asdict(self.config.alteration)}

    def forward(self, batch: Batch, progress: float) -> BatchLoss:
        result = self.reconstruct(batch, self.config.alteration)
        total = ((result.prediction - result.target).abs() * result.cells).sum()
        # In frames' worth of cells, so that gradients have the size that clipping is set for.
        channels = result.cells.shape[2]
        total, count = total / channels, result.cells.sum().double() / channels
        return BatchLoss(total, count, {"l1": total})

    def reconstruct(
        self, batch: Batch, alteration: AlterationConfig, attention: bool = False
    ) -> Reconstruction:
        rate, device = self.config.encoder.downsample_rate, self.model.head.dense.weight.device
        features = batch.features
        clean = normalize_utterances(features, batch.lengths)
        # At least one stack, all padding if need be: the loss must always have a gradient.
        size = max(features.shape[1] // rate, 1) * rate
        clean = torch.nn.functional.pad(clean, (0, 0, 0, size - features.shape[1]))
        lengths = [length // rate * rate for length in batch.lengths.tolist()]
        altered = clean.numpy().copy()
        cells: np.ndarray = np.zeros(clean.shape, bool)
        for row, (cut_id, length) in enumerate(zip(batch.cut_ids, lengths, strict=True)):
            # In validation a cut is always altered in one way, so that figures are comparable.
            seed = int(torch.randint(2**62, ())) if self.training else zlib.crc32(cut_id.encode())
            altered[row, :length], cells[row, :length] = alter(
                altered[row, :length], alteration, np.random.default_rng(seed)
            )
        target = clean
        if self.spectrograms:
            spectrograms = self.spectrograms[self.training]
            target = spectrograms.normalized(batch.cut_ids, lengths, size)
            cells = cells[:, :, spectrograms.channel_of_bin]
        on_host = torch.from_numpy(altered), target, torch.from_numpy(cells), torch.tensor(lengths)
        inputs, target, counted, sizes = (to_device(tensor, device) for tensor in on_host)
        prediction, maps = self.model(inputs, sizes, attention)
        return Reconstruction(clean, inputs, target, counted, prediction.float(), lengths, maps)

    @torch.no_grad()
    def save(self, folder: Path) -> None:
        weights = to_arrays(self.model.encoder.state_dict(), "encoder.")
        if self.config.save == "all":
            weights |= to_arrays(self.model.head.state_dict(), "head.")
        encoder_file.write_encoder(folder, self.config.encoder, weights)
        write_json(folder / ERRORS, self._span_errors(), FORMAT_VERSION)
        self._draw(folder)

    def _span_errors(self) -> dict[str, float | None]:
        """Mean L1 error on the same zeroed spans of the validation set, for three fillings."""
        # TERA's share of spans whatever training used, so that runs can be compared.
        spans = AlterationConfig(
            zero_probability=1, replace_probability=0, max_band=0, noise_probability=0
        )
        sums, frames = dict.fromkeys(("model", "interpolation", "mean"), 0.0), 0
        for batch in evaluation_batches(
            self.valid, self.config.data, perturbed=False, front_end=self.front_end
        ):
            result = self.reconstruct(batch, spans)
            for row, length in enumerate(result.lengths):
                target, prediction, masked = (
                    part[row, :length].cpu().numpy()
                    for part in (result.target, result.prediction, result.cells[:, :, 0])
                )
                fillings = prediction, interpolate(target, masked), 0.0
                for name, filling in zip(sums, fillings, strict=True):
                    sums[name] += float(np.abs(filling - target)[masked].mean(axis=1).sum())
                frames += int(masked.sum())
        errors = {name: total / frames if frames else None for name, total in sums.items()}
        return {**errors, "frames": frames}

    def _draw(self, folder: Path) -> None:
        config = self.config
        batch = next(evaluation_batches(self.valid, config.data, front_end=self.front_end))
        result = self.reconstruct(
            Batch.from_fields(
                features=batch.features[:1], lengths=batch.lengths[:1], cut_ids=batch.cut_ids[:1]
            ),
            config.alteration,
            config.attention_maps,
        )
        panels = {f"input ({batch.cut_ids[0]})": result.clean, "altered input": result.altered}
        if self.spectrograms:
            panels["target"] = result.target
        panels["reconstruction"] = result.prediction
        images = {
            title: panel[0, : config.picture_frames].cpu().numpy().T[::-1]
            for title, panel in panels.items()
        }
        write_text(folder / PICTURE, heat_maps(images, limits=(-2.5, 2.5), inches=(12, 1.8)))
        if config.attention_maps:
            shown = config.picture_frames // config.encoder.downsample_rate
            images = {
                # Each query's strongest key is drawn brightest.
                f"layer {depth}, head {head}": (weights / weights.amax(1, keepdim=True))
                .cpu()
                .numpy()[:shown, :shown]
                for depth, maps in enumerate(result.attention)
                for head, weights in enumerate(maps[0])
            }
            heads = config.encoder.num_attention_heads
            write_text(folder / ATTENTION, heat_maps(images, (0, 1), (2.4, 2.6), columns=heads))


def pretrain(config: PretrainConfig, train_dir: StrPath, valid_dir: StrPath, out: StrPath) -> None:
    """Run or resume pre-training in `out`, and leave the encoder, its errors and pictures there."""
    start = config.init and Path(config.init, encoder_file.WEIGHTS)
    run_folder.check(out, MaskedAcousticTask.outputs, start)
    train_set, valid = PreparedSet(train_dir), PreparedSet(valid_dir)
    torch.manual_seed(config.training.seed)
    task = MaskedAcousticTask(config, train_set, valid)
    batches = PreparedBatches(train_set, valid, config.data, task.front_end)
    train(task, batches, out, config.optimizer, config.training)
