"""MMI and the risk terms, on the k2 and fused engines."""
