"""`link_parts FOLDER PART...`: make FOLDER hold a link to each part of a corpus, and no other."""

import os
import sys
from pathlib import Path

from snowfall_like.base.storage import atomic_path

if __name__ == "__main__":
    folder, *parts = map(Path, sys.argv[1:])
    with atomic_path(folder) as scratch:
        scratch.mkdir()
        for part in parts:
            # Downloaded parts lie beside the folder, and move with it.
            beside = part.is_relative_to(folder.parent)
            (scratch / part.name).symlink_to(os.path.relpath(part, folder) if beside else part)
