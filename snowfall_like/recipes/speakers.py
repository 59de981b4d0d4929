"""Split a prepared set's speakers into a half to tune on and a half to report on."""

import sys
from pathlib import Path

from snowfall_like.base.storage import write_text
from snowfall_like.data.prepared import PreparedSet


def write_halves(prepared: Path, folder: Path) -> None:
    """tuning.txt gets the first, third, ... speaker in sorted order, reporting.txt the others."""
    speakers = sorted({speaker for _, speaker, _ in PreparedSet(prepared).supervisions()})
    for name, half in ("tuning.txt", speakers[::2]), ("reporting.txt", speakers[1::2]):
        write_text(folder / name, "".join(f"{speaker}\n" for speaker in half))


if __name__ == "__main__":
    write_halves(Path(sys.argv[1]), Path(sys.argv[2]))
