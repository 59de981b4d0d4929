"""Ids for utterances whose source gives them only a file name."""

from collections.abc import Iterable, Iterator

from snowfall_like.data.disk_table import DiskTable
from snowfall_like.data.utterance import Utterance


def name_by_file(utterances: Iterable[Utterance]) -> Iterator[Utterance]:
    """Shorten ids that are paths to their last part, or to `folder-name` where that is shared."""
    with DiskTable() as held, DiskTable() as is_shared:
        for number, utterance in enumerate(utterances):
            held.put(f"{number:012d}", utterance)
            name = utterance.id.rpartition("/")[2]
            earlier = is_shared.get(name)
            shared = earlier is not None and earlier.value != utterance.id
            is_shared.put(name, True if shared else utterance.id)
        for row in held:
            utterance = Utterance.from_json(row.value)
            name = utterance.id.rpartition("/")[2]
            users = is_shared.get(name)
            if users is not None and users.value is True:
                name = utterance.id.strip("/").replace("/", "-")
            (segment,) = utterance.segments
            speaker = name if segment.speaker == utterance.id else segment.speaker
            yield utterance._replace(id=name, segments=[segment._replace(id=name, speaker=speaker)])
