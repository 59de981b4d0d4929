"""The same search with the same result, for a small graph of which much is active.

To visit every state in vector instructions then costs less than to list the active ones. A *cell*
is a site of `layout.py`, renumbered. Most are *twigs*, which one arc enters, as in a lexicon's
tree. Those of a token lie side by side, so they share its score.

The scores are in single precision, relative to the best of the frame before. They only choose the
arcs and keep the sums in range, so the posteriors lose no precision.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils

from snowfall_like.kernels.pruned.forward import next_beam
from snowfall_like.kernels.pruned.layout import PrunedGraph
from snowfall_like.kernels.simd import intrinsic, splat
from snowfall_like.kernels.trellis import put

# Beyond this, single precision is too coarse.
_RANGE = 1e3
_BLOCK, _NONE = 16, np.float32(-np.inf)
_kernel = njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})


class DenseGraph(NamedTuple):
    """The cells are the twigs, the other nodes, and then the satellites.

    A twig's arc has the twig's number. The other arcs are numbered after all cells, by target.
    """

    runs: np.ndarray  # where the twigs of each token start, and their end
    held: np.ndarray  # each cell's token, or 0
    node: np.ndarray  # each cell's node
    satellites: np.ndarray  # those of cell `c` are satellites[c]:satellites[c + 1]
    final: np.ndarray
    entering: np.ndarray  # (cells, 2), the range of arcs into each
    source: np.ndarray  # of each arc, like the next four
    read: np.ndarray  # its source, or `cells + k` if it has the token of cell `barring[k]` there
    single: np.ndarray  # its weight in single precision
    weight: np.ndarray
    origin: np.ndarray
    barring: np.ndarray
    start: int

    @classmethod
    def of(cls, graph: PrunedGraph) -> "DenseGraph":
        arcs, cells, nodes = graph.arcs, len(graph.node), len(graph.final)
        held, counts = np.zeros(cells, np.uint16), np.bincount(arcs["target"], minlength=cells)
        held[arcs["target"]] = arcs["token"]
        is_twig = counts[:nodes] == 1
        order = np.append(np.lexsort((held[:nodes] * is_twig, ~is_twig)), np.arange(nodes, cells))
        cell, twigs = np.argsort(order), int(is_twig.sum())
        held, node, counts = held[order], cell[graph.node[order]], counts[order]
        runs = np.append(np.unique(held[:twigs], return_index=True)[1], twigs)
        satellites = nodes + np.searchsorted(node[nodes:], np.arange(cells + 1))
        ends = np.cumsum(counts) + (cells - twigs) * (np.arange(cells) >= twigs)

        source = cell[np.repeat(np.arange(cells), np.diff(graph.sites["first_arc"].astype(int)))]
        by_target = np.lexsort((source, cell[arcs["target"]]))
        arcs, source = arcs[by_target], source[by_target]
        keys, barred = node << 16 | held, source << 16 | arcs["barred"]
        pairs, barring, _ = np.intersect1d(keys, barred[arcs["barred"] > 0], return_indices=True)
        read = np.where(np.isin(barred, pairs), cells + np.searchsorted(pairs, barred), source)

        def numbered(column: np.ndarray, kind: type) -> np.ndarray:
            """A block may be read past the last arc."""
            parts = column[:twigs], np.zeros(cells - twigs), column[twigs:], np.zeros(_BLOCK)
            return np.concatenate(parts).astype(kind)

        return cls(
            runs=runs.astype(np.uint32),
            held=held,
            node=node.astype(np.uint32),
            satellites=satellites.astype(np.uint32),
            final=graph.final[graph.node[order]],
            entering=np.stack([ends - counts, ends], 1).astype(np.int64),
            source=numbered(source, np.uint32),
            read=numbered(read, np.uint32),
            single=numbered(arcs["weight"].clip(-1e30), np.float32),
            weight=numbered(arcs["weight"], np.float64),
            origin=numbered(arcs["origin"], np.int32),
            barring=barring.astype(np.uint32),
            start=int(cell[0]),
        )

    @property
    def widths(self) -> tuple[int, int]:
        """Of a row of `insides` and of `tops`, in whole blocks."""
        sizes = len(self.read), len(self.held) + len(self.barring)
        return -(-sizes[0] // _BLOCK) * _BLOCK, -(-sizes[1] // _BLOCK) * _BLOCK


@_kernel
def dense_search(
    scores: np.ndarray,
    graph: DenseGraph,
    search_beam: float,
    min_active: int,
    max_active: int,
    insides: np.ndarray,
    tops: np.ndarray,
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether single precision was enough, and by number of frames the best score and the cutoff.

    After `t` frames, `insides[t]` gets the score inside each cell's token and that by each arc,
    not yet cut off. `tops[t + 1]` gets each node's best, which gives its blank a frame later.
    """
    runs, held, entering, arcs = graph.runs, graph.held, graph.entering, (graph.read, graph.single)
    frames, beam, second = len(scores), search_beam, np.empty(len(held), np.float32)
    bests, cutoffs = np.zeros(frames + 1, np.float32), np.full(frames + 1, _NONE)
    insides[0].fill(_NONE)
    tops[0].fill(_NONE)
    tops[0, graph.start], blank = 0.0, np.float32(0)
    for t in range(frames + 1):
        inside, top, cutoff = insides[t], tops[t + 1], cutoffs[t]
        active = _join(graph, inside, tops[t], blank, cutoff, top, second)
        if t == frames:
            break
        beam = next_beam(beam, search_beam, active, min_active, max_active, frames - t)
        row, new, before = scores[t], insides[t + 1], np.float64(bests[t])
        blank = np.float32(row[0] - before)
        best = bests[t] + blank
        for run in range(len(runs) - 1):
            heard = np.float32(row[held[runs[run]]] - before)
            span = np.int64(runs[run]), np.int64(runs[run + 1])
            best = max(best, _advance(span, arcs, top, inside, cutoff, heard, new))
        for cell in range(runs[-1], len(held)):
            heard, span = (
                np.float32(row[held[cell]] - before),
                (entering[cell, 0], entering[cell, 1]),
            )
            score = _advance(span, arcs, top, inside, -_NONE, heard, new)
            new[cell] = max(score, _cut(inside[cell], cutoff) + heard)
            best = max(best, new[cell])
        bests[t + 1], cutoffs[t + 1] = best, best - beam
        if abs(best) + beam > _RANGE:
            return False, bests, cutoffs
    return True, bests, cutoffs


@intrinsic
def _advance(
    context: Any, span: Any, arcs: Any, top: Any, inside: Any, cutoff: Any, heard: Any, new: Any
) -> Any:
    """With `arcs` as `(read, weight)`, this returns the best over `span` of

        new[i] = max(_cut(inside[i], cutoff), top[read[i]] + weight[i]) + heard

    It may overwrite a block past the span's end. LLVM would not vectorise such a loop by itself.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (low, high), columns = (cgutils.unpack_tuple(builder, pair) for pair in arguments[:2])
        arrays = zip(
            (*arcs, top, inside, new), (*columns, *arguments[2:4], arguments[6]), strict=True
        )
        read, weight, tops, old, out = (
            context.make_array(kind)(context, builder, array).data for kind, array in arrays
        )
        real, whole = ir.VectorType(ir.FloatType(), _BLOCK), ir.VectorType(low.type, _BLOCK)
        least, added, end = (splat(builder, x, _BLOCK) for x in (*arguments[4:6], high))
        none = real([-np.inf] * _BLOCK)
        best = cgutils.alloca_once(builder, real)
        builder.store(none, best)

        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        with cgutils.for_range_slice(builder, low, high, low.type(_BLOCK)) as (i, _):
            blocks = [
                builder.bitcast(builder.gep(p, [i]), real.as_pointer()) for p in (weight, old, out)
            ]
            sources = none
            for k in map(i.type, range(_BLOCK)):
                place = builder.zext(builder.load(builder.gep(read, [builder.add(i, k)])), i.type)
                sources = builder.insert_element(
                    sources, builder.load(builder.gep(tops, [place])), k
                )
            weights, held = (builder.load(block, align=4) for block in blocks[:2])
            held = builder.select(builder.fcmp_ordered(">", held, least), held, none)
            scores = builder.fadd(larger(held, builder.fadd(sources, weights)), added)
            builder.store(scores, blocks[2], align=4)
            places = builder.add(splat(builder, i, _BLOCK), whole(list(range(_BLOCK))))
            scores = builder.select(builder.icmp_signed("<", places, end), scores, none)
            builder.store(larger(builder.load(best), scores), best)
        scores = builder.load(best)
        for half in (8, 4, 2, 1):
            others = ir.VectorType(ir.IntType(32), _BLOCK)([k ^ half for k in range(_BLOCK)])
            scores = larger(scores, builder.shuffle_vector(scores, scores, others))
        return builder.extract_element(scores, low.type(0))

    return types.float32(span, arcs, top, inside, types.float32, types.float32, new), generate


@_kernel
def _cut(score: np.float32, cutoff: np.float32) -> np.float32:
    return score if score > cutoff else _NONE


@_kernel
def _join(
    graph: DenseGraph,
    inside: np.ndarray,
    earlier: np.ndarray,
    blank: np.float32,
    cutoff: np.float32,
    top: np.ndarray,
    second: np.ndarray,
) -> int:
    """Fill `top` from `inside` and the `earlier` tops. Returns the number of active states."""
    node, barring, nodes, active = graph.node, graph.barring, graph.satellites[0], np.int32(0)
    for cell in range(nodes):
        held, after = inside[cell], earlier[cell] + blank
        top[cell] = _cut(max(held, after), cutoff)
        active = np.int32(active + np.int32(held > cutoff) + np.int32(after > cutoff))
    for cell in barring:
        second[node[cell]] = _cut(earlier[node[cell]] + blank, cutoff)
    for cell in range(nodes, len(node)):
        held, hub = _cut(inside[cell], cutoff), node[cell]
        top[hub], second[hub] = max(top[hub], held), max(second[hub], min(top[hub], held))
        active += np.int32(held > cutoff)
    for k, cell in enumerate(barring):
        best = top[node[cell]]
        top[len(node) + k] = best if inside[cell] < best else second[node[cell]]
    return int(active)


@_kernel
def dense_survivors(
    scores: np.ndarray,
    graph: DenseGraph,
    insides: np.ndarray,
    tops: np.ndarray,
    bests: np.ndarray,
    cutoffs: np.ndarray,
    output_beam: float,
    arcs: np.ndarray,
    relative: np.ndarray,
) -> tuple[float, int, int]:
    """As `backward.survivors`. A state's `spare` is what its best path leaves of the beam.

    That is worked out in the search's own precision, so the best path loses exactly nothing.
    """
    held, satellites, final, entering = graph.held, graph.satellites, graph.final, graph.entering
    source, read, single, weights = graph.source, graph.read, graph.single, graph.weight
    frames, cells = len(scores), len(held)
    blanks = np.zeros(frames + 1, np.float32)
    for t in range(frames):
        blanks[t + 1] = scores[t, 0] - np.float64(bests[t])
    # State `2 * cell` is its blank, and the next is inside its token.
    sources, targets = np.empty(2 * cells, np.int64), np.empty(2 * cells, np.int64)
    spare, later_spare = np.empty(2 * cells), np.empty(2 * cells)
    numbers = np.zeros(2 * cells, np.uint32)

    def value(t: int, state: int) -> np.float32:
        cell = state >> 1
        return _cut(insides[t, cell] if state & 1 else tops[t, cell] + blanks[t], cutoffs[t])

    best, used, output_beam = -np.inf, 0, min(output_beam, 1e30)
    for state in range(2 * cells):
        if final[state >> 1] > -np.inf and (state & 1 or state >> 1 < satellites[0]):
            sources[used], used = state, used + 1
            best = max(best, value(frames, state) + final[state >> 1])
    if best == -np.inf:
        return best, 0, 1
    if used > len(relative):
        return best, -1, 1
    ends, used = used, 0
    for i in range(ends):
        behind = value(frames, sources[i]) + final[sources[i] >> 1] - best
        if behind >= -output_beam:
            put(arcs, used, frames, used + 1, 0, -1, 0, -1)
            relative[used], sources[used], spare[used] = behind, sources[i], output_beam + behind
            used += 1

    later, states = 1, used + 1
    for t in range(frames - 1, -1, -1):
        by_arc, cutoff, earlier = insides[t + 1], cutoffs[t + 1], states
        sources, targets, spare, later_spare = targets, sources, later_spare, spare
        for to in range(later, earlier):
            target, left = targets[to - later], later_spare[to - later]
            cell, came, token = target >> 1, value(t + 1, target), held[target >> 1] * (target & 1)
            heard = scores[t, token] - np.float64(bests[t])
            # The first way in is a repeat or a blank, and the others are the cell's arcs.
            arc, last = entering[cell, 0], entering[cell, 1] * (target & 1)
            node, step, weight, origin, barred = cell, np.float32(0), 0.0, -1, -1
            while True:
                # It leaves from the blank (-2), from inside the token (-1) or from a satellite.
                repeat = token > 0 and origin < 0
                for k in range(-2 + repeat, np.int64(satellites[node + 1] - satellites[node])):
                    state = 2 * node + 2 + k if k < 0 else 2 * (satellites[node] + k) + 1
                    here = value(t, state)
                    score = here + step + np.float32(heard)
                    is_barred = state & 1 and held[state >> 1] == barred
                    if score > cutoff and came - score <= left and not is_barred:
                        if used == len(relative):
                            return best, -1, 1
                        if numbers[state] < earlier:
                            sources[states - earlier], spare[states - earlier] = state, 0.0
                            numbers[state], states = states, states + 1
                        start = np.int64(numbers[state])
                        spare[start - earlier] = max(spare[start - earlier], left - (came - score))
                        put(arcs, used, t, start, to, token, token * (origin >= 0), origin)
                        relative[used], used = here + weight + heard - came, used + 1
                while arc < last and came - by_arc[np.uint64(arc)] > left:
                    arc += 1
                if arc >= last:
                    break
                node, step, weight = np.int64(source[arc]), single[arc], weights[arc]
                origin, barred = graph.origin[arc], token if read[arc] >= cells else -1
                arc += 1
        later = earlier
    for t in range(frames):
        best += bests[t]
    return best, used, states
