"""Timings of the engines against each other and their peers."""
