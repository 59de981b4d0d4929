"""The interval tiers of a Praat TextGrid, in its long or its short form, through praatio."""

import re

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import StrPath
from snowfall_like.data.transcripts.tiers import Interval, Tier

# Praat writes a tiny time with an exponent, and praatio reads neither that nor a minus sign.
_NEAR_ZERO = re.compile(r"^(xmin|xmax|number) = (?:-[\d.e-]+|[\d.]+e-\d+)$", re.MULTILINE)
_SIZES = re.compile(r'(?:<exists>\n|"IntervalTier"\n(?:.*\n){3})\D*(\d+)')


def read_textgrid(text: str, path: StrPath | None) -> list[Tier]:
    from praatio.utilities import errors, textgrid_io

    # praatio expects Praat's own spacing, and counts the lines of the header.
    lines = [" ".join(line.split()) for line in text.split("\n") if line.strip()]
    text = _NEAR_ZERO.sub(r"\1 = 0", "\n".join([*lines[:2], "", *lines[2:], ""]))
    # Old versions of Praat call a point's time `time`.
    text = re.sub(r"^time = ", "number = ", text, flags=re.MULTILINE)
    try:
        every = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        tiers = [
            Tier(tier["name"], [Interval(float(a), float(b), x) for a, b, x in tier["entries"]])
            for tier in every
            if tier["class"] == "IntervalTier"
        ]
    except (errors.PraatioException, ValueError, IndexError):
        tiers, every = [], None
    sizes = every is not None and [len(every), *(len(tier.intervals) for tier in tiers)]
    if sizes != [int(size) for size in _SIZES.findall(text)]:
        message = "cannot be read as a TextGrid, or is cut short"
        raise InputError(f"{message}; open it in Praat, and save it as a text file", path)
    return [
        tier._replace(intervals=sorted(each for each in tier.intervals if each.text))
        for tier in tiers
    ]
