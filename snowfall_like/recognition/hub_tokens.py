"""The tokens of a Hugging Face CTC model, from the files of its tokenizer."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from snowfall_like.base.errors import InputError, suggest
from snowfall_like.lang.spelling import WORD_START
from snowfall_like.lang.token_table import TokenTable, token_table
from snowfall_like.models.encoders.hub import PICKLED, WEIGHTS, HubModel

VOCABULARY, PIECES, ADDED = "vocab.json", "tokenizer.json", "added_tokens.json"
SETTINGS, SPECIAL = "tokenizer_config.json", "special_tokens_map.json"
FILES = VOCABULARY, PIECES, ADDED, SETTINGS, SPECIAL
_FAIRSEQ_BLANK = "<s>"


class HubTokens:
    """`files` has the content of each of the tokenizer's JSON files, by its name."""

    def __init__(self, files: Mapping[str, dict[str, Any]]) -> None:
        self.files = {name: content for name, content in files.items() if content}
        ids = self.files.get(ADDED, {}) | (self.files.get(VOCABULARY) or _pieces(files[PIECES]))
        if not all(isinstance(column, int) for column in ids.values()):
            raise InputError(f"has a {VOCABULARY} that does not map tokens to numbers")
        if (delimiter := self._special("word_delimiter_token")) in ids and "|" not in ids:
            ids["|"] = ids.pop(delimiter)
        self._ids: dict[str, int] = ids

    @classmethod
    def fetch(cls, source: HubModel, language: str | None) -> tuple["HubTokens", list[Path]]:
        """Also the file with the adapters and the head that go with the language, as in MMS."""
        files = {name: source.json(name) for name in (VOCABULARY, SETTINGS, SPECIAL, ADDED)}
        tables, adapters = files[VOCABULARY], list[Path]()
        if tables and all(isinstance(table, Mapping) for table in tables.values()):
            built_in = files[SETTINGS].pop("target_lang", None)
            chosen, adapters = _language(source, tables, language, built_in)
            files[VOCABULARY] = tables[chosen]
        elif language:
            raise InputError("has one language only; leave out --language", source.name)
        if not tables and not files.setdefault(PIECES, source.json(PIECES)):
            message = f"has no {VOCABULARY} or {PIECES}; save the model's tokenizer beside it"
            raise InputError(message, source.name)
        files[SETTINGS].pop("auto_map", None)
        if processor := files[SETTINGS].get("processor_class"):  # no LM goes with these files
            files[SETTINGS]["processor_class"] = str(processor).removesuffix("WithLM")
        try:
            return cls(files), adapters
        except InputError as error:
            raise InputError(str(error), source.name) from None

    @property
    def names(self) -> list[str]:
        return list(self._ids)

    def possible_blanks(self, config: Mapping[str, Any]) -> list[int]:
        """The likeliest column first. In a model converted from fairseq, it is not the pad's."""
        fairseq = 0 if self._ids.get(_FAIRSEQ_BLANK) == 0 else None
        pad = self._ids.get(self._special("pad_token"))
        found = config.get("blank_token_id"), pad, config.get("pad_token_id"), fairseq
        return [column for column in dict.fromkeys(found) if isinstance(column, int)]

    def with_blank(self, column: int) -> "HubTokens":
        """transformers takes the pad token for the blank."""
        name = next((token for token, own in self._ids.items() if own == column), None)
        if name in (None, self._special("pad_token")):
            return self
        named = {key: self.files.get(key, {}) | {"pad_token": name} for key in (SETTINGS, SPECIAL)}
        return HubTokens(self.files | named)

    def table(self, columns: int, blank: int | None) -> TokenTable:
        """One token for each column of the head, which may be more or fewer than it has."""
        names = {column: token for token, column in self._ids.items()}
        return token_table([names.get(n, f"<unused{n}>") for n in range(columns)], blank)

    def as_texts(self) -> dict[str, str]:
        return {name: json.dumps(own, ensure_ascii=False) for name, own in self.files.items()}

    def _special(self, key: str) -> Any:
        token = self.files.get(SETTINGS, {}).get(key) or self.files.get(SPECIAL, {}).get(key)
        return token.get("content") if isinstance(token, Mapping) else token


def _pieces(content: dict[str, Any]) -> dict[str, int]:
    """Each piece as it reads within a text, whichever way the tokenizer marks a word's start."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_str(json.dumps(content))
    except Exception as error:  # it raises nothing more exact
        raise InputError(f"has a {PIECES} that cannot be read ({error}); fetch it again") from None
    vocabulary, ids = tokenizer.get_vocab(), dict[str, int]()
    for piece in sorted(vocabulary, key=vocabulary.__getitem__):
        text = tokenizer.decoder.decode(["a", piece])[1:] if tokenizer.decoder else piece
        # A byte's piece keeps its name, <0x41>, and so does a mark such as <unk>.
        name = piece if piece.startswith("<") or not text else text.replace(" ", WORD_START)
        ids.setdefault(name, vocabulary[piece])
    return ids


def _language(
    source: HubModel, tables: Mapping[str, Any], language: str | None, built_in: str | None
) -> tuple[str, list[Path]]:
    built_in = built_in or (next(iter(tables)) if len(tables) == 1 else None)
    if (chosen := str(language or built_in)) not in tables:
        hint = suggest(language, tables) if language else "choose one with `import --language`"
        message = f"has no language {language!r}" if language else "has several languages"
        raise InputError(f"{message}; {hint}", source.name)
    names = [f"adapter.{chosen}{Path(kind).suffix}" for kind in (WEIGHTS, PICKLED)]
    adapter = next(filter(None, map(source.file, names)), None)
    if adapter is None and chosen != built_in:
        raise InputError(f"has no {names[0]}; choose another --language", source.name)
    return chosen, [adapter] if adapter else []
