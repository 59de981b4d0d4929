"""What the first release's egs/custom/run.sh ran, and so what users' copies of it run."""

import sys
from pathlib import Path

from snowfall_like.cli import main

if __name__ == "__main__":
    egs = Path(__file__).resolve().parents[1] / "egs" / "custom"
    main(["recipe", "custom", "--egs", str(egs), *sys.argv[1:]], "snowfall-like")
