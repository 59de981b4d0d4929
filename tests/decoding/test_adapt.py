"""New words and boosts, by how they change the score of a spoken sentence."""

import math
from pathlib import Path

import numpy as np
import pytest

from snowfall_like import Lang
from snowfall_like.base.errors import InputError
from snowfall_like.decoding.decode_config import SearchConfig
from snowfall_like.decoding.search import Search
from snowfall_like.decoding.vocabulary import adapt as adapting
from snowfall_like.decoding.vocabulary.adapt import adapt_lang, read_phrases
from snowfall_like.lang.spelling import letter_lexicon
from snowfall_like.lm.kneser_ney import train_ngram

TEXT = ["WE SEE A CAT", "A CAT SAT", "WE SAT", "SEE A SEAT"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    model = train_ngram([text.split() for text in TEXT], 3)
    lexicon = letter_lexicon([*" ".join(TEXT).split(), "TEA"])  # the LM lacks TEA
    return Lang.build(lexicon, model).save(tmp_path_factory.mktemp("adapt") / "lang")


@pytest.fixture
def adapt(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(adapting, "cache_folder", lambda _: Path("cache"))

    def run(**contents):
        for name, text in contents.items():
            Path(name).write_text(text)
        files = [name if name in contents else None for name in ("words", "boost")]
        return adapt_lang(base, *files)

    return run


def recognise(lang, text):
    """The words for `text` spelt out, and their score, which is the graph's if they match."""
    frames = [f for letter in f" {text}".replace(" ", "▁") for f in (lang.tokens.index(letter), 0)]
    scores = 100.0 * (np.eye(len(lang.tokens))[frames] - 1)
    config = SearchConfig(search_beam=1000.0)
    path = Search(lang.search_graph(), config).advance(scores).best_path()
    return " ".join(lang.words[word] for word in path.words), path.score


@pytest.mark.parametrize(
    ("line", "spoken", "written"),
    [("WASTE", "WASTE", "WASTE"), ("tea", "TEA", "TEA"), ("Ça ▁ S A", "SA", "Ça")],
)
def test_a_new_word_is_recognised_in_a_sentence(base, adapt, line, spoken, written):
    assert written not in recognise(base, f"WE SEE {spoken} SAT")[0].split()
    adapted = adapt(words=line)
    assert recognise(adapted, f"WE SEE {spoken} SAT")[0] == f"WE SEE {written} SAT"
    assert (adapted.tokens, adapted.words[: len(base.words)]) == (base.tokens, base.words)
    for text in TEXT:
        assert recognise(adapted, text) == (text, pytest.approx(recognise(base, text)[1], abs=1e-4))


def test_a_new_word_has_the_probability_asked_for(adapt, monkeypatch):
    def score(probability, word):
        monkeypatch.setattr(adapting, "NEW_WORD_PROBABILITY", probability)
        return recognise(adapt(words=word), f"WE {word}")[1]

    likely, less = score(0.8, "WASTE"), score(0.4, "WEST")  # two words, or the cache would answer
    assert likely - less == pytest.approx(math.log(2), abs=1e-4)


@pytest.mark.parametrize(
    ("text", "gain"),
    [
        ("WE SEE A CAT", 3 * 1.5),
        ("SEE A CAT SEE A CAT", 6 * 1.5),
        ("SEE A SEAT", 0.0),
        ("WE SEE A", 0.0),
        ("A CAT SAT", 2.0),
    ],
)
def test_only_a_whole_phrase_gains_its_weight_for_each_word(base, adapt, text, gain):
    words, score = recognise(adapt(boost="see a cat :1.5\nSAT\n"), text)
    assert (words, score) == (text, pytest.approx(recognise(base, text)[1] + gain, abs=1e-4))


def test_a_boosted_phrase_brings_its_unknown_words(adapt):
    assert recognise(adapt(boost="SWEET TEA"), "WE SEE SWEET TEA")[0] == "WE SEE SWEET TEA"


def test_graphs_are_kept_by_content_and_the_oldest_go(adapt, monkeypatch):
    monkeypatch.setattr(adapting, "CACHED_GRAPHS", 2)
    first = adapt(words="WASTE\n")
    inode = first.folder.stat().st_ino
    assert adapt(words="\r\n WASTE").folder.stat().st_ino == inode
    later = {adapt(words=word).folder for word in ("WEST", "EAST")}
    assert set(Path("cache").iterdir()) == later


def test_the_forms_of_a_boost_file(tmp_path):
    (tmp_path / "boost").write_text(
        "# names\nNEW YORK\nROUTE 66\nA  B :3\nC\tD\t0.5\nE\tF\n12:30\n"
    )
    phrases = read_phrases(tmp_path / "boost")
    assert {" ".join(phrase.words): phrase.weight for phrase in phrases} == {
        **dict.fromkeys(["NEW YORK", "ROUTE 66", "E F", "12:30"], 2.0),
        **{"A B": 3.0, "C D": 0.5},
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("words", "\n", "words: the file has no words"),
        ("words", "WASTE\nZOO\n", "words:2: 'ZOO' has the letter"),
        ("words", "WASTE W QQ\n", "words:1: 'QQ' in 'WASTE' is not in the token table"),
        ("words", "<eps> A\n", "words:1: '<eps>' is a symbol"),
        ("boost", "# none\n", "boost: the file has no phrases"),
        ("boost", "CAT\nA CAT :much\n", "boost:2: the weight 'much'"),
        ("boost", "A CAT :-1\n", "boost:1: the weight '-1'"),
        ("boost", "A ZOO\n", "boost:1: 'ZOO' has the letter"),
    ],
)
def test_a_bad_line_is_named(adapt, name, text, message):
    with pytest.raises(InputError, match=message):
        adapt(**{name: text})
    assert not Path("cache").exists()
