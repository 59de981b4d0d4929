"""`python -m snowfall_like.demo FOLDER` writes the demo's corpus."""

import sys

from snowfall_like.base.console import console
from snowfall_like.recipes.demo_speech import write_corpus

if __name__ == "__main__":
    with console():
        write_corpus(sys.argv[1])
