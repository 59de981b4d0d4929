"""What the readers of all sources are given, and ids for utterances that have only a file name."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from snowfall_like.data.disk_table import DiskTable
from snowfall_like.data.utterance import LeftOut, Utterance

# The subfolder of a prepared set for audio that came inside an archive or a table.
UNPACKED_FOLDER = "unpacked-audio"


class Reading(NamedTuple):
    """`encoding` and `tiers` are those of the options. `needs_text` refuses a column of no texts.

    Audio that is not a file of its own is unpacked below `folder`, or with None is only named.
    """

    left_out: LeftOut
    folder: Path | None
    encoding: str | None = None
    needs_text: bool = False
    tiers: tuple[str, ...] = ()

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


def name_by_file(utterances: Iterable[Utterance]) -> Iterator[Utterance]:
    """Shorten ids that are paths to their last part, or to `folder-name` where that is shared."""
    with DiskTable() as held, DiskTable() as is_shared:
        for number, utterance in enumerate(utterances):
            held.put(f"{number:012d}", utterance)
            name = utterance.id.rpartition("/")[2]
            shared = is_shared.value(name, utterance.id) != utterance.id
            is_shared.put(name, True if shared else utterance.id)
        for row in held:
            utterance = Utterance.from_json(row.value)
            name = utterance.id.rpartition("/")[2]
            if is_shared.value(name) is True:
                name = utterance.id.strip("/").replace("/", "-")
            (segment,) = utterance.segments
            speaker = name if segment.speaker == utterance.id else segment.speaker
            yield utterance._replace(id=name, segments=[segment._replace(id=name, speaker=speaker)])
