"""Someone else's tokenizer: its tokens, and how it cuts a word."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.lang.spelling import WORD_START, is_noise

Encode = Callable[[str], list[str]]

# The protocol buffer begins with its first piece and that piece's score, whose tag no text has.
_SENTENCEPIECE = re.compile(rb"\n.\n..{1,64}\x15", re.DOTALL)
_TOKENIZER_JSON = re.compile(rb'\s*\{\s*"version":\s*"')
# Byte-level BPE writes a visible byte as in Latin-1, and the others as the letters from U+0100 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(b): b for b in _VISIBLE} | {chr(n): b for n, b in enumerate(_HIDDEN, 256)}


class Tokenizer(NamedTuple):
    columns: dict[str, int]
    pad: int | None  # which transformers takes for the blank
    encode: Encode


def is_tokenizer_file(path: Any) -> bool:
    """Whether it is a SentencePiece model or a tokenizer.json, by how it begins."""
    return any(kind.match(_head(path)) for kind in (_SENTENCEPIECE, _TOKENIZER_JSON))


def read_tokenizer(given: Any) -> Tokenizer | None:
    """A tokenizer of transformers, tokenizers or SentencePiece, or its file. Else None."""
    if is_tokenizer_file(given):
        given = _load(Path(given))
    given = getattr(given, "tokenizer", given)  # of a processor
    if hasattr(given, "id_to_piece"):
        columns = {given.id_to_piece(column): column for column in range(given.get_piece_size())}
        return Tokenizer(columns, None, lambda word: given.encode(word, out_type=str))
    if not hasattr(given, "get_vocab"):
        return None
    names = our_names(given.get_vocab())
    if "|" not in names and (delimiter := getattr(given, "word_delimiter_token", None)):
        names[delimiter] = "|"

    def encode(word: str) -> list[str]:
        word = f" {word}" if names.get("Ġ") == WORD_START else word
        if hasattr(given, "tokenize"):
            return [names.get(token, token) for token in given.tokenize(word)]
        return [names[token] for token in given.encode(word, add_special_tokens=False).tokens]

    columns = {names[token]: column for token, column in given.get_vocab().items()}
    return Tokenizer(columns, getattr(given, "pad_token_id", None), encode)


def our_names(tokens: Collection[str]) -> dict[str, str]:
    """Each token as it is written here, where `WORD_START` begins a word."""
    if any(token.startswith(WORD_START) for token in tokens):
        return {token: token for token in tokens}
    if any(token.startswith("Ġ") and token[1:] for token in tokens):  # byte-level BPE's space
        return {token: _from_bytes(token) for token in tokens}
    if any(token.startswith("##") and token[2:].isalpha() for token in tokens):  # WordPiece
        marked = {token: token if is_noise(token) else WORD_START + token for token in tokens}
        return marked | {token: token[2:] for token in tokens if token[:2] == "##" and token[2:]}
    return {token: token for token in tokens}


def _from_bytes(token: str) -> str:
    """A piece of byte-level BPE as text. A part of a letter, or a control code, becomes <0xC3>."""
    if not all(letter in _BYTE_OF for letter in token):
        return token
    text = bytes(map(_BYTE_OF.__getitem__, token)).decode(errors="surrogateescape")
    return "".join(
        letter
        if letter.isprintable()
        else "".join(f"<0x{byte:02X}>" for byte in letter.encode(errors="surrogateescape"))
        for letter in text.replace(" ", WORD_START)
    )


def _head(path: Any) -> bytes:
    if not (
        isinstance(path, str | os.PathLike) and os.path.isfile(path) and os.access(path, os.R_OK)
    ):
        return b""
    with open(path, "rb") as file:
        return file.read(80)


def _load(path: Path) -> Any:
    try:
        if _SENTENCEPIECE.match(_head(path)):
            import sentencepiece

            return sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
        import tokenizers

        return tokenizers.Tokenizer.from_file(str(path))
    except ImportError:
        message = "needs the package tokenizers; run `pip install 'snowfall-like[pretrained]'`"
        raise InputError(message, path) from None
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"is a damaged tokenizer ({error}); copy it again", path) from None
