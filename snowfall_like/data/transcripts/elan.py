"""The tiers of an ELAN file, and the recordings that it links to.

ElementTree parses it. pympi would only take a file's name, and fails on one that names no schema.

Annotations that share their times, or meet at a slot without a time, become one interval. Any other
slot without a time reaches as far as the neighbouring annotation.
"""

import math
import re
from pathlib import PurePosixPath
from urllib.parse import unquote
from xml.etree import ElementTree

from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import join_words
from snowfall_like.base.textio import StrPath
from snowfall_like.data.transcripts.tiers import Interval, Tier

_Slots = tuple[str, str]


def linked_media(text: str, path: StrPath | None) -> dict[str, float]:
    """The name without suffix of each linked recording, and the second in it that is time 0."""
    found: dict[str, float] = {}
    for media in _root(text, path).iter("MEDIA_DESCRIPTOR"):
        url = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL") or ""
        origin = media.get("TIME_ORIGIN", "")
        name = PurePosixPath(unquote(url).replace("\\", "/")).stem
        found.setdefault(name, int(origin) / 1000 if origin.isdecimal() else 0.0)
    return found


def read_elan(text: str, path: StrPath | None, recording: str | None = None) -> list[Tier]:
    """Times count from the start of `recording`, a name as in `linked_media`."""
    root, media = _root(text, path), linked_media(text, path)
    origin = media.get(recording or "", next(iter(media.values()), 0.0))
    elements = {tier.get("TIER_ID", ""): tier for tier in root.iter("TIER")}
    try:
        times = {
            slot.attrib["TIME_SLOT_ID"]: float(slot.get("TIME_VALUE", "nan")) / 1000 + origin
            for slot in root.iter("TIME_SLOT")
        }
        by_id = {each.attrib["ANNOTATION_ID"]: each for each in root.iterfind("TIER/ANNOTATION/*")}

        def slots(annotation: ElementTree.Element) -> _Slots:
            if annotation.tag == "REF_ANNOTATION":
                return slots(by_id[annotation.attrib["ANNOTATION_REF"]])
            return annotation.attrib["TIME_SLOT_REF1"], annotation.attrib["TIME_SLOT_REF2"]

        def participant(tier: ElementTree.Element) -> str | None:
            parent = elements.get(tier.get("PARENT_REF") or "\0")
            return tier.get("PARTICIPANT") or (None if parent is None else participant(parent))

        tiers = []
        for name, tier in elements.items():
            annotations = tier.iterfind("ANNOTATION/*")
            rows = [(slots(each), each.findtext("ANNOTATION_VALUE", "")) for each in annotations]
            about = participant(tier), tier.get("PARENT_REF"), tier.get("LINGUISTIC_TYPE_REF", "")
            tiers.append(Tier(name, _intervals(rows, times), *about))
    except (KeyError, ValueError, RecursionError) as error:
        message = f"is a damaged ELAN file ({error!s:.100} is missing or wrong)"
        raise InputError(f"{message}; save it again from ELAN", path) from None
    return tiers


def _root(text: str, path: StrPath | None) -> ElementTree.Element:
    if "<!ENTITY" in text:  # they can expand without bound
        raise InputError("defines XML entities, as ELAN never does; save it from ELAN", path)
    try:
        # The text is decoded already, whatever its declaration says.
        return ElementTree.fromstring(re.sub(r"<\?xml[^>]*>", "", text, count=1))
    except ElementTree.ParseError as error:
        message = f"is not valid XML ({error}); save it again from ELAN"
        raise InputError(message, path, error.position[0]) from None


def _intervals(rows: list[tuple[_Slots, str]], times: dict[str, float]) -> list[Interval]:
    """`times` is NaN for a slot that has none."""
    found: list[Interval] = []
    previous = None
    for own, text in rows:
        start, end = times[own[0]], times[own[1]]
        before = found[-1] if found else Interval(0.0, 0.0, "")
        if own == previous or (math.isnan(start) and math.isnan(before.end)):
            found[-1] = Interval(before.start, end, join_words([before.text, text]))
        else:
            if math.isnan(before.end):
                found[-1] = before._replace(end=start)
            found.append(Interval(before.end if math.isnan(start) else start, end, text))
        previous = own
    return sorted(
        Interval(round(start, 3), math.inf if math.isnan(end) else round(end, 3), text)
        for start, end, text in found
        if text.strip()
    )
