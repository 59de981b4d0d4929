"""Two terms that tie a young network's alignment to the pauses in the speech.

A sequence loss is content with any alignment, and no gradient leads out of a consistent wrong one.
From random weights and with little speech, the easiest is to count tokens off from the utterance's
edges while one token fills the rest. `blank_pause_loss` forbids that. The next easiest is to put a
word's first tokens at the end of the word before, and `whole_word_loss` forbids that.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from snowfall_like.engines.intersect import choose_engine
from snowfall_like.graphs.token_graph import TokenGraph
from snowfall_like.graphs.topology import Expansion
from snowfall_like.lang.lexicon import Lexicon, transcript_words
from snowfall_like.objectives.loss import MmiMbrLoss

_PAUSE_IN_A_WORD = 2.0  # nats for each frame; finite, as a long closure can pass for a pause


def silent_frames(pauses: Tensor, subsampling: int, frames: int) -> Tensor:
    """(N, `frames`) bool: the output frames whose input, in (N, T') `pauses`, is all pause."""
    fitted = torch.nn.functional.pad(pauses, (0, frames * subsampling - pauses.shape[1]))
    return fitted.reshape(len(pauses), frames, subsampling).all(2)


def blank_pause_loss(scores: Tensor, silent: Tensor) -> Tensor:
    """The blank's cross-entropy in (N, T, V) `scores`, over the (N, T) `silent` frames."""
    counted = silent & scores.isfinite().all(2)
    return -(scores.masked_fill(~counted[..., None], 0.0).log_softmax(2)[..., 0] * counted).sum()


def whole_word_loss(
    criterion: MmiMbrLoss, scores: Tensor, lengths: Tensor, texts: Sequence[str], silent: Tensor
) -> Tensor:
    """CTC's loss, where a `silent` frame has a cost unless it lies between two words.

    Between words a path may read one more column, which is the blank without that cost.
    """
    compiler, finite = criterion.compiler, scores.isfinite().all(2, keepdim=True)
    log_probs = scores.masked_fill(~finite, 0.0).log_softmax(2)
    columns = torch.cat([log_probs - _PAUSE_IN_A_WORD * silent[..., None], log_probs[..., :1]], 2)
    graphs = [
        Expansion(compiler.topology, _with_pauses(compiler.lexicon, text, scores.shape[2]))
        for text in texts
    ]
    engine = choose_engine(criterion.engine, scores.device, criterion.config.lattice_beam)
    totals = engine(columns, lengths.clamp(min=1).tolist(), graphs).totals
    return -totals.masked_fill(~totals.isfinite(), 0.0).sum()


def _with_pauses(lexicon: Lexicon, text: str, pause: int) -> TokenGraph:
    """Each word's first pronunciation, with the token `pause` allowed before and after it."""
    arcs, state = [(0, 1, pause)], 1
    for word in transcript_words(lexicon, text):
        for spoken in lexicon.pronunciations(word)[:1]:
            arcs.append((state - 1, state + 1, spoken.tokens[0]))
            for token in (*spoken.tokens, pause):
                arcs.append((state, state + 1, token))
                state += 1
    sources, destinations, tokens = np.array(arcs, np.int32).T.copy()
    final_scores = np.where(np.arange(state + 1) < state - 1, -np.inf, 0).astype(np.float32)
    return TokenGraph(sources, destinations, tokens, np.zeros(len(arcs), np.float32), final_scores)
