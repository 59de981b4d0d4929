"""local/api_page.py."""

import re

import pytest

import snowfall_like
from local.api_page import PAGE, PUBLIC, documented, page


def named_in(docstring):
    """The words of its code spans, and the entries of its `Args`."""
    marked = re.findall(r"(?m)`[^`]+`|^ +\w+:", docstring)
    return re.findall(r"\w+", " ".join(marked))


def test_the_page_is_current_and_has_every_public_name():
    assert sorted(PUBLIC) == sorted(snowfall_like.__all__)
    assert PAGE.read_text(encoding="utf-8") == page(), "run local/python.sh -m local.api_page"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_every_argument(name):
    missing = [
        (title, parameter.name)
        for title, parameters, text in documented(name)
        for parameter in parameters or ()
        if parameter.name not in named_in(text)
    ]
    assert not missing
