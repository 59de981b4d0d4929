"""`intersect`, and the choice of the engine behind it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from snowfall_like.base.device import to_device
from snowfall_like.base.errors import InputError, suggest
from snowfall_like.engines.autograd import uncompiled
from snowfall_like.engines.cpu import cpu_paths
from snowfall_like.engines.gpu import gpu_paths, self_check
from snowfall_like.engines.paths import IMPOSSIBLE, Beams, Engine, Labels, Paths
from snowfall_like.graphs.graph import Graph
from snowfall_like.graphs.ragged import check_can_end
from snowfall_like.graphs.token_graph import TokenGraph

logger = logging.getLogger(__name__)
EngineName = Literal["auto", "k2", "fused", "cpu"]
_WITH_DOUBLES = "cpu", "cuda", "meta"


def check_engine_name(name: EngineName) -> None:
    if name not in get_args(EngineName):
        raise InputError(f"unknown engine {name!r}; {suggest(name, get_args(EngineName))}")


def choose_engine(name: EngineName, device: torch.device, lattice_beam: float) -> Engine:
    check_engine_name(name)
    if name == "k2":
        from snowfall_like.engines.k2.intersection import K2Paths

        return partial(K2Paths, lattice_beam)
    return gpu_paths if uses_triton(name, device) else cpu_paths


def uses_triton(name: EngineName, device: torch.device) -> bool:
    return name in ("auto", "fused") and _on_gpu(device) == "triton"


@cache
def _on_gpu(device: torch.device) -> Literal["triton", "cpu"]:
    if device.type == "cpu":
        return "cpu"
    fault = self_check(device) if device.type == "cuda" else f"the device is {device.type}"
    if fault is None:
        return "triton"
    logger.warning("the GPU kernels cannot be used (%s), so the loss runs on the CPU", fault)
    return "cpu"


@uncompiled
def intersect(
    log_probs: Tensor,
    lengths: Tensor | Sequence[int],
    graphs: Graph | Sequence[Graph],
    *,
    engine: EngineName = "auto",
    weights: Tensor | None = None,
    beam: float | None = None,
) -> Paths:
    """Sum over the paths that graphs allow through the scores. Returns `Paths`.

    Args:
        log_probs: (N, T, V) scores.
        lengths: (N,) numbers of frames.
        graphs: one `Graph`, or one for each utterance. They may have cycles.
        engine: "auto", "fused", "cpu" or "k2".
        weights: (arcs,) scores to add, graph after graph. They get a gradient.
        beam: drop the states that fall this far below their frame's best. Without it the sums are
            exact.
    """
    log_probs = torch.as_tensor(log_probs)
    scores, sizes = checked_batch(log_probs, lengths)
    device = scores.device
    listed = list(graphs) if isinstance(graphs, Sequence) else [graphs]
    if len(listed) not in (1, len(sizes)):
        raise InputError(f"log_probs has {len(sizes)} utterances, with {len(listed)} graphs")
    for graph in set(listed):
        if isinstance(graph, TokenGraph):
            raise InputError("a TokenGraph reads tokens, not frames; give Topology().expand(graph)")
        check_graph(graph, scores.shape[2])
    if beam is not None and not beam > 0:
        raise InputError(f"beam must be above 0, not {beam}")
    if weights is not None:
        ends = np.cumsum([graph.num_arcs for graph in listed])
        if weights.shape != (ends[-1],):
            raise InputError(f"weights has the shape {tuple(weights.shape)}, for {ends[-1]} arcs")
        listed = [
            replace(graph, cells=np.arange(end - graph.num_arcs, end), final_cells=None)
            for graph, end in zip(listed, ends, strict=True)
        ]
    given = to_device(torch.tensor(sizes, dtype=torch.int64), device)
    within = torch.arange(scores.shape[1], device=device) < given[:, None]
    broken = (~(scores < torch.inf).all(2) & within).any(1)
    scores = scores.masked_fill(~(within & ~broken[:, None])[..., None], 0.0).clamp(min=IMPOSSIBLE)
    paths = choose_engine(engine, device, torch.inf)(
        scores,
        [max(size, 1) for size in sizes],
        listed[0] if len(listed) == 1 else listed,
        weights,
        None if beam is None else Beams(beam, beam, 0, max(g.num_states for g in listed) + 1),
    )
    empty = torch.tensor([float(graph.final_scores[0]) for graph in listed], dtype=torch.float64)
    apart = torch.where(broken, torch.nan, to_device(empty, device))
    return _Checked(paths, broken | (given == 0), apart, log_probs.device)


def checked_batch(
    log_probs: Tensor, lengths: Tensor | Sequence[int], texts: Sequence[str] | None = None
) -> tuple[Tensor, list[int]]:
    """The scores in at least single precision and with at least one frame, and their lengths.

    Totals are doubles, which a device such as Apple's `mps` lacks. From there the scores are moved
    to the host, and the results should be `handed_back`.
    """
    if log_probs.dim() != 3 or not log_probs.is_floating_point():
        raise ValueError(
            f"log_probs must be (N, T, V) floats, not {tuple(log_probs.shape)} {log_probs.dtype}"
        )
    count, frames, _ = log_probs.shape
    given = torch.as_tensor(lengths)
    if given.dim() != 1 or (given.is_floating_point() and len(given)):
        raise ValueError(f"lengths must be (N,) integers, not {tuple(given.shape)} {given.dtype}")
    if isinstance(texts, str):
        raise ValueError("texts must be a list with one text for each utterance, not one text")
    if count != len(given) or (texts is not None and count != len(texts)):
        more = "" if texts is None else f" and {len(texts)} texts"
        raise ValueError(f"log_probs has {count} utterances, with {len(given)} lengths{more}")
    sizes: list[int] = given.tolist()
    for n, length in enumerate(sizes):
        if not 0 <= length <= frames:
            raise ValueError(
                f"utterance {n} has length {length}, and log_probs has {frames} frames"
            )
    scores = log_probs if log_probs.dtype == torch.float64 else log_probs.float()
    scores = scores if scores.device.type in _WITH_DOUBLES else scores.cpu()
    return scores if frames else torch.nn.functional.pad(scores, (0, 0, 0, 1)), sizes


def handed_back(result: Tensor, device: torch.device) -> Tensor:
    """A result for the `device` that `checked_batch` was given the scores on."""
    if device.type in _WITH_DOUBLES:
        return result
    return (result.float() if result.is_floating_point() else result).to(device)


def check_graph(graph: Graph, columns: int) -> None:
    if not isinstance(graph, Graph):
        raise InputError(f"expected a Graph, not {type(graph).__name__}; see Graph.from_k2")
    if (label := graph.labels.max(initial=0)) >= columns:
        message = f"the graph reads column {label}, and the network has {columns} columns"
        raise InputError(f"{message}, counted from 0; in OpenFst's files a label is column + 1")
    check_can_end(graph.final_scores)


class _Checked:
    """An engine's paths, less the utterances with no frames, a NaN, or only paths through -inf."""

    def __init__(
        self, paths: Paths, apart: Tensor, their_totals: Tensor, device: torch.device
    ) -> None:
        totals, self._device = paths.totals, device
        self._paths, self._void = paths, apart | (totals < IMPOSSIBLE / 2)
        totals = torch.where(apart, their_totals, totals.masked_fill(self._void, -torch.inf))
        self.totals = handed_back(totals, device)

    def posteriors(self, labels: Labels = "tokens") -> Tensor:
        if labels not in get_args(Labels):
            raise InputError(f"labels cannot be {labels!r}; {suggest(labels, get_args(Labels))}")
        return self._shares(self._paths.posteriors(labels))

    def occupancy(self) -> Tensor:
        return self._shares(self._paths.occupancy())

    def _shares(self, found: Tensor) -> Tensor:
        return handed_back(found.masked_fill(self._void[:, None, None], 0.0), self._device)

    def nbest(self, count: int) -> list[list[list[int]]]:
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}")
        found = zip(self._void.tolist(), self._paths.nbest(count), strict=True)
        return [[] if void else sequences for void, sequences in found]
