"""Masked acoustic pre-training."""
