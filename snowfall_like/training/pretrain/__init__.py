"""Masked acoustic pre-training and the representation extractor."""
