"""What the readers of all sources are given."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from snowfall_like.data.utterance import LeftOut

# The subfolder of a prepared set for audio that came inside an archive or a table.
UNPACKED_FOLDER = "unpacked-audio"


class Reading(NamedTuple):
    """`encoding` is the value of --encoding, and `needs_text` refuses a column of empty texts.

    Audio that is not a file of its own is unpacked below `folder`, or with None is only named.
    """

    left_out: LeftOut
    folder: Path | None
    encoding: str | None = None
    needs_text: bool = False

    def unpack(self, content: bytes, suffix: str) -> str:
        name = hashlib.sha256(content).hexdigest()[:32]
        path = Path(self.folder or "", UNPACKED_FOLDER, name[:2], name + suffix).absolute()
        if self.folder is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return str(path)


def moved(path: str, folder: Path) -> str:
    """The path of unpacked audio in a prepared set that now lies at `folder`. Others stay."""
    within = Path(path).parts[-3:]
    return str(folder.joinpath(*within)) if within[:1] == (UNPACKED_FOLDER,) else path
