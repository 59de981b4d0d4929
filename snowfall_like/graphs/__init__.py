"""Numerator, denominator and decoding graphs."""
