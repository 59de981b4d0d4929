"""The stages from a corpus to a WER, and the runner that keeps track of them."""
