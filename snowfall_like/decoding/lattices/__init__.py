"""Word lattices: posteriors, n-best lists, rescoring and consensus."""
