"""What an engine is asked, and what it answers."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias

from torch import Tensor

from snowfall_like.graphs.bigram import Sequences, SparseBigram
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.topology import Expansion

# Engines take finite scores, so this stands for -inf, and half of it for a total with no path.
IMPOSSIBLE = -1e9
BATCHES_AHEAD = 8  # for so many, what is made from the graphs ahead of the step is kept
Labels = Literal["onsets", "tokens"]
# One graph for the whole batch, or one for each utterance.
Graphs: TypeAlias = Graph | Expansion | Sequence[Graph | Expansion]
AnyGraphs: TypeAlias = Graphs | Sequences | SparseBigram


class Beams(NamedTuple):
    """The bounds of a pruned search, as in `k2.intersect_dense_pruned`."""

    search_beam: float
    output_beam: float
    min_active: int
    max_active: int


class Paths(Protocol):
    """The paths of graphs through a batch of (N, T, V) scores."""

    @property
    def totals(self) -> Tensor:
        """(N,) logs of the summed path probabilities, in double precision, with a gradient.

        An utterance with no path has -inf and a zero gradient, and one that holds a NaN has NaN.
        """

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        """(N, T, V) shares of the paths that read each column at each frame, with a gradient.

        If `labels` is "onsets", an arc that begins no token counts for column 0.
        """

    def occupancy(self) -> Tensor:
        """The same as `posteriors()` with no gradient, which is quicker."""

    def nbest(self, count: int) -> list[list[list[int]]]:
        """For each utterance, the word ids of its `count` best distinct sequences, best first."""


class Engine(Protocol):
    def __call__(
        self,
        scores: Tensor,
        lengths: list[int],
        graphs: AnyGraphs,
        weights: Tensor | None = None,
        beams: Beams | None = None,
        *,
        arcs: bool = False,
    ) -> Paths:
        """Scores are finite, lengths are above 0, and the graphs' labels are below V.

        The graphs' cells index the flat `weights`, and count for nothing without them. `arcs` says
        that `posteriors` or `nbest` will be called, which may save a second sweep.
        """


def each_graph(graphs: Graphs, count: int) -> Sequence[Graph | Expansion]:
    return graphs if isinstance(graphs, Sequence) else [graphs] * count
