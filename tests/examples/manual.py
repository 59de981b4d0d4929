"""The code and the command lines of the user docs: today's, or those of a git revision."""

import os
import re
import shlex
import subprocess
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TODAY = "today"
# What the last release's docs show must keep working. The variable adds other revisions.
REVISIONS = [TODAY, "bcefe73", *os.environ.get("SNOWFALL_LIKE_TEST_DOCS", "").split()]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_PROGRAM = re.compile(r"(?:^|[\s/])(snowfall-like|-m snowfall_like|egs/(\w+)/run\.sh)(?= |$)")


def _git(*arguments):
    command = ["git", "-C", ROOT, *arguments]
    return subprocess.check_output(command, encoding="utf-8", stderr=subprocess.DEVNULL)


@cache
def pages(revision):
    """The text of each page by its path. There are none if the history lacks the revision."""
    if revision == TODAY:
        paths = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        return {str(path.relative_to(ROOT)): path.read_text(encoding="utf-8") for path in paths}
    try:
        names = _git("ls-tree", "-r", "--name-only", revision, "README.md", "docs").splitlines()
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {name: _git("show", f"{revision}:{name}") for name in names if name.endswith(".md")}


def blocks(page, language):
    return [code for kind, code in _FENCE.findall(page) if kind == language]


def programs(page):
    """The page's Python blocks, which may use what those before them define."""
    return [tuple(found)] if (found := blocks(page, "python")) else []


def command_lines(page):
    """Each call's words after `snowfall-like`, and whether it is given in full."""
    shown = [code.replace("\\\n", " ") for kind, code in _FENCE.findall(page) if kind != "python"]
    lines = [(line, True) for code in shown for line in code.splitlines()]
    spans = re.findall(r"`([^`]+)`", _FENCE.sub("", page))
    for line, is_whole in lines + [(" ".join(span.split()), False) for span in spans]:
        if not (program := _PROGRAM.search(line.partition(" #")[0])):
            continue
        words = shlex.split(line[program.end() :], comments=True)
        words = words[: next((n for n, w in enumerate(words) if w in ("|", ">", "<", "&&")), None)]
        if recipe := program[2]:
            words = [recipe, *words] if recipe == "demo" else ["recipe", recipe, *words]
        if words:
            yield tuple(word for word in words if word != "..."), is_whole and "..." not in words


def cases(find):
    """A test's parameter for each distinct thing that `find` takes from a page of any revision."""
    found, absent = {}, []
    for revision in REVISIONS:
        if not pages(revision):
            skip = pytest.mark.skip(reason=f"needs the git history, with {revision}")
            absent.append(pytest.param(None, id=revision, marks=skip))
        for name, page in pages(revision).items():
            for number, thing in enumerate(find(page)):
                found.setdefault(thing, f"{revision}-{Path(name).stem}-{number}")
    assert found
    return [pytest.param(thing, id=name) for thing, name in found.items()] + absent
