"""The two steps that adapting a model adds to a recipe: its start, and the table at its end."""

import shutil
import sys
from pathlib import Path
from typing import Any

import yaml

from snowfall_like.base.console import console
from snowfall_like.base.storage import atomic_path, link_or_copy, read_json, write_json
from snowfall_like.recognition.model_files import (
    DESCRIPTION,
    DESCRIPTION_VERSION,
    LANG,
    WEIGHTS,
)
from snowfall_like.recognition.stored_decoding import for_another_lang, read_decoding, save_decoding
from snowfall_like.scoring.bootstrap import compare
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import read_pairs

_RESULTS = {
    "before, as given": "before/as-given",
    "before, with the new LM": "before/decode",
    "after": "decode",
}


def write_start(init: str, lang: str, out: str, frozen: str | None = None) -> None:
    """`init` with another lang folder. With training's `frozen`, it shares that run's cache."""
    description = read_json(Path(init, DESCRIPTION), DESCRIPTION_VERSION)
    version = description.pop("format_version")
    if frozen and description["model"].get("encoder"):
        description["model"]["encoder"]["frozen"] = yaml.safe_load(frozen)
    with atomic_path(out) as folder:
        shutil.copytree(lang, folder / LANG, copy_function=link_or_copy)
        link_or_copy(Path(init, WEIGHTS), folder / WEIGHTS)
        save_decoding(folder, for_another_lang(read_decoding(Path(init))))
        write_json(folder / DESCRIPTION, description, version)


def print_report(out: str, unit: Any) -> None:
    """Each result against the one above it."""
    rows, above = [], None
    for name, folder in _RESULTS.items():
        pairs = read_pairs(Path(out, folder, "ref.txt"), Path(out, folder, "hyp.txt"), unit)
        result = compare(above or pairs, pairs)
        change = [f"{result.difference:+.2f}", "{:+.2f} to {:+.2f}".format(*result.interval)]
        rows.append([name, f"{result.wer_b:.2f}", *(change if above else ["", ""])])
        above = pairs
    rate = "CER" if unit == "char" else "WER"
    print(markdown_table(["Model", rate, "Change", "95% interval"], rows))


if __name__ == "__main__":
    steps: dict[str, Any] = {"start": write_start, "report": print_report}
    with console():
        steps[sys.argv[1]](*sys.argv[2:])
