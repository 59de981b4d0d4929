"""Damage anywhere in a text file, however it is encoded or packed."""

import bz2
import gzip
import lzma
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines

TEXT = "one café 録音\r\ntwo 한글\n"
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
PACKINGS = st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress])


@given(ENCODINGS, PACKINGS, st.integers(0, 60), st.binary(max_size=8))
def test_any_bytes_give_valid_text_or_a_clear_error(tmp_path_factory, encoding, pack, place, junk):
    path, content = tmp_path_factory.getbasetemp() / "damaged", pack(TEXT.encode(encoding))
    path.write_bytes(content[:place] + junk + content[place:])
    if not junk:
        assert list(read_lines(path)) == list(enumerate(TEXT.splitlines(), 1))
    with suppress(InputError):
        for _, line in read_lines(path):
            assert line.encode().strip() and not set(line) & set("\0\r\n")
