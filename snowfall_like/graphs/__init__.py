"""`Graph`, `TokenGraph` and `Topology`, which know nothing of words."""
