"""The wheels in k2's own index. `make` reads it when nothing is installed but `packaging`."""

import http.client
import logging
import os
import re
import urllib.request
from typing import NamedTuple
from urllib.parse import unquote, urljoin

from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

logger = logging.getLogger(__name__)

INDEX_VARIABLE = "SNOWFALL_LIKE_K2_INDEX"
K2_INDEX = "https://k2-fsa.github.io/k2"
# No torch before this one is chosen for the sake of k2: they cannot read a pickle safely.
_OLDEST_CHOSEN = Version("2.6")
_INDEX_SECONDS = 20


class Wheel(NamedTuple):
    torch: Version
    version: Version
    build: str  # "cpu", or such as "cuda12.8"
    url: str


def index_wheels() -> list[Wheel]:
    """The wheels for this Python and system in k2's index. Empty if it cannot be reached."""
    index, tags, wheels = os.environ.get(INDEX_VARIABLE, K2_INDEX), set(sys_tags()), []
    for page in [f"{index.rstrip('/')}/{kind}.html" for kind in ("cpu", "cuda") if index]:
        try:
            with urllib.request.urlopen(page, timeout=_INDEX_SECONDS) as response:
                html = response.read().decode(errors="replace")
        except (OSError, ValueError, http.client.HTTPException) as error:
            logger.info(f"cannot read {page} ({error})")
            continue
        for link, name in re.findall(r"""href=["']((?:[^"']*/)?(k2-[^"'/]*\.whl)[^"']*)""", html):
            try:
                _, version, _, fits = parse_wheel_filename(unquote(name))
            except InvalidWheelFilename:
                continue
            built = re.fullmatch(r"(.+)\.torch(\d+(?:\.\d+)*)", version.local or "")
            if built and fits & tags:
                wheels.append(Wheel(Version(built[2]), version, built[1], urljoin(page, link)))
    return wheels


def newest_torch_with_k2(at_most: Version | None = None) -> Version | None:
    """Among the recent releases of torch that k2's index has a wheel for on this machine."""
    recent = {wheel.torch for wheel in index_wheels() if wheel.torch >= _OLDEST_CHOSEN}
    return max((torch for torch in recent if at_most is None or torch <= at_most), default=None)
