"""A graph of tokens under CTC's topology, and the record that a search of it leaves.

The topology is applied on the fly. A path at a node is either `inside` the token that led there or
in the blank `after` it, and one *entry* holds both scores. A few nodes are reached by several
tokens, as the root of a lexicon is. Such a *hub* holds only the blank, and has a *satellite* with
an entry of its own for each of those tokens. Nodes and satellites together are the *sites*.

Tokens fall into 64 buckets, so one word of bits says which of them a node can begin. The search
compares that with the buckets that the frame favours, and never reads most of the arcs.
"""

from typing import NamedTuple

import numpy as np

BUCKETS = 64  # token `v` is in bucket `(v - 1) % BUCKETS`

# The records need no padding. With `align=True`, numpy 1 could not read what numpy 2 has cached.
# `gain` is the best weight of its arcs, or just above.
SITE = np.dtype([("buckets", "u8"), ("first_arc", "u4"), ("gain", "f4")])
# A node's arcs begin with the best of each of its buckets. `next` is the bucket's next best, or 0.
# `target` is a site, and `origin` the arc's place in the given graph. `barred` is the token that
# needs a blank after this arc: its own, or under the modified topology 0.
ARC = np.dtype(
    [
        *(("weight", "f8"), ("next", "u4"), ("origin", "u4")),
        *(("target", "u4"), ("token", "u2"), ("barred", "u2")),
    ]
)
# A site that is active after some frame, with its entry of the frame before, or 0. `satellite`
# leads from a hub through its satellites' entries. A hub has `token` 0, and borrows `inside` and
# `barred` from its best satellite.
ENTRY = np.dtype(
    [
        *(("after", "f8"), ("inside", "f8"), ("earlier", "u4"), ("satellite", "u4")),
        *(("site", "u4"), ("token", "u2"), ("barred", "u2")),
    ]
)
# An arc that was taken from one entry to another, and its score's lead over the frame's cutoff.
LINK = np.dtype([("source", "u4"), ("target", "u4"), ("arc", "u4"), ("lead", "f4")])


class PrunedGraph(NamedTuple):
    sites: np.ndarray  # the nodes, the satellites, and one more that ends the last one's arcs
    arcs: np.ndarray
    node: np.ndarray  # of each site
    final: np.ndarray  # of each node
    gain: float  # no weight is higher

    @classmethod
    def of(
        cls,
        sources: np.ndarray,
        destinations: np.ndarray,
        tokens: np.ndarray,
        weights: np.ndarray,
        final: np.ndarray,
        modified: bool,
    ) -> "PrunedGraph":
        """From the arcs of a `TokenGraph`, in any order, and its final scores."""
        groups = sources.astype(np.int64) * BUCKETS + (tokens.astype(np.int64) - 1) % BUCKETS
        order = np.lexsort((-weights, groups))
        groups, source = groups[order], sources[order].astype(np.int64)
        leads = np.diff(groups, prepend=-1) > 0
        places = np.empty(len(order), np.int64)
        places[np.argsort(2 * source + ~leads, kind="stable")] = np.arange(len(order))
        targets, node = _sites(destinations, tokens, len(final))

        arcs = np.empty(len(order), ARC)
        arcs["origin"][places] = order
        arcs["next"][places] = np.where(np.roll(leads, -1), 0, np.roll(places, -1))
        for name, column in ("weight", weights), ("target", targets), ("token", tokens):
            arcs[name] = column[arcs["origin"]]
        arcs["barred"] = 0 if modified else arcs["token"]

        sites = np.zeros(len(node) + 1, SITE)
        sites["first_arc"] = np.searchsorted(source, np.arange(len(sites)))
        firsts = np.flatnonzero(np.diff(source, prepend=-1))
        bits = np.uint64(1) << (groups % BUCKETS).astype(np.uint64)
        gains = np.maximum.reduceat(weights[order], firsts).astype(np.float32)
        sites["buckets"][source[firsts]] = np.bitwise_or.reduceat(bits, firsts)
        sites["gain"][source[firsts]] = np.nextafter(gains, np.float32(np.inf))
        gain = float(weights.max(initial=0.0))
        return cls(sites, arcs, node, final.astype(np.float64), gain)


def _sites(
    destinations: np.ndarray, tokens: np.ndarray, nodes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The site that each arc enters, and each site's node."""
    width = int(tokens.max(initial=0)) + 1
    pairs, entered = np.unique(destinations.astype(np.int64) * width + tokens, return_inverse=True)
    node = pairs // width
    shared = np.bincount(node)[node] > 1
    site = np.where(shared, nodes + np.cumsum(shared) - 1, node)
    return site[entered], np.append(np.arange(nodes), node[shared]).astype(np.uint32)
