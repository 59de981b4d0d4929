"""Tokens, lexicons and n-gram language models."""
