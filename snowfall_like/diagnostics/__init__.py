"""Checking and mending an install, checking a GPU, and timing the engines."""
