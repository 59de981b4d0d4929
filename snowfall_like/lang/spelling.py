"""Lexicons that spell their words, in letters or in BPE pieces.

`WORD_START` begins the first token of every word, so tokens can be joined into words without a
lexicon. Pieces stand in the token table in the order of their merges, which makes the table the
whole BPE model: `Splitter` needs nothing else. Letters are the case with no merges. A tag is
not spelt: it has the unknown word's token.
"""

import io
import math
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import filterfalse, pairwise
from typing import Any

from snowfall_like.base import limits
from snowfall_like.base.errors import InputError
from snowfall_like.base.letters import lower, put_together, taken_apart, upper
from snowfall_like.lang.lexicon import BLANK, UNKNOWN_TOKEN, Lexicon, is_real_word
from snowfall_like.lm.tags import is_tag

WORD_START = "▁"
_UNKNOWN_PIECE = "<unk>"  # not SPN, which BPE could also make from letters
_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")  # as SentencePiece writes a letter that it lacks
_CASED_LETTERS = 20
_PIECE_COST = 2.0  # by Zipf's law, the likeliest of some hundred pieces has this many nats
# Thai and Lao, Tibetan, Myanmar, Khmer, kana, and Chinese characters.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
)


def is_unspaced(text: str) -> bool:
    """Whether most of `text` is in a script that is written without spaces between words."""
    return not text.isascii() and 2 * len(_UNSPACED.findall(text)) > len(text)


def letter_lexicon(words: Iterable[str]) -> Lexicon:
    """Each word as the token `WORD_START` and then its letters."""
    said, tags = _words_and_tags(words)
    spellings = {word: [WORD_START, *word] for word in said} | {t: [UNKNOWN_TOKEN] for t in tags}
    return Lexicon.from_entries(spellings.items())


def bpe_lexicon(words: Iterable[str], texts: Iterable[str], size: int) -> Lexicon:
    """Each word in pieces learned from `texts`: `size` tokens with the blank and the unknown."""
    import sentencepiece

    words, tags = _words_and_tags(words)
    letters = sorted(set().union(*words) | {WORD_START})
    if not len(letters) + 2 <= size <= limits.MAX_TOKENS:
        message = f"{size} tokens cannot be made from {len(letters)} letters"
        raise InputError(f"{message}; ask for {len(letters) + 2} to {limits.MAX_TOKENS}")
    cased = {word.casefold(): word for word in words} | {word: word for word in words}
    known = (
        " ".join(cased.get(word) or cased.get(word.casefold(), "") for word in text.split())
        for text in texts
    )
    # Each letter is added once, since some may stand only in words that the texts lack.
    sentences = [*filter(str.strip, known), *letters]
    model = learn_pieces(sentences, size - 1, unk_piece=_UNKNOWN_PIECE, bos_id=-1, eos_id=-1)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
    if len(pieces) + 1 < size:
        message = f"the text is too small for {size} BPE tokens"
        raise InputError(f"{message}; ask for at most {len(pieces) + 1}, or give more text")
    spellings = processor.encode(words, out_type=str, num_threads=1) + [_UNKNOWN_PIECE] * len(tags)
    return Lexicon.from_entries(zip(words + tags, spellings, strict=True), [BLANK, *pieces])


def learn_pieces(texts: Iterable[str], size: int, **marks: Any) -> bytes:
    """A sentencepiece BPE model of at most `size` pieces. `marks` set its special ones."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        split_by_unicode_script=False,
        max_sentence_length=4 * limits.MAX_LINE_CHARACTERS,
        num_threads=1,
        minloglevel=2,
        **marks,
    )
    return model.getvalue()


def is_spelled(tokens: Sequence[str]) -> bool:
    """Whether `tokens` are letters or pieces with marked word starts, and not phones."""
    return WORD_START in tokens


def is_cased(tokens: Iterable[str]) -> bool:
    """Whether `tokens` have an alphabet in both cases, and not just a few capitals as phones."""
    letters = set("".join(t for t in tokens if not (is_noise(t) or _BYTES.search(t))))
    return sum(c.isupper() and c.lower() in letters for c in letters) >= _CASED_LETTERS


def spell(word: str, tokens: Sequence[str], turkic: bool = False) -> list[str]:
    """`word` in the letters or pieces of a token table, in the table's letter case."""
    split = splitter(tuple(tokens))
    ranks = split.ranks
    forms = [
        word,
        upper(word, turkic),
        lower(word, turkic),
        *taken_apart(word),
        "".join(letter if letter in ranks else letter.swapcase() for letter in word),
    ]
    form = next((form for form in forms if all(letter in ranks for letter in form)), None)
    if form is None:
        letter = next(letter for letter in forms[-1] if letter not in ranks).swapcase()
        message = f"{word!r} has the letter {letter!r}, which is not among the model's tokens"
        raise InputError(f"{message}; give its tokens after it")
    return split(WORD_START + form)


class Splitter:
    """Cuts a text into `tokens`, as the tokenizer that they came from most likely does.

    BPE lists its pieces in the order of their merges, and is followed exactly. A unigram model
    lists the likeliest first, and their probabilities are then guessed by Zipf's law.
    """

    def __init__(self, tokens: Sequence[str]) -> None:
        self.ranks = {token: rank for rank, token in enumerate(tokens) if rank}
        self.longest = max(map(len, self.ranks))
        self.pieces = [t for t in self.ranks if t[1:] and not (is_noise(t) or _BYTES.search(t))]

    def __call__(self, text: str) -> list[str]:
        """Empty if there is no way."""
        return (self._is_bpe and self._merged(text)) or self._likeliest(text)

    @cached_property
    def _is_bpe(self) -> bool:
        return all(self._merged(piece) == [piece] for piece in self.pieces)

    def _merged(self, text: str) -> list[str]:
        ranks, pieces = self.ranks, list(text)
        if not all(map(ranks.get, pieces)):
            return []
        while merges := [
            (ranks[a + b], i) for i, (a, b) in enumerate(pairwise(pieces)) if a + b in ranks
        ]:
            _, place = min(merges)
            pieces[place : place + 2] = [pieces[place] + pieces[place + 1]]
        return pieces

    def _likeliest(self, text: str) -> list[str]:
        best: dict[int, tuple[float, list[str]]] = {0: (0.0, [])}
        for start in (start for start in range(len(text)) if start in best):
            before, pieces = best[start]
            for end in range(start + 1, min(start + self.longest, len(text)) + 1):
                if rank := self.ranks.get(text[start:end]):
                    cost = before + math.log(rank) + _PIECE_COST
                    if end not in best or cost < best[end][0]:
                        best[end] = cost, [*pieces, text[start:end]]
        return best[len(text)][1] if len(text) in best else []


splitter = lru_cache(maxsize=8)(Splitter)


def is_noise(token: str) -> bool:
    is_bracketed = len(token) > 2 and token[0] + token[-1] in ("<>", "[]")
    return token == UNKNOWN_TOKEN or (is_bracketed and not _BYTES.match(token))


def pieces_text(pieces: Iterable[str]) -> str:
    """The word that `pieces` spell. Bytes that make no letter are dropped."""

    def letters(run: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="ignore")

    return put_together(
        "".join(_BYTES.sub(letters, "".join(pieces)).replace(WORD_START, "").split())
    )


def _words_and_tags(words: Iterable[str]) -> tuple[list[str], list[str]]:
    real = sorted(filter(is_real_word, set(words)))
    if all(map(is_tag, real)):
        raise InputError("there are no words to spell; give a text or a language model with some")
    for word in real:
        if not re.fullmatch(rf"[^\s{WORD_START}]+", word):
            raise InputError(
                f"{word!r} holds a space or {WORD_START}; give plain words, not pieces"
            )
    return list(filterfalse(is_tag, real)), list(filter(is_tag, real))
