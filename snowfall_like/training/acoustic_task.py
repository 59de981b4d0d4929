"""Training an acoustic model: CTC first, then MMI, with the MBR term phased in."""

import dataclasses
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snowfall_like.base.settings import NonNegative, NonNegativeInt, Settings, Share
from snowfall_like.data.batch import Batch, select_segments
from snowfall_like.data.front_end import Fbank
from snowfall_like.engines.intersect import EngineName
from snowfall_like.lang.lang_dir import LangDir
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.models.registry import ModelConfig
from snowfall_like.objectives.competitors import LM_NGRAMS
from snowfall_like.objectives.loss import MmiMbrLoss
from snowfall_like.objectives.output import LossOutput
from snowfall_like.objectives.pauses import blank_pause_loss, silent_frames, whole_word_loss
from snowfall_like.recognition import model_folder as experiment
from snowfall_like.training.task import BatchLoss, Task

_REHEARSED_FRAMES = 16
_PAUSE_SHARE = 0.3
# A model's folder has P as a table, for decoding without words. Above this, that is out of reach.
_MOST_STORED_TOKENS = 5_000


@dataclass(frozen=True)
class ObjectiveConfig(Settings):
    """Which terms apply when. Each `Share` is one of the run."""

    engine: EngineName = "auto"
    ctc_warmup: Share = 0.1
    ctc_weight: NonNegative = 0.1
    # For so long, pauses are trained to be blank. By default 0.3 from random weights, else 0.
    blank_pauses: Share | None = None
    whole_words: Share = 0.0  # and for so long, to lie between words
    mbr_start: Share = 0.5
    mbr_ramp: Share = 0.1
    lm_ngrams: NonNegativeInt = LM_NGRAMS  # of the lang folder's LM, as in `GraphCompiler`
    lm_folds: NonNegativeInt = 0  # from 2 on, that LM gives way to those of `FoldedLoss`

    def is_ctc_only(self, progress: float) -> bool:
        return progress < self.ctc_warmup or self.ctc_warmup == 1

    def starting(self, from_random_weights: bool) -> "ObjectiveConfig":
        if self.blank_pauses is not None:
            return self
        return dataclasses.replace(self, blank_pauses=_PAUSE_SHARE * from_random_weights)

    def mbr_scale(self, progress: float) -> float:
        if progress < self.mbr_start or self.mbr_start == 1:
            return 0.0
        return min((progress - self.mbr_start) / self.mbr_ramp, 1.0) if self.mbr_ramp else 1.0


class AcousticTask(Task):
    metric_names = ("mmi", "mbr", "ctc")
    tally_names = ("frames", "all_frames")
    outputs = (experiment.DESCRIPTION, experiment.WEIGHTS, experiment.LANG)

    def __init__(
        self,
        model: nn.Module,
        model_config: ModelConfig,
        criterion: MmiMbrLoss,
        objective: ObjectiveConfig,
        lang: LangDir,
        initialise: Callable[[], None],
        origin: str,
    ) -> None:
        """`initialise` readies the model and P for a fresh run; `origin` says from what."""
        super().__init__()
        self.model: Any = model
        self.criterion, self._objective, self._lang = criterion, objective, lang
        self._model_config = experiment.self_contained(model_config, model)
        self._initialise, self._origin = initialise, origin
        # Where a frozen encoder's output is kept, for training and for validation.
        self.cache_folders: tuple[Path, Path] | None = None
        if isinstance(model, ModelWithEncoder):
            self.host_fields = ("lengths", "features")  # a cache is looked up by their digest

    def forward(self, batch: Batch, progress: float) -> BatchLoss:
        if self.cache_folders:
            folder = self.cache_folders[0 if self.training else 1]
            self.model.cache = self.model.open_cache(folder, writes=True)
        output, out_lengths = self.model(batch.features, batch.lengths)
        if self.cache_folders:
            self.unbudgeted_seconds += self.model.cache.filling_seconds
        start = time.perf_counter()
        with torch.autocast(output.device.type, enabled=False):
            log_probs, lengths, supervisions = select_segments(
                output.float(), out_lengths, batch.supervisions, self.model.subsampling
            )
            texts = [supervision.text for supervision in supervisions]
            total, main, metrics = self._losses(log_probs, lengths, texts, progress)
            total = total + self._pause_terms(batch, output.float(), out_lengths, progress)
        return BatchLoss(
            total,
            main.kept_frames,
            metrics,
            tallies={"frames": main.kept_frames, "all_frames": main.all_frames},
            ids=[supervision.id for supervision in supervisions],
            kept=main.kept,
            loss_seconds=time.perf_counter() - start,
            network_output=output,
        )

    def prepare(self, device: torch.device, batch: Batch) -> Batch:
        """Build the batch's numerators, in another thread than the step's."""
        self.criterion.prepare([part.text for cut in batch.supervisions for part in cut], device)
        return batch

    def _pause_terms(
        self, batch: Batch, output: Tensor, lengths: Tensor, progress: float
    ) -> Tensor | float:
        objective, rate = self._objective, self.model.subsampling
        blank = progress < (objective.blank_pauses or 0)
        # A text with errors cannot say which words a pause lies between.
        whole = progress < objective.whole_words and not self.criterion.config.transcript_errors
        if not (blank or whole) or not hasattr(batch, "pauses"):
            return 0.0
        silent = silent_frames(batch.pauses, rate, output.shape[1])
        total = blank_pause_loss(output, silent) if blank else 0.0
        if whole:
            both = torch.cat([output, silent[..., None].to(output.dtype)], 2)
            both, lengths, parts = select_segments(both, lengths, batch.supervisions, rate)
            texts, scores, silent = [part.text for part in parts], both[..., :-1], both[..., -1] > 0
            total = total + whole_word_loss(self.criterion, scores, lengths, texts, silent)
        return total

    def _losses(
        self, log_probs: Tensor, lengths: Tensor, texts: list[str], progress: float
    ) -> tuple[Tensor, LossOutput, dict[str, Tensor]]:
        """The total, the output of the loss that decides which frames are kept, and each term."""
        objective = self._objective
        if objective.is_ctc_only(progress):
            ctc = self.criterion.ctc(log_probs, lengths, texts)
            return ctc.total, ctc, {"ctc": ctc.total}
        scale = objective.mbr_scale(progress)
        main = self.criterion(log_probs, lengths, texts, mbr_scale=scale)
        total, metrics = main.total, {"mmi": main.mmi}
        if scale * self.criterion.config.mbr_weight > 0:
            metrics["mbr"] = main.mbr
        if objective.ctc_weight > 0:
            # A dropped utterance leaves every term, and CTC drops one that is not finite.
            log_probs = log_probs.masked_fill(~main.kept[:, None, None], torch.nan)
            ctc = self.criterion.ctc(log_probs, lengths, texts)
            total, metrics["ctc"] = total + objective.ctc_weight * ctc.total, ctc.total
        return total, main, metrics

    def start(self) -> None:
        self._initialise()

    def expect(self, weights: Mapping[str, Tensor]) -> None:
        self.criterion.bigram.take_shape(weights, "criterion.bigram.")

    def rehearse(self, device: torch.device) -> None:
        """The last phase's loss, which has every term, on a few frames that are plainly blank."""
        scores = torch.zeros(1, _REHEARSED_FRAMES, len(self._lang.tokens), device=device)
        scores[:, :, 0] = 10
        log_probs = scores.requires_grad_().log_softmax(2)
        self._losses(log_probs, torch.tensor([_REHEARSED_FRAMES]), [""], 1.0)[0].backward()

    def save(self, folder: Path) -> None:
        # The lang folder is copied only now, and may have been built again since the run began.
        experiment.check_lang(self._lang.tokens, self._lang.topology, LangDir(self._lang.folder))
        is_small = len(self._lang.tokens) <= _MOST_STORED_TOKENS
        bigram = self.criterion.bigram.log_probs() if is_small else None
        experiment.write_experiment(
            folder, self.model, self._model_config, bigram, self._lang.folder
        )

    def identity(self) -> dict[str, Any]:
        tokens = self._lang.tokens
        model = dataclasses.asdict(self._model_config)
        if self.model.front_end == Fbank():  # runs from before there was a choice name none
            del model["front_end"]
        for later in "front_blocks", "statistics_every":  # nor do they name these
            if model["options"].get(later) == 0:
                del model["options"][later]
        return {
            "model": model,
            "the token set": f"{len(tokens)} tokens ({zlib.crc32(' '.join(tokens).encode()):08x})",
            "the topology": self._lang.topology,
            "the start": self._origin,
        }

    def settings(self) -> dict[str, Any]:
        return {
            "loss": dataclasses.asdict(self.criterion.config),
            "objective": dataclasses.asdict(self._objective),
            "the lang folder's digest": self._lang.digest,
        }

    def pretrained(self) -> list[nn.Parameter]:
        is_pretrained = isinstance(self.model, ModelWithEncoder)
        return list(self.model.encoder.parameters()) if is_pretrained else []

    def undecayed(self) -> list[nn.Parameter]:
        """Decay would pull P towards the uniform distribution."""
        return [*super().undecayed(), *self.criterion.parameters()]
