"""The two steps that adapting a model adds to a recipe: its start, and the table at its end."""

import shutil
from pathlib import Path
from typing import Any

from snowfall_like.base.storage import atomic_path, link_or_copy, read_json, write_json
from snowfall_like.recognition.model_files import DESCRIPTION, DESCRIPTION_VERSION, LANG, WEIGHTS
from snowfall_like.scoring.bootstrap import compare
from snowfall_like.scoring.markdown import markdown_table
from snowfall_like.scoring.wer import read_pairs

_RESULTS = {
    "before, as given": "before/as-given",
    "before, with the new LM": "before/decode",
    "after": "decode",
}


def write_start(init: Path, lang: Path, out: Path, frozen: Any = None) -> None:
    """`init` with another lang folder. With training's `frozen`, it shares that run's cache.

    Until it is tuned, it decodes as `init` does: with that one's graph, method and LMs.
    """
    from snowfall_like.recognition import stored_decoding

    decoding = {"lang": str(init / LANG), **stored_decoding.read_decoding(init)}
    description = read_json(init / DESCRIPTION, DESCRIPTION_VERSION)
    version = description.pop("format_version")
    if frozen is not None and description["model"].get("encoder"):
        description["model"]["encoder"]["frozen"] = frozen
    with atomic_path(out) as folder:
        shutil.copytree(lang, folder / LANG, copy_function=link_or_copy)
        link_or_copy(init / WEIGHTS, folder / WEIGHTS)
        stored_decoding.save_decoding(folder, decoding)
        write_json(folder / DESCRIPTION, description, version)


def print_report(out: Path, unit: Any) -> None:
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
