"""The options of `lang` and `lm train`, which are also sections of a recipe's config."""
# ruff: noqa: RUF009  (`flag` returns a dataclass field)

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from snowfall_like.base.errors import InputError
from snowfall_like.base.flags import flag

BPE_SIZE, MAX_NGRAMS = 500, 3_000_000


@dataclass(frozen=True)
class LmOptions:
    """How an n-gram model is estimated. `NgramConfig` has the defaults of those left unset."""

    order: int | None = flag("From 1 to 5.  [default: 3]")
    min_count: int | None = flag("Words seen less often become <unk>.  [default: 1]")
    prune: float | None = flag("Drop n-grams worth less relative entropy, e.g. 1e-7.")
    max_ngrams: int | None = flag("Keep only this many, the most valuable.")
    add_words: str | None = flag(
        "A word list or lexicon whose words the model gets too, even if the text lacks them.",
        metavar="FILE|cmudict",
    )


@dataclass(frozen=True)
class LangOptions:
    """How words become tokens."""

    units: Literal["phones", "letters", "bpe"] | None = flag(
        "The kind of token.  [default: phones]"
    )
    bpe_size: int | None = flag(f"Tokens of --units bpe.  [default: {BPE_SIZE}]")
    topology: Literal["standard", "modified"] | None = flag(
        "`modified` needs no blank between equal tokens.  [default: standard]"
    )
    g2p: bool = flag("Guess the pronunciations that the lexicon lacks.", False)
    stress: bool | None = flag(
        "Keep or drop the 0, 1 and 2 after vowels.  [default: a --lexicon keeps them]"
    )
    lexicon_encoding: str | None = flag("If the lexicon's is another.  [default: --encoding]")
    open_vocabulary: bool | None = flag(
        "Let letters or pieces spell unknown words.  [default: yes, or as --like does]"
    )


@dataclass(frozen=True)
class LangSources(LangOptions):
    """All that a lang folder is made from."""

    lexicon: Path | None = flag("Lines of `WORD PHONE...`.  [default: CMUdict]")
    arpa: Path | None = flag("The language model.")
    lm_text: tuple[Path, ...] = flag("Or text to train one on.", ())
    transcripts: Path | None = flag(
        "A prepared training set: its words join the lexicon where they can be spelt or guessed, "
        "and its text trains the LM if there is no other."
    )
    tokens: Path | None = flag(
        "Another CTC model's token table or tokenizer, to decode its output."
    )
    language: str | None = flag("Which table of --tokens, if it has one for each language.")
    like: Path | None = flag(
        "Keep this model's tokens, topology and lexicon, and spell or guess the words it lacks.",
        metavar="EXP",
    )
    order: int | None = flag("Of an LM trained here.  [default: 3]")
    max_ngrams: int | None = flag(f"Of an LM trained here.  [default: {MAX_NGRAMS}]")
    keep_text: bool = False
    encoding: str | None = None

    @property
    def is_spelt(self) -> bool:
        return self.units in ("letters", "bpe")

    def __post_init__(self) -> None:
        spelt = self.is_spelt
        if not (self.arpa or self.lm_text or self.transcripts):
            raise InputError("a language model is needed; give --arpa, --lm-text or --transcripts")
        clashes = {
            "--arpa and --lm-text": self.arpa and self.lm_text,
            "--arpa and --order or --max-ngrams": self.arpa and (self.order or self.max_ngrams),
            f"--units {self.units} and --lexicon or --tokens": spelt
            and (self.lexicon or self.tokens),
            f"--units {self.units or 'phones'} and --bpe-size": self.units != "bpe"
            and self.bpe_size not in (None, BPE_SIZE),
            "--stress and tokens that spell": self.stress
            and (spelt or (self.tokens and not self.lexicon)),
            "--like and --tokens, --units, --stress or --topology": self.like
            and (self.tokens or spelt or self.stress or self.topology == "modified"),
            "--language and no --tokens": self.language and not self.tokens,
        }
        for options, clash in clashes.items():
            if clash:
                raise InputError(f"{options} do not go together; leave one out")
