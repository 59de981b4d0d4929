"""Forward-backward and beam search on plain arrays."""
