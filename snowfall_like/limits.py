"""Sizes past which input is refused before it can exhaust memory. See docs/limits.md."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_DECOMPRESSED_BYTES = 32 * 2**30
MAX_UTTERANCE_SECONDS = 300.0
MAX_TOKENS = 5_000
MAX_GRAPH_ARCS = 500_000_000
