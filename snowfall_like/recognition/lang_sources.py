"""From a user's files to a lang folder: choosing the lexicon and the language model."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from snowfall_like.base.errors import InputError
from snowfall_like.graphs.topology import TopologyName
from snowfall_like.lang.lang_dir import LangDir, check_output, from_ngrams
from snowfall_like.lang.lexicon import Lexicon, is_real_word
from snowfall_like.lang.lm_text import read_sentences
from snowfall_like.lang.new_words import guesser
from snowfall_like.lang.open_vocabulary import SPELT
from snowfall_like.lang.spelling import bpe_lexicon, letter_lexicon
from snowfall_like.lang.token_table import TokenTable, spelling_table, token_table
from snowfall_like.lm.arpa import read_arpa
from snowfall_like.lm.kneser_ney import NgramConfig, train_ngram
from snowfall_like.lm.ngram_model import NgramModel
from snowfall_like.lm.tags import is_tag
from snowfall_like.recognition.model_files import DESCRIPTION, LANG

logger = logging.getLogger(__name__)

# sentencepiece holds them all, and learns nothing more from further ones.
_BPE_SENTENCES = 1_000_000


@dataclass(frozen=True)
class LangSources:
    """The options of `snowfall-like lang`."""

    lexicon: Path | None = None
    arpa: Path | None = None
    lm_text: tuple[Path, ...] = ()
    transcripts: Path | None = None
    tokens: Path | None = None
    like: Path | None = None
    units: Literal["phones", "letters", "bpe"] = "phones"
    bpe_size: int = 500
    stress: bool | None = None  # by default CMUdict loses its marks, and `lexicon` keeps them
    g2p: bool = False
    open_vocabulary: bool = False
    topology: TopologyName = "standard"
    order: int = NgramConfig.order
    max_ngrams: int = 3_000_000
    language: str | None = None
    keep_text: bool = False
    encoding: str | None = None
    lexicon_encoding: str | None = None

    def __post_init__(self) -> None:
        spelt = self.units != "phones"
        if not (self.arpa or self.lm_text or self.transcripts):
            raise InputError("a language model is needed; give --arpa, --lm-text or --transcripts")
        lm_options = (self.order, self.max_ngrams) != (LangSources.order, LangSources.max_ngrams)
        clashes = {
            "--arpa and --lm-text": self.arpa and self.lm_text,
            "--arpa and --order or --max-ngrams": self.arpa and lm_options,
            f"--units {self.units} and --lexicon or --tokens": spelt
            and (self.lexicon or self.tokens),
            f"--units {self.units} and --bpe-size": self.units != "bpe"
            and self.bpe_size != LangSources.bpe_size,
            "--stress and tokens that spell": self.stress
            and (spelt or (self.tokens and not self.lexicon)),
            "--like and --tokens, --units, --stress or --topology": self.like
            and (self.tokens or spelt or self.stress or self.topology != LangSources.topology),
            "--language and no --tokens": self.language and not self.tokens,
        }
        for options, clash in clashes.items():
            if clash:
                raise InputError(f"{options} do not go together; leave one out")
        NgramConfig(self.order, max_ngrams=self.max_ngrams)


def make_lang(out: Path, sources: LangSources) -> LangDir:
    # The quick checks come before the language model, which can take minutes.
    check_output(out)
    table = lexicon = None
    encoding = sources.encoding
    if sources.tokens:
        table = token_table(sources.tokens, language=sources.language, encoding=encoding)
    if like := sources.like:
        sources, table, lexicon = _like(sources, like)
    if sources.lexicon:
        lexicon = Lexicon.read(
            sources.lexicon,
            table.tokens if table else None,
            encoding=sources.lexicon_encoding or encoding,
            stress=sources.stress is not False,
        )
    elif sources.units == "phones" and not table:
        lexicon = Lexicon.cmudict(bool(sources.stress))
    spoken = Counter(word for words in _transcripts(sources) for word in words)
    if sources.transcripts and not spoken:
        raise InputError("has no transcripts; prepare a corpus that has", sources.transcripts)
    if sources.arpa:
        model = read_arpa(sources.arpa, encoding)
    else:
        text = (
            _lm_text(sources, lexicon.words if lexicon else spoken)
            if sources.lm_text
            else _transcripts(sources)
        )
        model = train_ngram(text, sources.order, max_ngrams=sources.max_ngrams)

    if lexicon is not None:
        try:
            model.check_shares_words(lexicon.words)
        except InputError as error:
            raise InputError(str(error), sources.arpa or sources.lexicon) from None
        if sources.g2p:
            lexicon = _with_guesses(lexicon, [*spoken, *model.words])
    elif table:
        lexicon = table.spell(_vocabulary(spoken, model))
    elif sources.units == "letters":
        lexicon = letter_lexicon(_vocabulary(spoken, model))
    else:
        lexicon = bpe_lexicon(
            _vocabulary(spoken, model), _bpe_texts(sources, model), sources.bpe_size
        )
    if spoken:
        lexicon.check_coverage(spoken.elements())
        unseen = sum(count for word, count in spoken.items() if word not in model)
        logger.info(
            "the LM has %.1f%% of the transcripts' %s words",
            *(100 - 100 * unseen / spoken.total(), f"{spoken.total():,}"),
        )
    separator, columns = (table.separator, table.columns) if table else (0, None)
    if like:
        separator = LangDir(like / LANG).separator
    lang = from_ngrams(
        lexicon, model, sources.topology, separator, columns, sources.open_vocabulary
    )
    return lang.save(out)


def _like(sources: LangSources, exp: Path) -> tuple[LangSources, TokenTable, Lexicon | None]:
    """The settings and tokens of the model `exp`, and its lexicon unless the tokens spell."""
    if not (exp / DESCRIPTION).is_file():
        raise InputError(f"has no {DESCRIPTION}; give a folder that `train` or `import` wrote", exp)
    own = LangDir(exp / LANG)
    is_open = sources.open_vocabulary or (SPELT in own.words and not sources.lexicon)
    changed = replace(sources, like=None, topology=own.topology, open_vocabulary=is_open, g2p=True)
    words = [word for word in own.lexicon.words if word != SPELT]
    lexicon = None if spelling_table(own.lexicon) else own.lexicon.restricted(words)
    return changed, TokenTable.in_order(own.tokens), lexicon


def _transcripts(sources: LangSources) -> Iterator[list[str]]:
    if sources.transcripts:
        from snowfall_like.data.prepared import PreparedSet

        for _, _, text in PreparedSet(sources.transcripts).supervisions(perturbed=False):
            yield text.split()


def _lm_text(sources: LangSources, known: Iterable[str]) -> Iterator[list[str]]:
    return read_sentences(
        sources.lm_text,
        known,
        keep_text=sources.keep_text,
        encoding=sources.encoding,
        source="lexicon",
    )


def _with_guesses(lexicon: Lexicon, words: Iterable[str]) -> Lexicon:
    missing = {
        word.casefold(): word for word in words if word not in lexicon and is_real_word(word)
    }
    if not missing:
        return lexicon
    guess, entries = guesser(lexicon), []
    for word in tqdm(missing.values(), "guessing", unit=" words", disable=None, leave=False):
        try:
            entries.append((word, guess(word)))
        except InputError as error:
            # The word stays unknown, and the reports on coverage name it.
            logger.debug("%s", error)
    logger.info("guessed the pronunciations of %s words", f"{len(entries):,}")
    cases = _one_case(word for word in lexicon.words if is_real_word(word))
    return lexicon.extended((cases(word), tokens) for word, tokens in entries)


def _one_case(words: Iterable[str]) -> Callable[[str], str]:
    """What brings a word into the letter case of `words`, if they all have one."""
    letters = "".join(filterfalse(is_tag, words))
    return next((case for case in (str.upper, str.lower) if case(letters) == letters), str)


def _vocabulary(spoken: Counter[str], model: NgramModel) -> list[str]:
    """The words to spell. Only the transcripts bring letters: no other could ever be learned."""
    written = list(filter(is_real_word, model.words))
    known = list(filter(is_real_word, spoken))
    if not known:
        return written
    case, letters = _one_case(known), set().union(*filterfalse(is_tag, known))
    folded = {word.casefold() for word in known}
    more = (case(word) for word in written if word.casefold() not in folded)
    return [*known, *dict.fromkeys(filter(letters.issuperset, more))]


def _bpe_texts(sources: LangSources, model: NgramModel) -> Iterator[str]:
    if sources.transcripts or sources.lm_text:
        text = _transcripts(sources) if sources.transcripts else _lm_text(sources, ())
        yield from map(" ".join, islice(text, _BPE_SENTENCES))
        return
    # With an ARPA file alone, a text in which each word is as common as the LM expects.
    for word, log_prob in zip(model.words, model.levels[0].log_probs.tolist(), strict=True):
        yield from [word] * max(1, round(_BPE_SENTENCES * 10 ** min(log_prob, -1)))
