"""Generated speech, so that every stage can run without a download."""

from snowfall_like.recipes.demo_speech.corpus import write_corpus

__all__ = ["write_corpus"]
