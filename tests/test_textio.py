import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import tracemalloc
import unicodedata
from pathlib import Path

import pytest

from snowfall_like.base import limits
from snowfall_like.base.config import read_settings
from snowfall_like.base.errors import InputError
from snowfall_like.base.textio import read_lines
from snowfall_like.data.sources import read_source
from snowfall_like.data.utterance import LeftOut
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.lm_text import read_sentences
from snowfall_like.lang.normalise import normalise_text
from snowfall_like.lang.spelling import learn_pieces
from snowfall_like.lang.token_table import token_table
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.scoring.transcripts import read_transcripts

SAVED_AS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "joined with cat": lambda text: "".join(f"\ufeff{x}\n" for x in text.splitlines()).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "runs of spaces": lambda text: text.replace(" ", "   ").replace("\n", " \n").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "ideographic spaces": lambda text: text.replace(" ", "\u3000").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gz": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
    "bz2": lambda text: bz2.compress(text.encode()),
    "utf-16 in gz": lambda text: gzip.compress(text.encode("utf-16")),
}
ARPA = (
    "\\data\\\nngram 1=2\nngram 2=1\n\\1-grams:\n-1 CAFÉ -2\n-4 A\n\\2-grams:\n-8 CAFÉ A\n\\end\\\n"
)


def phones_of_cafe(path):
    lexicon = Lexicon.read(path)
    return lexicon.words, [lexicon.tokens[t] for t in lexicon.pronunciations("CAFÉ")[0].tokens]


def corpus_texts(path):
    return [
        (u.id, normalise_text(u.segments[0].text).split()) for u in read_source(path, LeftOut())
    ]


def kaldi_texts(path):
    path.with_name("kaldi").mkdir(exist_ok=True)
    (path.with_name("kaldi") / "wav.scp").write_text("u1 a.wav")
    return corpus_texts(Path(shutil.copy(path, path.with_name("kaldi") / "text")).parent)


READERS = {
    "lexicon": ("A a\nCAFÉ k a f é\n", phones_of_cafe, (["<UNK>", "A", "CAFÉ"], [*"kafé"])),
    "arpa": (ARPA, lambda path: read_arpa(path).score(["CAFÉ", "CAFÉ", "A"]), -1 - 3 - 8),
    "text": ("A CAFÉ\nA\n", lambda path: [*read_sentences([path])], [["A", "CAFÉ"], ["A"]]),
    "transcripts": ("u1 A CAFÉ\nu2\n", read_transcripts, {"u1": ["A", "CAFÉ"], "u2": []}),
    "trn": ("A CAFÉ (u1)\n(u2)\n", read_transcripts, {"u1": ["A", "CAFÉ"], "u2": []}),
    "stm": ("f 1 ann 0.0 1.5 A CAFÉ\n", read_transcripts, {"f": ["A", "CAFÉ"]}),
    "tokens": ("<blk> 0\nÉ 1\nA 2\n", lambda path: token_table(path).tokens, ["<blk>", "É", "A"]),
    "kaldi text": ("u1 A CAFÉ\n", kaldi_texts, [("u1", ["A", "CAFÉ"])]),
    "table": ("id,audio,text\nu1,a.wav,A CAFÉ\n", corpus_texts, [("u1", ["A", "CAFÉ"])]),
    "config": ("a:\n  b: [1, 2] # é\n  c: x\n", read_settings, {"a": {"b": [1, 2], "c": "x"}}),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_reader_takes_every_form(form, tmp_path):
    for name, (text, read, expected) in READERS.items():
        (tmp_path / name).write_bytes(SAVED_AS[form](text))
        assert read(tmp_path / name) == expected, name


@pytest.mark.parametrize("name", ["file.gz", "file.xz", "file.txt"])
@pytest.mark.parametrize("form", ["clean", "gz", "bz2"])
def test_the_content_and_not_the_name_tells_how_a_file_is_packed(name, form, tmp_path):
    (tmp_path / name).write_bytes(SAVED_AS[form]("é\n"))
    assert list(read_lines(tmp_path / name)) == [(1, "é")]


def test_a_packed_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress("é\n".encode("utf-16")))
    os.close(writing)
    assert list(read_lines(f"/dev/fd/{reading}")) == [(1, "é")]
    os.close(reading)


@pytest.mark.parametrize("name", READERS)
def test_every_reader_names_the_line_of_invalid_bytes(name, tmp_path):
    text, read, _ = READERS[name]
    (tmp_path / "file").write_bytes(text.encode("latin-1"))
    line = next(n for n, line in enumerate(text.split("\n"), 1) if not line.isascii())
    with pytest.raises(InputError, match=f"(file|text):{line}: .*UTF-8"):
        read(tmp_path / "file")


@pytest.mark.parametrize("encoding", ["latin-1", "gbk"])
@pytest.mark.parametrize(
    "command",
    [
        "lm train text --out out",
        "lm train text --vocabulary lexicon --out out",
        "lm ppl arpa text",
        "lang --lexicon lexicon --arpa arpa --out out",
        "lang --lm-text text --units letters --out out",
        "score transcripts marked",
        "compare transcripts marked marked",
    ],
)
def test_commands_offer_and_take_an_encoding(command, encoding, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(saved_as, *options, status=0):
        for name, (text, _, _) in READERS.items():
            Path(name).write_bytes(text.replace("É", "é").encode(saved_as))
        Path("marked").write_text("u1 A CAFé\nu2\n", "utf-16")
        result = cli(*command.split(), *options, status=status)
        out = Path("out/words.txt" if command.startswith("lang") else "out")
        return result.output, out.exists() and out.read_bytes()

    assert "--encoding" in run(encoding, status=2)[0]
    assert "'latin-0' is no encoding" in run(encoding, "--encoding", "latin-0", status=2)[0]
    assert run(encoding, "--encoding", encoding) == run("utf-8")


def test_a_lexicon_may_have_an_encoding_of_its_own(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("lexicon").write_text(READERS["lexicon"][0], "latin-1")
    Path("arpa").write_text(ARPA, "utf-8")
    files = "--lexicon", "lexicon", "--arpa", "arpa"
    cli("lang", *files, "--lexicon-encoding", "latin-1", "--out", "out")
    assert "CAFÉ" in Path("out/words.txt").read_text("utf-8")


def test_line_numbers_hold_across_blocks(tmp_path):
    lines = [f"é {number}" if number % 7 else "" for number in range(1, 90_000)]
    (tmp_path / "file").write_text("\n".join(lines), encoding="utf-8")
    assert list(read_lines(tmp_path / "file")) == [x for x in enumerate(lines, 1) if x[1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A B\n".encode("utf-16-le"), "not valid text"),
        ("A B\n".encode("utf-16")[:-1], "not valid text"),
        (gzip.compress(b"A B\n" * 99)[:-12], "cut short"),
        (lzma.compress(b"A B\n" * 99, preset=0)[:-30], "cut short"),
        (b"\x1f\x8b is no gzip", "damaged"),
        (b"A\n\x1b[01;31mB\x1b[m\n", "file:2: holds a terminal's colour codes"),
        (b"a\nb\nc\0\0", "file:3: is not valid text, as it holds zero bytes"),
        (b"\xff an lm\n\0\0\x80", "file: is a binary file; give a plain text file$"),
    ],
    ids=["unmarked utf-16", "odd utf-16", "short gz", "short xz", "false gz", "grep", "nul", "lm"],
)
def test_damaged_files(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_lines(tmp_path / "file"))


def tar_archive():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("lm.arpa"))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("a KenLM binary", lambda: b"mmap lm http://kheafield.com/code format version 5\n\0\x80"),
        ("a tar archive", tar_archive),
        ("a SentencePiece model", lambda: learn_pieces(["a cab"], 8)),
        ("JSON", lambda: b'{"CAFE": ["k", "a"],\n "A": ["a"]}'),
        ("XML", lambda: b'<?xml version="1.0"?>\n<lexicon> A a </lexicon>'),
        ("a subtitle file", lambda: b"1\n00:00:01,000 --> 00:00:02,000\nA CAFE\n"),
    ],
)
@pytest.mark.parametrize("name", ["lexicon", "arpa", "text", "kaldi text"])
def test_a_file_of_another_kind_is_named_for_what_it_is(name, kind, content, tmp_path):
    (tmp_path / "file").write_bytes(content())
    with pytest.raises(InputError, match=f": is {kind}.*; give ") as refusal:
        READERS[name][1](tmp_path / "file")
    assert not re.search("UTF|encoding|plain text file", str(refusal.value))


@pytest.mark.parametrize(
    "text", ["<s> A </s>\n<s> B </s>", "<unk>\n<s>\n</s>", "[noise] A", '["Go," he said.]', "{A} a"]
)
def test_lines_that_only_begin_like_markup_are_lines(text, tmp_path):
    (tmp_path / "file").write_text(text)
    assert [line for _, line in read_lines(tmp_path / "file", expected="text")] == text.split("\n")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        list(read_lines(tmp_path / "absent"))
    with pytest.raises(InputError, match="give a readable file"):
        list(read_lines(tmp_path))


def test_a_line_may_reach_the_limit_and_not_pass_it(tmp_path):
    longest = "x" * limits.MAX_LINE_CHARACTERS
    (tmp_path / "file").write_text(f"A\n{longest}\n{longest}x\n")
    lines = read_lines(tmp_path / "file")
    assert [next(lines), next(lines)] == [(1, "A"), (2, longest)]
    with pytest.raises(InputError, match=r"file:3: .*1,000,000 characters"):
        next(lines)


def test_a_huge_line_is_refused_without_being_held(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(b"x" * 2**20) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="over the limit"):
            list(read_lines(tmp_path / "file"))
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_decompressed_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 1000)
    (tmp_path / "file").write_bytes(gzip.compress(b"A B\n" * 251))
    with pytest.raises(InputError, match="over the limit of 1,000 bytes"):
        list(read_lines(tmp_path / "file"))
