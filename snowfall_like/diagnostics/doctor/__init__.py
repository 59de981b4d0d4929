"""Checking an installation, and the one rule by which `make` and `doctor --fix` build one."""
