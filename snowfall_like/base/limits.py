"""Sizes past which input is refused before it can exhaust memory. See docs/limits.md."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 100_000_000  # of JSON or XML, which is parsed whole
MAX_DECOMPRESSED_BYTES = 32 * 2**30
# A lexicon that unpacks to gigabytes would fill the memory long before the limit above, so the
# ratio is limited too. Only the same few lines over and over pack this well.
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 8 * 2**20
MAX_UTTERANCE_SECONDS = 300.0
MAX_TOKENS = 65_536
MAX_GRAPH_ARCS = 500_000_000
