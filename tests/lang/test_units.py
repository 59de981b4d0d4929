"""Letters, BPE pieces, guessed pronunciations and files of new words."""

import re

import numpy as np
import pytest

from snowfall_like.base.errors import InputError
from snowfall_like.lang.g2p import GraphemeToPhone
from snowfall_like.lang.guessing import Guesser
from snowfall_like.lang.lexicon import Lexicon
from snowfall_like.lang.spelling import bpe_lexicon, letter_lexicon, spell

# A spelling with a silent letter, two letters for a phone, two phones for a letter, and context.
RULES = [("E$", ""), ("SH", "ʃ"), ("X", "KS"), ("C(?=[EI])", "S"), ("C", "K")]


def by_rule(word):
    for pattern, phones in RULES:
        word = re.sub(pattern, phones, word)
    return list(word)


def tokens_of(lexicon, word):
    return [lexicon.tokens[token] for token in lexicon.pronunciations(word)[0].tokens]


@pytest.fixture(scope="module")
def words():
    random = np.random.default_rng(0)
    syllables = [a + b for a in ("T", "M", "S", "SH", "X", "C") for b in "AEIO"]
    made = ("".join(random.choice(syllables, random.integers(2, 5))) for _ in range(900))
    return [word for word in dict.fromkeys(made) if not word.endswith("CE")]


@pytest.fixture(scope="module")
def lexicon(words):
    return Lexicon.from_entries((word, by_rule(word)) for word in words[100:])


def test_g2p_learns_the_rules_of_a_spelling(words, lexicon):
    model = GraphemeToPhone.train(lexicon)
    assert sum(model.pronounce(word) == by_rule(word) for word in words[:100]) >= 97
    assert model.pronounce("shá-ximo") == by_rule("SHAXIMO")
    with pytest.raises(InputError, match="no word of the lexicon has 'ж'"):
        model.pronounce("TAЖ")
    with pytest.raises(InputError, match="no letter of '--' is spoken"):
        model.pronounce("--")


def test_g2p_from_one_word():
    assert GraphemeToPhone.train(Lexicon.from_entries([("AB", "a b")])).pronounce("BA") == [*"ba"]


def test_further_guesses_are_other_pronunciations_and_less_likely(lexicon):
    (first, one), *others = Guesser(lexicon)("SHAXIMOTA", 3)
    assert (first, one) == (by_rule("SHAXIMOTA"), 1)
    assert others and all(tokens != first and 0 < odds < 1 for tokens, odds in others)


def test_letters_in_any_script_survive_storing(tmp_path):
    words = ["1ST", "C#", "ЖУК", "你好", "=1+1"]
    letter_lexicon([*words, "<unk>", "<s>"]).save(tmp_path)
    lexicon = Lexicon.load(tmp_path)
    assert lexicon.words == sorted([*words, "<UNK>"])
    assert [tokens_of(lexicon, word) for word in words] == [["▁", *word] for word in words]
    assert spell("уж", lexicon.tokens) == ["▁", "У", "Ж"]


def test_a_tag_is_a_noise_and_is_neither_spelt_nor_pronounced(lexicon):
    words = ["AB", "[laughter]", "<no_speech>"]
    letters, pieces = letter_lexicon(words), bpe_lexicon(words, [" ".join(words)], 5)
    assert letters.tokens == ["<blk>", "A", "B", "SPN", "▁"]
    assert set(pieces.tokens) == {"<blk>", "A", "B", "<unk>", "▁"}
    for tag in words[1:]:
        assert (tokens_of(letters, tag), tokens_of(pieces, tag)) == (["SPN"], ["<unk>"])
        assert tag in letters and tag in pieces
    for known in letters, lexicon:
        assert Guesser(known)("[mama]") == [(["SPN"], 1)]


def test_the_token_table_alone_spells_as_sentencepiece_does(words):
    vocabulary = [*words, "ЖУК", "1ST", "O'T"]
    lexicon = bpe_lexicon(vocabulary, [word.lower() for word in words[100:]], 80)
    assert len(lexicon.tokens) == 80 and tokens_of(lexicon, "STRANGE") == ["<unk>"]
    for word in vocabulary:
        assert "".join(tokens_of(lexicon, word)) == "▁" + word
        assert spell(word, lexicon.tokens) == tokens_of(lexicon, word)
    assert sum(len(tokens_of(lexicon, word)) for word in words) < 0.6 * sum(map(len, words))


def test_a_bpe_size_that_cannot_be_met_gives_one_that_can():
    with pytest.raises(InputError, match="ask for 6 to"):
        bpe_lexicon(["ABC"], ["ABC"], 5)
    with pytest.raises(InputError, match="ask for at most") as error:
        bpe_lexicon(["ABC"], ["ABC"], 500)
    for size in (6, int(re.search(r"at most (\d+)", str(error.value))[1])):
        assert len(bpe_lexicon(["ABC"], ["ABC"], size).tokens) == size
