"""Someone else's tokenizer: its tokens, and how it cuts a word."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from snowfall_like.base.errors import InputError
from snowfall_like.lang.spelling import WORD_START, is_noise

Encode = Callable[[str], list[str]]

# The protocol buffer begins with its first piece and that piece's score, whose tag no text has.
_SENTENCEPIECE = re.compile(rb"\n.\n..{1,64}\x15", re.DOTALL)
_TOKENIZER_JSON = re.compile(rb'\s*\{\s*"version":\s*"')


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
    names = _our_names(given)

    def encode(word: str) -> list[str]:
        word = f" {word}" if "Ġ" in names else word
        if hasattr(given, "tokenize"):
            return [names.get(token, token) for token in given.tokenize(word)]
        return [names[token] for token in given.encode(word, add_special_tokens=False).tokens]

    columns = {names[token]: column for token, column in given.get_vocab().items()}
    return Tokenizer(columns, getattr(given, "pad_token_id", None), encode)


def _our_names(tokenizer: Any) -> dict[str, str]:
    """Each token with words marked as they are here: by `|` between them, or `WORD_START`."""
    tokens = list(tokenizer.get_vocab())
    if "Ġ" in tokens:  # the space of byte-level BPE
        return {token: token.replace("Ġ", WORD_START) for token in tokens}
    if any(token.startswith("##") and token[2:].isalpha() for token in tokens):  # WordPiece
        marked = {token: token if is_noise(token) else WORD_START + token for token in tokens}
        return marked | {token: token[2:] for token in tokens if token[:2] == "##" and token[2:]}
    delimiter = None if "|" in tokens else getattr(tokenizer, "word_delimiter_token", None)
    return {token: "|" if token == delimiter else token for token in tokens}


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
