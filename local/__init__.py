"""Corpus-specific scripts of the recipes in egs/."""
