"""Another CTC model's output, read from one .npy file an utterance."""

import logging
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.decoding.frame_scores import LOG_ZERO, Scored, ScoredBatch, search_batches
from snowfall_like.graphs.token_table import TokenTable, read_token_table
from snowfall_like.scoring.transcripts import as_field

logger = logging.getLogger(__name__)

_NOISE_TOKENS = ("spn", "<unk>", "[unk]")
_SEPARATORS = ("|", "▁", "<space>")


def match_columns(table: TokenTable, graph_tokens: Sequence[str], path: StrPath) -> list[int]:
    """For each of the graph's tokens, the model's column; -1 for a noise token that it lacks."""
    exact = dict(zip(table.tokens[1:], table.columns[1:], strict=True))
    folded = {token.lower(): column for token, column in exact.items()}
    if table.separator:
        folded = dict.fromkeys(_SEPARATORS, table.columns[table.separator]) | folded
    columns = {token: exact.get(token, folded.get(token.lower(), -1)) for token in graph_tokens[1:]}
    missing = [t for t, column in columns.items() if column < 0 and t.lower() not in _NOISE_TOKENS]
    if missing:
        raise InputError(
            f"lacks {len(missing)} of the graph's tokens, such as {' '.join(missing[:10])}; build "
            "a lang folder for this model with `snowfall-like lang --tokens`",
            path,
        )
    return [table.columns[0], *columns.values()]


class SavedScores:
    """A folder of ID.npy, each (frames, tokens): log-probabilities, logits or probabilities."""

    def __init__(
        self,
        folder: StrPath,
        tokens: StrPath,
        graph_tokens: Sequence[str],
        leave_out: Collection[str] = (),
    ) -> None:
        self.files = {
            as_field(file.stem): file
            for file in sorted(Path(folder).glob("*.npy"))
            if not file.name.startswith(".") and file.stem not in leave_out
        }
        if not self.files:
            raise InputError("holds no .npy files; save one ID.npy for each utterance", folder)
        table = read_token_table(tokens)
        self._width, self._table_path = len(table.tokens), tokens
        self._columns = torch.tensor(match_columns(table, graph_tokens, tokens))
        self.skipped: list[str] = []

    def batches(self) -> Iterator[ScoredBatch]:
        """Unreadable files are named, left out and listed in `skipped`."""
        return search_batches(self._readable())

    def _readable(self) -> Iterator[Scored]:
        for name, file in self.files.items():
            try:
                yield Scored(name, self._read(file))
            except InputError as error:
                self.skipped.append(name)
                if len(self.skipped) == len(self.files):
                    raise
                logger.warning("%s", error)

    def _read(self, file: Path) -> torch.Tensor:
        try:
            # Mapped, so that a header which promises more than the file holds allocates nothing.
            array = np.lib.format.open_memmap(file, mode="r")
        except Exception as error:  # numpy's header parser raises many kinds
            message = f"is not a plain .npy array ({error}); save it again with numpy.save"
            raise InputError(message, file) from None
        if array.ndim == 3 and len(array) == 1:
            array = array[0]
        if array.dtype.kind != "f" or array.ndim != 2 or array.shape[1] != self._width:
            raise InputError(
                f"holds {array.dtype} of shape {array.shape}; save floats of shape (frames, "
                f"{self._width}), a column for each token of {self._table_path}",
                file,
            )
        scores = torch.from_numpy(np.array(array, np.float32))
        if not scores.amax(1).isfinite().all():
            raise InputError("holds NaN or infinite scores; compute it again", file)
        if (scores >= 0).all() and torch.allclose(scores.sum(1), torch.ones(()), atol=0.01):
            scores = scores.log()
        chosen = scores.log_softmax(1)[:, self._columns]
        chosen[:, self._columns < 0] = -math.inf
        return chosen.clamp(min=LOG_ZERO)
