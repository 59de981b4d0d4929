"""Words in the tokens of a model whose alphabet is not quite that of the text."""

from string import ascii_lowercase, ascii_uppercase

import pytest

from snowfall_like.lang.token_table import spelling_table, token_table, with_spelt_words

CAPITALS = ["<pad>", "|", "'", *ascii_uppercase]
CASED = ["<pad>", "|", ",", "é", *ascii_lowercase, *ascii_uppercase]


def spelt(lexicon, word):
    (only,) = lexicon.pronunciations(word)
    return "".join(lexicon.tokens[token] for token in only.tokens)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (CASED, {"I": "I|", "Graham,": "Graham,|", "café!": "café|", "Öl": "Ol|", "USA": "USA|"}),
        (CASED, {"I": "i|", "GRAHAM": "graham|", "CAFÉ": "café|"}),
        (CAPITALS, {"I": "I|", "Graham,": "GRAHAM|", "café": "CAFE|", "Zoë’s": "ZOE'S|"}),
    ],
)
def test_a_word_keeps_what_the_tokens_can_write(tokens, expected):
    lexicon = token_table(tokens).spell(expected)
    assert {word: spelt(lexicon, word) for word in expected} == expected
    assert spelling_table(lexicon) is not None


def test_numbers_symbols_and_tags_are_not_cut_down_to_letters():
    lexicon = token_table(CAPITALS).spell(["R&D", "B52", "[NOISE]", "A", "B", "C", "D"])
    assert lexicon.words == ["<UNK>", "A", "B", "C", "D"]


def test_added_words_keep_their_case_too():
    lexicon = token_table(CASED).spell(["The", "cat"])
    assert spelt(with_spelt_words(lexicon, ["Rome"]), "Rome") == "Rome|"
