"""The scores of a set's utterances: a model's on a prepared set, or any model's from files."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath, read_lines
from snowfall_like.data.loader import evaluation_batches
from snowfall_like.data.prepared import ENCODER_CACHE, PreparedSet
from snowfall_like.decoding.frame_scores import ScoreReader
from snowfall_like.models.encoders.pretrained import ModelWithEncoder
from snowfall_like.recognition.audio_scores import AudioScorer
from snowfall_like.scoring.transcripts import as_field

logger = logging.getLogger(__name__)


class Scored(NamedTuple):
    id: str
    log_probs: np.ndarray  # (T, V)
    seconds: float = 0.0  # 0 if not known
    text: str = ""
    features: np.ndarray | None = None  # what the network read


def model_scores(
    scorer: AudioScorer, prepared: PreparedSet, speakers: Collection[str] | None = None
) -> Iterator[Scored]:
    """One for each supervision of `speakers`, or of all. Perturbed copies are left out."""
    front_end, rate = scorer.front_end, scorer.rate
    if isinstance(scorer.model, ModelWithEncoder):
        writes = scorer.config.cache_encoder
        scorer.model.cache = scorer.model.open_cache(prepared.folder / ENCODER_CACHE, writes)
        if writes:
            scorer.model.keep_scores(prepared.folder / ENCODER_CACHE)
    batches = evaluation_batches(prepared, speakers=speakers, perturbed=False, front_end=front_end)
    for batch in batches:
        padded = zip(batch.features.numpy(), batch.lengths.tolist(), strict=True)
        cuts = [features[:length] for features, length in padded]
        for cut, scores, supervisions in zip(
            cuts, scorer.batch(cuts), batch.supervisions, strict=True
        ):
            for part in supervisions:
                rows = scores[part.start // rate :][: scorer.model.most_frames(part.length)]
                own = cut[part.start // rate * rate :][: part.length]
                yield Scored(part.id, rows, part.length * front_end.hop_seconds, part.text, own)


class SavedScores:
    """A folder of ID.npy, each (frames, tokens): log-probabilities, logits or probabilities."""

    def __init__(
        self, folder: StrPath, reader: ScoreReader, leave_out: Collection[str] = ()
    ) -> None:
        self.files = {
            as_field(file.stem): file
            for file in sorted(Path(folder).glob("*.npy"))
            if not file.name.startswith(".") and file.stem not in leave_out
        }
        if not self.files:
            raise InputError("holds no .npy files; save one ID.npy for each utterance", folder)
        self._arranged = reader
        self.skipped: list[str] = []

    def __iter__(self) -> Iterator[Scored]:
        """Unreadable files are named, left out and listed in `skipped`."""
        for name, file in self.files.items():
            try:
                yield Scored(name, self._read(file))
            except InputError as error:
                self.skipped.append(name)
                if len(self.skipped) == len(self.files):
                    raise InputError(str(error), file) from None
                logger.warning("%s: %s", file, error)

    def _read(self, file: Path) -> np.ndarray:
        try:
            # Mapped, so that a header which promises more than the file holds allocates nothing.
            array = np.lib.format.open_memmap(file, mode="r")
        except Exception as error:  # numpy's header parser raises many kinds
            message = f"is not a plain .npy array ({error}); save it again with numpy.save"
            raise InputError(message) from None
        # Normalised, so that the costs of a saved lattice are those of probabilities.
        return torch.tensor(self._arranged(array)).log_softmax(1).numpy()


def read_speaker_list(
    path: StrPath, known: Collection[str], encoding: str | None = None
) -> set[str]:
    """Those of the `known` speakers that the file lists, one a line or between spaces."""
    listed: set[str] = set()
    for _, line in read_lines(path, encoding=encoding):
        listed.update([line.strip()] if line.strip() in known else line.split())
    strangers = listed.difference(known)
    if strangers == listed:
        sample = ", ".join(sorted(known)[:5])
        raise InputError(f"lists no speaker of this set; give one a line, such as {sample}", path)
    if strangers:
        sample = ", ".join(sorted(strangers)[:5])
        logger.warning("%s: %d speaker(s) are not in this set: %s", path, len(strangers), sample)
    return listed - strangers
