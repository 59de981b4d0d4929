"""Past each limit of docs/limits.md: a quick refusal, with little memory to spare.

The inputs are small on disk, and would take gigabytes if they were taken in.
"""

import gzip
import lzma
import os
import resource
import struct
import time
from importlib import import_module
from pathlib import Path

import pytest

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_blocks
from snowfall_like.graphs.ragged import check_arcs
from snowfall_like.scoring.wer import MAX_ALIGNMENT_CELLS

SPARE_BYTES = 768 * 2**20
QUICK_CPU_SECONDS = 15
MEGABYTE = 2**20


@pytest.fixture
def memory_cap():
    usage = Path("/proc/self/statm")
    if not usage.exists():
        pytest.skip("needs Linux")
    # Libraries map far more address space than they use, so they are loaded before the cap.
    for module in ("data.prepare", "recognition.lang_sources"):
        import_module(f"snowfall_like.{module}")
    before = resource.getrlimit(resource.RLIMIT_AS)
    cap = int(usage.read_text().split()[0]) * resource.getpagesize() + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, before[1]))
    yield cap
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def refusal(cli, memory_cap, tmp_path, monkeypatch):
    """The message of a command that is run in `tmp_path`, and must leave nothing there."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small").write_text("ONE A\n")

    def run(command):
        files, start = set(tmp_path.iterdir()), time.process_time()
        message = cli(*command.split(), status=2).stderr
        assert time.process_time() - start < QUICK_CPU_SECONDS
        assert set(tmp_path.iterdir()) == files
        return message

    return run


def test_the_cap_holds(memory_cap):
    with pytest.raises(MemoryError):
        bytearray(2 * SPARE_BYTES)


READERS = [
    "prepare huge --out out",
    "lm train huge --out out",
    "lm ppl huge small",
    "lang --lexicon huge --lm-text small --out out",
    "score huge small",
    "train --config huge --train a --valid b --lang c --out out",
]


@pytest.mark.parametrize("command", READERS)
def test_a_line_of_two_gigabytes(refusal, command):
    Path("huge").write_bytes(gzip.compress(b"\n") + gzip.compress(b"A" * MEGABYTE) * 2048)
    assert "huge:2: the line is over the limit of 1,000,000 characters" in refusal(command)


def test_a_large_text_that_packs_as_usual_is_read(tmp_path):
    text = "".join(f"A SENTENCE AGAIN, {number}\n" for number in range(500_000))
    assert len(text) > limits.FREE_EXPANSION_BYTES
    (tmp_path / "text").write_bytes(gzip.compress(text.encode(), 1))
    assert "".join(block for _, block in read_blocks(tmp_path / "text")) == text


@pytest.mark.parametrize(
    ("command", "pack"), [(READERS[1], lzma.compress), (READERS[3], gzip.compress)]
)
def test_text_that_unpacks_to_two_gigabytes(refusal, command, pack):
    Path("huge").write_bytes(pack(b"A SENTENCE AGAIN\n" * 65536) * 2048)
    assert "huge: unpacks to over the limit of 200 times its size" in refusal(command)


def test_a_file_past_the_size_limit(refusal):
    Path("huge").write_text("ONE A\n")
    os.truncate("huge", limits.MAX_DECOMPRESSED_BYTES + 1)  # sparse
    assert "huge: the text is over the limit of 34,359,738,368 bytes" in refusal(READERS[1])


def test_the_size_limit_counts_unpacked_bytes(refusal, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", MEGABYTE)
    Path("huge").write_bytes(gzip.compress(b"ONE MORE SENTENCE\n" * 100_000))
    assert "over the limit of 1,048,576 bytes" in refusal(READERS[1])


def test_an_utterance_of_ten_hours(refusal):
    size = 10 * 3600 * 16000 * 2
    layout = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, 16000, 32000, 2, 16)
    header = struct.pack("<4sI4s24s4sI", b"RIFF", size + 36, b"WAVE", layout, b"data", size)
    Path("day.wav").write_bytes(header)
    os.truncate("day.wav", len(header) + size)
    Path("list.csv").write_text("audio,text\nday.wav,one\n")
    message = refusal("prepare list.csv --out out")
    assert "list.csv:2: day lasts 36000 s, over the limit of 300 s" in message


@pytest.mark.parametrize(
    ("option", "line"), [("--lexicon", "W{0} T{0}\n"), ("--tokens", "T{0} {0}\n")]
)
def test_too_many_tokens(refusal, option, line):
    Path("huge").write_text("".join(map(line.format, range(70_000))))
    message = refusal(f"lang {option} huge --lm-text small --out out")
    assert "huge: " in message and "65,536" in message


def test_a_graph_of_too_many_arcs(refusal):
    # A word's state is entered by 4,000 tokens, and each copy of it has every next word's arcs.
    words = "ABCDE"
    Path("lexicon").write_text("".join(f"{w} T{n}\n" for w in words for n in range(4000)))
    Path("text").write_text("".join(f"{first} {second}\n" for first in words for second in words))
    message = refusal("lang --lexicon lexicon --lm-text text --order 2 --out out")
    assert "over the limit of 500,000,000" in message and "--max-ngrams" in message


def test_a_graph_too_large_for_the_memory(memory_cap, monkeypatch):
    monkeypatch.setattr(limits, "MAX_GRAPH_ARCS", memory_cap)
    check_arcs(1_000_000)
    with pytest.raises(InputError, match="GB of memory"):
        check_arcs(memory_cap // 16)  # k2 stores an arc in 16 bytes, and needs several copies


def test_too_many_words_to_align(refusal):
    Path("huge").write_text("id" + " A" * 400_000)
    assert "over the limit of 100,000,000,000 pairs" in refusal("score huge huge")


def test_the_docs_state_the_limits():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    for stated in (
        f"{limits.MAX_LINE_CHARACTERS:,} characters",
        f"{limits.MAX_DECOMPRESSED_BYTES // 2**30} GiB",
        f"{limits.MAX_EXPANSION} times",
        f"{limits.FREE_EXPANSION_BYTES // MEGABYTE} MiB",
        f"{limits.MAX_UTTERANCE_SECONDS:.0f} s",
        f"{limits.MAX_TOKENS:,} tokens",
        f"{limits.MAX_GRAPH_ARCS:,} arcs",
        f"{MAX_ALIGNMENT_CELLS:,} pairs",
    ):
        assert stated in page
