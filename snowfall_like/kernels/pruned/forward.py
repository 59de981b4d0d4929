"""The Viterbi pass forwards, which keeps the states within the search beam of each frame's best.

A frame's best is found first, from the few entries that can give it. So the cutoff is known, and
nothing is written that is then thrown away.

Whether an entry survives is hard to predict, and a wrong guess costs the processor more than the
work does. So a list gets an item in any case, and its count goes up only if the item is wanted.
Counts are unsigned, which spares numba's check for a negative index.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from snowfall_like.kernels.pruned.layout import BUCKETS, PrunedGraph
from snowfall_like.kernels.simd import count_bits, prefetch

# An entry, and the buckets in which it may have an arc that passes the cutoff.
HOPEFUL = np.dtype([("buckets", "u8"), ("entry", "u8")])
TRIAL = np.dtype([("score", "f8"), ("entry", "u4"), ("arc", "u4")])
_AT_ONCE = 4  # arcs that are listed for an entry, whether or not it has so many
# Over the last frames the beam opens towards the upper bound, so that some word is finished.
_CLOSING_FRAMES = 4
_WIDEST_BEAM = 1e30
_PATIENCE = 5  # frames, so that one costly frame does not decide
# The steps in which a frame's buckets are ranked, and how many of them make up the beam.
_LEVELS, _BEAM_LEVELS = 64, 48
_ZERO, _ONE = np.uint64(0), np.uint64(1)
_kernel = njit(cache=True, nogil=True, fastmath={"nnan", "nsz"}, error_model="numpy")
_Count = Any  # np.uint64


class _Frame(NamedTuple):
    scores: np.ndarray
    peaks: np.ndarray  # each bucket's best score
    favoured: np.ndarray  # by `_level`, the buckets whose peak a lead of so much can pay for
    levels_per_nat: float


@_kernel
def search(
    scores: np.ndarray,
    graph: PrunedGraph,
    search_beam: float,
    min_active: int,
    max_active: int,
    rival: float,
    entries: np.ndarray,
    links: np.ndarray,
    hopefuls: np.ndarray,
    trials: np.ndarray,
    place: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The entries and the links of all frames, each frame's start in both, and its cutoff.

    No score is above 0. `entries` and `links` are room to begin with, `hopefuls` has a row for each
    site, and `trials` one for each arc and a few more. `place` has each active site's latest entry,
    and is all zeros before and after.

    Another search takes as long for a frame as `rival` entries and links do. Once that would be
    quicker even from the first frame, this one gives up, and returns no cutoffs.
    """
    frames, sites, arcs = len(scores), len(graph.sites), len(graph.arcs) + 1
    starts, cutoffs = np.ones((frames + 2, 2), np.uint64), np.empty(frames)
    peaks, favoured = np.empty(BUCKETS), np.empty(_LEVELS, np.uint64)
    _clear(entries[0], np.uint32(0))
    _clear(entries[1], np.uint32(0))
    entries[1].after, place[0] = 0.0, 1
    first, last, linked, best = _ONE, _ONE + _ONE, _ONE, 0.0
    beam = search_beam = min(search_beam, _WIDEST_BEAM)
    for t in range(frames):
        active = _active(
            entries, first, last, _fewest(min_active, max_active, frames - t), max_active
        )
        beam = next_beam(beam, search_beam, active, min_active, max_active, frames - t)
        if np.int64(last) + 2 * sites > len(entries):
            entries = _doubled(entries, last, 2 * sites)
        if np.int64(linked) + arcs > len(links):
            links = _doubled(links, linked, arcs)

        frame = _Frame(scores[t], peaks, favoured, _BEAM_LEVELS / beam)
        _rank_buckets(frame)
        last = _join_hubs(graph, entries, first, last, place)
        best = _best(graph, frame, entries, first, last, best)
        cutoff = cutoffs[t] = best - beam
        end, count = _carry(graph, frame, cutoff, entries, first, last, place, hopefuls)
        count = _choose_arcs(graph, entries, hopefuls[:count], trials)
        count = _try_arcs(graph, frame, cutoff, entries, place, trials, count, links[linked:])
        end = _enter(graph.arcs, links[linked : linked + count], trials, entries, last, end, place)
        linked += count
        first, last = last, end
        starts[t + 1, 0], starts[t + 1, 1] = first, linked
        if (last + linked) / (t + _PATIENCE) * (frames - t) > rival * frames:
            cutoffs = cutoffs[:0]
            break
    starts[frames + 1, 0], starts[frames + 1, 1] = last, linked
    for at in range(first, last):
        place[entries[at].site] = 0
    return entries, links, starts, cutoffs


@_kernel
def next_beam(
    beam: float, search_beam: float, active: int, min_active: int, max_active: int, frames_left: int
) -> float:
    """k2's rule, which moves the beam to hold the number of active states between the bounds."""
    if active > max_active:
        return beam if frames_left <= _CLOSING_FRAMES else 0.8 * min(beam, search_beam)
    if active < _fewest(min_active, max_active, frames_left):
        return min(1.25 * max(beam, search_beam), _WIDEST_BEAM)
    return 0.8 * beam + 0.2 * search_beam


@_kernel
def _fewest(min_active: int, max_active: int, frames_left: int) -> int:
    return max(min_active, max_active // 2) if frames_left <= _CLOSING_FRAMES else min_active


@_kernel
def _active(entries: np.ndarray, first: _Count, last: _Count, fewest: int, most: int) -> int:
    """The number of active states, or one that compares with the bounds as that does."""
    count = np.int64(last - first)
    if count <= most and (count < fewest or 2 * count > most):
        for at in range(first, last):
            count += min(entries[at].after, entries[at].inside) > -np.inf
    return int(count)


@_kernel
def _doubled(rows: np.ndarray, used: _Count, more: int) -> np.ndarray:
    larger = np.empty(2 * np.int64(used) + more, rows.dtype)
    for i in range(used):
        larger[i] = rows[i]
    return larger


@_kernel
def _clear(entry: Any, site: np.uint32) -> None:
    entry.after = entry.inside = -np.inf
    entry.site, entry.earlier, entry.satellite, entry.token, entry.barred = site, 0, 0, 0, 0


@_kernel
def _level(lead: float, levels_per_nat: float) -> np.uint32:
    return np.uint32(np.int32(min(max(lead * levels_per_nat, 0.0), _LEVELS - 1.0)))


@_kernel
def _rank_buckets(frame: _Frame) -> None:
    row, peaks, favoured, per_nat = frame
    peaks.fill(-np.inf)
    favoured.fill(0)
    for start in range(1, len(row), BUCKETS):
        for bucket in range(np.uint64(min(BUCKETS, len(row) - start))):
            peaks[bucket] = max(peaks[bucket], row[np.uint64(start) + bucket])
    for bucket in range(np.uint64(min(BUCKETS, len(row) - 1))):
        favoured[_level(-peaks[bucket], per_nat)] |= _ONE << bucket
    so_far = _ZERO
    for level in range(_LEVELS):
        favoured[level] = so_far = so_far | favoured[level]


@_kernel
def _join_hubs(
    graph: PrunedGraph, entries: np.ndarray, first: _Count, last: _Count, place: np.ndarray
) -> _Count:
    """Join each active satellite to its hub, which may be new. Returns the end of the entries."""
    end, node, nodes = last, graph.node, np.uint64(len(graph.final))
    for at in range(first, last):
        entry = entries[at]
        if entry.site >= nodes:
            site = node[entry.site]
            if place[site] < first:
                prefetch(graph.sites, site)
                _clear(entries[end], site)
                place[site], end = end, end + _ONE
            hub = entries[place[site]]
            entry.satellite, hub.satellite = hub.satellite, at
            hub.barred = entry.barred if entry.inside > hub.inside else hub.barred
            hub.inside = max(hub.inside, entry.inside)
    return end


@njit(cache=True, nogil=True, inline="always")
def _unbarred(entry: Any, entries: np.ndarray) -> float:
    """The best score from which `entry` can begin the token that it bars."""
    score, at = entry.after, entry.satellite
    while at:
        satellite = entries[at]
        score = score if satellite.token == entry.barred else max(score, satellite.inside)
        at = satellite.satellite
    return score


@_kernel
def _first_arc(site: Any, buckets: np.uint64) -> _Count:
    """The best arc of the first of `buckets`."""
    return site.first_arc + count_bits(site.buckets & ~buckets & (buckets - _ONE))


@_kernel
def _best(
    graph: PrunedGraph,
    frame: _Frame,
    entries: np.ndarray,
    first: _Count,
    last: _Count,
    best_before: float,
) -> float:
    """The best score after this frame."""
    sites, arcs, (row, _, favoured, per_nat) = graph.sites, graph.arcs, frame
    best = best_before + row[0]
    for at in range(first, last):
        entry = entries[at]
        top = max(entry.after, entry.inside)
        if top + graph.gain > best:
            best, site = max(best, entry.inside + row[entry.token]), sites[entry.site]
            buckets = site.buckets & favoured[_level(top + site.gain - best, per_nat)]
            while buckets:
                arc, buckets = arcs[_first_arc(site, buckets)], buckets & (buckets - _ONE)
                while True:
                    start = top if arc.token != entry.barred else _unbarred(entry, entries)
                    best = max(best, start + arc.weight + row[arc.token])
                    if arc.next == 0 or top + arc.weight <= best:
                        break
                    arc = arcs[arc.next]
    return best


@_kernel
def _carry(
    graph: PrunedGraph,
    frame: _Frame,
    cutoff: float,
    entries: np.ndarray,
    first: _Count,
    last: _Count,
    place: np.ndarray,
    hopefuls: np.ndarray,
) -> tuple[_Count, _Count]:
    """Read a repeat or a blank, and list the entries that may also begin a token.

    Returns the end of the new entries, and the number of hopefuls.
    """
    sites, nodes, (row, _, favoured, per_nat) = graph.sites, np.uint64(len(graph.final)), frame
    end, count, blank = last, _ZERO, row[0]
    for at in range(first, last):
        old, new, hopeful = entries[at], entries[end], hopefuls[count]
        site, token, barred, top = old.site, old.token, old.barred, max(old.after, old.inside)
        inside, after = old.inside + row[token], top + blank
        repeats, rests = (inside > cutoff) & (token != 0), (after > cutoff) & (site < nodes)
        new.inside, new.after = inside if repeats else -np.inf, after if rests else -np.inf
        new.site, new.earlier, new.satellite, new.token = site, at, 0, token
        new.barred = min(barred, token)  # a hub gives back what it borrowed
        place[site] = end * np.uint64(repeats | rests)
        end += np.uint64(repeats | rests)

        buckets = sites[site].buckets & favoured[_level(top + sites[site].gain - cutoff, per_nat)]
        hopeful.entry, hopeful.buckets = at, buckets
        count += np.uint64(buckets != 0)
    return end, count


@_kernel
def _choose_arcs(
    graph: PrunedGraph, entries: np.ndarray, hopefuls: np.ndarray, trials: np.ndarray
) -> _Count:
    """List the best arc of each of the hopefuls' buckets, and return their number."""
    sites, arcs, count = graph.sites, graph.arcs, _ZERO
    for i in range(len(hopefuls)):
        source, buckets = hopefuls[i].entry, hopefuls[i].buckets
        site, at = sites[entries[source].site], count
        count += count_bits(buckets)
        while True:
            for _ in range(_AT_ONCE):
                trial, arc = trials[at], _first_arc(site, buckets)
                prefetch(arcs, arc)
                trial.entry, trial.arc = source, arc
                buckets, at = buckets & (buckets - _ONE), at + _ONE
            if not buckets:
                break
    return count


@_kernel
def _try_arcs(
    graph: PrunedGraph,
    frame: _Frame,
    cutoff: float,
    entries: np.ndarray,
    place: np.ndarray,
    trials: np.ndarray,
    count: _Count,
    links: np.ndarray,
) -> _Count:
    """Link the arcs that pass the cutoff, to their sites for now, and return their number.

    Their scores go to the first trials. A bucket's next arc is tried later, if it has a chance.
    """
    sites, arcs, row, peaks = graph.sites, graph.arcs, frame.scores, frame.peaks
    done = passed = _ZERO
    while done < count:
        waiting, done = range(done, count), count
        for i in waiting:
            source, at = trials[i].entry, trials[i].arc
            entry, arc, link, later = entries[source], arcs[at], links[passed], trials[count]
            token, weight, target, following = arc.token, arc.weight, arc.target, arc.next
            top = max(entry.after, entry.inside)
            score = (
                (top if token != entry.barred else _unbarred(entry, entries)) + weight + row[token]
            )
            hope = top + weight + peaks[(token - _ONE) % np.uint64(BUCKETS)]
            prefetch(arcs, following)
            prefetch(place, target)
            prefetch(sites, target)
            link.source, link.target, link.arc, link.lead = source, target, at, score - cutoff
            trials[passed].score, later.entry, later.arc = score, source, following
            passed += np.uint64(score > cutoff)
            count += np.uint64((hope > cutoff) & (following != 0))
    return passed


@_kernel
def _enter(
    arcs: np.ndarray,
    links: np.ndarray,
    trials: np.ndarray,
    entries: np.ndarray,
    first: _Count,
    end: _Count,
    place: np.ndarray,
) -> _Count:
    """Lead `links` to the entries from `first` to `end`, or to new ones. Returns the new end."""
    for i in range(len(links)):
        link, arc = links[i], arcs[links[i].arc]
        site, token, barred = link.target, arc.token, arc.barred
        known = np.uint64(place[site])
        known *= np.uint64(known >= first)  # entry 0 has no score
        inside = max(entries[known].inside, trials[i].score)
        spare, at = entries[end], known if known else end
        spare.after, spare.earlier, spare.satellite = -np.inf, 0, 0
        new = entries[at]
        new.inside, new.site, new.token, new.barred = inside, site, token, barred
        link.target, place[site], end = at, at, end + np.uint64(known == 0)
    return end
