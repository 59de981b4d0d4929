"""What the loss is timed on: transcripts, with a trained and an untrained model's output."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from snowfall_like.data.batch import select_segments
from snowfall_like.data.loader import training_batches
from snowfall_like.data.prepared import PreparedSet
from snowfall_like.lang.lexicon import Lexicon, first_pronunciations
from snowfall_like.lang.spelling import bpe_lexicon
from snowfall_like.models.registry import build_model
from snowfall_like.objectives.compiler import GraphCompiler
from snowfall_like.objectives.config import LossConfig
from snowfall_like.recognition.model_folder import Experiment
from snowfall_like.training.acoustic import TrainConfig

# The generated workload has about the sizes of Mini LibriSpeech at 25 frames a second.
_WORDS, _SENTENCES, _SENTENCE_WORDS, _FRAMES_PER_TOKEN = 12_000, 1_500, (20, 48), 2.5


class Utterance(NamedTuple):
    text: str
    outputs: dict[str, Tensor]  # (T, V) log-probabilities by kind: "peaked" and "flat"


class LossBatch(NamedTuple):
    log_probs: Tensor
    lengths: Tensor
    texts: list[str]

    @classmethod
    def of(cls, utterances: Sequence[Utterance], kind: str, device: torch.device) -> "LossBatch":
        rows = [utterance.outputs[kind] for utterance in utterances]
        lengths = torch.tensor([len(row) for row in rows])
        return cls(pad_sequence(rows, True).to(device), lengths, [u.text for u in utterances])


@dataclass(frozen=True)
class Workload:
    description: str
    compiler: GraphCompiler
    transcripts: list[str]
    recipe_loss: LossConfig | None
    # Every call goes on where the last one ended, so that a warm-up helps no timed batch.
    draw: Callable[[int], list[Utterance]]

    def with_pieces(self, size: int) -> "Workload":
        """The same texts and lengths over `size` BPE pieces, with drawn scores."""
        words = {word for text in self.transcripts for word in text.split()}
        lexicon = bpe_lexicon(words, self.transcripts, size)

        def draw(count: int) -> list[Utterance]:
            return [_simulate(lexicon, u.text, len(u.outputs["flat"])) for u in self.draw(count)]

        return replace(self, compiler=GraphCompiler(lexicon, self.transcripts), draw=draw)


def recipe_workload(run: Path) -> Workload:
    """A recipe's training set, augmented as in training, through its model and an untrained one."""
    experiment, train = Experiment.load(run / "exp"), PreparedSet(run / "data" / "train")
    config = TrainConfig.read(run / "train.yaml")
    untrained = build_model(experiment.model_config, len(experiment.lang.tokens)).eval()
    models: dict[str, Any] = {"peaked": experiment.model, "flat": untrained}
    data = replace(config.data, buckets=1)

    def utterances() -> Iterator[Utterance]:
        for epoch in range(2**31):
            for batch in training_batches(train, data, seed=config.training.seed + 1, epoch=epoch):
                outputs = {}
                for kind, model in models.items():
                    with torch.no_grad():
                        output = model(batch.features, batch.lengths)
                    outputs[kind], lengths, supervisions = select_segments(
                        output[0], output[1], batch.supervisions, model.subsampling
                    )
                for n, supervision in enumerate(supervisions):
                    own = {kind: rows[n, : lengths[n]] for kind, rows in outputs.items()}
                    yield Utterance(supervision.text, own)

    transcripts = [text for _, _, text in train.supervisions(perturbed=False)]
    compiler = GraphCompiler(
        experiment.lexicon.with_columns(None), transcripts, experiment.topology
    )
    description = f"the training set and the model of {run}"
    return Workload(description, compiler, transcripts, config.loss, _drawing(utterances()))


def generated_workload(sizes: tuple[int, int] | None = None) -> Workload:
    """CMUdict's words at Zipf's frequencies, the short ones commonest, and drawn scores.

    `sizes` are the numbers of words and of transcripts.
    """
    vocabulary, sentences = sizes or (_WORDS, _SENTENCES)
    rng, dictionary = random.Random(0), Lexicon.cmudict()
    words = rng.sample([word for word in dictionary.words if word.isalpha()], vocabulary)
    words.sort(key=lambda word: len(first_pronunciations(dictionary, word)))
    lexicon = dictionary.restricted(words)
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def sentence() -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(*_SENTENCE_WORDS)))

    def utterances() -> Iterator[Utterance]:
        for text in iter(sentence, None):
            frames = round(_FRAMES_PER_TOKEN * len(first_pronunciations(lexicon, text)))
            yield _simulate(lexicon, text, frames)

    transcripts = [sentence() for _ in range(sentences)]
    compiler = GraphCompiler(lexicon, transcripts)
    description = "generated transcripts and scores; give a recipe's folder for real ones"
    return Workload(description, compiler, transcripts, None, _drawing(utterances()))


def _drawing(source: Iterator[Utterance]) -> Callable[[int], list[Utterance]]:
    return lambda count: [next(source) for _ in range(count)]


def _simulate(lexicon: Lexicon, text: str, frames: int) -> Utterance:
    """Peaked scores are noise, a raised blank, and a spike for each token at an even pace."""
    tokens = torch.tensor(first_pronunciations(lexicon, text), dtype=torch.int64)
    noise = torch.randn(frames, len(lexicon.tokens))
    peaked = 2 * noise
    peaked[:, 0] += 9
    peaked[torch.arange(len(tokens)) * frames // max(len(tokens), 1), tokens] += 13
    return Utterance(text, {"peaked": peaked.log_softmax(1), "flat": (noise / 2).log_softmax(1)})
