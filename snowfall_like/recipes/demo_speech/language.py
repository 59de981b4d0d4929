"""The demo's words and grammar. Most words have a near twin, so the LM cannot settle them."""

import numpy as np


def _words(entries: str) -> dict[str, list[list[str]]]:
    """Parse `WORD phones / other phones, WORD phones, ...`."""
    pairs = (entry.split(maxsplit=1) for entry in entries.split(","))
    return {word: [variant.split() for variant in rest.split("/")] for word, rest in pairs}


_DETERMINERS = _words("THE DH AH / DH IY, MY M AY, YOUR Y AO R, THAT DH AE T, ONE W AH N")
_ADJECTIVES = _words(
    """RED R EH D, WET W EH T, WHITE W AY T, LIGHT L AY T, GREEN G R IY N, CLEAN K L IY N,
    OLD OW L D, COLD K OW L D, THIN TH IH N, BROWN B R AW N, HEAVY HH EH V IY, YELLOW Y EH L OW"""
)
_NOUNS = _words(
    """CAT K AE T, BAT B AE T, HAT HH AE T, GOAT G OW T, BOAT B OW T, COAT K OW T, SHIP SH IH P,
    SHEEP SH IY P, MOUSE M AW S, HOUSE HH AW S, FOX F AA K S, BOX B AA K S, BIRD B ER D,
    GIRL G ER L, MOON M UW N, SPOON S P UW N, MOTH M AO TH, SNAIL S N EY L, WHALE W EY L"""
)
_VERBS = _words(
    """SEES S IY Z, FEEDS F IY D Z, NEEDS N IY D Z, FINDS F AY N D Z, HIDES HH AY D Z,
    TAKES T EY K S, MAKES M EY K S, SHAKES SH EY K S, MOVES M UW V Z, LOVES L AH V Z"""
)
_ENDINGS = _words(
    """NOW N AW, TODAY T AH D EY, AGAIN AH G EH N / AH G EY N, SLOWLY S L OW L IY,
    HERE HH IY R, THERE DH EH R"""
)
LEXICON = _DETERMINERS | _ADJECTIVES | _NOUNS | _VERBS | _ENDINGS

# A sentence takes a word from each class in turn, with that probability.
_GRAMMAR = [
    (_DETERMINERS, 1.0),
    (_ADJECTIVES, 0.4),
    (_NOUNS, 1.0),
    (_VERBS, 1.0),
    (_DETERMINERS, 1.0),
    (_ADJECTIVES, 0.4),
    (_NOUNS, 1.0),
    (_ENDINGS, 0.4),
]


def new_sentences(count: int, seen: set[str], rng: np.random.Generator) -> list[str]:
    """Draw `count` sentences that are not in `seen`, and add them to it."""
    sentences: list[str] = []
    while len(sentences) < count:
        classes = [list(words) for words, chance in _GRAMMAR if rng.uniform() < chance]
        sentence = " ".join(words[rng.integers(len(words))] for words in classes)
        if sentence not in seen:
            seen.add(sentence)
            sentences.append(sentence)
    return sentences
