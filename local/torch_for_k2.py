"""Print the torch that a new environment takes in place of the pinned one, to have k2 beside it.

The argument is the file of pins. Nothing is printed if the pinned torch is the one to take.
"""

import sys
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from snowfall_like.diagnostics.doctor.k2_index import newest_torch_with_k2


def older_torch(pins: str) -> Version | None:
    lines = [Requirement(line) for line in pins.splitlines() if line.startswith("torch==")]
    (pin,) = (line for line in lines if line.marker is None or line.marker.evaluate())
    pinned = Version(str(pin.specifier).removeprefix("=="))
    chosen = newest_torch_with_k2(at_most=pinned)
    return None if chosen == pinned else chosen


if __name__ == "__main__":
    print(older_torch(Path(sys.argv[1]).read_text()) or "")
