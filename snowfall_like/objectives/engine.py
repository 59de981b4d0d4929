"""What the objective asks of an engine: sums over the paths of three graphs."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from snowfall_like.graphs.chain import Chain
from snowfall_like.objectives.config import Labels


class Paths(Protocol):
    """The paths of one graph through a batch of (N, T, V) scores."""

    @property
    def totals(self) -> Tensor:
        """(N,) log of the summed path probabilities, in double precision; -inf with no path."""

    def posteriors(self, labels: Labels) -> Tensor:
        """(N, T, V) arc posteriors summed by frame and label, dense or sparse, with a gradient."""

    def occupancy(self) -> Tensor:
        """(N, T, V) posteriors by token, dense, with no gradient."""


class WordPaths(Paths, Protocol):
    def hypotheses(self, count: int) -> list[list[list[int]]]:
        """For each utterance, the word ids of its `count` best distinct sequences."""


class Engine(Protocol):
    """Scores are finite within `lengths`, and lengths are above 0."""

    def numerator(
        self, scores: Tensor, lengths: list[int], chains: Sequence[Chain], bigram: Tensor
    ) -> Paths: ...

    def denominator(self, scores: Tensor, lengths: list[int], bigram: Tensor) -> Paths: ...

    def decoding(self, scores: Tensor, lengths: list[int], lm_scale: float) -> WordPaths: ...
