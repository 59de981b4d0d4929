"""Write docs/api.md from the public names' docstrings: `local/python.sh -m local.api_page`."""

import inspect
import re
from pathlib import Path
from typing import Any

import snowfall_like
from snowfall_like.base.storage import write_text

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
# Each public name, in the page's order, with the members that users call.
PUBLIC = {
    "MmiLoss": "__init__ forward",
    "MmiMbrLoss": "__init__ forward ctc prepare",
    "GraphCompiler": "__init__ numerator_fsa denominator_fsa decoding_fsa",
    "LossConfig": "",
    "LossOutput": "",
    "Lexicon": "read from_entries cmudict resolve pronunciations with_columns",
    "Lang": "build save load",
    "Decoder": "__init__ decode lattice align",
    "Recognizer": "load transcribe align stream",
    "Transcript": "as_written",
    "Lattice": "nbest posteriors openfst_text",
    "intersect": "",
    "Paths": "totals posteriors occupancy nbest",
    "Graph": "from_arcs from_openfst write_openfst from_k2 to_k2 save load",
    "TokenGraph": "__init__ from_text from_ngrams",
    "Topology": "__init__ from_arcs columns expand",
    "create_sparse": "",
    "FrontEnd": "__call__",
    "RepresentationExtractor": "__init__ forward",
    "InputError": "__init__",
}
_HEAD = """\
<!-- Written by local/api_page.py. Edit the docstrings, and run it again. -->
# Python interface

Import these names from `snowfall_like`; [examples.md](examples.md) shows them at work. In shapes, N
counts utterances, T frames, and V the network's columns, including the blank."""


def documented(name: str) -> list[tuple[str, list[inspect.Parameter] | None, str]]:
    """The name itself and then its members: a title, the parameters if it is called, and a text."""
    owner, members = getattr(snowfall_like, name), PUBLIC[name].split()
    is_called = inspect.isfunction(owner) or "__init__" in members
    entries = [(name, _parameters(owner) if is_called else None, inspect.cleandoc(owner.__doc__))]
    for member in (member for member in members if member != "__init__"):
        value = getattr(owner, member)
        is_method = inspect.isfunction(inspect.getattr_static(owner, member))
        title = member if is_method or not callable(value) else f"{name}.{member}"
        parameters = _parameters(value) if callable(value) else None
        entries.append((title, parameters, inspect.cleandoc(value.__doc__)))
    return entries


def page() -> str:
    parts = [_HEAD]
    for name in PUBLIC:
        parts.append(f"## {name}")
        for title, parameters, text in documented(name):
            if parameters is not None:
                title += str(inspect.Signature(parameters)).replace("<factory>", "()")
            lead = "" if title == name else f"**`{title}`**\\\n"
            parts.append(lead + _markdown(text))
    return "\n\n".join(parts) + "\n"


def _parameters(function: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]


def _markdown(docstring: str) -> str:
    text, _, arguments = docstring.partition("\n\nArgs:\n")
    arguments = re.sub(r"(?m)^ {4}(\w+):", r"- `\1`:", arguments).replace(" " * 8, "  ")
    text = text.replace("\n\n", "\n") + (arguments and f"\n\n{arguments}")
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", text)


if __name__ == "__main__":
    write_text(PAGE, page())
