"""The options of `prepare`, which are also a section of a recipe's config, and its one call."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snowfall_like.base.config import read_settings
from snowfall_like.base.flags import flag, given

if TYPE_CHECKING:
    from snowfall_like.data.prepare import Summary


@dataclass(frozen=True)
class PrepareOptions:
    speed_perturb: bool = flag("Add copies at 0.9 and 1.1 times the speed.", False)
    keep_text: bool = False
    allow_commands: bool = flag("Run shell commands that SOURCE gives as audio.", False)
    front_end: str | None = flag(
        "What to store: fbank, waveform, or '{name: fbank, options: {dim: 40}}'.", metavar="NAME"
    )
    encoding: str | None = None
    tier: tuple[str, ...] = ()


def prepare_set(
    source: Path, out: Path, options: PrepareOptions, untranscribed: bool = False, **more: Any
) -> "Summary":
    """Write the prepared folder `out`. `more` are the further keywords of `data.prepare`."""
    from snowfall_like.data.front_end import build_front_end
    from snowfall_like.data.prepare import PrepareConfig, prepare

    settings = given(options)
    if options.front_end:
        named = read_settings(None, [f"front_end={options.front_end}"])["front_end"]
        described = {"name": named} if isinstance(named, str) else named
        settings["front_end"] = build_front_end(described, trust_code=True)
    config = PrepareConfig(**settings, allow_untranscribed=untranscribed)
    return prepare(source, out, config, **more)
