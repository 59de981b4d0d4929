"""N-gram language models and their ARPA files."""
