"""Checking an installation, and mending it."""
