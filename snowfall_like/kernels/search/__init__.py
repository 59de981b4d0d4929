"""The inner loops of decoding: the best path, a lattice, and a lattice under another LM."""
