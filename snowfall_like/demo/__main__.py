"""`python -m snowfall_like.demo FOLDER` writes the demo's corpus."""

import sys

from snowfall_like.demo import write_corpus

if __name__ == "__main__":
    try:
        write_corpus(sys.argv[1])
    except (ValueError, OSError, RuntimeError) as error:  # soundfile raises the last on a full disk
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
