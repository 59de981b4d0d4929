"""Training a neural language model on text, as a task of the one loop."""
